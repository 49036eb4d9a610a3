"""The files that `stoker template` writes."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct
from ruamel.yaml.error import YAMLError

from stoker.deploy.generation import existing as reading
from stoker.deploy.generation.document import Document, plain
from stoker.deploy.generation.layout import Existing, Layout, lay_out
from stoker.deploy.generation.lock import LOCK, Lock
from stoker.deploy.generation.merge import Merge
from stoker.deploy.generation.render import FILES, render
from stoker.deploy.generation.startup import STARTUP, with_secrets
from stoker.deploy.generation.update import Update
from stoker.deploy.settings import DOCKERFILE, Settings
from stoker.deploy.template import Template
from stoker.model.errors import ConfigError, Refused
from stoker.model.queue import Queue, declare

TEMPLATE = "template.yaml"
ALARMS = "queue-alarms.yaml"
OTHER_TEMPLATES = ("template.yml", "template.json")
"""What SAM uses if there is no template.yaml."""

_PLAIN = Settings()


class Outcome(Struct, frozen=True):
    """The text that each file should have, by its path in the project, and notes for the user."""

    files: dict[str, str]
    notes: list[str] = []


def new_files(
    queues: Iterable[str | Queue] = ("default",),
    resident: Collection[str] = (),
    settings: Settings = _PLAIN,
) -> dict[str, str]:
    """Return the template of a new project, and the files that go with it, by their paths."""
    layout = lay_out(declare(queues).values(), resident, Existing(), {})
    template = Document(render(layout, settings))
    return {TEMPLATE: str(template), ALARMS: _alarms(), LOCK: str(_lock(layout, template))}


def update(
    root: Path,
    queues: Collection[Queue],
    resident: Collection[str],
    settings: Settings,
    removing: Collection[str] = (),
) -> Outcome:
    """Work out a project's files, and write nothing.

    Raises:
        Refused: The template has a queue that the app lacks, and `removing` does not name it.
    """
    if (root / TEMPLATE).exists():
        outcome = _update(root, queues, resident, settings, removing)
    else:
        _require_no_other_template(root)
        if locked := read(root / LOCK):  # The template was deleted, and its stack may remain.
            gone = Lock.parse(locked).stated.keys() - {it.name for it in queues}
            _require_confirmation(sorted(gone), removing)
        outcome = Outcome(new_files(queues, resident, settings))
        outcome.files[ALARMS] = read(root / ALARMS) or _alarms()
    if settings.secrets:
        outcome.files[STARTUP] = with_secrets(read(root / STARTUP) or "")
    if settings.is_image and not (root / DOCKERFILE).exists():
        outcome.files[DOCKERFILE] = (FILES / "Dockerfile").read_text("utf-8")
    return outcome


def read(path: Path) -> str | None:
    """Return a file's text, or None if there is no such file."""
    try:
        return path.read_text("utf-8-sig") if path.exists() else None
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"{path} cannot be read: {error}") from None


def _update(
    root: Path,
    queues: Collection[Queue],
    resident: Collection[str],
    settings: Settings,
    removing: Collection[str],
) -> Outcome:
    template, text = Template(root / TEMPLATE), read(root / TEMPLATE) or ""
    mine = _parse(TEMPLATE, reading.with_current_comments(text))
    before, existing = plain(mine.root), reading.survey(template)
    if not {"Table", "DeadQueue"} <= existing.ids:
        raise Refused(
            f"{TEMPLATE} was not written by Stoker: it has no Table or no DeadQueue. Move it "
            "away, run this again, and copy your own resources into the new file."
        )
    reading.drop_emulator_condition(mine)
    if (locked := read(root / LOCK)) is None:
        lock = reading.infer_lock(template, plain(mine.root), existing)
    else:
        lock = Lock.parse(locked)

    generated = {
        name for name, it in existing.places.items() if it.id in lock.template["Resources"]
    }
    removed = sorted(generated - {it.name for it in queues})
    _require_confirmation(removed, removing)
    for name in removed:
        _require_retention(name, before["Resources"][existing.places[name].id])

    layout = lay_out(queues, resident, existing, lock.stated)
    wanted = Document(render(layout, settings))
    files = {LOCK: str(_lock(layout, wanted))}
    notes = Update(mine, wanted, existing, layout).apply(lock.template, settings, removed)
    files[TEMPLATE] = text if plain(mine.root) == before else _checked(TEMPLATE, mine)
    if ALARMS in files[TEMPLATE]:
        files[ALARMS] = _update_alarms(read(root / ALARMS), lock)
    notes += [
        f"A deploy leaves the queue <stack>-{name} in SQS, where nothing runs or watches it, and "
        "its messages expire after 14 days. Delete it by hand once it is empty."
        for name in removed
    ]
    return Outcome(files, notes)


def _require_no_other_template(root: Path) -> None:
    if other := next((name for name in OTHER_TEMPLATES if (root / name).exists()), None):
        raise Refused(
            f"Nothing was written, as SAM would deploy a new {TEMPLATE} in place of {other}, and "
            f"delete that stack's resources. If {other} is Stoker's, rename it to {TEMPLATE}. "
            "Otherwise move it and its samconfig file to another folder."
        )


def _require_confirmation(removed: Iterable[str], confirmed: Collection[str]) -> None:
    if unconfirmed := [name for name in removed if name not in confirmed]:
        options = " ".join(f"--remove-queue {name}" for name in unconfirmed)
        raise Refused(
            f"The stack has queues that the app does not: {', '.join(unconfirmed)}. Jobs that are "
            "left in a removed queue never run. Keep each in App(queues=[...]) until `stoker "
            "--stack NAME queues list` shows it empty on every stack. Then take it out, and run "
            f"`stoker template {options}`."
        )


def _require_retention(name: str, resource: dict[str, Any]) -> None:
    if resource.get("DeletionPolicy") not in ("Retain", "RetainExceptOnCreate"):
        raise Refused(
            f"Removing the queue {name!r} would delete its jobs, because of its DeletionPolicy. "
            "Set that to Retain, and deploy, before you remove the queue."
        )


def _update_alarms(text: str | None, lock: Lock) -> str:
    if not text:
        return _alarms()
    mine = _parse(ALARMS, text)
    before = plain(mine.root)
    Merge(mine, Document(_alarms())).apply(lock.alarms)
    return text if plain(mine.root) == before else _checked(ALARMS, mine)


def _lock(layout: Layout, template: Document) -> Lock:
    return Lock(
        stated={it.declared.name: list(it.declared.stated) for it in layout.queues},
        template=plain(template.root),
        alarms=plain(Document(_alarms()).root),
    )


def _alarms() -> str:
    return (FILES / ALARMS).read_text("utf-8")


def _parse(name: str, text: str) -> Document:
    try:
        return Document(text)
    except YAMLError as error:
        raise ConfigError(f"{name} is not YAML: {error}") from None


def _checked(name: str, document: Document) -> str:
    """Return a document's text, once it is known to mean the same when it is read again."""
    if plain(_parse(name, text := str(document)).root) != plain(document.root):
        raise Refused(f"{name} cannot be rewritten safely. Look for an unusual multi-line string.")
    return text
