"""How many processes to add for each queue. This module only decides, and does no I/O."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct, field

TARGET = 5
"""A queue gets a process for each so many seconds that one process would need to clear it."""
COOL_DOWN = 30
"""For how long a queue must have had too many processes before they are retired."""
UNMEASURED = 1
"""The seconds assumed for a job of a queue on which none has run yet."""
MEMORY = 20
"""Roughly how many of a queue's latest jobs count towards its mean run time."""


class Load(Struct, frozen=True):
    """What is known about one queue."""

    waiting: int = 0
    seconds: float = 0
    jobs: float = 0
    """How many jobs ran in those seconds. Both fade, so that their ratio is a recent mean."""
    stalled: float = 0
    """For how long jobs have waited without any starting, as behind a long job of another queue."""

    @property
    def time_to_clear(self) -> float:
        """How long one process would take for the jobs that wait."""
        mean = self.seconds / self.jobs if self.jobs else UNMEASURED
        return self.waiting * mean + self.stalled if self.waiting else 0

    def after(self, elapsed: float, waiting: int, started: int, busy: float) -> "Load":
        """The load after a time in which so many jobs started, and processes were this busy."""
        kept = MEMORY / (MEMORY + started)
        stalled = self.stalled + elapsed if self.waiting and waiting and not started else 0
        return Load(waiting, self.seconds * kept + busy, self.jobs * kept + started, stalled)


def shares(
    loads: Mapping[str, Load],
    busy: Mapping[str, int],
    spare: int,
    free_groups: Mapping[str, int] = {},
) -> Counter[str]:
    """Share the spare processes between queues, in proportion to their times to clear.

    `busy` counts the added processes of each queue that are running a job. A queue that is behind
    gets one before any gets a second, and the earlier queue wins a tie. A queue in `free_groups`
    can start only that many jobs, since the rest wait behind others of their FIFO groups.
    """
    times = {queue: load.time_to_clear for queue, load in loads.items()}
    ready = {q: min(load.waiting, free_groups.get(q, load.waiting)) for q, load in loads.items()}
    useful = {
        queue: min(ready[queue] + busy.get(queue, 0), int(times[queue] / TARGET)) for queue in loads
    }
    given: Counter[str] = Counter()
    for _ in range(spare):
        if not (short := [queue for queue in loads if given[queue] < useful[queue]]):
            break
        unserved = [queue for queue in short if not given[queue]]
        given[unserved[0] if unserved else max(short, key=lambda q: times[q] / (given[q] + 1))] += 1
    return given


class Plan(Struct, frozen=True):
    """The processes to start and to retire now, by queue."""

    start: Counter[str] = field(default_factory=Counter)
    retire: Counter[str] = field(default_factory=Counter)
    surplus_since: dict[str, float] = {}
    """To be given to the next `plan`."""


def plan(wanted: Counter[str], serving: Counter[str], room: int, last: Plan, now: float) -> Plan:
    """Grow at once. Shrink after the cool-down, or sooner if another queue needs the room.

    `room` is how many more processes may exist. One that is finishing its last job still counts.
    """
    missing, surplus = list((wanted - serving).elements()), serving - wanted
    since = {queue: last.surplus_since.get(queue, now) for queue in surplus}
    cooled = Counter({queue: n for queue, n in surplus.items() if now >= since[queue] + COOL_DOWN})
    needed = max(len(missing) - room - cooled.total(), 0)
    early = Counter(list((surplus - cooled).elements())[:needed])
    return Plan(Counter(missing[:room]), cooled + early, since)
