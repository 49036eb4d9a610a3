import os

import pytest
from hypothesis import settings

from stoker import App
from stoker.backends.location import Location

pytest_plugins = ["tests.support.mirror_plugin"]

# Whatever the shell holds, no test can reach AWS.
for name in list(os.environ):
    if name.startswith(("AWS_", "STOKER_")) and name not in (
        "STOKER_REQUIRE_TOOLS",
        "AWS_CA_BUNDLE",
    ):
        del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    SAM_CLI_TELEMETRY="0",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres_server():
    from tests.support.postgres import running_postgres

    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """An empty database on a real PostgreSQL."""
    return postgres_server.sibling()


@pytest.fixture(scope="session")
def pooler(postgres_server):
    """The port of a PgBouncer in front of that server."""
    from tests.support.servers import running_pgbouncer

    with running_pgbouncer(postgres_server.port) as port:
        yield port


@pytest.fixture(scope="session")
def redis_server():
    from tests.support.servers import running_redis

    with running_redis() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return _migrated(f"sqlite:///{tmp_path}/jobs.db")


@pytest.fixture
def postgres_url(postgres):
    return _migrated(postgres.url())


@pytest.fixture
def redis_url(redis_server):
    redis_server.client().flushall()
    return _migrated(redis_server.url)


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def backend_url(request):
    """An empty, migrated database of each kind."""
    return request.getfixturevalue(f"{request.param}_url")


def _migrated(url):
    Location.choose(url).connect().schema.migrate()
    return url


@pytest.fixture
def app():
    return App(queues=["default", "high", "orders.fifo"])


@pytest.fixture
def stoker_app(app):
    """The app that the `jobs` fixture of Stoker's pytest plugin runs."""
    return app


@pytest.fixture
def elapsed(jobs):
    """Seconds on the virtual clock since the test began."""
    began = jobs.now
    return lambda: (jobs.now - began).total_seconds()


@pytest.fixture
def note(app):
    """A job that keeps what it was given, in `note.seen`."""

    @app.job
    def note(value: object) -> None:
        note.seen.append(value)

    note.seen = []
    return note


@pytest.fixture
def sent(jobs):
    """The values that `note` has been dispatched with so far."""
    return lambda: [record.args["value"] for record in jobs.dispatched("note")]
