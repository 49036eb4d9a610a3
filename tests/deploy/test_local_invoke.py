"""`sam local invoke` in real Docker, by the recipe of docs/sam-local.md, on the stand-in image."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from contextlib import contextmanager

import pytest

from tests.deploy.support import (
    IMAGE,
    ROOT,
    background,
    edit,
    environment,
    free_port,
    log_lines,
    require,
    run,
    sam,
)
from tests.support.local import eventually


@pytest.fixture(scope="module")
def network():
    images = ["docker", "image", "inspect", IMAGE]
    has_image = shutil.which("docker") and not run(*images, cwd=ROOT, check=False).returncode
    require(has_image, f"Docker and the image {IMAGE}: run tests/deploy/install-tools")
    name = f"stoker-test-{uuid.uuid4().hex[:8]}"
    yield name
    subprocess.run(["docker", "network", "rm", name], capture_output=True, check=False)


@pytest.fixture(scope="module")
def recipe(network, built, tmp_path_factory):
    return Recipe(built, network, tmp_path_factory.mktemp("dev") / "log")


class Recipe:
    def __init__(self, project, network, log):
        self.project, self.network, self.log, self.port = project, network, log, free_port()
        edit(project / "sam-local.json", ":4599", f":{self.port}")

    @contextmanager
    def stack(self):
        command = (sys.executable, "-m", "stoker", "dev", "--services-only")
        command += ("--port", f"{self.port}", "--docker-network", self.network)
        with background(*command, log=self.log, cwd=self.project, env=environment()):
            eventually(lambda: "Ready" in self.log.read_text())
            self.printed = re.search(r"sam local invoke .*", self.log.read_text())[0]
            yield

    def invoke(self, function, event, **shell):
        """The command that `stoker dev` printed, from a shell that is set up for a producer."""
        flags = shlex.split(self.printed.partition(".json")[2])
        done = sam(
            *("local", "invoke", function, "-e", f"events/{event}.json", *flags),
            *("--invoke-image", IMAGE, "--skip-pull-image"),
            cwd=self.project,
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{self.port}",
            **shell,
        )
        print(done.stdout, done.stderr)
        return json.loads(done.stdout.splitlines()[-1]), log_lines(done.stderr)

    def jobs(self):
        command = (sys.executable, "-m", "stoker", "jobs", "list", "--json")
        listed = run(*command, cwd=self.project, AWS_ENDPOINT_URL=f"http://127.0.0.1:{self.port}")
        return {row["job"]: row["state"] for row in json.loads(listed.stdout)}


def messages(lines):
    return [line["message"] for line in lines]


def test_the_worker_runs_an_event_and_says_how_to_run_it_again(recipe):
    with recipe.stack():
        answer, lines = recipe.invoke("Worker", "welcome", STOKER_STACK="production")
        assert answer == {"batchItemFailures": []}
        assert messages(lines) == ["mail sent", "succeeded"]
        assert recipe.jobs() == {"send_welcome": "succeeded"}

        answer, lines = recipe.invoke("Worker", "welcome")
        assert messages(lines) == ["duplicate"]
        assert "To run it again, give the event a new messageId" in answer["note"]

    manual = (ROOT / "docs/sam-local.md").read_text()
    assert re.sub(r"[\d.]+$", "", recipe.printed.replace(recipe.network, "stoker")) in manual


def test_a_made_up_receipt_handle_is_no_error_when_a_job_must_retry(recipe):
    with recipe.stack():
        _, lines = recipe.invoke("Worker", "stock-retry")

        assert messages(lines) == ["retrying"]
        assert recipe.jobs() == {"reserve_stock": "waiting"}


def test_the_scheduler_runs_one_task_inline_and_queues_another(recipe):
    with recipe.stack():
        answer, lines = recipe.invoke("Scheduler", "tick")

        assert answer == {}
        assert {it["schedule"] for it in lines if it["message"] == "slot sent"} >= {
            "carts",
            "prices",
        }
        assert "trouble" not in messages(lines)
        assert recipe.jobs() == {"expire_carts": "succeeded"}


@pytest.mark.parametrize(("function", "event"), [("Worker", "welcome"), ("Scheduler", "tick")])
def test_with_no_stack_one_sentence_says_what_to_start(recipe, function, event):
    with recipe.stack():
        pass

    answer, lines = recipe.invoke(function, event)

    assert re.fullmatch(
        r".* cannot reach a local stack.*stoker dev.*--docker-network.*", answer["error"]
    )
    assert not lines
