import hmac
import json
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import transaction
from django.utils import timezone
from shop.jobs import announce_order, book_shipment, reserve_stock, start_order
from shop.models import Order


@pytest.fixture
def place(client, mug, jobs):
    """Submit the order form, and return the order."""

    def place(quantity=2, order_id=None):
        order_id = order_id or uuid4()
        form = {"id": order_id, "product": "MUG-1", "quantity": quantity, "address": "1 High St"}
        assert client.post("/", form).status_code == 302
        return Order.objects.get(pk=order_id)

    return place


def test_an_order_is_reserved_shipped_and_announced(client, jobs, place, mug, partners):
    order = place()
    jobs.drain()

    jobs.assert_nothing_failed()
    mug.refresh_from_db()
    assert mug.stock == 48
    assert f"TRK-{order.pk.hex[:8]}" in client.get(f"/orders/{order.pk}/").text
    [hook] = partners.received("/webhook")
    assert json.loads(hook.body) == {"order": str(order.pk), "sku": "MUG-1", "quantity": 2}
    assert hook.headers["X-Shop-Signature"] == hmac.new(b"test", hook.body, "sha256").hexdigest()


def test_an_order_for_more_than_the_stock_ships_nothing(jobs, place, partners):
    order = place(quantity=51)
    jobs.finish()

    order.refresh_from_db()
    assert order.status == Order.Status.OUT_OF_STOCK
    assert partners.requests == []


def test_submitting_the_form_twice_places_one_order(jobs, place):
    place(order_id=place().pk)
    jobs.finish()

    jobs.assert_ran(reserve_stock, times=1)


def test_repeating_every_job_changes_nothing(jobs, place, mug, partners):
    order = place()
    jobs.finish()
    for job in (reserve_stock, book_shipment, announce_order):
        job.dispatch(order.pk)
    jobs.finish()

    jobs.assert_nothing_failed()
    mug.refresh_from_db()
    assert mug.stock == 48
    assert len(partners.requests) == 2


def test_an_order_that_is_rolled_back_starts_no_job(jobs, mug):
    with transaction.atomic():
        start_order(Order.objects.create(product=mug, quantity=1).pk)
        transaction.set_rollback(True)

    jobs.assert_not_dispatched()


def test_an_order_whose_job_was_never_sent_is_started_by_the_schedule(jobs, mug):
    order = Order.objects.create(product=mug, quantity=1)
    Order.objects.update(placed_at=timezone.now() - timedelta(minutes=6))
    jobs.advance(timedelta(minutes=10), ticks=True)

    order.refresh_from_db()
    assert order.status == Order.Status.SHIPPED


def test_a_retried_shipment_has_the_same_idempotency_key(jobs, place, partners):
    partners.refusals["/shipments"] = [503]
    order = place()
    jobs.finish()

    keys = [request.headers["Idempotency-Key"] for request in partners.received("/shipments")]
    assert keys == [str(order.pk)] * 2
    jobs.assert_succeeded(book_shipment)


def test_ten_webhooks_are_sent_a_minute(jobs, place, partners):
    for _ in range(15):
        place()
    jobs.advance(59)
    assert len(partners.received("/webhook")) == 10

    jobs.finish()
    assert len(partners.received("/webhook")) == 15


def test_a_webhook_waits_as_long_as_the_receiver_asks(jobs, place, partners):
    partners.refusals["/webhook"] = [429]
    place()
    jobs.advance(119)
    assert len(partners.received("/webhook")) == 1

    jobs.advance(1)
    jobs.assert_succeeded(announce_order)


def test_a_refused_webhook_is_not_retried(jobs, place, partners):
    partners.refusals["/webhook"] = [403]
    place()
    jobs.finish()

    jobs.assert_failed(announce_order, error="refused the request with 403")
    jobs.assert_ran(announce_order, times=1)
