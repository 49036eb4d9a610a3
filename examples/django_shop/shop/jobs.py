"""The shop's background work.

A job can run again after a crash or a timeout, so each is idempotent. Jobs take ids, not model
instances, and read the current state when they run.
"""

import hmac
import json
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from decimal import Decimal
from http import HTTPStatus
from typing import NamedTuple
from uuid import UUID

import httpx
from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from shop.models import Order, PriceList, PriceListPart, Product
from stoker import App, Fail, Failure, Release, Retry, current_attempt, rate_limit, steps

app = App(timeout=10, retry=Retry(tries=8, backoff=(10, 60, 600)))


# Orders


def start_order(order_id: UUID) -> None:
    """Dispatch an order's first job. The id makes a second dispatch a harmless duplicate."""
    reserve_stock.using(id=f"reserve-{order_id}").dispatch(order_id)


@app.job
def reserve_stock(order_id: UUID) -> None:
    """Take an order's quantity out of stock, and start its shipment and its webhook."""
    with transaction.atomic():
        order = Order.objects.select_for_update().get(pk=order_id)
        if order.status == Order.Status.PLACED:
            in_stock = Product.objects.filter(pk=order.product_id, stock__gte=order.quantity)
            taken = in_stock.update(stock=F("stock") - order.quantity)
            order.status = Order.Status.RESERVED if taken else Order.Status.OUT_OF_STOCK
            order.save(update_fields=["status"])
        # Also on a repeat: the last attempt may have committed, and died before it sent these.
        if order.status != Order.Status.OUT_OF_STOCK:
            book_shipment.using(id=f"ship-{order_id}").dispatch(order_id)
            announce_order.using(id=f"announce-{order_id}").dispatch(order_id)


@app.resource(scope="container")
async def carrier() -> AsyncIterator[httpx.AsyncClient]:
    """The carrier's API. Its connections stay open from one job to the next."""
    async with httpx.AsyncClient(base_url=settings.CARRIER_URL) as client:
        yield client


@app.job
async def book_shipment(order_id: UUID) -> None:
    """Book a parcel with the carrier, and save its tracking number."""
    unshipped = Order.objects.filter(pk=order_id, status=Order.Status.RESERVED)
    if (order := await unshipped.select_related("product").afirst()) is None:
        return
    client = await carrier.get_async()
    response = await client.post(
        "/shipments",
        json={"sku": order.product.sku, "quantity": order.quantity, "address": order.address},
        headers={"Idempotency-Key": str(order_id)},  # A repeat books no second parcel.
    )
    check_response(response)
    tracking_number = response.json()["tracking_number"]
    await unshipped.aupdate(status=Order.Status.SHIPPED, tracking_number=tracking_number)


@app.resource(scope="container")
def webhooks() -> Iterator[httpx.Client]:
    """The client that posts webhooks."""
    with httpx.Client() as client:
        yield client


@app.job(middleware=[rate_limit("accounting-webhook", 10, per=60)])
def announce_order(order_id: UUID) -> None:
    """Post a signed webhook to the accounting system, which accepts ten a minute."""
    unannounced = Order.objects.filter(pk=order_id, announced_at=None)
    if (order := unannounced.select_related("product").first()) is None:
        return
    # The receiver recognizes a repeat by the order's id.
    event = {"order": str(order_id), "sku": order.product.sku, "quantity": order.quantity}
    body = json.dumps(event).encode()
    signature = hmac.new(settings.WEBHOOK_SECRET.encode(), body, "sha256").hexdigest()
    headers = {"Content-Type": "application/json", "X-Shop-Signature": signature}
    check_response(webhooks.get().post(settings.WEBHOOK_URL, content=body, headers=headers))
    unannounced.update(announced_at=timezone.now())


def check_response(response: httpx.Response) -> None:
    """Retry the job if the server may yet accept the request, and fail it if it never will."""
    status, wait = response.status_code, response.headers.get("Retry-After", "")
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        raise Release(after=min(int(wait), 3600) if wait.isdecimal() else 60)
    # The errors leave out the URL, since a webhook's often contains a secret.
    if response.is_server_error or status == HTTPStatus.REQUEST_TIMEOUT:
        raise ConnectionError(f"{response.url.host} answered {status}.")
    if not response.is_success:
        raise Fail(f"{response.url.host} refused the request with {status}.")


# Price lists

APPROVAL_TIME = timedelta(days=3)


class Findings(NamedTuple):
    """How far the check of a price list has got, and what it has found."""

    parts: int = 0
    suspects: int = 0
    example: str = ""

    @property
    def summary(self) -> str:
        """For the person who approves the list."""
        found = f"Prices that at least double or halve: {self.suspects:,}, such as {self.example}."
        return found if self.suspects else ""


def start_import(price_list_id: int) -> None:
    """Dispatch a price list's first job. The id makes a second dispatch a harmless duplicate."""
    check_prices.using(id=f"check-{price_list_id}").dispatch(price_list_id)


@app.job(resumable=True, timeout=60)
def check_prices(price_list_id: int) -> None:
    """Look for mistyped prices, wait for approval if there are any, and start the import.

    This runs again from the top after a crash or a wait, and its checkpoints skip what is done.
    """
    parts = PriceListPart.objects.filter(price_list=price_list_id).order_by("pk")
    part_ids = list(parts.values_list("pk", flat=True))
    findings = steps.cursor("compare", Findings())
    for part_id in part_ids[findings.value.parts :]:
        found = compare_prices(part_id, findings.value)
        current_attempt().report(found.parts, len(part_ids), found.summary)
        findings.advance(found)
    if findings.value.suspects:
        steps.step("ask", set_status, price_list_id, PriceList.Status.NEEDS_APPROVAL)
        if not steps.wait_for("approval", bool, timeout=APPROVAL_TIME):
            set_status(price_list_id, PriceList.Status.REJECTED)
            return
    steps.step("accept", set_status, price_list_id, PriceList.Status.IMPORTING)
    import_prices.using(id=f"prices-{price_list_id}").dispatch(price_list_id)


@check_prices.on_failure
def mark_check_failed(failure: Failure, price_list_id: int) -> None:
    """Record that the check has used up its tries."""
    set_status(price_list_id, PriceList.Status.FAILED)


def compare_prices(part_id: int, so_far: Findings) -> Findings:
    """Add the prices in one part that would at least double or halve to the findings."""
    listed = {sku: Decimal(price) for sku, _, price in PriceListPart.objects.get(pk=part_id).rows}
    current = Product.objects.filter(sku__in=listed).order_by("sku").values_list("sku", "price")
    suspects = [
        f"{sku}, from €{old} to €{listed[sku]}"
        for sku, old in current
        if listed[sku] != old and not old / 2 < listed[sku] < old * 2
    ]
    example = so_far.example or next(iter(suspects), "")
    return Findings(so_far.parts + 1, so_far.suspects + len(suspects), example)


def set_status(price_list_id: int, status: PriceList.Status) -> None:
    """Record the stage that a price list has reached."""
    PriceList.objects.filter(pk=price_list_id).update(status=status)


@app.job(timeout=60)
def import_prices(price_list_id: int) -> None:
    """Dispatch a job for each part. If this is retried, the batch's id prevents a second batch."""
    parts = PriceListPart.objects.filter(price_list=price_list_id).order_by("pk")
    app.batch(
        [import_part.bind(part_id) for part_id in parts.values_list("pk", flat=True)],
        then=mark_imported.bind(price_list_id),
        catch=mark_failed.bind(price_list_id),
        allow_failures=True,  # The other parts go on, and retrying the failed ones completes it.
        name=f"Price list {price_list_id}",
        id=f"prices-{price_list_id}-parts",
    ).dispatch()


@app.job(timeout=60)
def import_part(part_id: int) -> None:
    """Create or update the products in one part of a price list."""
    part = PriceListPart.objects.get(pk=part_id)
    price_list_id = part.price_list_id
    listed = {
        sku: Product(sku=sku, name=name, price=Decimal(price), price_list_id=price_list_id)
        for sku, name, price in sorted(part.rows)  # Locking in one order avoids deadlocks.
    }
    Product.objects.bulk_create(listed.values(), ignore_conflicts=True)
    with transaction.atomic():
        products = Product.objects.filter(sku__in=listed).order_by("sku").select_for_update()
        outdated = [product for product in products if (product.price_list_id or 0) < price_list_id]
        for product in outdated:
            product.name, product.price = listed[product.sku].name, listed[product.sku].price
            product.price_list_id = price_list_id
        Product.objects.bulk_update(outdated, ["name", "price", "price_list"])


@app.job
def mark_imported(price_list_id: int) -> None:
    """Record that every row was imported."""
    set_status(price_list_id, PriceList.Status.IMPORTED)


@app.job
def mark_failed(price_list_id: int) -> None:
    """Record that some rows were not imported, unless a retry has imported them since."""
    importing = PriceList.objects.filter(pk=price_list_id, status=PriceList.Status.IMPORTING)
    importing.update(status=PriceList.Status.FAILED)


# Recovery


@app.job(timeout=60)
def restart_stalled_work() -> None:
    """Dispatch what a web server saved but never sent, because it died just after the commit."""
    now = timezone.now()
    # The window is shorter than the 15 days for which Stoker recognizes a duplicate id.
    window = now - timedelta(days=7), now - timedelta(minutes=5)
    orders = Order.objects.filter(status=Order.Status.PLACED, placed_at__range=window)
    for order_id in orders.values_list("pk", flat=True):
        start_order(order_id)
    lists = PriceList.objects.filter(status=PriceList.Status.CHECKING, uploaded_at__range=window)
    for price_list_id in lists.values_list("pk", flat=True):
        start_import(price_list_id)


app.schedule("stalled-work", restart_stalled_work.bind(), every=timedelta(minutes=10))
