from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from unittest.mock import Mock

from functions import app as shop
from stoker.testing import harness
from stoker.testing.plugin import stoker_app  # In place of the one in conftest.py.

__all__ = ["stoker_app"]


def test_a_declined_card_is_not_retried_and_its_owner_is_told(jobs):
    mailer = jobs.override(shop.mailer, Mock())
    shop.charge_card.dispatch(7, Decimal("1000.01"))
    jobs.finish()
    jobs.assert_ran(shop.charge_card, times=1)
    mailer.send.assert_called_once_with("card-declined", 7)


def test_a_return_is_refunded_once_although_its_worker_dies(jobs, monkeypatch):
    mailer = jobs.override(shop.mailer, SimpleNamespace(sent=[]))
    mailer.send = lambda template, customer_id: mailer.sent.append(template)
    refunds = []
    monkeypatch.setattr(shop.Bank, "refund", lambda _, amount, **key: refunds.append(amount))
    return_id = shop.handle_return.dispatch(7, Decimal("19.90"))
    jobs.advance(timedelta(days=5))
    assert shop.app.status(return_id).progress.note == "Waiting for the parcel"

    jobs.crash_at("refund", saved=True)
    shop.record_inspection.dispatch(return_id, True)
    jobs.finish()
    assert refunds == [shop.handle_return.result(return_id)] == [Decimal("19.90")]
    assert mailer.sent == ["return-label", "survey"]


def test_a_parcel_that_never_comes_back_is_not_refunded(jobs):
    return_id = shop.handle_return.dispatch(7, Decimal("19.90"))
    jobs.finish()
    assert shop.handle_return.result(return_id) == 0


def test_the_monthly_run_bills_everyone_at_the_providers_pace_and_then_reports():
    with harness(shop.app, now=datetime(2027, 2, 1, 4, 59, tzinfo=UTC)) as jobs:
        jobs.advance(timedelta(seconds=90), ticks=True)
        jobs.assert_batched(shop.send_invoice.bind(n) for n in shop.customers_to_bill())
        jobs.assert_ran(shop.send_invoice, times=3)
        jobs.assert_not_ran(shop.report_billing)

        jobs.finish()
        jobs.assert_succeeded(shop.send_invoice, times=6)
        jobs.assert_succeeded(shop.report_billing, times=1)
