"""How an attempt ended."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from stoker.model.errors import InvalidMessage, JobInterrupted, UnknownName
from stoker.model.names import clip
from stoker.model.plans import Plan
from stoker.model.retry import Policy
from stoker.model.signals import Fail, Release, Skip
from stoker.model.tracebacks import format_traceback, message_of, original, prepend_frames

TRACEBACK_LENGTH = 12_000

Cause = Literal[
    "exception", "timeout", "crash", "release", "fail", "invalid", "dead letter", "skip", "cancel"
]
Verdict = Literal["succeeded", "retry", "failed", "skipped", "cancelled"]


class Fault(Struct, frozen=True, omit_defaults=True):
    """Why an attempt did not succeed."""

    cause: Cause
    message: str
    type: str = ""
    """The class of the job's exception. The message is then the job's, and may quote arguments."""
    traceback: str = ""
    path: str = ""
    """The dotted path of that class. Release 0.1.0 does not keep it."""

    def __str__(self) -> str:
        if self.cause == "exception" or (self.type and self.type not in ("Fail", "Skip")):
            return f"{self.type}: {self.message}" if self.message else self.type
        return self.message

    @property
    def loggable(self) -> str:
        """A description that cannot include the job's arguments."""
        return self.type or self.message


class Suspension(Struct, frozen=True):
    """Why a resumable job has stopped at a checkpoint, and when it is to continue."""

    until: float
    reason: str


class Outcome(Struct, frozen=True):
    """The result of an attempt, or of a decision not to make one."""

    verdict: Verdict
    fault: Fault | None = None
    exception: BaseException | None = None
    after: float | None = None
    """The wait that the job asked for, instead of its backoff."""
    additions: tuple[Plan, ...] = ()
    """The members that the job added to its batch."""
    duration: float | None = None
    """Seconds that the attempt ran, if there was one and its worker saw it end."""
    suspension: Suspension | None = None
    """Set if the job is to run again without having failed, which spends no try."""

    @property
    def is_error(self) -> bool:
        """Whether the job went wrong, and did not ask to be released, skipped or suspended."""
        return self.fault is not None and self.fault.cause not in ("release", "skip", "cancel")


def failed(cause: Cause, message: str) -> Outcome:
    """The outcome of a job that fails without a retry."""
    return Outcome("failed", Fault(cause, message))


def skipped(reason: str) -> Outcome:
    """The outcome of a job that is skipped."""
    return Outcome("skipped", Fault("skip", reason))


def cancelled(reason: str) -> Outcome:
    """The outcome of a job that is cancelled."""
    return Outcome("cancelled", Fault("cancel", reason))


def invalid(problem: InvalidMessage) -> Outcome:
    """The outcome of an invalid message. An unknown name is retried, as a deploy may add it."""
    verdict: Verdict = "retry" if isinstance(problem, UnknownName) else "failed"
    return Outcome(verdict, Fault("invalid", clip(str(problem), 2_000)))


def timed_out(policy: Policy, message: str, exception: BaseException) -> Outcome:
    """The outcome of an attempt that ran out of time."""
    fault = Fault("timeout", message, traceback=_traceback(exception))
    return Outcome("retry" if policy.on_timeout else "failed", fault, exception)


def crashed(policy: Policy) -> Outcome:
    """The outcome of an attempt whose lease expired with no result recorded."""
    # This follows `on_timeout`, because a hard kill after a timeout looks the same as a crash.
    fault = Fault("crash", "The worker died during the attempt, or could not record its outcome.")
    return Outcome("retry" if policy.on_timeout else "failed", fault)


def raised(policy: Policy, exception: BaseException) -> Outcome:
    """The outcome of an attempt that raised this exception."""
    exception = original(exception)

    def fault(cause: Cause) -> Fault:
        kind = clip(type(exception).__name__, 100)
        path = clip(f"{type(exception).__module__}.{type(exception).__qualname__}", 300)
        return Fault(cause, clip(message_of(exception), 2_000), kind, _traceback(exception), path)

    match exception:
        case BaseExceptionGroup(exceptions=parts):
            trace = _traceback(exception)  # Before any member's frames are changed.
            # A task group wraps what its tasks raise. If all give one outcome, that is used.
            first, *others = (raised(policy, part) for part in parts)
            if all((o.verdict, o.after) == (first.verdict, first.after) for o in others):
                whole = replace(first.fault, traceback=trace) if first.fault else None
                if first.exception is not None:
                    prepend_frames(first.exception, exception)
                return replace(first, fault=whole)
        case Release(after=after):
            asked = Fault("release", "The job released itself.")
            return Outcome("retry", asked, exception, after)
        case JobInterrupted():
            return cancelled(str(exception))
        case Skip():
            return Outcome("skipped", fault("skip"), exception)
        case Fail():
            return Outcome("failed", fault("fail"), exception)
    if isinstance(exception, policy.discard_on):
        return Outcome("skipped", fault("skip"), exception)
    final = isinstance(exception, policy.never_on)
    return Outcome("failed" if final else "retry", fault("exception"), exception)


def _traceback(exception: BaseException) -> str:
    return format_traceback(exception, TRACEBACK_LENGTH)
