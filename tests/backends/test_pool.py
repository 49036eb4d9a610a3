from contextlib import ExitStack
from itertools import count

from stoker import StackError
from stoker.backends.database import pool


def test_the_connections_of_a_burst_are_closed_once_they_have_been_idle(monkeypatch):
    now, closed = 0, []
    monkeypatch.setattr(pool, "monotonic", lambda: now)
    connections = pool.Pool(count().__next__, closed.append, errors=OSError, explain=StackError)
    with ExitStack() as burst:
        for _ in range(5):
            burst.enter_context(connections.borrowed())
    now = 30
    assert (connections.run(int), closed) == (0, [])
    now = 100
    assert (connections.run(int), sorted(closed)) == (0, [1, 2, 3, 4])
