"""`stoker work`, `listen` and `restart`: resident workers."""

from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import click

from stoker.backends.base import LONGEST_WAIT
from stoker.cli.output import note, say
from stoker.cli.params import Seconds, combined, commas, complete_queue, queues_named
from stoker.cli.session import Session, SessionCommand
from stoker.engine import Engine
from stoker.model.events import WorkerStopping
from stoker.workers.fresh import run_in_fresh_process
from stoker.workers.replacement import Launch
from stoker.workers.shutdown import exit_if_replacement_due, release_process
from stoker.workers.signals import handling_signals
from stoker.workers.watchdog import start_watchdog
from stoker.workers.worker import ResidentWorker, Settings


def _waits(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[float, ...]:
    parts = [] if text is None else commas([text])
    return tuple(Seconds(zero=True).convert(part, param, ctx) for part in parts)


worker_options = combined(
    click.option(
        "--queue",
        "queues",
        metavar="A,B",
        multiple=True,
        shell_complete=complete_queue,
        help="Queues, the most urgent first. Defaults to the app's resident queues, or all.",
    ),
    click.option("--once", is_flag=True, help="Run one job, if there is one, and stop."),
    click.option("--stop-when-empty", is_flag=True, help="Stop when no job is ready."),
    click.option("--max-jobs", type=click.IntRange(1), metavar="N", help="Stop after N attempts."),
    click.option("--max-time", type=Seconds(), help="Stop after this long, between jobs."),
    click.option(
        "--sleep",
        type=Seconds(zero=True),
        default=LONGEST_WAIT,
        show_default=True,
        help="When idle, wait this long on the first queue before asking the others.",
    ),
    click.option("--force", is_flag=True, help="Run jobs during maintenance too."),
    click.option("--timeout", type=Seconds(), help="The default timeout of a job."),
    click.option(
        "--tries",
        type=click.IntRange(0),
        metavar="N",
        help="The default number of tries. 0 means no limit.",
    ),
    click.option(
        "--backoff", metavar="A,B", callback=_waits, help="The default back-off of a job."
    ),
)


@click.command(cls=SessionCommand)
@worker_options
@click.option(
    "--memory", type=click.IntRange(1), metavar="MB", help="Exit 12 after a job if using more."
)
def work(session: Session, /, **options: Any) -> None:
    """Run jobs in this process, until it is stopped."""
    launch = Launch()
    with handling_signals(launch.progress.signals):
        backend, settings = session.backend, _settings(session, **options)
        chosen = settings.engine_options(session.registry.defaults, start_watchdog(backend))
        engine = session.connect(backend, chosen)
        worker = ResidentWorker(engine, settings, launch.progress)
        exit_or_replace(engine, launch, worker.run())


@click.command(cls=SessionCommand)
@worker_options
def listen(session: Session, /, **options: Any) -> None:
    """Like `work`, but run each job in a fresh process, on the latest code."""
    launch = Launch()
    with handling_signals(launch.progress.signals):
        backend, settings = session.backend, _settings(session, **options)
        engine = session.connect(backend, settings.engine_options(session.registry.defaults))
        runner = partial(
            run_in_fresh_process, engine, session.app_reference, session.location, settings
        )
        worker = ResidentWorker(engine, settings, launch.progress, runner)
        exit_or_replace(engine, launch, worker.run())


@click.command(cls=SessionCommand)
def restart(session: Session) -> None:
    """Ask every resident worker to finish its job and exit."""
    session.admin.queues.restart_workers()
    say(f"Each resident worker of {session.location} will finish its job and exit.")


def exit_or_replace(engine: Engine, launch: Launch, stop: WorkerStopping) -> NoReturn:
    """Exit, or replace this process with a new one that continues its work."""
    continues = launch.progress.continues
    with suppress(OSError, ValueError):  # A job has closed standard error.
        note(f"{'Carrying on in a new process' if continues else 'Stopped'}. {stop.reason}")
    if continues:
        release_process(engine)
        launch.replace_process()
    exit_if_replacement_due(engine, stop.status)
    raise click.exceptions.Exit(stop.status)


def _settings(session: Session, queues: tuple[str, ...], once: bool, **options: Any) -> Settings:
    registry = session.registry
    resident = [queue for queue in registry.queues if queue in registry.resident]
    names = tuple(queues_named(registry, queues) or resident or registry.queues)
    if once:
        options |= {"max_jobs": 1, "stop_when_empty": True}
    note(f"Working on {', '.join(names)} of {session.location}.")
    return Settings(queues=names, **options)
