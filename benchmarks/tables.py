"""Taking the measurements, and setting them out as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from random import Random
from statistics import mean, median, quantiles

from benchmarks.packages import Package
from benchmarks.stub import Stub, serving

BASELINE, UNCOMPILED = "powertools", "powertools, uncompiled"
NAMES = {
    BASELINE: "Powertools",
    "tracked": "Stoker",
    "untracked": "Stoker, `track=False`",
    "floor": "Two writes, stock botocore",
}
TURN = 10
SHARE = 0.29
"""The share of a core that a 512 MB function has, once its init phase is over."""

# Each is a heading, a figure with its unit, the baseline, and the targets of Stoker's two columns.
MEASURES = (
    ("Cold start at 512 MB (a model)", "weighted", "ms", BASELINE, (0.8, 0.3)),
    ("Cold start, CPU alone", "cold", "ms", BASELINE, (0.7, 0.3)),
    ("Cold start, CPU alone, baseline without bytecode", "cold", "ms", UNCOMPILED, (0.5, None)),
    ("CPU for a warm job", "warm", "ms", BASELINE, (0.85, None)),
    ("Peak memory", "memory", "MB", BASELINE, (0.9, None)),
)

Round = dict[tuple[str, str], float]
"""Figures, by contender and name."""


@dataclass
class Tables:
    compiled: Package
    plain: Package

    def ratios(self, rounds: int, turns: int) -> str:
        with serving() as stub:
            results = [self._round(stub, turns, Random(seed)) for seed in range(rounds)]
        rows = []
        for heading, figure, unit, baseline, targets in MEASURES:
            cells = [
                _ratio([it[name, figure] / it[baseline, figure] for it in results], target)
                for name, target in zip(list(NAMES)[1:], (*targets, None), strict=True)
            ]
            base = median(it[baseline, figure] for it in results)
            rows.append([heading, f"{_number(base)} {unit}", *cells])
        phases = [
            [heading, *(median(it[name, figure] for it in results) for name in NAMES)]
            for heading, figure in (("Init phase", "init"), ("First job", "first"))
        ]
        columns = ["CPU of a cold start, ms", *NAMES.values()]
        return f"{table(['', *NAMES.values()], rows)}\n\n{table(columns, phases)}"

    def profile(self, jobs: int) -> str:
        with serving() as stub:
            theirs = self.compiled.run(stub, "sampling", BASELINE, jobs)
            ours = self.compiled.run(stub, "sampling", "tracked", jobs)
        rows = [[part, f"{theirs[part]:.0%}", f"{ours[part]:.0%}"] for part in ours]
        return table(["Share of a warm job's CPU", "Powertools", "Stoker"], rows)

    def calls(self, jobs: int) -> str:
        """Reads of the controls go by time, so they are given apart from the calls for each job."""
        rows = []
        with serving() as stub:
            for name in list(NAMES)[:3]:
                counts = []
                for failing in (False, True):
                    with self.compiled.container(stub, name, failing=failing) as container:
                        container.give(jobs)
                    counts.append(stub.take_calls())
                reads = [calls.pop("GetItem", 0) for calls in counts]
                rows.append([NAMES[name], *(calls.total() / jobs for calls in counts), reads[0]])
        reading = f"Reads besides, in {jobs} successes"
        return table(["AWS calls", "A first attempt succeeds", "It must retry", reading], rows)

    def endurance(self, jobs: int) -> str:
        tenth = jobs // 10
        with serving() as stub, self.compiled.container(stub, "tracked") as container:
            early, late = container.give(tenth), container.give(jobs - tenth)
        rows = [[tenth, early.memory], [jobs, late.memory]]
        return table(["Jobs in one process", "Peak memory, MB"], rows)

    def load(self, program: str, heading: str, sizes: Sequence[int]) -> str:
        """`program` is a module and its first arguments."""
        module, *arguments = program.split()
        rows = []
        with serving() as stub:
            for size in sizes:
                figures = self.compiled.run(stub, module, *arguments, size)
                if requests := stub.take_calls().total():
                    figures["AWS calls"] = requests
                rows.append([size, *figures.values()])
        return table([heading, *figures], rows)

    def _round(self, stub: Stub, turns: int, random: Random) -> Round:
        """Fresh containers take short turns, so that a change in the machine's speed hits all."""
        starts = {name: self.compiled.container(stub, name) for name in NAMES}
        starts[UNCOMPILED] = self.plain.container(stub, BASELINE)
        figures: Round = {}
        with ExitStack() as running:
            containers, warm = {}, defaultdict(list)
            for name in random.sample(list(starts), len(starts)):
                containers[name] = running.enter_context(starts[name])
                init, first = containers[name].give(0).cpu, containers[name].give(1).cpu
                figures[name, "init"], figures[name, "first"] = init, first
                figures[name, "cold"] = init + first
                figures[name, "weighted"] = init + first / SHARE
            for _ in range(1 + turns):
                for name in random.sample(list(NAMES), len(NAMES)):
                    warm[name].append(containers[name].give(TURN))
            for name, (_, *measured) in warm.items():  # The first turn only warms up.
                figures[name, "warm"] = mean(turn.cpu for turn in measured)
                figures[name, "memory"] = measured[-1].memory
                if name != "floor" and containers[name].lines_logged() <= (1 + turns) * TURN:
                    raise RuntimeError(f"The handler {name} did not log each job.")
        return figures


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *([_number(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def ratio(ratios: list[float]) -> str:
    """The median, and the middle half."""
    low, middle, high = quantiles(ratios, method="inclusive")
    return f"**{middle:.2f}** ({low:.2f} to {high:.2f})"


def verdict(target: float, *, is_met: bool) -> str:
    return f"target {target:g}, {'met' if is_met else 'missed'}"


def _ratio(ratios: list[float], most: float | None) -> str:
    if most is None:
        return ratio(ratios)
    return f"{ratio(ratios)}; {verdict(most, is_met=median(ratios) <= most)}"


def _number(value: object) -> str:
    if not isinstance(value, int | float):
        return str(value)
    if isinstance(value, int) or value >= 100 or value in range(10):
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"
