"""What the functions of `stoker.steps` raise."""

from stoker.model.errors import StokerError
from stoker.model.signals import Fail


class StepError(StokerError, Fail):
    """A step, cursor, sleep or wait was misused.

    The job fails without a retry and keeps its checkpoints, so a manual retry continues from them.
    """


class Suspended(BaseException):
    """Raised at a checkpoint to end this run of a resumable job, which continues later.

    It inherits from `BaseException`, so `except Exception` does not catch it. If it is caught all
    the same, every later checkpoint raises it again, and the job is still suspended.
    """
