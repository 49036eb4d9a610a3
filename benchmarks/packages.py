"""Functions as they lie in Lambda, and running one in a fresh process."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryFile
from typing import IO, Any

from msgspec import Struct

from benchmarks.stub import Stub
from stoker.deploy import tools

ROOT = Path(__file__).parents[1]
TABLE = "tests/support/table.py"
"""The table in memory that the loads run on."""


class Turn(Struct, frozen=True):
    """What a container says after some jobs."""

    cpu: float
    """For each job, in ms. The first turn includes the imports, and may have no job."""
    memory: float
    """The peak so far, in MB."""
    kept: int
    modules: list[str]


class Process:
    def __init__(self, popen: Popen[str], log: IO[bytes], *, failing: bool) -> None:
        assert popen.stdin is not None
        assert popen.stderr is not None
        self._orders, self._reports = popen.stdin, popen.stderr
        self._log = log
        self._failing = failing

    def report(self) -> Any:
        complaints = []
        for line in self._reports:
            if line.startswith("{"):
                return json.loads(line)
            complaints.append(line)
        raise RuntimeError(f"A benchmark's process ended with no report:\n{''.join(complaints)}")

    def give(self, jobs: int) -> Turn:
        print(jobs, file=self._orders, flush=True)
        turn = Turn(**self.report())
        if turn.kept != (jobs if self._failing else 0):
            raise RuntimeError(f"A handler kept {turn.kept} of {jobs} messages.")
        return turn

    def lines_logged(self) -> int:
        """Not counting the empty line with which a process's log starts."""
        self._log.seek(0)
        return len(self._log.read().lstrip(b"\n").splitlines())


class Package(Struct, frozen=True):
    python: str
    folder: Path

    def run(self, stub: Stub, module: str, *arguments: object) -> Any:
        with self._start(stub, module, *arguments) as process:
            return process.report()

    def container(
        self, stub: Stub, handler: str, *, failing: bool = False
    ) -> AbstractContextManager[Process]:
        """Its jobs all succeed, or all raise."""
        return self._start(
            stub, "container", handler, "fax" if failing else "email", failing=failing
        )

    @contextmanager
    def _start(
        self, stub: Stub, module: str, *arguments: object, failing: bool = False
    ) -> Iterator[Process]:
        # Lambda cannot write bytecode (-B), and keeps its log unbuffered (-u).
        command = [self.python, "-Bum", f"benchmarks.{module}", *map(str, arguments)]
        env = like_lambda(stub.endpoint)
        with (
            TemporaryFile() as log,
            Popen(
                command, cwd=self.folder, env=env, stdin=PIPE, stdout=log, stderr=PIPE, text=True
            ) as popen,
        ):
            try:
                yield Process(popen, log, failing=failing)
            finally:
                popen.kill()


def build(version: str, into: Path) -> tuple[Package, Package]:
    """The pinned dependencies and this checkout's code: with bytecode, and without."""
    python, compiled, plain = tools.python(version), into / "compiled", into / "plain"
    pins = ROOT / "functions/requirements.txt"
    tools.uv("install", "pip", "install", "-r", pins, "--python", python, "--target", plain)
    for source in (ROOT / "runtime/stoker", ROOT / "benchmarks"):
        shutil.copytree(source, plain / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    (plain / TABLE).parent.mkdir(parents=True)
    shutil.copy(ROOT / TABLE, plain / TABLE)
    shutil.copytree(plain, compiled)
    unchecked = ("--invalidation-mode", "unchecked-hash")
    tools.run("compile", python, "-m", "compileall", "-qj0", *unchecked, compiled)
    return Package(python, compiled), Package(python, plain)


def like_lambda(endpoint: str) -> dict[str, str]:
    """Nothing comes from the shell, so no run can reach AWS."""
    return {
        "AWS_ACCESS_KEY_ID": "benchmark",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EXECUTION_ENV": "AWS_Lambda_python3.13",
        "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "512",
        "AWS_LAMBDA_FUNCTION_NAME": "Worker",
        "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
        "AWS_LAMBDA_INITIALIZATION_TYPE": "on-demand",
        "AWS_REGION": "us-east-1",
        "AWS_SECRET_ACCESS_KEY": "benchmark",
        "AWS_SESSION_TOKEN": "benchmark" * 100,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "LANG": "C.UTF-8",
        "STOKER_STACK": "shop",
        "TZ": ":UTC",
        "_X_AMZN_TRACE_ID": "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=0",
    }
