"""Jobs that misbehave. The tests add this module to the sample app before they build it."""

import os
import signal
import sys
import time
from pathlib import Path

from functions.app import app
from functions.services import logger
from stoker import Retry, current_attempt
from stoker.backends.system import SystemClock


@app.job(timeout=2, retry=Retry(tries=2, backoff=1))
def misbehave(how: str) -> None:
    logger.info("started", how=how, pid=os.getpid())
    if how == "raise":
        raise RuntimeError("it always fails")
    if current_attempt().number == 1:
        match how:
            case "hang":
                time.sleep(600)
            case "exit":
                sys.exit(3)
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)


@app.job(timeout=100)
def outstay() -> None:
    time.sleep(600)


# Under the emulator a test steers each tick, and the wait for second zero moves the clock.
if steering := os.environ.get("UNRULY_STEERING"):
    chosen, skipped = Path(steering, "how"), Path(steering, "skipped")
    SystemClock.now = lambda self: time.time() + float(skipped.read_text())
    SystemClock.sleep = lambda self, wait: skipped.write_text(f"{self.now() + wait - time.time()}")
    for how in ("well", "hang", "exit", "crash"):
        app.schedule(
            how,
            misbehave.bind(how),
            cron="* * * * *",
            inline=True,
            when=lambda how=how: chosen.read_text() == how,
        )
