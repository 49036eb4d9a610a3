from threading import Thread

import pytest
from partners import Partners
from shop.models import Product


@pytest.fixture(scope="session")
def partner_server():
    with Partners() as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def partners(partner_server, settings, monkeypatch):
    """The carrier and the accounting system, on loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    settings.CARRIER_URL = partner_server.url
    settings.WEBHOOK_URL = f"{partner_server.url}/webhook"
    partner_server.requests.clear()
    partner_server.refusals.clear()
    return partner_server


@pytest.fixture
def mug(db):
    return Product.objects.create(sku="MUG-1", name="Mug", price="11.00", stock=50)
