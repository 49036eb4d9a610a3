"""Real workers on the local stack, killed with SIGKILL at random."""

import os
import time
from collections import namedtuple
from itertools import pairwise
from random import Random

from stoker.admin.jobs import Filter
from tests.races.processes import address_of, finish, processes
from tests.races.soaking import app, exclusive, plain, unique, work
from tests.support.engines import admin_of, queues_of
from tests.support.local import eventually, local_stack

WORKERS, ROUNDS, KILLS = 3, 3, 4
EACH = 6

Line = namedtuple("Line", "word name number pid")


def dispatch(journal):
    """Returns the id of each single job by its name, and the id of the batch."""

    def calls(kind):
        return [plain.bind(journal, f"{kind}-{n}") for n in range(EACH)]

    ids = {}
    kinds = dict.fromkeys(("plain", "flaky", "doomed"), plain)
    kinds |= {"unique": unique, "exclusive": exclusive}
    then = plain.bind(journal, "then")
    batch = app.batch(map(app.chain, calls("first"), calls("second")), then=then).dispatch()
    for n in range(EACH):
        for kind, job in kinds.items():
            ids[f"{kind}-{n}"] = job.dispatch(journal, f"{kind}-{n}")
    return ids, batch


def kill_at_random(services, journal, random):
    def start():
        worker = processes.Process(target=work, args=(address_of(services),), daemon=True)
        worker.start()
        return worker

    def kill(worker):
        worker.kill()
        worker.join()

    def has_moved_on():
        is_idle = queues_of(app).depth("default").waiting == 0
        return is_idle or journal.stat().st_size > size

    workers = [start() for _ in range(WORKERS)]
    try:
        for _ in range(KILLS):
            size = journal.stat().st_size
            eventually(has_moved_on)
            time.sleep(random.uniform(0, 0.1))
            kill(workers.pop(random.randrange(WORKERS)))
            workers.append(start())
    finally:
        for worker in workers:
            kill(worker)


def test_every_job_is_accounted_for(tmp_path):
    journal, random = tmp_path / "journal", Random(1)
    journal.touch()
    with local_stack(app) as services:
        ids, batch = dispatch(str(journal))
        for _ in range(ROUNDS):
            kill_at_random(services, journal, random)
            services.clock.skip(61)  # Past the leases of the dead.
        finish(app, services)
        jobs, progress = admin_of(app).jobs, app.progress(batch)
        states = {name: jobs.require(job_id).state for name, job_id in ids.items()}
        kept = [jobs.body(row) for row in jobs.each(Filter(state="failed"))]
        causes = [past.outcome for row in jobs.each(Filter()) for past in row.history]

    lines = [Line(*line.split()) for line in journal.read_text().splitlines()]
    last_of = {line.pid: line for line in lines if line.pid != str(os.getpid())}
    ended = [line.name for line in lines if line.word == "end"]
    doomed = [name for name in ids if name.startswith("doomed")]
    links = [f"{link}-{n}" for link in ("first", "second") for n in range(EACH)]

    assert "crash" in causes, "No kill caught a worker in an attempt."
    assert states == {name: "failed" if name in doomed else "succeeded" for name in ids}
    assert all(any(name in body for body in kept) for name in doomed)
    assert (progress.state, progress.succeeded) == ("succeeded", EACH)
    assert set(ended) == {*ids, *links, "then"}
    for name in set(ended):
        assert_repeats_only_after_a_kill([line for line in lines if line.name == name], last_of)
    assert_never_overlap([line for line in lines if line.name.startswith("exclusive")], last_of)
    order = [line.name for line in lines]
    assert not set(order[order.index("then") :]) & set(links)
    for n in range(EACH):
        assert f"first-{n}" not in order[order.index(f"second-{n}") :]


def assert_never_overlap(lines, last_of):
    for line, following in pairwise(lines):
        if line.word == "start" and following.word == "start":
            assert last_of.get(line.pid) is line, f"{line} overlaps {following}"
        if following.word == "end":
            assert line == following._replace(word="start")


def assert_repeats_only_after_a_kill(lines, last_of):
    assert_never_overlap(lines, last_of)
    for line in lines[:-1]:
        has_raised = line.name.startswith("flaky") and line.number == "1"
        if line.word == "end" and not has_raised:
            assert last_of.get(line.pid) is line, f"{line} ran again, though its worker lived on"
