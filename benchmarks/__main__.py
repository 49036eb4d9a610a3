"""Print the tables of docs/performance.md."""

import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.chart import chart_of
from benchmarks.manual import updated
from benchmarks.packages import ROOT, build
from benchmarks.peers.servers import SERVERS
from benchmarks.peers.tables import PeerTables
from benchmarks.tables import Tables
from stoker.deploy import tools

PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/images/throughput.svg"

SECTIONS: dict[str, Callable[[Tables], str]] = {
    "ratios": lambda tables: tables.ratios(rounds=21, turns=12),
    "profile": lambda tables: tables.profile(jobs=2_000),
    "calls": lambda tables: tables.calls(jobs=100),
    "payload": lambda tables: tables.load("loads payload", "Payload, bytes", (10, 10**6, 10**7)),
    "tick": lambda tables: tables.load("loads tick", "Schedules", (100, 1_000)),
    "parked": lambda tables: tables.load("loads parked", "Parked jobs", (1_000, 10_000)),
    "stored": lambda tables: tables.load("stored_schedules", "Stored schedules", (10**4, 10**5)),
    "bulk": lambda tables: tables.load("loads bulk", "Calls", (10_000, 100_000)),
    "batch": lambda tables: tables.load("loads batch", "Members", (10_000, 100_000)),
    "endurance": lambda tables: tables.endurance(jobs=100_000),
}
ALONE = ("ratios", "profile")
"""The others share the machine with `endurance`, which takes minutes and measures no time."""

PEER_SECTIONS: dict[str, Callable[[PeerTables], str]] = {
    "throughput": lambda tables: tables.throughput(rounds=5),
    "breakdown": lambda tables: tables.breakdown(),
    "latency": lambda tables: tables.latency(samples=15),
    "backlog": lambda tables: tables.backlog(waiting=1_000_000, seconds=15),
}
GROUPS = {"lambda": list(SECTIONS), "peers": list(PEER_SECTIONS)}


def main() -> None:
    names = [*GROUPS, *SECTIONS, *PEER_SECTIONS]
    servers = {server.lower(): server for server in SERVERS}
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--python", default="3.13", help="the version for the Lambda sections")
    parser.add_argument("--server", choices=servers, help="compare with peers on this one alone")
    parser.add_argument("--update", action="store_true", help="put the tables in the manual")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(names):
        parser.error(f"there is no section {min(unknown)!r}")
    if options.update and options.server:
        parser.error("--update needs every server, since each table covers them all")
    chosen = [name for given in options.sections or GROUPS for name in GROUPS.get(given, [given])]

    with TemporaryDirectory() as folder:
        if on_lambda := [name for name in chosen if name in SECTIONS]:
            printed = show_lambda(Tables(*build(options.python, Path(folder))), on_lambda)
            if options.update:
                PAGE.write_text(updated(PAGE.read_text(), printed))
        if with_peers := [name for name in chosen if name in PEER_SECTIONS]:
            wanted = [servers[options.server]] if options.server else list(SERVERS)
            tables = PeerTables(Path(folder), wanted)
            print(machine(sys.executable), flush=True)
            for name in with_peers:
                printed = PEER_SECTIONS[name](tables)
                print(f"\n{printed}", flush=True)
                if options.update:
                    PAGE.write_text(page := updated(PAGE.read_text(), printed))
                    CHART.write_text(chart_of(page))


def show_lambda(tables: Tables, chosen: list[str]) -> str:
    """Print each section as soon as it is measured, and return them all."""
    printed: list[str] = []

    def show(text: str) -> None:
        printed.append(text)
        print(text, end="\n\n", flush=True)

    show(machine(tables.compiled.python))
    for name in chosen:
        if name in ALONE:
            show(SECTIONS[name](tables))
    with ThreadPoolExecutor(1) as beside:
        endurance = "endurance" in chosen and beside.submit(SECTIONS["endurance"], tables)
        for name in chosen:
            if name not in (*ALONE, "endurance"):
                show(SECTIONS[name](tables))
        if endurance:
            show(endurance.result())
    return "\n\n".join(printed)


def machine(python: str) -> str:
    version = tools.run("ask Python its version", python, "--version")
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else os.uname().machine
    return f"{version} on Linux, {os.cpu_count()} cores of {processor}."


if __name__ == "__main__":
    main()
