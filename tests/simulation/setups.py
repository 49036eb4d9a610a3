"""What a seed runs on: Lambda, or supervised workers on AWS or on a database."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from stoker.backends.aws.consumer import SqsConsumer
from stoker.backends.limits import Limits
from tests.simulation import scenarios
from tests.simulation.backend import Consumer
from tests.simulation.faults import FAULTS
from tests.simulation.lambdas import Platform
from tests.simulation.oracle import Oracle
from tests.simulation.patches import LIMITS
from tests.simulation.services import Queues
from tests.simulation.supervised import database
from tests.simulation.supervised import scenarios as supervised_scenarios
from tests.simulation.supervised.fleet import Fleet
from tests.simulation.supervised.oracle import SupervisedOracle
from tests.simulation.supervised.scenarios import FIRST_SEED

OF_LAMBDA = {
    *("lost acknowledgement", "throttled function", "dead letter", "short function"),
    *("fetched ahead", "duplicate in flight"),
}
OF_AWS = {
    *("rejected entry", "late delivery", "old message", "duplicate after deletion"),
    *("stale receipt", "lagging index"),
}
OF_SUPERVISORS = ("supervisor killed", "outage during a job", "slow answer to a renewal")


@dataclass(frozen=True)
class Setup:
    """The parts of a run that depend on its back end and on its kind of worker."""

    name: str
    limits: Limits
    faults: tuple
    scenario_of: Callable
    oracle: type
    queues: type
    platform: type
    consumer: Callable
    """Takes a process, and then the arguments of `Backend.consumer`."""

    @property
    def is_database(self):
        """Whether the back end is not AWS."""
        return self.queues is database.Tables


LAMBDA = Setup("Lambda", LIMITS, FAULTS, scenarios.scenario_of, Oracle, Queues, Platform, Consumer)
SUPERVISED_ON_AWS = replace(
    LAMBDA,
    name="supervised workers on AWS",
    faults=(*(kind for kind in FAULTS if kind not in OF_LAMBDA), *OF_SUPERVISORS),
    scenario_of=lambda seed: supervised_scenarios.scenario_of(seed) or scenarios.scenario_of(seed),
    oracle=SupervisedOracle,
    platform=Fleet,
    consumer=lambda _, *args: SqsConsumer(*args),
)
ON_DATABASES = [
    replace(
        SUPERVISED_ON_AWS,
        name=f"supervised workers with the limits of {name}",
        limits=limits,
        faults=tuple(kind for kind in SUPERVISED_ON_AWS.faults if kind not in OF_AWS),
        queues=database.Tables,
        consumer=database.Consumer,
    )
    for name, limits in database.LIMITS_BY_NAME.items()
]
SUPERVISED = (*ON_DATABASES, SUPERVISED_ON_AWS)


def setup_of(seed):
    """The setup of a seed. The supervised ones take turns."""
    return LAMBDA if seed < FIRST_SEED else SUPERVISED[seed % len(SUPERVISED)]
