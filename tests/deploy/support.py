"""The tools that install-tools provides, and a copy of this project to use them on."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
RELEASED = ROOT / "tests/deploy/released"
"""The template of version 0.1.0."""
IMAGE = "stoker-lambda-stand-in"
FUNCTIONS = ("Worker", "LongWorker", "Scheduler")
PROJECT = (
    *("events", "functions", "runtime", "Makefile", "README.md", "pyproject.toml"),
    *("queue-alarms.yaml", "sam-local.json", "samconfig.toml", "template.yaml", "template.lock"),
)


def require(is_there, what):
    if not is_there:
        give_up = pytest.fail if os.environ.get("STOKER_REQUIRE_TOOLS") == "1" else pytest.skip
        give_up(f"needs {what}")


def tool(name, program):
    require((TOOLS / name / "pins.txt").exists(), f".tools/{name}: run tests/deploy/install-tools")
    return TOOLS / name / "bin" / program


def environment(**variables):
    """A user's shell, which has neither this checkout's environment nor uv on its path."""
    path = [it for it in os.environ["PATH"].split(os.pathsep) if not it.startswith(sys.prefix)]
    ours = ("VIRTUAL_ENV", "MAKE", "MFLAGS", "PYTEST", "ARGS")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return kept | {"PATH": os.pathsep.join(path), "SAM_CLI_POLL_DELAY": "1"} | variables


def run(*command, cwd, check=True, **variables):
    env = environment(**variables)
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert not (check and done.returncode), (
        f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-1500:]}"
    )
    return done


def sam(*arguments, **options):
    return run(tool("sam", "sam"), *arguments, **options)


def copy_project(folder):
    folder.mkdir(exist_ok=True)
    for name in PROJECT:
        if (ROOT / name).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=ignore)
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def background(*command, log, **options):
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=subprocess.STDOUT, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def log_lines(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith('{"level"')]


def write(folder, files):
    """Write files, given as texts by their relative paths."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
