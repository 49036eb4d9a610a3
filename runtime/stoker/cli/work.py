"""`stoker work`, `listen` and `restart`: resident workers."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import click
from msgspec.structs import replace

from stoker.backends.base import LONGEST_WAIT
from stoker.cli.output import note, say
from stoker.cli.params import Seconds, combined, commas, complete_queue, queues_named
from stoker.cli.session import Session, SessionCommand
from stoker.engine import Engine, EngineOptions
from stoker.model.events import WorkerStopping
from stoker.workers.assignment import Assignment
from stoker.workers.fresh import run_in_fresh_process
from stoker.workers.replacement import Launch
from stoker.workers.run_loop import AWS_BACK_OFF, DATABASE_BACK_OFF
from stoker.workers.settings import Settings
from stoker.workers.shared_state import SharedState, Started
from stoker.workers.shutdown import exit_if_replacement_due, release_process
from stoker.workers.signals import handling_signals
from stoker.workers.supervisor import Pool, Supervisor
from stoker.workers.ticker import tick_each_minute
from stoker.workers.watchdog import start_watchdog
from stoker.workers.worker import ResidentWorker

MOST_PROCESSES = 256


def _waits(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[float, ...]:
    parts = [] if text is None else commas([text])
    return tuple(Seconds(zero=True).convert(part, param, ctx) for part in parts)


def _pool(ctx: click.Context, param: click.Parameter, text: str | None) -> Pool | None:
    if text is None:
        return None
    if match := re.fullmatch(r"([0-9]{1,9})(?::([0-9]{1,9}))?", text.strip()):
        pool = Pool(int(match[1]), int(match[2] or match[1]))
        if 1 <= pool.least <= pool.most <= MOST_PROCESSES:
            return pool
    raise click.BadParameter(
        f"Give a number from 1 to {MOST_PROCESSES}, or a range of them such as 2:16, not {text!r}."
    )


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
@click.option(
    "--processes",
    "pool",
    metavar="N|MIN:MAX",
    callback=_pool,
    help="Keep N workers running, or from MIN to MAX as the backlog needs.",
)
@click.option("--no-scheduler", is_flag=True, help="On a database, do not also run the scheduler.")
def work(session: Session, /, pool: Pool | None, no_scheduler: bool, **options: Any) -> None:
    """Run jobs in supervised processes, until stopped."""
    given = click.get_current_context().find_root().params
    launch = Launch({f"STOKER_{name.upper()}": value for name, value in given.items() if value})
    if assignment := launch.progress.assignment:
        _do_assignment(session, launch, assignment, assignment.attach())
    if pool and options["once"]:
        raise click.UsageError("--once runs one job in one process. Leave out --processes.")
    settings = _settings(**options)
    with_scheduler = not (no_scheduler or settings.stop_when_empty)
    supervisor = Supervisor(launch, settings, pool, with_scheduler=with_scheduler)
    raise click.exceptions.Exit(supervisor.run())


@click.command(cls=SessionCommand)
@worker_options
def listen(session: Session, /, **options: Any) -> None:
    """Like `work`, but run each job in a fresh process, on the latest code."""
    launch = Launch()
    with handling_signals(launch.progress.signals):
        settings = _with_queues(session, _settings(**options))
        engine = session.connect(session.backend, _engine_options(session, launch, settings))
        _announce(session, launch, engine, settings)
        runner = partial(
            run_in_fresh_process, engine, session.app_reference, session.location, settings
        )
        worker = ResidentWorker(
            engine, settings, launch.progress, runner=runner, back_off=_back_off(session)
        )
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


def _do_assignment(
    session: Session, launch: Launch, assignment: Assignment, state: SharedState
) -> NoReturn:
    """Be one of a supervisor's processes."""
    progress = launch.progress
    with handling_signals(progress.signals, state.is_aborting):
        settings, backend = _with_queues(session, assignment.settings), session.backend
        options = _engine_options(session, launch, settings)
        if assignment.role == "scheduler":  # The options are the workers'.
            options = EngineOptions(is_stopping=options.is_stopping)
        options = replace(options, watchdog=start_watchdog(backend), kill_timer=state.kill_after)
        engine = session.connect(backend, options)
        if assignment.is_first:
            _announce(session, launch, engine, settings)
        state.started.write(Started(session.location, settings.queues, dict(os.environb)))
        if assignment.role == "scheduler":
            stop = tick_each_minute(engine, progress, maintain_first=True)
        else:
            stop = ResidentWorker(
                engine,
                replace(settings, queues=assignment.by_priority(settings.queues)),
                progress,
                supervision=state,
                back_off=_back_off(session),
            ).run()
        if not progress.continues:
            state.stopped.write(stop.reason)
        exit_or_replace(engine, launch, stop)


def _settings(once: bool, **options: Any) -> Settings:
    settings = Settings(**options)
    return replace(settings, max_jobs=1, stop_when_empty=True) if once else settings


def _with_queues(session: Session, settings: Settings) -> Settings:
    registry = session.registry
    resident = [queue for queue in registry.queues if queue in registry.resident]
    names = queues_named(registry, settings.queues) or resident or registry.queues
    return replace(settings, queues=tuple(names))


def _engine_options(session: Session, launch: Launch, settings: Settings) -> EngineOptions:
    signals = launch.progress.signals
    return settings.engine_options(session.registry.defaults, lambda: signals.stop)


def _announce(session: Session, launch: Launch, engine: Engine, settings: Settings) -> None:
    """Say what the command works on. A back end that must answer at the start is asked first."""
    must_connect = settings.stop_when_empty or not session.location.is_aws
    if must_connect and launch.progress.restart is None:
        engine.admin.controls()
    with engine.executor.tolerating("storing the app's description"):
        engine.admin.description.save()
    note(f"Working on {', '.join(settings.queues)} of {session.location}.")


def _back_off(session: Session) -> Sequence[float]:
    return AWS_BACK_OFF if session.location.is_aws else DATABASE_BACK_OFF
