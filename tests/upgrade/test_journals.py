"""Earlier versions run beside resumable jobs, and cannot erase what those have saved."""

import pytest

import stoker
from stoker import NoResult, steps
from stoker.backends.memory import MemoryStack
from stoker.model.times import DAY, HOUR
from stoker.testing.driver import HOSTED, START
from tests.support.released import aws_only, earlier_engine, released
from tests.support.table import put_on_a_table

LARGE = "x" * 100_000


class Deploy:
    """One stack, with the engines of this version and of an earlier one."""

    def __init__(self, version, app):
        self.stack = put_on_a_table(MemoryStack(app._registry.queues, START.timestamp()))
        self.ran, self.app = [], app
        self.old_app = version().App(retry=version().Retry(tries=2))
        for one in (app, self.old_app):
            one.job(lambda: self.ran.append("plain"), name="plain")
        self.old = earlier_engine(version, self.old_app, self.stack.backend)

        @app.job(resumable=True, result=True)
        def migrate() -> int:
            plan = steps.step("plan", lambda: self.ran.append("plan") or LARGE)
            steps.sleep("cool-off", 40 * DAY)
            return len(plan) + steps.wait_for("review", int)

        self.migrate = migrate

    def run(self, *, scheduler, worker, after=0):
        self.stack.clock.sleep(after)
        scheduler.scheduler.tick(max_sleep=0)
        queues = self.stack.queues
        while deliveries := queues.receive("default", most=1, wait=60, hide=720):
            if worker.executor.execute(deliveries[0]).value == "acknowledge":
                queues.delete(deliveries[0])

    def logged(self):
        return {type(event).__name__ for event in self.stack.telemetry.events}


@pytest.fixture(params=[released, aws_only])
def deploy(request):
    app = stoker.App()
    deploy = Deploy(request.param, app)
    with app._connection.connected(deploy.stack.backend, HOSTED) as deploy.new:
        yield deploy


def test_an_old_scheduler_sends_suspended_jobs_and_leaves_their_payloads(deploy):
    job_id = deploy.migrate.dispatch()
    deploy.app.call("plain").using(delay=45 * DAY).dispatch()
    for _ in range(6):
        deploy.run(scheduler=deploy.old, worker=deploy.new, after=10 * DAY)
    deploy.app.signal(job_id, "review", 1)
    deploy.run(scheduler=deploy.old, worker=deploy.new)
    assert (deploy.migrate.result(job_id), deploy.ran) == (len(LARGE) + 1, ["plan", "plain"])
    assert not deploy.logged() & {"Trouble", "JobFailed", "JobRetrying"}


def test_a_job_that_fails_during_a_rollback_continues_after_it(deploy):
    job_id = deploy.migrate.dispatch()
    deploy.app.signal(job_id, "review", 1)
    deploy.run(scheduler=deploy.new, worker=deploy.new)
    for _ in range(4):
        deploy.run(scheduler=deploy.old, worker=deploy.old, after=30 * DAY)
    assert "There is no job 'migrate'" in deploy.app.status(job_id).error
    deploy.new.admin.jobs.retry(job_id)
    deploy.run(scheduler=deploy.new, worker=deploy.new, after=HOUR)
    assert (deploy.migrate.result(job_id), deploy.ran) == (len(LARGE) + 1, ["plan"])
    assert "Trouble" not in deploy.logged()


def test_the_journal_of_a_job_that_an_old_worker_ends_is_removed(deploy):
    deploy.old_app.job(lambda: None, name="migrate")
    job_id = deploy.migrate.dispatch()
    deploy.run(scheduler=deploy.new, worker=deploy.new)
    deploy.run(scheduler=deploy.old, worker=deploy.old, after=41 * DAY)
    with pytest.raises(NoResult, match="was run by a version without result=True"):
        deploy.migrate.result(job_id)
    deploy.run(scheduler=deploy.new, worker=deploy.new, after=DAY)
    assert not deploy.stack.blobs.objects
    assert deploy.stack.backend.store.get(f"journal:{job_id}").expires is not None
