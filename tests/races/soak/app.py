"""The app of the soak. Run as a program, it dispatches until the journal tells it to stop."""

import fcntl
import os
import time
from functools import partial
from itertools import count

from stoker import App, DispatchError, Retry, StackError, without_overlapping
from stoker.execution.leases import TERM
from tests.races.soak.journal import Journal
from tests.support.engines import queues_of

LINKS, MEMBERS, GROUPS = 3, 6, 3
BACKLOG = 60

app = App(["default", "orders.fifo"], timeout=4 * TERM, retry=Retry(tries=None, backoff=0))


def journal():
    return Journal(os.environ["SOAK_FOLDER"])


def step(name: str, alone: str = "", seconds: float = 0.01) -> None:
    """Jobs with the same `alone` must not overlap. The kernel unlocks a dead process's file."""
    with (journal().folder / "locks" / (alone or name)).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            journal().write("overlap", name)
        journal().write("start", name)
        time.sleep(seconds)
        journal().write("end", name)


plain = app.job(step)
unique = app.job(step, name="unique", unique="{alone}")
exclusive = app.job(step, name="exclusive", middleware=[without_overlapping("lock")])


@app.job(track=False)
def untracked(name: str) -> None:
    journal().write("start", name)
    journal().write("end", name)


def persist(dispatch):
    """Dispatch again after an error, as an app would."""
    while True:
        try:
            return dispatch()
        except (DispatchError, StackError):
            time.sleep(0.1)


def send(names, dispatch):
    for name in names:
        journal().write("sending", name)
    persist(dispatch)


def send_one(job, name, *arguments, **options):
    send([name], partial(job.using(id=name, **options).dispatch, name, *arguments))


def send_round(n):
    send_one(plain, f"plain-{n}")
    group = f"group{n % GROUPS}"
    send_one(plain, f"{group}-{n}", group, queue="orders.fifo", group=group)
    send_one(exclusive, f"exclusive-{n}", "lock")

    names = [f"untracked-{n}-{number}" for number in range(20)]
    send(names, lambda: app.dispatch_many(map(untracked.bind, names)))

    links = [f"link-{n}-{number}" for number in range(LINKS)]
    send(links, lambda: app.chain(*map(plain.bind, links), id=f"chain-{n}").dispatch())

    if n % 3 == 0:
        members, then = [f"member-{n}-{number}" for number in range(MEMBERS)], f"then-{n}"
        batch = partial(app.batch, then=plain.bind(then), id=f"batch-{n}")
        send([*members, then], lambda: batch(map(plain.bind, members)).dispatch())

    journal().write("key", f"unique-{n}")
    for name in (f"unique-{n}-first", f"unique-{n}-second"):
        if persist(partial(unique.using(id=name).dispatch, name, f"unique-{n}")) != name:
            journal().write("refused", name)


def produce():
    for n in count():
        if (journal().folder / "enough").exists():
            break
        send_round(n)
        time.sleep(0.3)
        # On a slow machine, a backlog would only make the soak longer.
        while persist(partial(queues_of(app).depth, "default")).waiting > BACKLOG:
            time.sleep(0.1)
    send_one(plain, "long", "", TERM + 5)


if __name__ == "__main__":
    produce()
