"""The exceptions that a job raises to choose its own outcome."""

from stoker.model.times import Duration, seconds


class Release(Exception):
    """Run the job again after a wait. This uses up a try, but does not count as an exception."""

    def __init__(self, after: Duration = 0) -> None:
        self.after = seconds(after, "after")
        super().__init__(self.after)


class Fail(Exception):
    """Fail the job now, even if it has tries left."""

    def __init__(self, reason: str = "the job gave up") -> None:
        super().__init__(reason)


class Skip(Exception):
    """Finish the job without doing its work, and without failing."""

    def __init__(self, reason: str = "the job skipped itself") -> None:
        super().__init__(reason)
