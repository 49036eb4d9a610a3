"""Jobs that report, sleep and wait, for the tests of what shows them."""

from types import SimpleNamespace
from typing import Any

from stoker import current_attempt, steps
from stoker.model.times import DAY


def add_resumable_jobs(app):
    @app.job(resumable=True, result=True)
    def migrate(note: str = "", step: str = "count", timeout: int | None = None) -> Any:
        steps.step(step, lambda: 1_000)
        position = steps.cursor("rows", 0)
        for row in range(position.value, 3):
            position.advance(row + 1)
        current_attempt().report(250, 1_000, note)
        steps.sleep("cool-off", 3 * DAY)
        return steps.wait_for("review", timeout=timeout)

    @app.job(resumable=True, result=True)
    def weigh() -> float:
        return steps.wait_for("kilos", float)

    @app.job(result=True)
    def export(size: int = 1, done: float = 7, total: float | None = None) -> str:
        current_attempt().report(done, total)
        return "x" * size

    return SimpleNamespace(migrate=migrate, weigh=weigh, export=export)
