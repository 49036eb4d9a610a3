"""Records of what happened in a test, and assertions about them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from stoker.api.call import Call
from stoker.api.job import Job
from stoker.backends.memory import MemoryStack
from stoker.engine import Engine
from stoker.model import events
from stoker.model.errors import InvalidMessage
from stoker.model.events import JobEvent
from stoker.model.plans import CallPlan
from stoker.serialization.message import Message
from stoker.testing.messages import MessageLog

__tracebackhide__ = True

E = TypeVar("E", bound=events.Event)
Target = Job[..., Any] | Call | str | None
"""Any call of a job, one call exactly, a job by name, or anything."""

_SHOWN = 20


@dataclass(frozen=True)
class JobRecord:
    """A job, at the moment when it was dispatched, started or ended.

    Attributes:
        id: The job's id.
        job: The job's name.
        args: Its arguments, decoded and with defaults applied.
        queue: Its queue.
        attempt: The number of the attempt.
        context: The context that was dispatched with it.
        error: Why it failed or was skipped, if it was.
    """

    id: str
    job: str
    args: dict[str, Any]
    queue: str
    attempt: int
    context: dict[str, Any]
    error: str | None

    def __str__(self) -> str:
        ending = f": {self.error}" if self.error else ""
        return f"{_format_call(self.job, self.args)} on {self.queue}{ending}"


class Assertions:
    """The queries and assertions of a `Harness`.

    A `target` is a job or a job's name, which matches any call of that job, or a `Call`, which
    matches only those arguments, or None, which matches everything. `times` is the exact number of
    matches to expect. Without it, at least one is expected.
    """

    def __init__(self, engine: Engine, stack: MemoryStack) -> None:
        self.engine = engine
        self._log = stack.telemetry.events
        self._messages = MessageLog(engine, stack)

    def events(self, kind: type[E]) -> list[E]:
        """Return the events of this class so far, oldest first."""
        return [event for event in self._log if isinstance(event, kind)]

    def dispatched(self, target: Target = None) -> list[JobRecord]:
        """Return a record for each dispatch of the target."""
        return self._records(events.JobDispatched, target)

    def ran(self, target: Target = None) -> list[JobRecord]:
        """Return a record for each attempt of the target, whatever its outcome."""
        return self._records(events.JobStarted, target)

    def succeeded(self, target: Target = None) -> list[JobRecord]:
        """Return a record for each job of the target that succeeded."""
        return self._records(events.JobSucceeded, target)

    def failed(self, target: Target = None) -> list[JobRecord]:
        """Return a record for each job of the target that failed and will not be retried."""
        return self._records(events.JobFailed, target)

    def skipped(self, target: Target = None) -> list[JobRecord]:
        """Return a record for each job of the target that was skipped."""
        return self._records(events.JobSkipped, target)

    def assert_dispatched(
        self, target: Target, *, times: int | None = None, queue: str | None = None
    ) -> None:
        """Assert that the target was dispatched, to `queue` if that is given."""
        found = [record for record in self.dispatched(target) if queue in (None, record.queue)]
        verb = f"be dispatched to {queue}" if queue else "be dispatched"
        self._expect(target, verb, len(found), times, "Dispatched", self.dispatched())

    def assert_not_dispatched(self, target: Target = None) -> None:
        """Assert that the target was never dispatched."""
        self.assert_dispatched(target, times=0)

    def assert_ran(self, target: Target, *, times: int | None = None) -> None:
        """Assert that the target ran. Each attempt counts once."""
        self._expect(target, "run", len(self.ran(target)), times, "Ran", self.ran())

    def assert_not_ran(self, target: Target = None) -> None:
        """Assert that the target never ran."""
        self.assert_ran(target, times=0)

    def assert_succeeded(self, target: Target, *, times: int | None = None) -> None:
        """Assert that the target succeeded."""
        ended = self._records(events.JobOutcome, None)
        self._expect(target, "succeed", len(self.succeeded(target)), times, "Outcomes", ended)

    def assert_failed(self, target: Target, *, error: str = "", times: int | None = None) -> None:
        """Assert that the target failed, with an error that contains the text `error`."""
        found = [record for record in self.failed(target) if error in (record.error or "")]
        verb = f"fail with {error!r}" if error else "fail"
        self._expect(target, verb, len(found), times, "Failed", self.failed())

    def assert_nothing_failed(self) -> None:
        """Assert that no job has failed."""
        self.assert_failed(None, times=0)

    def assert_chained(self, *calls: Call) -> None:
        """Assert that a chain of exactly these calls was dispatched, or is the rest of one."""
        messages = self._dispatched_messages()
        chains = [self._links(m) for m in messages if m.workflow.rest or m.workflow.catch]
        wanted = [self._received(call.job, call.args) for call in calls]
        if wanted not in chains:
            raise AssertionError(
                f"Expected the chain {_format_calls(wanted, ' -> ')}.\n"
                + _listing("Chains", [_format_calls(chain, " -> ") for chain in chains])
            )

    def assert_batched(self, calls: Iterable[Call]) -> None:
        """Assert that a batch of exactly these calls was dispatched, in any order."""
        batches: defaultdict[str, list[tuple[str, dict[str, Any]]]] = defaultdict(list)
        for message in self._dispatched_messages():
            if (member := message.workflow.membership) and not message.workflow.carried:
                batches[member.batch].append(self._received(message.job, message.args))
        wanted = [self._received(call.job, call.args) for call in calls]
        if not any(_same_calls(wanted, members) for members in batches.values()):
            raise AssertionError(
                f"Expected a batch of {_format_calls(wanted, ', ')}.\n"
                + _listing("Batches", [_format_calls(batch, ", ") for batch in batches.values()])
            )

    def _links(self, first: Message) -> list[tuple[str, dict[str, Any]]]:
        return [
            self._received(it.job, it.args) if isinstance(it, Message | CallPlan) else ("batch", {})
            for it in (first, *first.workflow.rest)
        ]

    def _dispatched_messages(self) -> list[Message]:
        ids = dict.fromkeys(event.job_id for event in self.events(events.JobDispatched))
        return list(map(self._messages.get, ids))

    def _records(self, kind: type[E], target: Target) -> list[JobRecord]:
        records = [self._record(e) for e in self.events(kind) if isinstance(e, JobEvent)]
        if target is None:
            return records
        if isinstance(target, Call):
            wanted = self._received(target.job, target.args)
            return [record for record in records if (record.job, record.args) == wanted]
        name, _ = self._received(target if isinstance(target, str) else target.name, {})
        if all(event.job != name for event in self.events(JobEvent)):
            self.engine.registry.require(name)  # Or a misspelt name would pass for "never ran".
        return [record for record in records if record.job == name]

    def _record(self, event: JobEvent) -> JobRecord:
        job, args = self._received(event.job, self._messages.get(event.job_id).args)
        error = getattr(event, "error", None)
        return JobRecord(event.job_id, job, args, event.queue, event.attempt, event.context, error)

    def _received(self, job: str, args: dict[str, Any] | list[Any]) -> tuple[str, dict[str, Any]]:
        """A call's name and arguments as the job receives them, or as sent if invalid."""
        as_sent = args if isinstance(args, dict) else {str(i): v for i, v in enumerate(args)}
        if (known := self.engine.registry.find(job)) is None:
            return job, as_sent
        try:
            return known.name, known.signature.as_received(args)
        except InvalidMessage:
            return known.name, as_sent

    def _expect(
        self,
        target: Target,
        verb: str,
        count: int,
        times: int | None,
        title: str,
        everything: Sequence[JobRecord],
    ) -> None:
        if count == times or (times is None and count):
            return
        if isinstance(target, Call):
            subject = _format_call(*self._received(target.job, target.args))
        else:
            subject = target.name if isinstance(target, Job) else target or "any job"
        wanted = "at least once" if times is None else f"{times} times"
        raise AssertionError(
            f"Expected {subject} to {verb} {wanted}, but it did {count} times.\n"
            + _listing(title, [str(record) for record in everything])
        )


def _same_calls(wanted: Sequence[object], found: Sequence[object]) -> bool:
    left = list(found)
    for call in wanted:
        if call not in left:
            return False
        left.remove(call)
    return not left


def _format_call(job: str, args: dict[str, Any]) -> str:
    return f"{job}({', '.join(f'{name}={value!r:.80}' for name, value in args.items())})"


def _format_calls(calls: Sequence[tuple[str, dict[str, Any]]], between: str) -> str:
    return between.join(_shortened([_format_call(*call) for call in calls]))


def _listing(title: str, lines: Sequence[str]) -> str:
    return "\n  ".join([f"{title}:", *_shortened(lines)]) if lines else f"{title}: nothing."


def _shortened(items: Sequence[str]) -> Sequence[str]:
    return items if len(items) <= _SHOWN else [*items[:_SHOWN], f"and {len(items) - _SHOWN} more"]
