import pytest

from stoker import App, Retry
from stoker.testing import harness


@pytest.fixture
def app():
    return App(retry=Retry(tries=1))


@pytest.fixture
def jobs(app):
    with harness(app) as running:
        yield running
