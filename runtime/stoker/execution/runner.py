"""Running the user's code: in its own scope and under a timeout."""

import sys
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from copy import deepcopy
from functools import cached_property, partial
from inspect import isawaitable
from time import CLOCK_MONOTONIC, clock_gettime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from stoker.component import Component
from stoker.execution.feature import Features
from stoker.execution.job import ClaimedJob, IncomingJob
from stoker.execution.libraries import Integration, Integrations
from stoker.execution.monitor import Monitor, Run
from stoker.execution.scope import Attempt, Scope, adopt_context
from stoker.model import callables, tracebacks
from stoker.model import outcome as outcomes
from stoker.model.errors import InvalidMessage, JobTimeout
from stoker.model.events import JobStarted
from stoker.model.job import JobRow
from stoker.model.outcome import Cause, Outcome
from stoker.model.times import to_datetime
from stoker.process.statements import Statements
from stoker.process.timeouts import RECORDING, Deadline

REPORTING = 2
"""The most time that an error tracker gets to send an attempt's events."""

Action = Callable[[Sequence[Integration]], object]
"""Calls the app's code, given the integrations of the libraries that it uses."""


class Failure(Struct, frozen=True, kw_only=True):
    """The details of a failed job, as passed to its failure hook."""

    job_id: str
    job: str
    attempts: int
    cause: Cause
    error: str
    traceback: str
    exception: BaseException | None
    """None unless the hook runs in the process that saw it raised."""


class _Unreadable(Exception):
    """Wraps the job's own `InvalidMessage`, as opposed to one from a message that the job read."""


class Runner(Component):
    """Runs attempts and failure hooks, and turns what they raise into outcomes."""

    features: Features
    attempts: int = 0
    """How many attempts have started."""

    def run(self, job: ClaimedJob) -> Outcome | None:
        """Run a claimed job once. None if it did not begin after all."""
        if job.row.is_finished:  # It was cancelled during admission.
            return None
        return self.attempt(job.incoming, job.row.tries, job.deadline, job)

    def attempt(
        self, incoming: IncomingJob, number: int, deadline: Deadline, claimed: ClaimedJob | None
    ) -> Outcome | None:
        """Run the job once, inside its middleware. None if it should start in a new process."""
        self.attempts += 1
        self.bus.emit(JobStarted(**incoming.facts(number)))
        # A listener has timed out. Only once, or one that always hangs would block the job.
        if self.timeouts.replacement and incoming.delivery.receives == 1:
            return None
        policy = self.registry.policy(incoming.decoded.definition)
        now = self.clock.now()
        allowed = deadline.allowance(policy.timeout, claimed.lease if claimed else None, now)
        monitor = Monitor(self.clock.now, now + allowed, claimed, self._begin_reporting)
        scope = self._scope(incoming, number, monitor)

        def call_job(libraries: Sequence[Integration]) -> object:
            try:
                job, arguments = incoming.decoded.call()
            except InvalidMessage as problem:
                raise _Unreadable(problem) from None
            for middleware in (*self.registry.middleware, *job.middleware):
                scope.enter(contextmanager(middleware)(scope.attempt))
            if monitor.run:
                return monitor.run.call(partial(job.function, **arguments), libraries)
            return job.function(**arguments)

        def outcome_of(error: BaseException) -> Outcome:
            if type(error) is _Unreadable:
                return outcomes.invalid(error.args[0])
            if type(error) is JobTimeout:
                why = deadline.explain(incoming.decoded.job, policy.timeout, max(allowed, 0))
                return outcomes.timed_out(policy, why, error)
            return outcomes.raised(policy, error)

        if allowed <= 0:
            return replace(outcome_of(JobTimeout()), duration=0)
        return self._isolated(scope, allowed, deadline.at, call_job, outcome_of)

    def failure_hook(
        self, incoming: IncomingJob, row: JobRow, exception: BaseException | None, allowed: float
    ) -> None:
        """Run the job's failure hook. An error in it is logged, and changes nothing."""
        fault = row.fault or outcomes.Fault("fail", "")
        failure = Failure(
            job_id=row.id,
            job=incoming.decoded.job,
            attempts=row.tries,
            cause=fault.cause,
            error=str(fault),
            traceback=fault.traceback,
            exception=exception,
        )
        monitor = Monitor(self.clock.now, self.clock.now() + allowed, None, self._begin_reporting)
        scope = self._scope(incoming, row.tries, monitor)
        scope.is_hook = True

        def hook(_: Sequence[Integration]) -> object:
            try:
                job, arguments = incoming.decoded.call()
            except InvalidMessage:  # It failed for its arguments, so there are none to give.
                return None
            return job.on_failure and job.on_failure(failure, **arguments)

        def outcome_of(error: BaseException) -> Outcome:
            error = tracebacks.original(error)
            self.bus.trouble("running the failure hook", error, row.id)
            return Outcome("failed", outcomes.Fault("exception", ""), error)

        self._isolated(scope, allowed, monitor.ends_at + RECORDING, hook, outcome_of)

    def _begin_reporting(self, job: ClaimedJob, ends_at: float) -> Run | None:
        return self.features.named("steps").begin(job, ends_at)

    def _isolated(
        self,
        scope: Scope,
        allowed: float,
        process_deadline: float,
        action: Action,
        outcome_of: Callable[[BaseException], Outcome],
    ) -> Outcome:
        """Run the app's code in a context of its own, with the job's keys in its log lines."""
        attempt, now = scope.attempt, self.clock.now
        keys = {
            "job_id": attempt.job_id,
            "job": attempt.job,
            "attempt": attempt.number,
            "context": attempt.context or None,
        }

        def run() -> Outcome:
            adopt_context(attempt.context)
            with self.backend.telemetry.scope(keys):
                execution = Execution(self, scope, allowed)
                began = now()
                try:
                    execution.run(action)
                except KeyboardInterrupt:
                    raise
                except BaseException as error:
                    duration = now() - began
                    outcome = replace(outcome_of(error), duration=duration)
                else:
                    additions = tuple(attempt.batch.additions) if attempt.batch else ()
                    outcome = Outcome("succeeded", additions=additions, duration=now() - began)
                try:
                    if scope.monitor and scope.monitor.run:
                        outcome = scope.monitor.run.finish(outcome)
                finally:
                    for integration in execution.integrations.active:
                        if type(integration).report is not Integration.report:  # Most have none.
                            self._report(integration, outcome, process_deadline)
            return outcome

        return copy_context().run(run)

    def _report(self, integration: Integration, outcome: Outcome, ends_at: float) -> None:
        # Most of the function's remaining time is kept for recording the outcome.
        seconds = min(REPORTING, max(ends_at - self.clock.now(), 0) / 4)
        with self.bus.tolerating("reporting a job's error"):
            integration.report(outcome, seconds)

    def _scope(self, incoming: IncomingJob, number: int, monitor: Monitor) -> Scope:
        workflow, context, batch = incoming.workflow, incoming.context, None
        for feature in self.features.of(incoming.decoded):
            batch = batch or feature.current_batch(incoming)
            if monitor.job:
                monitor.run = monitor.run or feature.begin(monitor.job, monitor.ends_at)
        attempt = Attempt(
            job_id=incoming.id,
            job=incoming.decoded.job,
            queue=incoming.queue,
            number=number,
            context=deepcopy(context) if context else {},
            schedule=workflow.slot.schedule if workflow.slot else None,
            slot=to_datetime(workflow.slot.at) if workflow.slot else None,
            batch=batch,
        )
        # Past the limit, only a retry by hand gets this far, and it starts the count again.
        depth = workflow.depth if workflow.depth <= self.registry.max_depth else 0
        return Scope(attempt, depth, monitor, incoming.delivery.attributes)


CLOSING = 1
"""The least time that middleware and resources get to close, as after a timeout."""
CANCELLING = 1
"""How long an async job has to act on its cancellation, before `SIGALRM` interrupts it."""


class Execution:
    """Runs a job or a failure hook once. Create it in the context that the code is to run in."""

    def __init__(self, runner: Runner, scope: Scope, allowed: float) -> None:
        self._timeouts, self._bus = runner.timeouts, runner.bus
        self._scope = scope
        self._allowed = allowed
        self.integrations = Integrations(scope, runner.timeouts.owns_process)
        self.integrations.find()
        self._earlier_threads, self._thread = threading.enumerate(), threading.get_ident()
        self._deadline = clock_gettime(CLOCK_MONOTONIC) + allowed

    def run(self, action: Action) -> None:
        """Run a sync or async action, close its scope, and clean up after its libraries."""
        with self._timeouts.hard_kill(self._allowed), self._scope:
            try:
                self._run_and_close(action)
            finally:
                self.integrations.find()
                if self.integrations.has_database:
                    self._clean_up(timed_out=isinstance(sys.exception(), JobTimeout))

    def _run_and_close(self, action: Action) -> None:
        def prepared() -> object:
            for integration in self.integrations.active:
                integration.prepare()
            return action(self.integrations.active)

        try:
            if (result := self._limit(self._allowed, prepared)) is not None:
                self._complete(result)
        except JobTimeout:
            with suppress(Exception):  # A timeout stands, whatever middleware makes of it.
                self._close(*sys.exc_info())
            raise
        except BaseException:
            self._close(*sys.exc_info())
            raise
        self._close(None, None, None)

    def _complete(self, result: object) -> None:
        """Await what the action returned, if that is possible, and check that its work was done."""
        if isawaitable(result):
            result = self._limit(self._left() + CANCELLING, partial(self._await, result))
        callables.require_ran(result)

    def _await(self, awaitable: Awaitable[object]) -> object:
        from stoker.process import event_loop

        return event_loop.run(
            self._scope.finish(awaitable),
            timeout=self._left(),
            on_timeout=lambda: self._statements.cancel(),
            on_damage=self._timeouts.request_replacement,
        )

    def _close(self, *exception: Any) -> None:
        if self._scope.is_open:
            self._limit(max(self._left(), CLOSING), partial(self._scope.exits.__exit__, *exception))

    def _clean_up(self, *, timed_out: bool) -> None:
        if self._timeouts.replacement:  # Exiting closes every connection, even one that is stuck.
            return
        for integration in self.integrations.active:
            if not integration.is_database:
                continue
            try:
                clean_up = partial(integration.clean_up, timed_out=timed_out)
                self._timeouts.limit(max(self._left(), CLOSING), clean_up)
            except (Exception, JobTimeout) as error:
                self._bus.trouble("cleaning up after a job", error, self._scope.attempt.job_id)
                self._timeouts.request_replacement("A job's connections could not be cleaned up.")

    def _limit(self, seconds: float, action: Callable[[], object]) -> object:
        """Run an action under a timeout, which also cancels its running database statements."""
        if not self.integrations.has_database:
            return self._timeouts.limit(seconds, action, self._cancel_statements)
        with self._statements.cancelled_after(seconds):
            return self._timeouts.limit(seconds, action, self._cancel_statements)

    def _cancel_statements(self) -> None:
        self._statements.cancel_before_interrupt()

    @cached_property
    def _statements(self) -> Statements:
        return Statements(self._earlier_threads, self._thread)

    def _left(self) -> float:
        return max(self._deadline - clock_gettime(CLOCK_MONOTONIC), 0)
