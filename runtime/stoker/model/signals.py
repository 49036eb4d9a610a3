"""What a job raises to choose its own outcome."""

from stoker.model.times import Duration, seconds


class Release(Exception):
    """Run again after a wait. Spends a try, but does not count as an exception."""

    def __init__(self, after: Duration = 0) -> None:
        self.after = seconds(after, "after")
        super().__init__(self.after)


class Fail(Exception):
    """Fail now, whatever tries are left."""

    def __init__(self, reason: str = "the job gave up") -> None:
        super().__init__(reason)


class Skip(Exception):
    """Finish without doing the work, and without failing."""

    def __init__(self, reason: str = "the job skipped itself") -> None:
        super().__init__(reason)
