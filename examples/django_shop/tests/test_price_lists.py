from datetime import timedelta
from decimal import Decimal
from unittest.mock import patch

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from shop import jobs as shop
from shop.jobs import check_prices, import_part, import_prices
from shop.models import PriceList, Product


@pytest.fixture
def upload(admin_client, jobs):
    def upload(*lines):
        file = SimpleUploadedFile("prices.csv", "\n".join(["sku,name,price", *lines]).encode())
        return admin_client.post("/prices/", {"file": file}, follow=True)

    return upload


def test_a_price_list_is_imported_as_a_batch(jobs, upload, mug):
    upload("MUG-1,Enamel mug,12.50", *(f"TEA-{n},Tea {n},4.00" for n in range(1_200)))
    jobs.finish()

    jobs.assert_succeeded(import_part, times=3)
    assert PriceList.objects.get().status == PriceList.Status.IMPORTED
    assert Product.objects.count() == 1_201
    mug.refresh_from_db()
    assert (mug.name, mug.price, mug.stock) == ("Enamel mug", Decimal("12.50"), 50)


def test_a_repeated_import_makes_no_second_batch(jobs, upload):
    upload("MUG-1,Mug,12.50")
    jobs.drain()
    import_prices.dispatch(PriceList.objects.get().pk)
    jobs.finish()

    jobs.assert_succeeded(import_prices, times=2)
    jobs.assert_ran(import_part, times=1)


def test_a_failed_import_can_be_retried_and_overwrites_no_newer_price(jobs, upload):
    upload("MUG-1,Mug,12.50", "POT-2,Teapot,48.00")
    older = PriceList.objects.get()
    with patch.object(Product.objects, "bulk_create", side_effect=OSError("The disk is full.")):
        jobs.finish()
    older.refresh_from_db()
    assert older.status == PriceList.Status.FAILED

    upload("MUG-1,Mug,14.00")
    jobs.finish()
    jobs.retry(jobs.failed(import_part)[0].id)
    jobs.finish()

    older.refresh_from_db()
    assert older.status == PriceList.Status.IMPORTED
    assert dict(Product.objects.values_list("sku", "price")) == {"MUG-1": 14, "POT-2": 48}


def test_a_file_with_errors_is_refused_whole(jobs, upload):
    page = upload("MUG-1,Mug,12.50", "POT-2,,48.00", "CAF-3,Cafetière,<b>free</b>").text

    assert "Line 3: the name is missing." in page
    assert "Line 4: the price &#x27;&lt;b&gt;free" in page
    jobs.assert_not_dispatched()


@pytest.fixture
def mistyped(jobs, upload, mug):
    """The address of a list whose check has found a suspect price."""
    page = upload("MUG-1,Mug,1250", "POT-2,Teapot,48.00")
    jobs.drain()
    return page.request["PATH_INFO"]


def test_a_long_check_outlasts_its_timeout_and_its_page_shows_progress(jobs, upload, admin_client):
    address = upload(*(f"TEA-{n},Tea {n},4.00" for n in range(2_000))).request["PATH_INFO"]
    compare, checked = shop.compare_prices, []

    def compare_slowly(part_id, so_far):
        checked.append(shop.app.status(shop.current_attempt().job_id).progress)
        jobs.spend(20)
        return compare(part_id, so_far)

    with patch.object(shop, "compare_prices", compare_slowly):
        jobs.finish()

    assert len(checked) == 4
    assert checked[1].fraction == 0.25
    jobs.assert_succeeded(check_prices, times=1)
    page = admin_client.get(address).text
    assert page.count('<progress value="4" max="4">') == 2
    assert "refresh" not in page


def test_a_suspect_price_is_imported_only_once_approved(jobs, mistyped, admin_client, mug):
    page = admin_client.get(mistyped).text
    assert "Status: needs approval" in page
    assert "1, such as MUG-1, from €11.00 to €1250.00" in page
    assert Product.objects.count() == 1

    jobs.crash_at("accept")
    admin_client.post(f"{mistyped}decision/", {"approve": ""})
    jobs.finish()
    mug.refresh_from_db()
    assert mug.price == 1250
    jobs.assert_ran(import_part, times=1)


def test_a_rejected_list_changes_nothing(jobs, mistyped, admin_client):
    admin_client.post(f"{mistyped}decision/", {"reject": ""})
    assert admin_client.post(f"{mistyped}decision/", {"approve": ""}).status_code == 409
    jobs.finish()

    assert PriceList.objects.get().status == PriceList.Status.REJECTED
    jobs.assert_not_ran(import_prices)


def test_a_list_that_nobody_approves_is_rejected_after_three_days(jobs, mistyped):
    jobs.advance(timedelta(days=3, minutes=1))

    assert PriceList.objects.get().status == PriceList.Status.REJECTED


def test_a_check_that_keeps_failing_fails_its_list(jobs, upload):
    upload("MUG-1,Mug,12.50")
    with patch.object(shop, "compare_prices", side_effect=OSError("The disk is full.")):
        jobs.finish()

    assert PriceList.objects.get().status == PriceList.Status.FAILED


@pytest.mark.parametrize("address", ["/prices/", "/prices/1/", "/prices/1/decision/"])
def test_only_staff_can_upload_or_approve(client, db, address):
    assert client.post(address).url.startswith("/admin/login/")
