"""Every job is accounted for after workers, supervisors and the server were killed with SIGKILL.

`make test-backends` names this file, which pytest does not otherwise collect. The three soaks run
side by side, since each spends most of its time waiting for the leases of the dead to end.
"""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from stoker.execution.prefetch import MOST
from tests.races.soak.app import GROUPS, LINKS, MEMBERS
from tests.races.soak.killing import soak

KINDS = ("sqlite", "postgres", "redis")
SEED = os.environ.get("SOAK_SEED", "1")


@pytest.fixture(scope="module")
def soaks(tmp_path_factory):
    with ThreadPoolExecutor(len(KINDS)) as pool:
        return {
            kind: pool.submit(soak, kind, tmp_path_factory.mktemp(kind), SEED) for kind in KINDS
        }


@pytest.fixture(params=KINDS)
def result(request, soaks):
    return soaks[request.param].result()


@pytest.fixture
def journal(result):
    return result.journal


@pytest.fixture
def starts(journal):
    """The lines at which each job started, by its name."""
    found = defaultdict(list)
    for line in journal.read("start"):
        found[line.name].append(line)
    return dict(found)


def test_the_kills_caught_workers_in_their_attempts(result):
    assert "crash" in [past.outcome for row in result.rows for past in row.history]


def test_every_job_has_run_and_nothing_is_left(result, journal):
    ended = {name for name in journal.names("end") if not name.startswith("unique")}
    assert ended == journal.names("sending")
    assert (result.unfinished, result.status) == ([], 0)


def test_no_attempt_overlaps_another_of_its_job_group_key_or_lock(journal):
    assert journal.read("overlap") == []


def test_a_tracked_job_runs_again_only_if_its_worker_was_killed_before_its_next(journal, starts):
    last_of = {line.pid: line for line in journal.read("start")}
    killed = set(map(int, journal.names("killed")))
    for name, lines in starts.items():
        for line in [] if name.startswith("untracked") else lines[:-1]:
            assert (line.pid in killed, last_of[line.pid]) == (True, line)


def test_an_untracked_job_runs_again_only_after_a_kill(journal, starts):
    lines, killed = journal.read("start"), set(map(int, journal.names("killed")))
    last_fetches = {
        line for pid in killed for line in [one for one in lines if one.pid == pid][-MOST:]
    }
    sending = {line.name: line.position for line in journal.read("sending")}
    outages = list(zip(journal.read("down"), journal.read("up"), strict=True))
    for name in filter(lambda name: name.startswith("untracked"), starts):
        for line, again in pairwise(starts[name]):
            since = sending[name]
            met_outage = any(since < up.position and down < again for down, up in outages)
            assert line in last_fetches or met_outage, f"{line} ran again without cause."


def test_a_job_longer_than_a_lease_runs_once_through_a_restart_of_the_server(starts):
    assert len(starts["long"]) == 1


def test_each_fifo_group_ran_in_order(journal):
    for group in range(GROUPS):
        lines = [line for line in journal.read("start") if line.name.startswith(f"group{group}")]
        numbers = [int(line.name.partition("-")[2]) for line in lines]
        assert numbers == sorted(numbers) != []


def test_each_unique_key_ran_and_no_call_that_was_refused(journal):
    ran = {name for name in journal.names("end") if name.startswith("unique")}
    assert {name.rpartition("-")[0] for name in ran} == journal.names("key")
    assert journal.names("refused")
    assert journal.names("refused").isdisjoint(journal.names("start"))


def test_each_link_started_after_the_last_start_of_the_one_before(starts):
    chains = {name.split("-")[1] for name in starts if name.startswith("link")}
    assert chains
    for chain in chains:
        for link, following in pairwise(starts[f"link-{chain}-{n}"] for n in range(LINKS)):
            assert link[-1] < following[0]


def test_each_batch_counted_its_members_and_then_ran_its_callback(result, starts):
    batches = {name.split("-")[1] for name in starts if name.startswith("then")}
    counted = {batch.id: (batch.state, batch.succeeded) for batch in result.batches}
    assert counted == {f"batch-{batch}": ("succeeded", MEMBERS) for batch in batches} != {}
    for batch in batches:
        members = [line for n in range(MEMBERS) for line in starts[f"member-{batch}-{n}"]]
        assert max(members) < starts[f"then-{batch}"][0]
