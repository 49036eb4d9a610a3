"""Reading where the queues are in a project's template, and what it was generated from."""

from typing import Any

from msgspec.structs import replace

from stoker.backends.aws.queue_names import DEAD_QUEUES
from stoker.deploy.generation.document import Document, members, plain
from stoker.deploy.generation.layout import Existing, Place, lay_out
from stoker.deploy.generation.lock import Lock
from stoker.deploy.generation.render import FILES, render
from stoker.deploy.settings import Settings
from stoker.deploy.template import Template
from stoker.model.queue import Queue

_EMULATOR_CONDITION = "HasMetricMath"
_OUTDATED_COMMENTS = {
    "# To add a queue, name it in App(queues=[...]) and follow the four comments that begin "
    '"Each queue".': "# After changing App(queues=[...]), run `stoker template`. It keeps your "
    "own resources and edits.",
    "  # Always true on AWS. ministack, which refuses metric math, leaves this reference "
    "unresolved.\n": "",
}


def survey(template: Template) -> Existing:
    """Return what a template has for each queue that is named after the stack."""
    functions = template.resources("AWS::Serverless::Function")
    alarms = {queue: name for name, queue in template.queue_alarms().items()}
    queues, places = template.deployment().queues, {}
    for resource, name in template.queue_names().items():
        if name in DEAD_QUEUES:
            continue
        place = Place(id=resource, alarms=alarms.get(resource))
        mappings = queues[name].mappings
        if events := template.events_of(resource):
            worker, event = events[0]
            limit = next(it.concurrency for it in mappings if it.function.name == worker)
            places[name] = replace(place, worker=worker, event=event, concurrency=limit)
        else:
            places[name] = replace(place, is_mapped_by_hand=bool(mappings))
    return Existing(
        ids=frozenset(template.document["Resources"]),
        places=places,
        timeouts={name: template.function(name).timeout for name in functions},
    )


def with_current_comments(text: str) -> str:
    """Correct the comments of a template that was written to be edited by hand."""
    for old, new in _OUTDATED_COMMENTS.items():
        text = text.replace(old, new)
    return text


def drop_emulator_condition(document: Document) -> None:
    """Take a condition that is always true on AWS off each resource, the user's included."""
    for name in members(document.find("Resources")):
        if plain(document.find("Resources", name, "Condition")) == _EMULATOR_CONDITION:
            document.discard("Resources", name, "Condition")


def infer_lock(template: Template, mine: dict[str, Any], existing: Existing) -> Lock:
    """Work out what a template without a lock file started from.

    That is the template of version 0.1.0, unless it has a parameter that came later. A resource
    that was added by hand as Stoker would have written it counts as generated.
    """
    queues = template.deployment().queues
    ours = [
        name
        for name in existing.places
        if (redrive := queues[name].redrive) and redrive.target in DEAD_QUEUES
    ]
    resident = [name for name in ours if not existing.places[name].worker]
    layout = lay_out(map(Queue, ours), resident, existing, {})
    generated = plain(Document(render(layout, Settings())).root)
    lock = Lock.parse((FILES / "0.1.0.lock").read_text("utf-8"))
    if "InVpc" in mine.get("Conditions", {}) and "NetworkPolicy" in existing.ids:
        return replace(lock, template=generated)
    resources = lock.template["Resources"]
    for name, resource in generated["Resources"].items():
        if name in existing.ids and (name not in resources or mine["Resources"][name] == resource):
            resources[name] = resource
    return lock
