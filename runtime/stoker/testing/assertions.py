"""What happened in a test, and assertions that say so when they fail."""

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
    id: str
    job: str
    args: dict[str, Any]
    """Decoded, with defaults applied."""
    queue: str
    attempt: int
    context: dict[str, Any]
    error: str | None

    def __str__(self) -> str:
        ending = f": {self.error}" if self.error else ""
        return f"{_spell(self.job, self.args)} on {self.queue}{ending}"


class Assertions:
    def __init__(self, engine: Engine, stack: MemoryStack) -> None:
        self.engine = engine
        self._log = stack.telemetry.events
        self._messages = MessageLog(engine, stack)

    def events(self, kind: type[E]) -> list[E]:
        return [event for event in self._log if isinstance(event, kind)]

    def dispatched(self, target: Target = None) -> list[JobRecord]:
        return self._records(events.JobDispatched, target)

    def ran(self, target: Target = None) -> list[JobRecord]:
        """One record for each attempt, however it ended."""
        return self._records(events.JobStarted, target)

    def succeeded(self, target: Target = None) -> list[JobRecord]:
        return self._records(events.JobSucceeded, target)

    def failed(self, target: Target = None) -> list[JobRecord]:
        return self._records(events.JobFailed, target)

    def skipped(self, target: Target = None) -> list[JobRecord]:
        return self._records(events.JobSkipped, target)

    def assert_dispatched(
        self, target: Target, *, times: int | None = None, queue: str | None = None
    ) -> None:
        found = [record for record in self.dispatched(target) if queue in (None, record.queue)]
        verb = f"be dispatched to {queue}" if queue else "be dispatched"
        self._expect(target, verb, len(found), times, "Dispatched", self.dispatched())

    def assert_not_dispatched(self, target: Target = None) -> None:
        self.assert_dispatched(target, times=0)

    def assert_ran(self, target: Target, *, times: int | None = None) -> None:
        self._expect(target, "run", len(self.ran(target)), times, "Ran", self.ran())

    def assert_not_ran(self, target: Target = None) -> None:
        self.assert_ran(target, times=0)

    def assert_succeeded(self, target: Target, *, times: int | None = None) -> None:
        ended = self._records(events.JobOutcome, None)
        self._expect(target, "succeed", len(self.succeeded(target)), times, "Outcomes", ended)

    def assert_failed(self, target: Target, *, error: str = "", times: int | None = None) -> None:
        """`error` is text that the recorded error must hold."""
        found = [record for record in self.failed(target) if error in (record.error or "")]
        verb = f"fail with {error!r}" if error else "fail"
        self._expect(target, verb, len(found), times, "Failed", self.failed())

    def assert_nothing_failed(self) -> None:
        self.assert_failed(None, times=0)

    def assert_chained(self, *calls: Call) -> None:
        """A chain of exactly these calls was dispatched, or is what is left of one."""
        chains = [
            [
                self._name(message.job, message.args),
                *(
                    self._name(link.job, link.args) if isinstance(link, CallPlan) else ("batch", {})
                    for link in message.workflow.rest
                ),
            ]
            for message in self._dispatched_messages()
            if message.workflow.rest or message.workflow.catch
        ]
        wanted = [self._name(call.job, call.args) for call in calls]
        if wanted not in chains:
            raise AssertionError(
                f"Expected the chain {_spell_all(wanted, ' -> ')}.\n"
                + _listing("Chains", [_spell_all(chain, " -> ") for chain in chains])
            )

    def assert_batched(self, calls: Iterable[Call]) -> None:
        """A batch of exactly these calls was dispatched, in any order."""
        batches: defaultdict[str, list[tuple[str, dict[str, Any]]]] = defaultdict(list)
        for message in self._dispatched_messages():
            if message.workflow.membership and not message.workflow.carried:
                batches[message.workflow.membership.batch].append(
                    self._name(message.job, message.args)
                )
        wanted = [self._name(call.job, call.args) for call in calls]
        if not any(_same_calls(wanted, members) for members in batches.values()):
            raise AssertionError(
                f"Expected a batch of {_spell_all(wanted, ', ')}.\n"
                + _listing("Batches", [_spell_all(batch, ", ") for batch in batches.values()])
            )

    def _dispatched_messages(self) -> list[Message]:
        ids = dict.fromkeys(event.job_id for event in self.events(events.JobDispatched))
        return list(map(self._messages.get, ids))

    def _records(self, kind: type[E], target: Target) -> list[JobRecord]:
        records = [self._record(e) for e in self.events(kind) if isinstance(e, JobEvent)]
        if target is None:
            return records
        if isinstance(target, Call):
            wanted = self._name(target.job, target.args)
            return [record for record in records if (record.job, record.args) == wanted]
        name, _ = self._name(target if isinstance(target, str) else target.name, {})
        if all(event.job != name for event in self.events(JobEvent)):
            self.engine.registry.require(name)  # Or a misspelt name would pass for "never ran".
        return [record for record in records if record.job == name]

    def _record(self, event: JobEvent) -> JobRecord:
        job, args = self._name(event.job, self._messages.get(event.job_id).args)
        error = getattr(event, "error", None)
        return JobRecord(event.job_id, job, args, event.queue, event.attempt, event.context, error)

    def _name(self, job: str, args: dict[str, Any] | list[Any]) -> tuple[str, dict[str, Any]]:
        """A call as the job would get it, or as it was sent if the job would not."""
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
            subject = _spell(*self._name(target.job, target.args))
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


def _spell(job: str, args: dict[str, Any]) -> str:
    return f"{job}({', '.join(f'{name}={value!r:.80}' for name, value in args.items())})"


def _spell_all(calls: Sequence[tuple[str, dict[str, Any]]], between: str) -> str:
    more = [f"and {len(calls) - _SHOWN} more"] if len(calls) > _SHOWN else []
    return between.join([*(_spell(*call) for call in calls[:_SHOWN]), *more])


def _listing(title: str, lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
    return "\n  ".join([f"{title}:", *lines[:_SHOWN], *more]) if lines else f"{title}: nothing."
