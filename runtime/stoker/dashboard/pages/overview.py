"""The overview page."""

from collections.abc import Sequence

from flask import Blueprint, abort, render_template, request

from stoker.admin.jobs import Filter
from stoker.dashboard import charts
from stoker.dashboard.metrics import WINDOWS, Readings, Timing
from stoker.dashboard.site import admin, engine, given, metrics
from stoker.model.times import DAY

MOST_PAUSED = 1_000
"""Paused stored schedules are counted up to this."""

routes = Blueprint("overview", __name__)


@routes.get("/")
def show() -> str:
    """Show current problems, then charts of recent activity."""
    span = request.args.get("last", "1h")
    if span not in WINDOWS:
        abort(400, f"The charts cover one of {', '.join(WINDOWS)}.")
    registry, now = engine().registry, admin().now()
    chosen = given("queue")
    names = [registry.check_queue(chosen)] if chosen else registry.queues
    queues = admin().queues.status()
    schedules, last_tick = admin().schedules.status(), admin().schedules.last_tick()
    readings = metrics().read(WINDOWS[span])
    return render_template(
        "overview.html",
        windows=WINDOWS,
        span=span,
        chosen=chosen,
        queues=queues,
        failures=admin().jobs.page(Filter(state="failed")),
        last_tick=last_tick,
        silent=admin().schedules.is_silent(last_tick),
        paused_schedules=[status for status in schedules if status.paused],
        paused_stored=admin().stored_schedules.count_paused(MOST_PAUSED),
        most_paused=MOST_PAUSED,
        missing=[status for status in schedules if (status.last_missed or 0) > now - DAY],
        readings=readings,
        total=readings.total(names),
        charts=_charts(readings, names),
    )


def _charts(readings: Readings, queues: Sequence[str]) -> dict[str, charts.Chart]:
    series = readings.series(queues)

    def counts(*names: str) -> charts.Chart:
        layers = {name: [getattr(period, name) for period in series] for name in names}
        return charts.bars(readings.starts, layers)

    def timings(periods: list[Timing]) -> charts.Chart:
        layers = {"longest": [p.longest for p in periods], "mean": [p.mean for p in periods]}
        return charts.lines(readings.starts, layers)

    return {
        "throughput": counts("succeeded"),
        "failures": counts("failed", "retried"),
        "wait": timings([period.wait for period in series]),
        "run": timings([period.run for period in series]),
    }
