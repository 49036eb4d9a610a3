"""The guarantees hold under faults, and the checks notice when a rule is broken."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.app import FIRST
from tests.simulation.faults import FAULTS
from tests.simulation.mutation import Mutation
from tests.simulation.patches import patched_engine
from tests.simulation.rules import MUTATIONS
from tests.simulation.run import Run, first_to_catch, sweep
from tests.simulation.workload import UNSUCCESSFUL_STEPS

SEEDS = 3_000
SCENARIO_SEEDS = 300
ROOT = Path(__file__).parents[2]

FEATURES = [
    *("old receipt honoured", "killed at its time limit", "warm process", "replaced process"),
    *("dispatch", "dispatch_many", "transaction item", "plain JSON", "job from a job"),
    *("outbox commit", "swept outbox row", "failed sweep of a row"),
    *("same id again", "one id for two calls", "id used again", "unreadable message"),
    *("parked", "held", "large payload", "swept payload", "FIFO order", "max_wait"),
    *(f"wait for a {kind} limit" for kind in ("concurrency", "rate", "throttle")),
    *("chain link", "chain catch", "added member", "relayed report", "failure hook"),
    *(f"batch {end}" for end in ("then", "catch", "finally_", "succeeded", "failed", "cancelled")),
    *("slot", "missed slot", "inline run", "schedule pause", "pause", "maintenance"),
    *("stored schedule", "stored slot", "missed stored slot"),
    *("edited call", "edited timetable", "deleted schedule"),
    *("same workflow id again", "chain cancelled", "cancelled: with its chain"),
    *("deploy", "woken from a waitlist", "poisonous payload", "failed: of its payload"),
    *(f"more {things} than one function can send" for things in ("members", "slots")),
    "claimed ahead",
    *("result", "signal", "wait timed out", "cancelled while running"),
    *("suspended: It is sleeping", "suspended: It is waiting", "suspended: Its next stretch"),
    *("suspended: Its journal is", "manual retry from a checkpoint"),
    *("manual retry", "wait for a unique key", "succeeded: by its body"),
    *("failed: out of tries", "failed: by its own choice"),
    *("failed: as a dead letter", "failed: as FIFO cannot wait", "failed: as its key is taken"),
    *("skipped: by its own choice", "skipped: debounced"),
    *("skipped: as not unique", "skipped: as a slot overlaps"),
    *("cancelled: by id", "cancelled: by clearing", "cancelled: by its batch"),
    *(f"job: {kind}" for kind in FIRST.jobs),
    *(f"attempt: {step}" for step in UNSUCCESSFUL_STEPS),
]


@pytest.fixture(scope="module")
def swept():
    """The counts and the failures of the default seeds."""
    return sweep(range(SEEDS))


def test_the_guarantees_hold_through_every_fault(swept):
    """No default seed has a violation."""
    _, failures = swept
    assert not failures, "See what happened with: python -m tests.simulation --trace SEED"


def test_every_fault_and_feature_is_exercised(swept):
    """A check proves nothing about a fault or a feature that no seed has."""
    counts, _ = swept
    assert [name for name in (*FAULTS, *FEATURES) if not counts[name]] == []


def test_a_seed_gives_the_same_trace_in_any_interpreter():
    """A failing seed can be reproduced, whatever the order of sets."""
    script = "from tests.simulation.__main__ import print_trace; list(map(print_trace, range(100)))"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": salt}
        )
        for salt in "12"
    )
    assert b"FAULT crash after" in first
    assert first.splitlines() == second.splitlines()


@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.rule)
def test_breaking_a_rule_is_caught(mutation):
    """Some seed fails with the planted fault, and passes without it."""
    seeds = mutation.scenario.seeds(SCENARIO_SEEDS) if mutation.scenario else range(SEEDS)
    seed = first_to_catch(mutation, seeds)
    assert seed is not None, f"No seed of {len(seeds):,} showed that {mutation.violation}."
    with patched_engine():
        assert Run(seed).play().world.violation is None


def test_a_planted_fault_whose_target_is_gone_says_so():
    """Renaming a function cannot silently disable a planted fault."""
    mutation = Mutation("A rule", "a job was lost", "stoker.storage.rows.Rows.gone", print)
    with pytest.raises(LookupError, match=r"Rows\.gone is gone"):
        first_to_catch(mutation, range(1))
