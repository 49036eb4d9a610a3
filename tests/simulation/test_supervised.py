"""The guarantees hold with supervised workers too, on AWS and on a database.

test_simulation.py plants the faults of rules/supervised.py, along with the others.
"""

import pytest

from stoker.workers.child import IGNORED_TIMEOUT, LEASE_ENDING
from tests.simulation.run import sweep
from tests.simulation.setups import SUPERVISED_ON_AWS
from tests.simulation.supervised.scenarios import FIRST_SEED

SEEDS = 600

FEATURES = [
    *("renewing a lease", "keeping a message hidden", "handing messages back"),
    *(f"killed: {reason}" for reason in (IGNORED_TIMEOUT, LEASE_ENDING)),
    *("longer than a lease", "retried after its worker died"),
    *("recorded and claimed in one transaction", "acknowledged together"),
]


@pytest.fixture(scope="module")
def swept():
    """The counts and the failures of the first supervised seeds."""
    return sweep(range(FIRST_SEED, FIRST_SEED + SEEDS))


def test_the_guarantees_hold_through_every_fault(swept):
    """No seed has a violation."""
    _, failures = swept
    assert not failures, "See what happened with: python -m tests.simulation --trace SEED"


def test_every_fault_and_feature_is_exercised(swept):
    """A check proves nothing about a fault or a feature that no seed has."""
    counts, _ = swept
    assert [name for name in (*SUPERVISED_ON_AWS.faults, *FEATURES) if not counts[name]] == []
