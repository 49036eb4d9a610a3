"""Container images, the limit on a zip file, and building without a template."""

import json
import os
import shutil
import sys
import uuid

import pytest
from click.testing import CliRunner

from stoker.cli.root import stoker
from stoker.deploy.settings import IMAGE_CONTEXT
from stoker.deploy.size import require_fit_for_zip
from stoker.model.errors import ConfigError
from tests.deploy.support import IMAGE, ROOT, edit, environment, require, run, sam, tool
from tests.deploy.test_local_invoke import Recipe

MB = 1024 * 1024
# AWS's base image has an entry point that takes the handler as its argument.
STAND_IN = f'FROM {IMAGE}\nENTRYPOINT ["/bin/sh", "-c", "_HANDLER=$0 exec /var/runtime/bootstrap"]'


def command(*words):
    return CliRunner().invoke(stoker, words)


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def test_a_function_may_be_as_big_as_lambdas_limit_and_no_bigger(tmp_path):
    (tmp_path / "torch/lib").mkdir(parents=True)
    sparse(tmp_path / "torch/lib/libtorch.so", 250 * MB)
    require_fit_for_zip(tmp_path)

    sparse(tmp_path / "app.py", 1)
    with pytest.raises(ConfigError, match=r'torch \(250 MB\).*package = "image"'):
        require_fit_for_zip(tmp_path)


def test_a_zip_build_that_is_too_big_says_so_and_leaves_nothing(project):
    tool("runtime", "python")
    sparse(project / "weights.bin", 250 * MB)
    edit(project / "pyproject.toml", "[tool.stoker]", '[tool.stoker]\ninclude = ["weights.bin"]')

    result = command("build", "Worker", "out")

    assert result.exit_code == 1
    assert "largest parts are weights.bin (250 MB)" in result.output
    assert not list(project.glob("out/*"))


def test_a_project_without_a_template_is_built_for_the_platform_that_is_asked_for(project):
    tool("runtime", "python")
    (project / "template.yaml").unlink()

    result = command("build", "Worker", "out", "--architecture", "arm64")

    assert result.exit_code == 0, result.output
    assert {it.name.split(".", 1)[1] for it in project.glob("out/**/*.so")} == {
        "cpython-313-aarch64-linux-gnu.so"
    }
    assert (project / "out/functions/scheduler.py").exists()


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("--image", "The functions are zip files"),
        ("Worker out --image", "takes no folder"),
        ("Worker out --python 2.7", "from 3.11 on"),
        ("Mailer out --python 3.13", "build Worker or Scheduler"),
    ],
)
def test_a_build_that_makes_no_sense_is_told_why(project, words, says):
    result = command("build", *words.split())

    assert result.exit_code
    assert says in result.output


@pytest.fixture
def docker_name():
    """A name for this test's network and image tag, which are removed afterwards."""
    inspect = ("docker", "image", "inspect", IMAGE)
    has_image = shutil.which("docker") and not run(*inspect, cwd=ROOT, check=False).returncode
    require(has_image, f"Docker and the image {IMAGE}: run tests/deploy/install-tools")
    name = f"stoker-test-{uuid.uuid4().hex[:8]}"
    yield name
    run("docker", "network", "rm", name, cwd=ROOT, check=False)
    listed = run("docker", "images", "-q", "-f", f"label={name}", cwd=ROOT).stdout.split()
    run("docker", "rmi", "--force", *set(listed), cwd=ROOT, check=False)


def test_an_image_over_the_zip_limit_is_built_and_runs_a_job(project, docker_name, tmp_path):
    path = os.pathsep.join([str(tool("sam", "sam").parent), environment()["PATH"]])
    sparse(project / "weights.bin", 250 * MB)
    settings = '[tool.stoker]\npackage = "image"\ninclude = ["weights.bin"]'
    edit(project / "pyproject.toml", "[tool.stoker]", settings)
    run(sys.executable, "-m", "stoker", "template", cwd=project)
    base = "FROM public.ecr.aws/lambda/python:3.13"
    edit(project / "functions/Dockerfile", base, f"{STAND_IN}\nLABEL {docker_name}=1")

    run(sys.executable, "-m", "stoker", "build", "--image", cwd=project, PATH=path)

    recipe = Recipe(project, docker_name, tmp_path / "log")
    with recipe.stack():
        flags = recipe.printed.partition(".json")[2].split()
        words = ("local", "invoke", "Worker", "-e", "events/welcome.json", "--skip-pull-image")
        done = sam(*words, *flags, cwd=project)
        assert json.loads(done.stdout.splitlines()[-1]) == {"batchItemFailures": []}, done.stderr
        assert recipe.jobs() == {"send_welcome": "succeeded"}
    # Without Stoker's build there is no code to put in an image, so none can be stale.
    assert not (project / IMAGE_CONTEXT).exists()
    assert sam("build", cwd=project, check=False).returncode
