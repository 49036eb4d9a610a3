from itertools import count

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


@pytest.fixture
def run(app, jobs):
    """Run each function as a job, in order. They are named job0, job1 and so on."""
    numbers = count()

    def run(*functions, **options):
        for function in functions:
            app.job(function, name=f"job{next(numbers)}", **options).dispatch()
            jobs.drain()

    return run


@pytest.fixture(params=["postgres", "sqlite"])
def database_url(request, tmp_path):
    """An empty database for the app's own data."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/shop.db"
    return request.getfixturevalue("postgres").url("postgresql+psycopg")
