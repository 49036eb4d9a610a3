"""Running the user's code: in a scope of its own, and against the clock."""

from collections.abc import Callable
from contextlib import contextmanager
from contextvars import copy_context
from copy import deepcopy

from msgspec import Struct
from msgspec.structs import replace

from stoker.core import outcome as outcomes
from stoker.core import tracebacks
from stoker.core.catalog import Catalog
from stoker.core.errors import InvalidMessage, JobTimeout
from stoker.core.job_row import JobRow, Lease
from stoker.core.outcome import Cause, Outcome
from stoker.core.times import to_datetime
from stoker.engine.alarm import Alarm
from stoker.engine.batches import Batches
from stoker.engine.budget import RECORDING, Budget
from stoker.engine.bus import Bus
from stoker.engine.execution import Execution
from stoker.engine.intake import Arrival
from stoker.engine.integrations import Integrations
from stoker.engine.scope import Attempt, CurrentBatch, Scope, adopt_context
from stoker.ports import Ports

REPORTING = 2
"""The most time that an error tracker gets to send an attempt's events."""


class Failure(Struct, frozen=True, kw_only=True):
    """What a failure hook is told."""

    job_id: str
    job: str
    attempts: int
    cause: Cause
    error: str
    traceback: str
    exception: BaseException | None
    """None unless the hook runs in the process that saw it raised."""


class _Unreadable(Exception):
    """The job's own message is invalid, as opposed to one that the job tried to read."""

    def __init__(self, problem: InvalidMessage) -> None:
        self.problem = problem


class Runner(Struct):
    """Runs attempts and failure hooks, and turns what they raise into outcomes."""

    catalog: Catalog
    ports: Ports
    alarm: Alarm
    batches: Batches
    bus: Bus

    def attempt(
        self, arrival: Arrival, number: int, budget: Budget, lease: Lease | None
    ) -> Outcome:
        """Run the job once, inside its middleware."""
        policy = self.catalog.policy(arrival.reading.definition)
        allowed = budget.allowance(policy.timeout, lease, self.ports.clock.now())
        scope = self._scope(arrival, number)

        def call_job() -> object:
            try:
                job, arguments = arrival.reading.call()
            except InvalidMessage as problem:
                raise _Unreadable(problem) from None
            for middleware in (*self.catalog.middleware, *job.middleware):
                scope.enter(contextmanager(middleware)(scope.attempt))
            return job.function(**arguments)

        def outcome_of(error: BaseException) -> Outcome:
            if type(error) is _Unreadable:
                return outcomes.invalid(error.problem)
            if type(error) is JobTimeout:
                why = budget.explain(arrival.reading.job, policy.timeout, max(allowed, 0))
                return outcomes.timed_out(policy, why, error)
            return outcomes.raised(policy, error)

        if allowed <= 0:
            return replace(outcome_of(JobTimeout()), duration=0)
        return self._isolated(scope, allowed, budget.deadline, call_job, outcome_of)

    def failure_hook(
        self, arrival: Arrival, row: JobRow, exception: BaseException | None, allowed: float
    ) -> None:
        """Run the job's failure hook. An error in it is logged, and changes nothing."""
        fault = row.fault or outcomes.Fault("fail", "")
        failure = Failure(
            job_id=row.id,
            job=arrival.reading.job,
            attempts=row.tries,
            cause=fault.cause,
            error=str(fault),
            traceback=fault.traceback,
            exception=exception,
        )
        scope = self._scope(arrival, row.tries)

        def hook() -> object:
            try:
                job, arguments = arrival.reading.call()
            except InvalidMessage:  # It failed for its arguments, so there are none to give.
                return None
            return job.on_failure and job.on_failure(failure, **arguments)

        def outcome_of(error: BaseException) -> Outcome:
            error = tracebacks.original(error)
            self.bus.trouble("running the failure hook", error, row.id)
            return Outcome("failed", outcomes.Fault("exception", ""), error)

        deadline = self.ports.clock.now() + allowed + RECORDING
        self._isolated(scope, allowed, deadline, hook, outcome_of)

    def _isolated(
        self,
        scope: Scope,
        allowed: float,
        process_deadline: float,
        action: Callable[[], object],
        outcome_of: Callable[[BaseException], Outcome],
    ) -> Outcome:
        attempt = scope.attempt
        keys = {"job_id": attempt.job_id, "job": attempt.job, "attempt": attempt.number}

        def run() -> Outcome:
            adopt_context(attempt.context)
            integrations = Integrations(attempt, in_test=not self.ports.backstop)
            with self.ports.telemetry.scope(keys | {"context": attempt.context or None}):
                execution = Execution(scope, integrations, self.alarm, self.bus, allowed)
                began = self.ports.clock.now()
                try:
                    execution.run(action)
                except KeyboardInterrupt:
                    raise
                except BaseException as error:
                    ended, outcome = self.ports.clock.now(), outcome_of(error)
                else:
                    additions = tuple(attempt.batch.additions if attempt.batch else ())
                    ended, outcome = (
                        self.ports.clock.now(),
                        Outcome("succeeded", additions=additions),
                    )
                self._report(integrations, outcome, process_deadline)
            return replace(outcome, duration=ended - began)

        return copy_context().run(run)

    def _report(self, integrations: Integrations, outcome: Outcome, deadline: float) -> None:
        is_error = outcome.fault and outcome.fault.cause in ("exception", "timeout", "fail")
        with self.bus.tolerating("reporting a job's error"):
            for integration in integrations:
                # Most of the function's remaining time is kept for recording the outcome.
                seconds = min(REPORTING, max(deadline - self.ports.clock.now(), 0) / 4)
                integration.report(outcome.exception if is_error else None, seconds)

    def _scope(self, arrival: Arrival, number: int) -> Scope:
        flow = arrival.flow
        batch_id = flow.ticket.batch if flow.ticket else flow.callback_of
        is_member = flow.ticket is not None
        attempt = Attempt(
            job_id=arrival.id,
            job=arrival.reading.job,
            queue=arrival.queue,
            number=number,
            context=deepcopy(arrival.context),
            schedule=flow.slot.schedule if flow.slot else None,
            slot=to_datetime(flow.slot.at) if flow.slot else None,
            batch=CurrentBatch(batch_id, self.batches, is_member=is_member) if batch_id else None,
        )
        # Past the limit, only a retry by hand gets this far, and it starts the count again.
        return Scope(attempt, flow.depth if flow.depth <= self.catalog.max_depth else 0)
