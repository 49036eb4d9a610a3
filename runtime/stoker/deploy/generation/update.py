"""Bringing the text of a template up to date."""

from collections.abc import Collection, Iterator
from copy import deepcopy
from typing import Any

from stoker.deploy.generation.document import Document, Path, members, plain, position
from stoker.deploy.generation.layout import Existing, Layout
from stoker.deploy.generation.merge import Merge
from stoker.deploy.generation.references import references, without
from stoker.deploy.settings import Settings
from stoker.model.errors import Refused
from stoker.secrets import VARIABLE

_PROPERTIES = {"timeout": "Timeout", "memory": "MemorySize"}
_NAMED_SECTIONS = ("Parameters", "Conditions", "Resources")


class Update:
    """One update of the user's template, `mine`, towards the generated one."""

    def __init__(
        self, mine: Document, wanted: Document, existing: Existing, layout: Layout
    ) -> None:
        self._mine, self._wanted = mine, wanted
        self._existing, self._layout = existing, layout
        self._merge = Merge(mine, wanted)

    def apply(
        self, base: dict[str, Any], settings: Settings, removed: Collection[str]
    ) -> list[str]:
        """Change the template, and return a note on each edit that was kept or overruled.

        Raises:
            Refused: Something of the user's refers to a resource that has to go.
        """
        before = plain(self._mine.root)
        base = self._without_missing(deepcopy(base))
        self._skip_orphans(base)
        moved = self._take_events(base)
        for place in (self._existing.places[name] for name in removed):
            for resource in filter(None, (place.id, place.alarms)):
                self._mine.discard("Resources", resource)
        # A condition of Stoker's stays for as long as something of the user's needs it.
        conditions = {it: base["Conditions"].pop(it) for it in self._obsolete_conditions(base)}
        self._merge.apply(base)
        for name in conditions.keys() - references(plain(self._mine.root)):
            self._mine.discard("Conditions", name)
        self._restore_events(moved)
        overruled = list(self._enforce(settings))
        _refuse_broken_references(before, plain(self._mine.root))
        kept = [it for it in dict.fromkeys(self._merge.conflicts) if it not in overruled]
        return [
            *(f"Replaced your {_spell(it)}: the app decides it." for it in overruled),
            *(
                f"Kept your {_spell(it)}, which Stoker would have changed or removed."
                for it in kept
                if self._mine.find(*it)
            ),
        ]

    def _without_missing(self, base: dict[str, Any]) -> dict[str, Any]:
        """Forget the queues and functions that the app needs and the template lacks.

        They then count as new, and not as something that the user has deleted.
        """
        queues = [it for it in self._layout.queues if it.id not in self._existing.ids]
        missing = {name for it in queues for name in (it.id, it.alarms)}
        missing |= {"DeadFifoQueue", *(it.id for it in self._layout.workers)} - self._existing.ids
        for name in missing:
            base["Resources"].pop(name, None)
        return dict(without(base, missing))

    def _skip_orphans(self, base: dict[str, Any]) -> None:
        """Add nothing that depends on a resource which the user deleted, such as the topic."""
        deleted = base["Resources"].keys() - self._existing.ids
        for name, node in members(self._wanted.find("Resources")).items():
            is_alarm = plain(node)["Type"].startswith(("AWS::CloudWatch", "AWS::CloudFormation"))
            if is_alarm and name not in self._existing.ids and references(plain(node)) & deleted:
                self._wanted.discard("Resources", name)

    def _take_events(self, base: dict[str, Any]) -> list[tuple[Path, Any, Any]]:
        """Remove each event that leaves its function. Return where those that move must go."""
        queues, moved = {it.declared.name: it for it in self._layout.queues}, []
        for name, old in self._existing.places.items():
            new = queues.get(name)
            is_ours = new or old.id in base["Resources"]
            if not (is_ours and old.worker and old.event) or (new and new.worker == old.worker):
                continue
            path = _event(old.worker, old.event)
            generated = _at(base, path[:-1]).pop(old.event, None)
            if new and new.worker and generated:
                moved.append((_event(new.worker, new.event), generated, self._mine.find(*path)))
            self._mine.discard(*path)
            if not members(self._mine.find(*path[:-1])):
                self._mine.discard(*path[:-1])
                _at(base, path[:-2]).pop("Events", None)
        return moved

    def _restore_events(self, moved: list[tuple[Path, Any, Any]]) -> None:
        """Carry the user's edits of an event to its new function."""
        for path, generated, own in moved:
            self._merge.force(*path)
            events, wanted = self._mine.find(*path[:-1]), self._wanted.find(*path)
            if own and events and wanted and plain(own) != generated:
                index = position(events, path[-1])
                merged = self._merge.merged(generated, own, wanted, path)
                events.value[index] = (events.value[index][0], merged)

    def _obsolete_conditions(self, base: dict[str, Any]) -> set[str]:
        return set(base.get("Conditions", ())) - set(members(self._wanted.find("Conditions")))

    def _enforce(self, settings: Settings) -> Iterator[Path]:
        """Apply what the app states, and yield the paths at which that replaced an edit."""
        stated: list[Path] = []
        for worker in self._layout.workers:
            stated += [
                ("Resources", worker.id, "Properties", _PROPERTIES[s]) for s in worker.stated
            ]
            for queue in worker.queues:
                if not self._mine.find(*(event := _event(worker.id, queue.event))):
                    self._merge.force(*event)
                if queue.declared.batch_size:
                    stated.append((*event, "Properties", "BatchSize"))
                if queue.declared.concurrency:
                    stated.append((*event, "Properties", "ScalingConfig", "MaximumConcurrency"))
        if settings.secrets:
            stated.append(("Globals", "Function", "Environment", "Variables", VARIABLE))
        for path in stated:
            if plain(self._mine.find(*path)) not in (None, plain(self._wanted.find(*path))):
                yield path
            self._merge.force(*path)
        if settings.is_image:  # SAM refuses an image that has these.
            self._mine.discard("Globals", "Function", "Runtime")
            self._mine.discard("Globals", "Function", "CodeUri")


def _refuse_broken_references(before: dict[str, Any], after: dict[str, Any]) -> None:
    def names(template: dict[str, Any]) -> set[str]:
        return {name for section in _NAMED_SECTIONS for name in template.get(section) or ()}

    # What was undefined before is CloudFormation's or SAM's own.
    undefined = references(after) - names(after) - (references(before) - names(before))
    broken = [
        f"{user} refers to {name}"
        for section in ("Globals", "Resources", "Outputs")
        for user, value in (after.get(section) or {}).items()
        for name in sorted(references(value) & undefined)
        if not name.startswith("AWS::")
    ]
    if broken:
        raise Refused(
            "Nothing was written, as the template would refer to resources that it no longer has: "
            f"{'; '.join(broken)}. Remove those references, or restore the resources."
        )


def _event(worker: str, event: str) -> Path:
    return ("Resources", worker, "Properties", "Events", event)


def _at(data: dict[str, Any], path: Path) -> dict[str, Any]:
    for key in path:
        data = data.get(key, {})
    return data


def _spell(path: Path) -> str:
    return ".".join(it for it in path if it not in ("Resources", "Properties"))
