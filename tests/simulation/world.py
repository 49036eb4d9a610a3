"""The true time, the queue of planned actions, and the only source of randomness."""

from collections import Counter
from heapq import heappop, heappush
from itertools import count
from random import Random

START = 1_893_456_000  # 2030


class World:
    """A discrete-event loop, which also keeps the trace and the first violation."""

    def __init__(self, seed, *, tracing):
        self.random = Random(seed)
        self.time = self.began = START + self.random.uniform(0, 60)
        self.planned = []
        self.counts = Counter()
        self.trace = [] if tracing else None
        self.violation = None
        self.is_abandoned = False
        self._order = count()

    def now(self):
        """The true time."""
        return self.time

    def sleep(self, seconds):
        """The services answer at once. Only a process waits."""

    def synchronize(self):
        """Do nothing, since this clock is the true one."""

    def bounds(self):
        """The earliest and the latest that the time can be."""
        return self.time, self.time

    def at(self, moment, action):
        """Plan an action for a moment."""
        heappush(self.planned, (max(moment, self.time), next(self._order), action))

    def after(self, seconds, action):
        """Plan an action for this long from now."""
        self.at(self.time + seconds, action)

    def run(self):
        """Run the planned actions in order, until none is left or a check fails."""
        while self.planned and not (self.violation or self.is_abandoned):
            self.time, _, action = heappop(self.planned)
            action()

    def chance(self, probability):
        """True with this probability."""
        return self.random.random() < probability

    def pick(self, *options):
        """One of the options, at random."""
        return options[int(self.random.random() * len(options))]

    def note(self, who, text):
        """Add a line to the trace, if there is one."""
        if self.trace is not None and not self.violation:
            self.trace.append((self.time - self.began, who, text))

    def saw(self, what):
        """Count a use of a fault or a feature."""
        self.counts[what] += 1

    def abandon(self, why):
        """End a run in which something has happened that the guarantees do not cover."""
        self.note("", f"ABANDONED: {why}")
        self.saw(f"abandoned: {why}")
        self.is_abandoned = True

    def require(self, condition, rule, subject=""):
        """Keep the first violation. Raising it would only be caught by the engine."""
        if not (condition or self.violation or self.is_abandoned):
            self.violation = f"{rule}: {subject}" if subject else rule
