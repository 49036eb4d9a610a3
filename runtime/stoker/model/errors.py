"""The errors that Stoker raises. Their messages never include the value of an argument."""


class StokerError(Exception):
    """The base class of Stoker's errors."""


class ConfigError(StokerError, ValueError):
    """The definition of an app, a job, a schedule or a setting is not valid."""


class InvalidCall(StokerError, TypeError, ValueError):
    """The arguments or options of a call are not valid, so nothing was enqueued."""


class InvalidMessage(StokerError):
    """A message is not valid, so its job cannot run."""


class UnknownName(InvalidMessage):
    """A message uses an unknown job, argument or version, which the next deploy may add."""


class Violation(Exception):
    """Part of an argument breaks a constraint. Callers see `InvalidCall` or `InvalidMessage`."""

    path = ""


class StackError(StokerError):
    """The stack could not be found or reached, or refused a request."""


class StaleReceipt(StackError):
    """The queue no longer accepts a delivery's receipt."""


class Contended(StokerError):
    """A row could not be written, because other writers kept changing it."""


class Refused(StokerError):
    """An operator's request does not apply to the job or batch in its current state."""


class OutOfTime(Exception):
    """The work has saved its position and stopped. Repeating the call resumes it."""


class JobTimeout(BaseException):
    """Raised inside a job that has run out of time.

    It inherits from `BaseException`, so neither `except Exception` nor an HTTP client's retry loop
    catches it.
    """


class JobInterrupted(BaseException):
    """Raised at a report or a checkpoint, inside a job that has been cancelled or lost its lease.

    It inherits from `BaseException`, so `except Exception` does not catch it.
    """
