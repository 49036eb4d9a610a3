"""Running the trials, and setting their results out as Markdown."""

import re
import sqlite3
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import Random
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from benchmarks.peers import contenders as known
from benchmarks.peers.contenders import STOKER, Contender
from benchmarks.peers.sampler import PARTS
from benchmarks.peers.servers import POSTGRESQL, REDIS, SQLITE, program
from benchmarks.peers.trial import Usage, trial_of
from benchmarks.tables import ratio, table, verdict
from stoker.deploy import tools

PINS = Path(__file__).with_name("requirements.txt")
SINGLES = 200
"""How many of a round's jobs are enqueued one by one and timed, after as many to warm up."""
FEW = 1_000


class Round(Struct, frozen=True):
    """One contender's figures from one trial."""

    usage: Usage
    single_rate: float
    bulk_rate: float


class Footprint(NamedTuple):
    jobs: int
    megabytes: float


@dataclass
class PeerTables:
    folder: Path
    servers: Sequence[str]

    def throughput(self, rounds: int) -> str:
        results: dict[tuple[str, str], list[Round]] = {
            (contender.server, contender.name): [] for contender in self._contenders
        }
        for seed in range(rounds):
            for contender in Random(seed).sample(self._contenders, len(results)):
                results[contender.server, contender.name].append(self._round(contender))

        def middle(of: list[Round], figure: Callable[[Round], float]) -> int:
            return round(median(map(figure, of)))

        rows = [
            [
                server,
                name,
                middle(figures, lambda it: it.usage.rate),
                middle(figures, lambda it: it.usage.cost),
                middle(figures, lambda it: it.usage.server_cost),
                middle(figures, lambda it: it.single_rate),
                middle(figures, lambda it: it.bulk_rate) if known.QUEUES[name].has_bulk else "none",
            ]
            for (server, name), figures in results.items()
        ]
        work = ["Jobs a second", "CPU a job, µs", "The server's part, µs"]
        enqueueing = ["Enqueued a second, singly", "In bulk"]
        figures = table(["Server", "Queue", *work, *enqueueing], rows)
        return f"{self._versions()}\n\n{figures}\n\n{_rate_targets(results)}"

    def latency(self, samples: int) -> str:
        rows = []
        for contender in self._contenders:
            if contender.name in (known.UNTRACKED, known.CONCURRENT, known.SOLO, known.THREADED):
                continue
            random, delays = Random(0), []
            with trial_of(contender, self._python) as trial:
                trial.enqueue("single", 1)
                trial.start_worker()
                for _ in range(samples):
                    time.sleep(random.uniform(0.1, 0.4))
                    delays.append(trial.start_latency() * 1000)
            most = known.LATENCY_TARGETS[contender.server]
            target = verdict(most, is_met=max(delays) <= most) if contender.is_stoker else ""
            rows.append([contender.server, contender.name, median(delays), max(delays), target])
        return table(["Server", "Queue", "Median start, ms", "Slowest, ms", ""], rows)

    def backlog(self, waiting: int, seconds: float) -> str:
        costs, memories = [], []
        for contender in self._contenders:
            if contender.name != STOKER:
                continue
            # Both before and after, since the machine's speed can drift.
            short = [self._cost_with_few(contender) for _ in range(2)]
            many, early, late = self._long_run(contender, waiting, seconds)
            few = median(short + [self._cost_with_few(contender) for _ in range(2)])
            is_same = verdict(known.SAME_COST, is_met=many / few <= known.SAME_COST)
            costs.append([contender.server, few, many, f"**{many / few:.2f}**; {is_same}"])
            gained = late.megabytes - early.megabytes
            is_flat = verdict(known.FLAT_MEMORY, is_met=gained <= known.FLAT_MEMORY)
            memories.append([contender.server, *early, *late, f"**{gained:.1f}**; {is_flat}"])
        cost = ["CPU a job, µs", f"{FEW:,} waiting", f"{waiting:,} waiting", "Ratio"]
        memory = ["Worker's memory", "After jobs", "MB", "After jobs", "MB", "MB gained"]
        return f"{table(cost, costs)}\n\n{table(memory, memories)}"

    def breakdown(self) -> str:
        ours = [contender for contender in self._contenders if contender.is_stoker]
        columns = [self._parts_of_a_job(contender) for contender in ours]
        headings = [f"{it.server}{it.name.removeprefix(STOKER)}" for it in ours]
        rows = [[part, *(round(column[part]) for column in columns)] for part in columns[0]]
        return table(["µs a job", *headings], rows)

    def _parts_of_a_job(self, contender: Contender) -> dict[str, float]:
        jobs = 3 * contender.jobs
        with trial_of(contender, "") as trial:
            trial.enqueue("bulk", jobs)
            trial.start_worker(is_sampled=True)
            warm = trial.after(jobs // 20)
            usage, samples = trial.after(jobs - jobs // 20).since(warm), trial.samples()
        each = (usage.cost - usage.server_cost) / samples.total()
        return {part: samples[part] * each for part in PARTS} | {
            "The server's CPU": usage.server_cost,
            "All CPU": usage.cost,
            "Elapsed, with waits for the disk": 1e6 / usage.rate,
        }

    def _round(self, contender: Contender) -> Round:
        jobs = contender.jobs
        with trial_of(contender, self._python) as trial:
            trial.enqueue("single", SINGLES)
            single = _rate(SINGLES, *trial.enqueue("single", SINGLES))
            bulk = _rate(jobs - 2 * SINGLES, *trial.enqueue("bulk", jobs - 2 * SINGLES))
            trial.start_worker()
            warm = trial.after(jobs // 10)
            usage = trial.after(jobs - jobs // 10).since(warm)
            trial.check(jobs)
        return Round(usage, single, bulk)

    def _cost_with_few(self, contender: Contender) -> float:
        margin = FEW // 10
        with trial_of(contender, "") as trial:
            trial.enqueue("bulk", FEW + 2 * margin)
            trial.start_worker()
            warm = trial.after(margin)
            return trial.after(margin + FEW).since(warm).cost

    def _long_run(
        self, contender: Contender, waiting: int, seconds: float
    ) -> tuple[float, Footprint, Footprint]:
        """A job's median cost, and the worker's memory a quarter of the way and at the end."""
        with trial_of(contender, "") as trial:
            trial.enqueue("bulk", waiting)
            trial.start_worker()
            last = trial.after(FEW)
            costs, footprints = [], []
            for _ in range(4):
                began = last
                while last.since(began).elapsed < seconds / 4:
                    previous, last = last, trial.after(last.jobs + FEW)
                    costs.append(last.since(previous).cost)
                footprints.append(Footprint(last.jobs, trial.worker_megabytes()))
            return median(costs), footprints[0], footprints[-1]

    @cached_property
    def _contenders(self) -> list[Contender]:
        return [contender for contender in known.CONTENDERS if contender.server in self.servers]

    @cached_property
    def _python(self) -> str:
        """The peers' own environment, on the same interpreter as Stoker's."""
        environment = self.folder / "peers"
        tools.uv("make an environment", "venv", "--python", sys.executable, environment)
        into = ("--python", environment, "--compile-bytecode")
        tools.uv("install the peers", "pip", "install", "-r", PINS, *into)
        return str(environment / "bin/python")

    def _versions(self) -> str:
        versions = {SQLITE: sqlite3.sqlite_version}
        for server, name in ((POSTGRESQL, "postgres"), (REDIS, "redis-server")):
            if server in self.servers:
                versions[server] = tools.run("ask a server its version", program(name), "--version")
        for peer in ("Celery", "Dramatiq", "Huey", "PgQueuer", "Procrastinate"):
            versions[peer] = PINS.read_text().partition(f"{peer.lower()}==")[2]
        numbers = {name: re.findall(r"\d+(?:\.\d+)+", text)[0] for name, text in versions.items()}
        return ", ".join(f"{name} {number}" for name, number in numbers.items()) + "."


def _rate_targets(results: dict[tuple[str, str], list[Round]]) -> str:
    rates = {key: [it.usage.rate for it in rounds] for key, rounds in results.items()}
    rows = []
    for server, ours, peers, least in known.RATE_TARGETS:
        if (server, ours) in rates:
            _, peer = max((median(rates[server, peer]), peer) for peer in peers)
            pairs = zip(rates[server, ours], rates[server, peer], strict=True)
            ratios = [own / other for own, other in pairs]
            target = verdict(least, is_met=median(ratios) >= least) if least else "no target"
            rows.append([server, ours, peer, f"{ratio(ratios)}; {target}"])
    return table(["Server", "Queue", "Peer", "Ratio of jobs a second"], rows)


def _rate(jobs: int, began: float, ended: float) -> float:
    return jobs / (ended - began)
