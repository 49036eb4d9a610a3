import pytest

from stoker import App


@pytest.fixture
def app():
    return App(queues=["default", "high", "uploads", "orders.fifo"])
