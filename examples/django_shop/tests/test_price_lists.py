from decimal import Decimal
from unittest.mock import patch

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from shop.jobs import import_part, import_prices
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


def test_only_staff_can_upload(client, db):
    assert client.post("/prices/").url.startswith("/admin/login/")
