"""Chart geometry. Each period is one unit wide, and the plot is 100 units high."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, groupby

from msgspec import Struct
from msgspec.structs import replace

from stoker.dashboard.formats import duration, number, utc
from stoker.model.times import DAY, HOUR, MINUTE

Series = Mapping[str, Sequence[float | None]]


class Chart(Struct, frozen=True):
    """Everything that a template needs to draw one chart."""

    layers: dict[str, str]
    """The SVG path of each series."""
    scale: list[str]
    """The values at the top, middle and foot."""
    times: list[str]
    notes: list[str]
    """Each period, in words."""
    is_empty: bool
    dots: dict[str, str] = {}
    """Strokes of no length, whose round caps mark the points of a line."""


def bars(starts: range, series: Series) -> Chart:
    """A chart of counts, stacked in the order given."""
    feet = [0.0] * len(starts)
    top = _ceiling(
        max(sum(v or 0 for v in column) for column in zip(*series.values(), strict=True))
    )
    layers = dict.fromkeys(series, "")
    for name, values in series.items():
        for x, value in enumerate(values):
            if value:
                foot, feet[x] = feet[x], feet[x] + value
                layers[name] += f"M{x + 0.14:.2f} {_y(foot, top)}V{_y(feet[x], top)}h.72"
                layers[name] += f"V{_y(foot, top)}z"
    return _chart(starts, series, layers, top, number)


def lines(starts: range, series: Series) -> Chart:
    """A chart of durations. A period with no attempts is drawn as a gap, not as zero."""
    highest = max(value or 0 for values in series.values() for value in values)
    unit = next((unit for unit in (DAY, HOUR, MINUTE) if highest > unit), 0.001)
    top = _ceiling(highest / unit) * unit
    runs = {name: list(_runs(values, top)) for name, values in series.items()}
    layers = {name: "".join("M" + "L".join(run) for run in runs[name]) for name in series}
    dots = {name: "".join(f"M{point}h0" for run in runs[name] for point in run) for name in series}
    return replace(_chart(starts, series, layers, top, duration), dots=dots)


def _runs(values: Sequence[float | None], top: float) -> Iterator[list[str]]:
    for is_gap, run in groupby(enumerate(values), key=lambda point: point[1] is None):
        if not is_gap:
            yield [f"{x + 0.5} {_y(value or 0, top)}" for x, value in run]


def _chart(
    starts: range, series: Series, layers: dict[str, str], top: float, show: Callable[[float], str]
) -> Chart:
    length = starts.stop - starts.start

    def note(x: int) -> str:
        facts = [f"{name} {show(v)}" for name in series if (v := series[name][x]) is not None]
        return f"{utc(starts[x], '%d %b %H:%M')} UTC: {', '.join(facts) or 'no attempts'}"

    thirds = range(starts.start, starts.stop + 1, length // 3)
    return Chart(
        layers,
        scale=[show(top), show(top / 2), "0"],
        times=[utc(at, "%d %b" if length > DAY else "%H:%M") for at in thirds],
        notes=[note(x) for x in range(len(starts))],
        is_empty=not any(layers.values()),
    )


def _ceiling(value: float) -> int:
    """The smallest round, even number that is at least this value."""
    steps: Iterator[int] = (step * 10**power for power in count() for step in (2, 3, 4, 6, 8, 10))
    return next(step for step in steps if step >= value and step % 2 == 0)


def _y(value: float, top: float) -> str:
    return f"{100 - 100 * value / top:.2f}"
