"""Which faults a run has, and when they strike."""

OF_READS = ("crash before", "crash after", "throttling", "stall before", "stall after", "outage")
OF_WRITES = (*OF_READS, "lost answer", "repeated request", "late write")
OF_DELIVERY = (
    "rejected entry",
    "late delivery",
    "old message",
    "duplicate in flight",
    "duplicate after deletion",
    "lost acknowledgement",
    "stale receipt",
    "throttled function",
    "dead letter",
    "fetched ahead",
)
OF_TICKS = ("lost tick", "doubled tick")
OF_OUTBOXES = ("death at the commit", "doubled sweep")
AT_BAD_MOMENTS = ("brownout", "stall before a start", "stall after a wake-up")
OTHERS = ("contention", "clock skew", "lagging index", "short function")
FAULTS = (*OF_WRITES, *OF_DELIVERY, *OF_TICKS, *OF_OUTBOXES, *AT_BAD_MOMENTS, *OTHERS)

SKEW = 2
FAULTY_CALLS = 800


class Faults:
    """Each run has only some kinds, so that the common ones do not hide the rare ones."""

    def __init__(self, world, possible, odds, *, has_others):
        self.world, self._odds = world, odds
        share = world.pick(0.25, 0.5, 0.9) if has_others and world.chance(0.95) else 0
        self.kinds = [kind for kind in possible if kind in odds or world.chance(share)]
        self.left = world.pick(2, 5, 10, 20) if has_others else 20
        self.struck = 0
        self.last_trouble = 0
        """When a fault last struck, or an invocation last ended badly."""
        self.calls = 0
        self.skew = SKEW if "clock skew" in self.kinds else 0
        self.lag = world.pick(1, 20, 90) if "lagging index" in self.kinds else 0
        self.slowest = world.pick(0.01, 0.1, 1)
        self.send_time = 0
        """What each message adds to a send. It lets a dozen stand for hundreds of thousands."""
        self._rate = world.pick(0.03, 0.08, 0.2)
        self._of_reads = [kind for kind in self.kinds if kind in OF_READS]
        self._of_writes = [kind for kind in self.kinds if kind in OF_WRITES]

    def latency(self):
        """Count a request, and choose how long it takes."""
        self.calls += 1
        return self.world.random.random() * (self.slowest if self.calls < FAULTY_CALLS else 0.01)

    def of_call(self, *, writes):
        """The fault that strikes a request, if any does."""
        kinds, rate = (self._of_writes, self._rate) if writes else (self._of_reads, self._rate / 3)
        if kinds and self._is_due(rate):
            return self._strike(self.world.pick(*kinds))
        return None

    def strikes(self, kind, probability):
        """Whether a fault of this kind strikes now."""
        is_due = kind in self.kinds and self._is_due(self._odds.get(kind, probability))
        return is_due and self._strike(kind)

    def _is_due(self, probability):
        may_strike = self.struck < self.left and self.calls < FAULTY_CALLS
        return may_strike and self.world.chance(probability)

    def _strike(self, kind):
        self.struck += 1
        self.last_trouble = self.world.time
        self.world.saw(kind)
        return kind
