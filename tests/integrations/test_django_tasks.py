"""The back end for `django.tasks`. Django's settings are global, so each test starts processes."""

import json
from importlib import import_module

import django
import pytest

from stoker import ConfigError
from tests.integrations.processes import python
from tests.support.dispatching import examples

PROJECT = "tests.integrations.tasks_project"
HAS_TASKS = django.VERSION >= (6, 0)
with_tasks = pytest.mark.skipif(not HAS_TASKS, reason="django.tasks needs Django 6 and Python 3.12")


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", f"{PROJECT}.settings")
    monkeypatch.setenv("SHOP_FILE", str(tmp_path / "shop.db"))


@with_tasks
def test_under_pytest_django():
    options = ["-q", "--tb=short", "--noconftest", "-o", "addopts=--import-mode=importlib"]
    python("-m", "pytest", *options, "tests/integrations/tasks_project/in_the_harness.py")


@with_tasks
def test_a_real_worker_runs_what_one_process_enqueues_for_another_to_read(backend_url, monkeypatch):
    def producer(*arguments):
        return json.loads(python("-m", f"{PROJECT}.producer", *arguments).splitlines()[-1])

    monkeypatch.setenv("STOKER_BACKEND", backend_url)
    enqueued = producer("enqueue")
    assert list(enqueued.values()) == ["READY"] * 5
    log = python("-m", "stoker", "--app", f"{PROJECT}.worker:app", "work", "--stop-when-empty")

    *values, pid = producer("read", *enqueued)
    assert values == [2, [[1], {"b": 0.5}], "x" * 100_000, f"{PROJECT}.tasks.Declined"]
    assert isinstance(pid, int)
    assert log.count("count_types is SUCCESSFUL") == log.count("charge is FAILED") == 1
    assert "4242-4242" not in log


@with_tasks
def test_the_manuals_project_works(tmp_path, monkeypatch):
    settings, apps, tasks, use = examples("django-tasks.md", "python")
    files = {
        "settings": f"{settings}INSTALLED_APPS = ['shop']",
        "apps": apps,
        "tasks": tasks,
        "jobs": "from stoker import App\napp = App(queues=['default', 'mail'])",
    }
    (tmp_path / "shop").mkdir()
    for name, code in files.items():
        (tmp_path / "shop" / f"{name}.py").write_text(code)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "shop.settings")
    program = f"""
import sys, django
sys.path.append({str(tmp_path)!r})
django.setup()
from shop.jobs import app
from shop.tasks import send_receipt
from stoker.testing import harness
with harness(app) as jobs:
    exec({use!r})
    jobs.drain()
    print(send_receipt.get_result(result.id).return_value)
"""
    assert python("-c", program) == "{'sent': 7}\n"


@pytest.mark.skipif(HAS_TASKS, reason="It needs an older Django")
def test_an_older_django_is_told_what_it_needs():
    with pytest.raises(ConfigError, match="needs Django 6 or later"):
        import_module("stoker.integrations.django.tasks")
