"""`stoker template`."""

from difflib import unified_diff
from pathlib import Path

import click

from stoker.api.loading import project
from stoker.cli.output import note, say
from stoker.cli.session import Session, SessionCommand
from stoker.deploy.generation.lock import LOCK
from stoker.deploy.generation.project import read, update
from stoker.deploy.settings import Settings
from stoker.deploy.writing import replace_file
from stoker.model.errors import Refused


@click.command(cls=SessionCommand)
@click.option("--check", is_flag=True, help="Write nothing. Show what is out of date, and exit 1.")
@click.option(
    "--remove-queue",
    "removing",
    metavar="NAME",
    multiple=True,
    help="Confirm that a queue which has left the app is empty, and can leave the template.",
)
def template(session: Session, check: bool, removing: tuple[str, ...]) -> None:
    """Bring template.yaml up to date with the app. Your own resources and edits are kept."""
    root, table = project()
    settings, registry = Settings.read(table), session.registry
    if in_use := [name for name in removing if name in registry.queues]:
        raise Refused(f"The app still has the queue {in_use[0]!r}: take it out of App(queues=...).")
    outcome = update(root, registry.declared.values(), registry.resident, settings, removing)
    changed = {name: text for name, text in outcome.files.items() if text != read(root / name)}
    if check:
        changed.pop(LOCK, None)  # It has no effect on a deploy.
    # The lock goes last: if it were ahead of the template, the difference would count as edits.
    for name in sorted(changed, key=lambda name: name == LOCK):
        (_show if check else _write)(root, name, changed[name])
    for line in outcome.notes:
        note(line)
    if not changed:
        say("template.yaml is up to date.")
    elif check:
        raise click.ClickException(f"Out of date: {', '.join(changed)}. Run `stoker template`.")


def _show(root: Path, name: str, text: str) -> None:
    old = (read(root / name) or "").splitlines()
    say("\n".join(unified_diff(old, text.splitlines(), name, name, lineterm="")))


def _write(root: Path, name: str, text: str) -> None:
    """Replace a file in one step, keeping its line endings and its permissions."""
    path = (root / name).resolve()
    exists = path.exists()
    try:
        newline = "\r\n" if exists and b"\r\n" in path.read_bytes() else "\n"
        replace_file(path, text, newline=newline)
    except OSError as error:
        raise Refused(f"Could not write {path}: {error.strerror}.") from None
    say(f"{'Updated' if exists else 'Wrote'} {name}")
