"""`pytest --backend NAME`: every harness works on a real database, and only such tests run."""

from functools import partial
from itertools import count

import pytest
from msgspec.structs import replace

from stoker.backends.location import Location
from stoker.testing import driver
from tests.support.mirror import MirroredStack
from tests.support.mirror_exceptions import limits_for, reason_to_skip

BACKENDS = ("sqlite", "postgres", "redis")
TABLES = ("messages", "records", "blobs")


def pytest_addoption(parser):
    parser.addoption("--backend", choices=BACKENDS, help="run the harness's tests on this database")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--backend"):
        config.hook.pytest_deselected(items=[item for item in items if not _uses_harness(item)])
        items[:] = filter(_uses_harness, items)
        for item in items:
            if reason := reason_to_skip(item.nodeid):
                item.add_marker(pytest.mark.skip(reason))


def _uses_harness(item):
    return "jobs" in item.fixturenames or "harness" in item.function.__code__.co_names


class Stacks:
    """Stacks on one server. They are emptied and reused, which is quicker than migrating."""

    def __init__(self, url):
        self._url, self._drivers = url, {}

    def connect(self, number, clock):
        from tests.support.servers import connect_with

        stack = f"mirror{number}"
        backend = connect_with(clock, self._url, stack)
        if stack not in self._drivers:
            backend.schema.migrate()
            self._drivers[stack] = backend.schema
        self._empty(self._drivers[stack])
        return backend

    def _empty(self, server):
        if Location.choose(self._url).kind == "redis":
            for key in server.command("KEYS", f"{server.prefix}*"):
                server.command("UNLINK", key)
        else:
            for table in TABLES:
                server.query(f"delete from {{prefix}}{table}")


@pytest.fixture(scope="session")
def mirror_stacks(request, tmp_path_factory):
    match request.config.getoption("--backend"):
        case "sqlite":
            return Stacks(f"sqlite:///{tmp_path_factory.mktemp('db')}/jobs.db?synchronous=normal")
        case "postgres":
            return Stacks(request.getfixturevalue("postgres_server").sibling().url())
        case "redis":
            return Stacks(request.getfixturevalue("redis_server").url)
    return None


@pytest.fixture(autouse=True)
def mirror(request, mirror_stacks):
    """With `--backend`, give each harness a mirrored stack, and require that its sides agree."""
    if mirror_stacks is None:
        yield
        return
    disagreements, numbers = [], count()

    def connect(clock):
        backend = mirror_stacks.connect(next(numbers), clock)
        return replace(backend, limits=limits_for(request.node.nodeid, backend.limits))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "MemoryStack", partial(MirroredStack, connect, disagreements))
        yield
    assert not disagreements, "\n".join(["The database and the model differ.", *disagreements[:5]])
