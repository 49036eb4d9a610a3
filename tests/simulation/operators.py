"""An operator who retries, cancels, pauses and deploys at the worst moments."""

from contextlib import suppress
from functools import partial
from math import inf

from stoker import Refused
from stoker.model.times import DAY
from stoker.storage.pauses import FRESH
from tests.simulation.app import version
from tests.simulation.model import Chain


class Operator:
    """Acts through the engine's admin interface, from a process of its own."""

    def __init__(self, run):
        self.run, self.world, self.oracle = run, run.world, run.oracle
        self.has_acted = False
        self.schedule = None
        self.cancels = not run.is_only_scenario and run.world.chance(0.3)
        self.deploys = not run.is_only_scenario and run.world.chance(0.1)
        self.retries_left = run.world.pick(0, 2, 4)

    def plan(self):
        """Choose what to do in this run, and when."""
        world = self.world
        odds = {
            self.cancel: 0.7 * self.cancels,
            self._cancel_batch: 0.2,
            self.pause: 0.4 if self.deploys else 0.1,
            self._down: 0.4 if self.deploys else 0.05,
            self._clear: 0.05,
            self.run.deploy: 0.4 * self.deploys,
            self._pause_schedule: 0.25 * bool(self.schedule),
        }
        for act, probability in odds.items():
            if world.chance(probability):
                world.after(world.random.uniform(0, world.pick(1, 10, 60)), act)

    def notice_failure(self, job):
        """Perhaps plan to retry a job that has just failed."""
        world = self.world
        if self.retries_left and world.chance(0.8):
            delay = world.pick(0, 0.2, 3, 3, 30, 30, 20 * DAY)
            for _ in range(world.pick(1, 1, 2)):
                world.after(delay, partial(self.retry, job))
            self.retries_left -= 1
            if job.call.kind.startswith("unique"):
                world.after(max(delay - 2, 0), partial(self.run.producers.rival, job.call))

    def notice_dispatch(self, workflow):
        """Perhaps plan to cancel a chain that has just been sent."""
        if isinstance(workflow, Chain) and self.world.chance(0.3):
            delay = self.world.random.uniform(0, self.world.pick(1, 10, 60))
            self.world.after(delay, partial(self._cancel_chain, workflow))

    def retry(self, job):
        """Retry a failed job."""
        job.retries += 1
        self._act(f"retries {job}", lambda admin: admin.jobs.retry(job.id))

    def cancel(self, job=None):
        """Cancel this job, or a random one."""

        def cancel(admin):
            admin.jobs.cancel(job.id)
            job.cancelled = min(job.cancelled, self.world.time)

        if job := job or (self.oracle.jobs and self.world.pick(*self.oracle.jobs.values())):
            job.cancel_asked = True
            for chain in self.oracle.chains:
                if job.call in chain.links and not job.call.batch:
                    chain.ask_to_cancel(job.call)
            self._act(f"cancels {job}", cancel)

    def pause(self, queue=None):
        """Pause a queue for a while."""
        queue = queue or self._busy_queue()
        if any(subject == queue for subject, _, _ in self.oracle.pauses):
            return  # Resuming would end both pauses.

        def resume(admin):
            if queue in version().registry.queues:  # A renamed queue loses its pause.
                admin.queues.resume(queue)

        self._suspend("pause", queue, lambda admin: admin.queues.pause(queue), resume)

    def _cancel_chain(self, chain):
        def cancel(admin):
            try:
                admin.jobs.cancel(chain.id)
            except Refused as refusal:
                if chain.outcomes():
                    return
                # A unique job's row does not show whether a link follows, so the engine can only
                # promise that none will run. It is held to that promise below.
                has_unique = any(
                    getattr(link, "kind", "").startswith("unique") for link in chain.links
                )
                is_stopped = has_unique and "it will not run" in str(refusal)
                self.world.require(is_stopped, "a running chain could not be cancelled")
            self.world.saw("chain cancelled")
            for link in chain.links:
                if not link.outcomes():
                    link.cancelled = min(link.cancelled, self.world.time)

        chain.ask_to_cancel(chain.links[0])
        self._act(f"cancels the chain {chain.id}", cancel)

    def _cancel_batch(self):
        def cancel(admin):
            admin.batches.cancel(batch.row.id)
            batch.cancelled = self.world.time

        if known := [batch for batch in self.oracle.batches.values() if batch.row]:
            batch = self.world.pick(*known)
            batch.cancel_asked = True
            self._act(f"cancels {batch.name}", cancel)

    def _clear(self):
        queue = self._busy_queue()
        self.oracle.cleared.add(queue)
        self._act(f"clears {queue}", lambda admin: list(admin.queues.clear(queue)))

    def _down(self):
        self._suspend("maintenance", None, lambda a: a.queues.down(), lambda a: a.queues.up())

    def _pause_schedule(self):
        name = self.schedule
        pause, resume = (
            lambda a: a.schedules.pause(name),
            lambda a: a.schedules.resume(name),
        )
        self._suspend("schedule pause", name, pause, resume)

    def _suspend(self, feature, subject, begin, end):
        pause = [subject, inf, inf]
        self.oracle.pauses.append(pause)

        def begun(invocation):
            if invocation.completed:
                pause[1] = self.world.time
                self.world.saw(feature)
            lasting = self.world.pick(20, 60, 250)
            if self.deploys:
                self.world.after(self.world.random.uniform(0, lasting), self.run.deploy)
            self.world.after(lasting, end_until_done)

        def end_until_done(invocation=None):
            pause[2] = min(pause[2], self.world.time)
            if invocation and invocation.completed:  # Held jobs may run, but are not sent yet.
                self.world.after(FRESH + 1, self.run.queues.repeat_deleted)
            else:
                self.world.after(10, lambda: self._act(f"ends the {feature}", end, end_until_done))

        self._act(f"begins a {feature}", begin, begun)

    def _busy_queue(self):
        used = [call.queue for call in self.oracle.calls.values() if not call.is_unfollowed]
        queue = self.world.pick("default", *used)
        return queue if queue in self.run.version.registry.queues else "default"

    def _act(self, what, action, then=None):
        def act(process, deadline):
            process.note(what)
            with suppress(Refused):
                action(process.engine.admin)

        self.has_acted = True
        self.run.platform.invoke("operator", act, then)
