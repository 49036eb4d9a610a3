"""True time, the agenda of what happens next, and the one source of chance."""

from collections import Counter
from heapq import heappop, heappush
from itertools import count
from random import Random

START = 1_893_456_000  # 2030


class World:
    def __init__(self, seed, *, tracing):
        self.random = Random(seed)
        self.time = self.began = START + self.random.uniform(0, 60)
        self.agenda = []
        self.counts = Counter()
        self.trace = [] if tracing else None
        self.violation = None
        self._order = count()

    def now(self):
        return self.time

    def sleep(self, seconds):
        """The services answer at once. Only a process waits."""

    def synchronize(self):
        """Do nothing, since this clock is the true one."""

    def bounds(self):
        """The earliest and the latest that the time can be."""
        return self.time, self.time

    def at(self, moment, action):
        heappush(self.agenda, (max(moment, self.time), next(self._order), action))

    def after(self, seconds, action):
        self.at(self.time + seconds, action)

    def run(self):
        while self.agenda and not self.violation:
            self.time, _, action = heappop(self.agenda)
            action()

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return options[int(self.random.random() * len(options))]

    def note(self, who, text):
        if self.trace is not None and not self.violation:
            self.trace.append((self.time - self.began, who, text))

    def saw(self, what):
        self.counts[what] += 1

    def require(self, condition, rule, subject=""):
        """Keep the first violation. Raising it would only be caught by the engine."""
        if not condition and not self.violation:
            self.violation = f"{rule}: {subject}" if subject else rule
