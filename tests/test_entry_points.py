"""The engine is used through its four entry points, and an app does not show it."""

import re
from pathlib import Path

import stoker
from stoker import App
from stoker.admin.jobs import JobAdmin
from stoker.admin.queues import QueueAdmin
from stoker.admin.schedules import ScheduleAdmin
from stoker.features.workflows.batches import Batches

CALLERS = ("api", "cli", "dashboard", "handlers", "local", "testing", "workers", "upkeep.py")
ADMINS = {"jobs": JobAdmin, "queues": QueueAdmin, "schedules": ScheduleAdmin, "batches": Batches}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_engine_shows_only_its_entry_points_its_registry_and_its_clock(jobs):
    entry_points = {"dispatcher", "executor", "scheduler", "admin"}
    assert public(jobs.engine) == entry_points | {"registry", "clock"}


def test_an_app_does_not_show_its_internals():
    assert not public(App()) & {"engine", "connection", "registry"}


def test_no_caller_reaches_through_an_entry_point():
    parts = (f"{name}\\.({'|'.join(kind.__struct_fields__)})" for name, kind in ADMINS.items())
    private = r"\b(engine|dispatcher|executor|scheduler|admin)(\(\))?\._[a-z]"
    reaching = re.compile(rf"{private}|\b({'|'.join(parts)})\b")
    root = Path(stoker.__file__).parent
    found = [
        f"{path.relative_to(root)}: {line.strip()}"
        for path in root.rglob("*.py")
        if path.relative_to(root).parts[0] in CALLERS
        for line in path.read_text().splitlines()
        if reaching.search(line) and not line.startswith("from ")
    ]
    assert not found
