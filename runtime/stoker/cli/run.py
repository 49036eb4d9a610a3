"""`stoker run`: run files through the real handlers, on a temporary local stack."""

from collections import Counter
from contextlib import closing

import click

from stoker.admin.display import SuspensionStatus
from stoker.cli.dev import local_app
from stoker.cli.output import JOB_COLUMNS, job_fields, json_option, listing, note, say
from stoker.cli.reporter import ConsoleReporter, verbose_option
from stoker.cli.session import Session, SessionCommand
from stoker.local import files
from stoker.local.container import ContainerConfig, Note, Notification
from stoker.local.functions import Functions
from stoker.local.job_list import JobList
from stoker.local.replay import MAX_DELIVERIES, Replay
from stoker.local.services import Services
from stoker.model.job import JobRow


@click.command(cls=SessionCommand)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--queue", metavar="NAME", help="Send every message to this queue. An ARN works too.")
@click.option("--real-time", is_flag=True, help="Wait for delays instead of skipping them.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=MAX_DELIVERIES,
    show_default=True,
    help="The most deliveries to make in addition to those in the files.",
)
@json_option
@verbose_option
def run(
    session: Session,
    paths: tuple[str, ...],
    queue: str | None,
    real_time: bool,
    limit: int,
    as_json: bool,
    verbose: bool,
) -> None:
    """Run event and message files on a throw-away local stack, and report each job.

    A PATH is a file, a folder, or - for standard input. A file holds Lambda events (SQS or
    schedule) or messages: one, an array of them, or one on each line.
    """
    functions = Functions.of(local_app(session))
    inputs = files.read(paths, only_bodies=queue is not None)
    with Services() as services:
        reporter = ConsoleReporter(services.clock, stderr=as_json, verbose=verbose)
        job_list = JobList(services.backend())

        def observe(notification: Notification) -> None:
            job_list.observe(notification)
            reporter(notification)

        config = ContainerConfig(services, functions, observe, skips_sleep=not real_time)
        with closing(Replay(config, queue=queue, limit=limit)) as replay:
            reporter.fit(replay.summary.jobs)
            for file in inputs:
                reporter.heading(file.name)
                if not file.items:
                    reporter(Note("There is nothing in it."))
                replay.play(file.items)
            if replay.has_more:
                reporter.heading("As time passes")
                replay.finish()
            jobs = job_list.jobs(replay.undelivered())
            suspensions = job_list.suspensions(jobs)
    _report(jobs, suspensions, as_json)


def _report(jobs: list[JobRow], suspensions: dict[str, SuspensionStatus], as_json: bool) -> None:
    if not as_json:
        say("")
    fields = (job_fields(job, suspensions.get(job.id)) for job in jobs)
    listing(fields, JOB_COLUMNS, as_json=as_json, empty="There were no jobs.")
    if jobs and not as_json:
        states = Counter(job.state for job in jobs).most_common()
        say("\n" + ", ".join(f"{count:,} {state}" for state, count in states) + ".")
    if any(it.state == "waiting for a signal" for it in suspensions.values()):
        note("To send a signal yourself, use `stoker dev` and `stoker jobs signal`.")
