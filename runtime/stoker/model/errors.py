"""What Stoker raises. No message here ever quotes the value of an argument."""


class StokerError(Exception):
    """The base of Stoker's own errors."""


class ConfigError(StokerError, ValueError):
    """An app, a job, a schedule or a setting is defined wrongly."""


class InvalidCall(StokerError, TypeError, ValueError):
    """These arguments or options cannot be sent."""


class InvalidMessage(StokerError):
    """A message cannot be run as it stands."""


class UnknownName(InvalidMessage):
    """A message uses a job, an argument or a version that the next deploy may bring."""


class Violation(Exception):
    """Part of an argument breaks a constraint. Callers see it as one of the errors above."""

    path = ""


class StackError(StokerError):
    """The stack could not be found or reached, or refused a request."""


class StaleReceipt(StackError):
    """SQS does not know a delivery's receipt handle."""


class Contended(StokerError):
    """Other writers kept winning a row."""


class Refused(StokerError):
    """An operator's request does not apply to the job or batch as it stands."""


class OutOfTime(Exception):
    """The work has saved its position and stopped. Repeating the call resumes it."""


class JobTimeout(BaseException):
    """Raised inside a job that has run out of time.

    It is no `Exception`, so `except Exception` and the retry loops of HTTP clients let it pass.
    """
