"""A resumable job for supervised workers. It copies rows until it is told that there are none."""

import time

from stoker import App, Retry, current_attempt, steps
from tests.workers.factory import log, path

app = App(queues=["default", "bulk"], retry=Retry(tries=2, backoff=0), timeout=600)


@app.job(resumable=True, result=True)
def copy_rows() -> tuple[int, str]:
    steps.step("plan", log, "plan")
    position = steps.cursor("rows", 0)
    while not path("last row").exists():
        log(f"row-{position.value}")
        time.sleep(0.02)
        position.advance(position.value + 1)
        current_attempt().report(position.value)
    return position.value, steps.wait_for("review", str)
