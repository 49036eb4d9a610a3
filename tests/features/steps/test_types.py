from tests.support.type_errors import assert_only_marked_errors

CODE = """\
from datetime import date
from typing import assert_type

from stoker import App, JobProgress, current_attempt, steps

app = App()

def plan(shop: int) -> date: raise NotImplementedError
async def fetch(shop: int) -> bytes: raise NotImplementedError

@app.job(result=True, resumable=True)
def export(month: date) -> list[int]:
    assert_type(steps.step("plan", plan, 7), date)
    steps.step("plan", plan, "7")  # arg-type
    assert_type(steps.cursor("rows", 0).value, int)
    assert_type(steps.cursor("day", None, date).value, date | None)
    steps.cursor("rows", 0).advance("1")  # arg-type
    assert_type(steps.wait_for("review", date, timeout=5), date | None)
    assert_type(steps.wait_for("review", date), date)
    assert_type(current_attempt().remaining, float)
    return []

@app.job(result=True, resumable=True)
async def load() -> str:
    assert_type(await steps.step("fetch", fetch, 7), bytes)
    assert_type(await steps.step_async("fetch", fetch, 7), bytes)
    assert_type(await steps.step_async("plan", plan, shop=7), date)
    assert_type((await steps.cursor_async("rows", "")).value, str)
    assert_type(await steps.wait_for_async("review", date, timeout=5), date | None)
    steps.sleep_async("nap", 5)  # unused-coroutine
    assert_type(export.result("id", wait=5), list[int])
    assert_type(await export.result_async("id"), list[int])
    assert_type(app.status("id").progress, JobProgress | None)
    return ""

async def use() -> None:
    assert_type(load.result("id"), str)
    assert_type(await load.result_async("id"), str)
"""


def test_mypy_infers_every_value_and_rejects_only_the_mistakes(tmp_path):
    assert_only_marked_errors(CODE, tmp_path)
