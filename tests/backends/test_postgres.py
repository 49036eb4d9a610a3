from random import Random

import psycopg
import pytest

from stoker import StackError
from stoker.backends.base import Outgoing
from stoker.backends.location import Location


@pytest.fixture
def backend(postgres_url):
    return Location.choose(postgres_url).connect()


def take(backend, queue="default"):
    backend.clock.bounds()
    return backend.queues.receive(queue, most=10, wait=0, hide=60)


def test_connections_that_the_server_dropped_are_replaced(backend, postgres):
    backend.queues.send("default", [Outgoing(body="a")])
    assert postgres.drop_connections()
    backend.queues.send("default", [Outgoing(body="b")])
    assert backend.queues.depth("default").waiting == 2


def test_a_message_that_commits_late_does_not_run_beside_its_fifo_group(backend, postgres):
    with psycopg.connect(postgres.url()) as slow:
        slow.execute("select stoker.enqueue('orders.fifo', 'early', 'g')")
        backend.queues.send("orders.fifo", [Outgoing(body="late", group="g")])
        [running] = take(backend, "orders.fifo")
    assert take(backend, "orders.fifo") == []
    backend.queues.delete(running)
    assert [delivery.body for delivery in take(backend, "orders.fifo")] == ["early"]


def test_a_send_notifies_once_it_has_committed(backend, postgres):
    with psycopg.connect(postgres.url(), autocommit=True) as listener:
        listener.execute("listen stoker")
        backend.queues.send("high", [Outgoing(body="x")])
        assert [note.payload for note in listener.notifies(timeout=30, stop_after=1)] == ["high"]


def test_the_printed_sql_does_what_migrating_does(postgres):
    schema = Location.choose(postgres.url()).connect().schema
    postgres.query(schema.script())
    assert schema.migrate() == (1, 1)


def test_a_user_needs_only_a_schema_of_its_own(postgres):
    role = postgres.name
    postgres.query(f"create role {role} login")
    backend = Location.choose(postgres.url().replace("postgres@", f"{role}@")).connect()
    with pytest.raises(StackError, match=r"permission denied.*grant this user"):
        backend.schema.migrate()
    postgres.query(f"create schema stoker authorization {role}")
    assert backend.schema.migrate() == (0, 1)


def test_another_default_isolation_level_is_refused_with_the_fix(postgres):
    postgres.query(
        f"alter database {postgres.name} set default_transaction_isolation = serializable"
    )
    with pytest.raises(StackError, match="ALTER ROLE"):
        Location.choose(postgres.url()).connect().schema.migrate()


def test_an_error_does_not_quote_the_row(backend):
    with pytest.raises(StackError, match="at most 1 MiB") as raised:
        backend.queues.send("default", [Outgoing(body="s3cret" * 200_000)])
    assert "s3cret" not in str(raised.value)


def test_a_group_too_long_for_an_index_is_still_a_group(backend, postgres):
    group = "".join(chr(0x4E00 + n) for n in Random(0).sample(range(20_000), 1_024))
    for body, name in [("a", group), ("b", group), ("c", f"{group}!")]:
        postgres.query("select stoker.enqueue('orders.fifo', %s, %s)", body, name)
    assert [delivery.body for delivery in take(backend, "orders.fifo")] == ["a", "c"]
