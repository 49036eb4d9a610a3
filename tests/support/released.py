"""The released version, importable beside this one as `stoker_released`."""

import importlib
import io
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from stoker.execution.job import Reply

COMMIT = "8f6f6f5"
PACKAGE = "stoker_released"
AWS_ONLY = "6b5d33c"
"""The last version that ran only on AWS. It has today's layout, and no journals."""
ROOT = Path(__file__).parents[2]


def released(module=""):
    """A module of the released version, such as `released("engine")`."""
    _unpack(COMMIT, PACKAGE)
    return importlib.import_module(f"{PACKAGE}.{module}".rstrip("."))


def aws_only(module=""):
    """A module of the version `AWS_ONLY`."""
    _unpack(AWS_ONLY, "stoker_aws_only")
    # Its integrations are found by name, so it would load today's for what other tests imported.
    importlib.import_module("stoker_aws_only.execution.libraries")._MODULES.clear()
    return importlib.import_module(f"stoker_aws_only.{module}".rstrip("."))


def released_engine(app, backend):
    """The released engine on one of today's back ends, under the names that today's engine has."""
    engine = released("engine").Engine(app.catalog, released_ports(backend))
    return SimpleNamespace(
        executor=SimpleNamespace(execute=lambda d: Reply(engine.worker.deliver(d).value)),
        scheduler=engine.scheduler,
        _timeouts=engine.alarm,
    )


def earlier_engine(version, app, backend):
    """The engine of `released` or `aws_only`, with its own store over today's table."""
    if version is released:
        return released_engine(app, backend)
    store = version("backends.aws.sharding").ShardedStore(backend.store.table, backend.parallel)
    engine = version("engine")
    options = engine.EngineOptions(hard_kill=False)
    return engine.Engine(app._registry, replace(backend, store=store), options)


def connect_released(app, backend):
    """Have an app of the released version dispatch to one of today's back ends, in a `with`."""
    return app.link.connected(released_ports(backend))


def released_ports(backend):
    """Today's back end behind the interface that the released engine expects.

    Its store must be the AWS back end's: see `put_on_a_table`.
    """
    return released("ports").Ports(
        queues=backend.queues,
        store=backend.store.table,
        blobs=backend.blobs,
        clock=backend.clock,
        telemetry=backend.telemetry,
        random=backend.random,
        parallel=backend.parallel,
        backstop=False,
    )


@cache
def released_pages():
    """The text of each page of the released manual, by its path."""
    with _archive(COMMIT, "README.md", "docs/*.md") as files:
        return {f.name: files.extractfile(f).read().decode() for f in files if f.isfile()}


def _archive(*what):
    archive = subprocess.run(["git", "archive", *what], cwd=ROOT, capture_output=True)
    if archive.returncode:
        give_up = pytest.fail if os.environ.get("STOKER_REQUIRE_TOOLS") else pytest.skip
        give_up(f"This checkout has no history, so the released version {COMMIT} is missing.")
    return tarfile.open(fileobj=io.BytesIO(archive.stdout))


@cache
def _unpack(commit, name):
    folder = tempfile.TemporaryDirectory(prefix="stoker-released-")
    package = Path(folder.name, name)
    with _archive(f"{commit}:runtime/stoker") as files:
        files.extractall(package, [file for file in files if file.isfile()], filter="data")
    for path in package.rglob("*.py"):
        path.write_text(re.sub(r"\bfrom stoker\b", f"from {name}", path.read_text()))
    sys.path.append(folder.name)
    return folder  # Removed when the process ends.
