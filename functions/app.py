"""The background work of a small shop."""

from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal

from functions.services import Bank, CardDeclined, Mailer, Warehouse, customers_to_bill, logger
from stoker import App, Failure, Queue, Retry, current_attempt, rate_limit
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
