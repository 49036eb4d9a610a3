"""The background work of a small shop."""

from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from decimal import Decimal

from functions.services import Bank, CardDeclined, Mailer, Warehouse, customers_to_bill, logger
from stoker import App, Failure, Queue, Retry, current_attempt, rate_limit, steps
from stoker.crontab import monthly

app = App(
    queues=[
        "high",
        "default",
        Queue("long", concurrency=5, timeout=900),
        Queue("orders.fifo", concurrency=10),
    ]
)


@app.resource(scope="job")
def mailer() -> Iterator[Mailer]:
    with closing(Mailer()) as connection:
        yield connection


@app.resource(scope="container")
def warehouse() -> Warehouse:
    return Warehouse()


@app.job
def send_welcome(customer_id: int) -> None:
    mailer.get().send("welcome", customer_id)


@app.job(retry=Retry(tries=5, backoff=(10, 60, 300)))
def reserve_stock(order_id: int) -> None:
    warehouse.get().reserve(order_id, current_attempt().number)


@app.job(timeout=1, retry=Retry(tries=2))
def print_label(order_id: int) -> None:
    warehouse.get().fetch_label(order_id)


@app.job(queue="high", retry=Retry(never_on=CardDeclined))
def charge_card(customer_id: int, amount: Decimal) -> None:
    Bank().charge(amount, idempotency_key=current_attempt().job_id)


@charge_card.on_failure
def ask_for_another_card(failure: Failure, customer_id: int, amount: Decimal) -> None:
    mailer.get().send("card-declined", customer_id)


@app.job(resumable=True, result=True)
def handle_return(customer_id: int, amount: Decimal) -> Decimal:
    """Refund an order if it comes back in good condition, and return the amount refunded."""
    steps.step("send label", mailer.get().send, "return-label", customer_id)
    current_attempt().report(1, 3, "Waiting for the parcel")
    if not steps.wait_for("inspection", bool, timeout=timedelta(days=30)):
        steps.step("decline", mailer.get().send, "no-refund", customer_id)
        current_attempt().report(3, 3, "Declined")
        return Decimal(0)
    steps.step("refund", Bank().refund, amount, idempotency_key=current_attempt().job_id)
    current_attempt().report(2, 3, "Refunded")
    steps.sleep("bank transfer", timedelta(days=3))
    steps.step("send survey", mailer.get().send, "survey", customer_id)
    current_attempt().report(3, 3, "Refunded")
    return amount


@app.job
def record_inspection(return_id: str, is_intact: bool) -> None:
    """The warehouse sends this once it has opened a returned parcel."""
    app.signal(return_id, "inspection", is_intact)


@app.job(timeout=10)
def expire_carts() -> None:
    logger.info("carts expired")


@app.job
def refresh_prices() -> None:
    logger.info("prices refreshed")


@app.job(queue="long", timeout=600, unique="monthly")
def bill_customers() -> None:
    invoices = (send_invoice.bind(customer_id) for customer_id in customers_to_bill())
    app.batch(
        invoices, finally_=report_billing.bind(), allow_failures=True, name="monthly invoices"
    ).dispatch()


@app.job(middleware=[rate_limit("mail-provider", 3, per=60)])
def send_invoice(customer_id: int) -> None:
    mailer.get().send("invoice", customer_id)


@app.job
def report_billing() -> None:
    if batch := current_attempt().batch:
        progress = batch.progress()
        logger.info("billing done", sent=progress.succeeded, failed=progress.failed)


app.schedule("carts", expire_carts.bind(), cron="* * * * *", inline=True)
app.schedule("prices", refresh_prices.bind(), every=60)
app.schedule("billing", bill_customers.bind(), cron=monthly(1, at="06:00"), tz="Europe/Madrid")
