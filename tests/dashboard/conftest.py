import pytest

from stoker.backends.aws.metrics import CloudWatchMetrics
from stoker.dashboard import create
from tests.dashboard.support import TOKEN, QuietCloudWatch, Visitor, make_shop


@pytest.fixture
def shop():
    return make_shop()


@pytest.fixture
def stoker_app(shop):
    return shop.app


@pytest.fixture
def cloudwatch():
    return QuietCloudWatch()


@pytest.fixture
def web(jobs, cloudwatch):
    jobs.engine.admin.metrics = CloudWatchMetrics(cloudwatch)
    web = create(jobs.engine, "shop", TOKEN)
    web.testing = True
    return web


@pytest.fixture
def visitor(web):
    return Visitor(web)
