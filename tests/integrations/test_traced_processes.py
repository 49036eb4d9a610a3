"""What real processes export before they end, and what they import."""

import json
import textwrap

import pytest

from tests.integrations.processes import python
from tests.local.helpers import message
from tests.support.dispatching import examples

APP = "tests.integrations.traced_shop:app"


def spans_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def outcomes(spans):
    return sorted(
        s["attributes"]["stoker.outcome"] for s in spans if s["name"] == "process default"
    )


def test_a_worker_exports_before_it_is_replaced_and_before_it_stops(
    sqlite_url, tmp_path, monkeypatch
):
    monkeypatch.setenv("SPANS", str(tmp_path / "spans"))
    monkeypatch.setenv("STOKER_BACKEND", sqlite_url)
    producer = """
        from tests.integrations.traced_shop import provider, quick, stall
        with provider.get_tracer("web").start_as_current_span("request"):
            quick.dispatch(), stall.dispatch(), quick.dispatch()
    """
    python("-c", textwrap.dedent(producer))
    python("-m", "stoker", "--app", APP, "work", "--stop-when-empty")
    spans = spans_in(tmp_path / "spans")
    assert outcomes(spans) == ["success", "success", "timeout"]
    assert len(spans) == 7
    assert len({span["context"]["trace_id"] for span in spans}) == 1


def test_a_lambda_container_exports_before_it_is_frozen_or_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("SPANS", str(tmp_path / "spans"))
    lines = "\n".join([message("stall", "a"), message("quick", "b")])
    python(
        "-c",
        textwrap.dedent(f"""
        from tests.local.helpers import command
        command("--app", {APP!r}, "run", "-", input={lines!r})
    """),
    )
    assert outcomes(spans_in(tmp_path / "spans")) == ["success", "timeout"]


def test_the_manuals_set_up_is_all_that_it_takes(sqlite_url):
    [set_up] = examples("tracing.md", "python")
    use = f"import stoker; stoker.App(backend={sqlite_url!r}).call('ping').dispatch()"
    assert '"name": "send default"' in python("-c", set_up + use)


@pytest.mark.parametrize("imports", ["", "import opentelemetry.trace"], ids=["plain", "api only"])
def test_an_app_that_uses_none_of_them_imports_none_and_sends_no_trace(imports):
    program = f"""
        import json, sys, threading
        {imports}
        before = set(sys.modules)
        from stoker import App
        from stoker.handlers import queue_handler
        from stoker.testing import harness

        app = App()
        job = app.job(lambda: None, name="job")
        threading.Thread.start = None  # A flush would need one.
        with harness(app) as jobs:
            job.dispatch(), app.chain(job.bind()).dispatch(), app.dispatch_many([job.bind()])
            jobs.drain()
            record = dict(messageId="m", body=json.dumps(dict(job="job")))
            queue_handler(app)(dict(Records=[record]), None)
            assert [record.context for record in jobs.succeeded()] == [{{}}] * 4
        print(json.dumps(sorted(set(sys.modules) - before)))
    """
    imported = json.loads(python("-c", textwrap.dedent(program)).splitlines()[-1])
    assert "stoker.execution.tracing" in imported
    unwanted = ("opentelemetry", "sentry", "django")
    assert [name for name in imported if any(word in name for word in unwanted)] == []
