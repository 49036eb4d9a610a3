"""One queue on a new server, with a producer and a worker in processes of their own."""

import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryDirectory
from typing import Literal

from msgspec import Struct

from benchmarks.packages import ROOT
from benchmarks.peers import processes
from benchmarks.peers.contenders import UNTRACKED, Contender
from benchmarks.peers.probe import Probe
from benchmarks.peers.servers import SERVERS, Server

STALL = 60
"""A worker that starts no job for this many seconds has failed."""


class Usage(Struct, frozen=True):
    """Running totals, or the difference between two of them. Times are in seconds."""

    jobs: int
    elapsed: float
    worker_cpu: float
    server_cpu: float

    def since(self, earlier: "Usage") -> "Usage":
        return Usage(
            self.jobs - earlier.jobs,
            self.elapsed - earlier.elapsed,
            self.worker_cpu - earlier.worker_cpu,
            self.server_cpu - earlier.server_cpu,
        )

    @property
    def rate(self) -> float:
        return self.jobs / self.elapsed

    @property
    def cost(self) -> float:
        """Microseconds of the worker's and the server's CPU for a job."""
        return (self.worker_cpu + self.server_cpu) / self.jobs * 1e6

    @property
    def server_cost(self) -> float:
        return self.server_cpu / self.jobs * 1e6


class Trial:
    def __init__(
        self, contender: Contender, python: str, server: Server, folder: Path, exits: ExitStack
    ) -> None:
        self._contender, self._server, self._exits = contender, server, exits
        self._python = sys.executable if contender.is_stoker else python
        self._probe = Probe(folder / "probe")
        self._log, self._samples = folder / "log", folder / "samples"
        self._environment = {  # Nothing comes from the shell, so no run can reach another server.
            "BENCHMARK_URL": server.url,
            "BENCHMARK_PROBE": str(folder / "probe"),
            "LANG": "C.UTF-8",
        }
        if contender.name == UNTRACKED:
            self._environment["BENCHMARK_UNTRACKED"] = "1"
        producer = ["benchmarks.peers.producer", contender.queue.module]
        self._producer = self._start(producer, is_piped=True)

    def enqueue(self, how: Literal["single", "bulk"], count: int) -> tuple[float, float]:
        """Returns when the producer began and ended."""
        assert self._producer.stdout is not None
        print(how, count, file=self._producer.stdin, flush=True)
        if not (answer := self._producer.stdout.readline()):
            raise self._failure("The producer exited")
        began, ended = map(float, answer.split())
        return began, ended

    def start_worker(self, *, is_sampled: bool = False) -> None:
        """Start it, and hold its first job until all of its processes have finished starting."""
        if is_sampled:
            self._environment["BENCHMARK_SAMPLES"] = str(self._samples)
        self._server.settle()
        queue = self._contender.queue
        self._worker = self._start(queue.worker.format(queue.module).split())
        last, deadline = self.after(1), time.monotonic() + STALL
        while time.monotonic() < deadline:
            time.sleep(0.15)
            previous, last = last, self.after(1)
            if last.since(previous).worker_cpu < 0.01:
                break
        self._probe.open()

    def after(self, jobs: int) -> Usage:
        """Wait until the worker has started this many jobs, and read the totals."""
        since = time.monotonic()
        while (left := jobs - self._probe.jobs) > 0:
            if self._worker.poll() is not None:
                raise self._failure("The worker exited")
            if time.monotonic() > max(since, self._probe.last_start) + STALL:
                raise self._failure(f"The worker stalled with {left} jobs left")
            time.sleep(0.02 if left > 1_000 else 0.005)
        worker, server = processes.tree([self._worker.pid]), processes.tree(self._server.pids)
        return Usage(
            self._probe.jobs, time.monotonic(), *map(processes.cpu_seconds, (worker, server))
        )

    def start_latency(self) -> float:
        """Seconds from the start of an enqueue call to the start of its job."""
        jobs = self._probe.jobs
        began, _ = self.enqueue("single", 1)
        self.after(jobs + 1)
        return self._probe.last_start - began

    def worker_megabytes(self) -> float:
        return processes.megabytes(processes.tree([self._worker.pid]))

    def samples(self) -> Counter[str]:
        """How often a sampled worker was found in each part of Stoker."""
        return Counter(filter(None, self._samples.read_text().splitlines()))

    def check(self, jobs: int) -> None:
        """Every job must have run just once, and Stoker must have logged its success."""
        if (ran := self.after(jobs).jobs) != jobs:
            raise self._failure(f"{ran} jobs ran, of {jobs}")
        deadline = time.monotonic() + STALL
        while self._contender.is_stoker and self._log.read_text().count('"succeeded"') != jobs:
            if time.monotonic() > deadline:
                raise self._failure("Not every job was logged")
            time.sleep(0.02)

    def _start(self, arguments: list[str], *, is_piped: bool = False) -> Popen[str]:
        log = self._exits.enter_context(self._log.open("a"))
        process = Popen(
            [self._python, "-m", *arguments],
            cwd=ROOT,
            env=self._environment,
            text=True,
            stdin=PIPE if is_piped else DEVNULL,
            stdout=PIPE if is_piped else log,
            stderr=log,
        )
        self._exits.enter_context(process)
        self._exits.callback(_kill, process)
        return process

    def _failure(self, what: str) -> RuntimeError:
        who = f"{self._contender.name} on {self._contender.server}"
        return RuntimeError(f"{what}, for {who}:\n{self._log.read_text()[-3_000:]}")


@contextmanager
def trial_of(contender: Contender, python: str) -> Iterator[Trial]:
    """`python` is the interpreter of the peers' environment."""
    with ExitStack() as exits:
        folder = Path(exits.enter_context(TemporaryDirectory(prefix="stoker-benchmark-")))
        server = exits.enter_context(SERVERS[contender.server](folder))
        yield Trial(contender, python, server, folder, exits)


def _kill(process: Popen[str]) -> None:
    for pid in processes.tree([process.pid] if process.poll() is None else []):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
