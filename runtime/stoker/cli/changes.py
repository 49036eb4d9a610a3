"""Confirming a change, showing its progress, and reporting its result."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import click
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from stoker.cli.output import console, note, plain, say
from stoker.cli.session import Session
from stoker.model.errors import Refused, StokerError
from stoker.model.names import counted

INTERRUPTED = 130

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def confirm(session: Session, question: str) -> None:
    """Ask a yes-or-no question, and end the command unless the answer is yes."""
    with suppress(click.Abort):  # There is no one to ask.
        if click.confirm(plain(f"On {session.location}: {question}"), err=True):
            return
    raise click.ClickException("Nothing was changed. Pass --yes to go ahead without a question.")


class Tally:
    """Counts the jobs that a command has changed, and those that it could not."""

    def __init__(self, verb: str, bar: Progress, total: int | None) -> None:
        self.done = 0
        self.refused = 0
        self._bar = bar
        self._task = bar.add_task(verb, total=total)

    def add(self, number: int = 1) -> None:
        """Count jobs as changed."""
        self.done += number
        self._bar.advance(self._task, number)

    def count(self, steps: Iterable[object]) -> None:
        """Count one job for each item."""
        for _ in steps:
            self.add()

    def refuse(self, refusal: Refused) -> None:
        """Report a job that could not be changed."""
        self.refused += 1
        note(refusal)

    def apply(self, action: Callable[[str], object], ids: Iterable[str]) -> None:
        """Apply an action to each id. A refusal does not stop the others."""
        for job_id in dict.fromkeys(ids):
            try:
                action(job_id)
            except Refused as refusal:
                self.refuse(refusal)
            else:
                self.add()


@contextmanager
def tallying(verb: str, total: int | None = None) -> Iterator[Tally]:
    """Show a progress bar, then print a count. The command fails if any job was refused."""
    terminal = console(stderr=True)
    columns = (TextColumn(verb + " {task.completed:,.0f}"), BarColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=terminal, transient=True, disable=not terminal.is_terminal)
    tally = Tally(verb, bar, total)
    try:
        with bar:
            yield tally
    except (KeyboardInterrupt, StokerError) as error:
        note(f"{verb} at least {counted(tally.done)}, then stopped. Run it again for the rest.")
        if isinstance(error, KeyboardInterrupt):
            raise click.exceptions.Exit(INTERRUPTED) from None
        raise
    say(f"{verb} {counted(tally.done)}.")
    if tally.refused:
        raise click.ClickException(f"{counted(tally.refused)} could not be {verb.lower()}.")
