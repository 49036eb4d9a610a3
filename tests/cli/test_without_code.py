"""Commands that work from the stack's stored description of the app, without the app's code."""

import json
import sys
from types import ModuleType

import pytest
from click.testing import CliRunner

from stoker import App, Fail, events
from stoker.admin import description
from stoker.admin.description import DescriptionRow
from stoker.api.app import connection_of
from stoker.backends.location import Location
from stoker.cli.root import stoker as root
from stoker.dashboard import create
from stoker.engine import Engine
from stoker.model.job import JobRow
from stoker.model.times import DAY
from stoker.testing.driver import HOSTED
from tests.dashboard.support import TOKEN, Visitor
from tests.deploy.support import run
from tests.support.local import local_stack

QUEUES = ["default", "mail", "orders.fifo"]


def make_app(queues=QUEUES, routes=None):
    app = App(queues, routes=routes or {"mail.*": queues[1]}, retention=40 * DAY)

    @app.job(name="mail.send", aliases=["send_mail"], unique="{to}")
    def send(to: str) -> None:
        raise Fail("No answer.")

    @app.job(track=False, queue="orders.fifo")
    def ping() -> None: ...

    app.schedule("digest", send.bind("top-secret"), cron="0 8 * * mon", tz="Asia/Tokyo")
    return app


class Deployed:
    """An app on a real back end, and the command in a folder that does not have it."""

    def __init__(self, app, location, options):
        self.backend, self.options = location.connect(), options
        self.deploy(app)

    def deploy(self, app):
        self.app = sys.modules["deployed"].app = app
        self.engine = Engine(connection_of(app).registry, self.backend, HOSTED)
        self.engine.scheduler.maintain()

    def send(self, name, to, **options):
        with connection_of(self.app).connected(self.backend, HOSTED):
            self.app.call("mail.send", to=to).using(id=name, **options).dispatch()

    def work(self, queue):
        while deliveries := self.backend.queues.receive(queue, most=1, wait=0, hide=60):
            self.engine.executor.execute(deliveries[0])
            self.engine.executor.acknowledge(deliveries[0])

    def __call__(self, *words, status=0):
        result = CliRunner().invoke(root, [*self.options, *words], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *words):
        return json.loads(self(*words, "--json").stdout)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "deployed", ModuleType("deployed"))
    for name in ("STOKER_APP", "STOKER_STACK", "STOKER_BACKEND"):
        monkeypatch.delenv(name, raising=False)


def on(url):
    return Deployed(make_app(), Location.choose(url, retention=40 * DAY), ["--backend", url])


@pytest.fixture
def stack(sqlite_url):
    return on(sqlite_url)


def look_around(stack):
    stack.send("a", "ann")
    stack.work("mail")

    assert [row["queue"] for row in stack.json("queues", "list")] == QUEUES
    assert [row["id"] for row in stack.json("failed", "list", "--job", "send_mail")] == ["a"]
    assert stack.json("jobs", "show", "a")["state"] == "failed"
    assert stack.json("batches", "list") == stack.json("workers") == []
    assert "may still run them: ping" in stack("down").stderr
    assert stack.json("queues", "list")[0]["down"]
    stack("up")
    stack("restart")
    controls = stack.engine.admin.controls(fresh=True)
    assert controls.restart
    assert not controls.is_down(stack.engine.admin.now())


def test_the_back_ends_url_is_enough(backend_url):
    look_around(on(backend_url))


def test_on_aws_the_stacks_name_is_enough(monkeypatch):
    with local_stack(app := make_app()) as services:
        for name, value in services.environment().items():
            monkeypatch.setenv(name, value)
        look_around(Deployed(app, Location(None, "local"), ["--stack", "local"]))


@pytest.mark.parametrize("code", [[], ["--app", "deployed:app"]], ids=["without", "with"])
def test_a_retry_and_a_cancel_are_the_same_with_the_code_or_without(stack, code):
    stack.send("failed", "ann")
    stack.work("mail")
    stack.send("later", "bob", delay=DAY)
    stack.deploy(make_app(["default", "post", "orders.fifo"]))  # Mail has moved to another queue.

    stack(*code, "failed", "retry", "failed")
    stack(*code, "jobs", "cancel", "later", "unseen", "--yes")

    waiting = {row["queue"]: row["waiting"] for row in stack.json("queues", "list")}
    assert waiting == {"default": 0, "post": 2, "orders.fifo": 0}
    stack.work("post")
    rows = [stack.engine.admin.jobs.get(name) for name in ("failed", "later")]
    assert [(row.state, row.generation) for row in rows] == [("failed", 1), ("cancelled", 0)]


def test_what_is_written_without_the_code_is_kept_for_the_apps_retention(stack):
    stack.send("a", "ann")
    stack.work("mail")

    stack("failed", "forget", "a", "--yes")

    expires = stack.backend.store.get(JobRow.key("a")).expires
    assert expires >= stack.engine.admin.now() + 39 * DAY


def test_a_cleared_queues_messages_are_cancelled_on_delivery(stack):
    stack.send("a", "ann", queue="default")

    assert "With --app" in stack("queues", "clear", "default", "--yes").stdout

    stack.work("default")
    assert stack.json("jobs", "show", "a")["state"] == "cancelled"


@pytest.mark.parametrize(
    "words",
    [
        "send ping",
        "work",
        "schema",
        "schedule run",
        "queues clear orders.fifo -y",
        "queues monitor",
    ],
)
def test_what_needs_the_code_says_so(stack, words):
    app = make_app()
    app.on(events.QueueBusy)(print)
    stack.deploy(app)

    said = run(sys.executable, "-m", "stoker", *stack.options, *words.split(), cwd=".", check=False)

    assert said.returncode == 1
    assert "code" in said.stderr
    assert "--app MODULE:ATTR" in said.stderr


def test_a_project_whose_app_lacks_its_secrets_uses_the_description(stack, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.stoker]\napp = "guarded:app"')
    (tmp_path / "guarded.py").write_text("raise ValueError('KEY is missing, TOKEN=hunter2')")

    result = stack("queues", "list", "--json")

    assert len(json.loads(result.stdout)) == 3
    assert "cannot be imported (ValueError)" in result.stderr
    assert "hunter2" not in result.output
    with pytest.raises(ValueError, match="KEY is missing"):
        stack("--app", "guarded:app", "queues", "list")
    with pytest.raises(ValueError, match="pass --stack NAME or --backend URL"):
        CliRunner().invoke(root, ["queues", "list"], catch_exceptions=False)


def test_a_resident_worker_stores_the_description_as_it_starts(sqlite_url, tmp_path):
    (tmp_path / "shop.py").write_text("from stoker import App\napp = App(['default', 'low'])")
    words = ["--backend", sqlite_url, "queues", "list", "--json"]
    assert "a tick or a resident worker stores it" in CliRunner().invoke(root, words).stderr

    work = ("--app", "shop", "--backend", sqlite_url, "work", "--stop-when-empty")
    run(sys.executable, "-m", "stoker", *work, cwd=tmp_path)

    rows = json.loads(CliRunner().invoke(root, words).stdout)
    assert [row["queue"] for row in rows] == ["default", "low"]


def test_it_holds_no_argument_and_is_written_only_when_it_changes(stack):
    def stored():
        return stack.backend.store.get(DescriptionRow.key("app"))

    first = stored()
    stack.deploy(make_app())
    assert stored().version == first.version
    assert "top-secret" not in first.data
    assert json.loads(first.data)["v"] == 1

    stack.deploy(make_app([*QUEUES, "low"]))
    assert "low" in json.loads(stored().data)["queues"]


def test_one_that_is_too_large_does_not_leave_an_outdated_one(stack, monkeypatch):
    monkeypatch.setattr(description, "MOST_BYTES", 10)

    stack.deploy(make_app([*QUEUES, "low"]))

    assert "no description" in stack("queues", "list", status=1).stderr


def test_the_dashboard_shows_the_apps_queues_and_schedules(stack):
    registry = stack.engine.admin.description.load().as_registry()
    visitor = Visitor(create(Engine(registry, stack.backend, HOSTED), "shop", TOKEN))

    def page(path):
        return visitor.client.get(visitor.home + path).text

    assert "orders.fifo" in page("")
    assert "mail.send" in page("jobs")
    assert "(Asia/Tokyo)" in page("schedules")
