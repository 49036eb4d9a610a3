"""Running each delivery in a process of its own, which imports the app anew."""

import os
import subprocess
import sys
import traceback
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from stoker import aws
from stoker.api.loading import load_app
from stoker.core.errors import StackError, StokerError
from stoker.engine import Engine
from stoker.ports import Delivery
from stoker.resident.shutdown import exit_if_unfit, limit_shutdown
from stoker.resident.signals import Signals, listening
from stoker.resident.watchdog import start_watchdog
from stoker.resident.worker import InThisProcess, Settings

NO_JOB_STARTED = 75
NO_APP = 78


class Errand(Struct, frozen=True):
    app: str
    stack: str
    settings: Settings
    delivery: Delivery


@dataclass
class InFreshProcess:
    engine: Engine
    app: str
    stack: str
    settings: Settings

    def __call__(self, delivery: Delivery) -> bool:
        # On standard input, since a command line is public and a body holds arguments.
        errand = msgspec.json.encode(Errand(self.app, self.stack, self.settings, delivery))
        status = subprocess.run([sys.executable, "-m", __name__], input=errand).returncode
        if status == NO_APP:
            self.engine.ports.queues.hide(delivery, 0)
            raise StackError("The app cannot be imported, so the message was handed back.")
        if status not in (os.EX_OK, NO_JOB_STARTED):
            died = StokerError(f"The process ended with status {status}. Its message stays.")
            self.engine.bus.trouble("running a job in a fresh process", died, delivery.message_id)
        return status != NO_JOB_STARTED


def main() -> int:
    # Ctrl-C reaches this process too, and its job must finish all the same.
    with listening(Signals()):
        errand = msgspec.json.decode(sys.stdin.buffer.read(), type=Errand)
        try:
            app = load_app(errand.app)
        except Exception:
            traceback.print_exc()
            return NO_APP
        with app.link.connected(aws.connect(aws.Stack(errand.stack))) as engine:
            start_watchdog(engine)
            started = InThisProcess(engine, errand.settings)(errand.delivery)
            status = os.EX_OK if started else NO_JOB_STARTED
            exit_if_unfit(engine, status)
            return status


if __name__ == "__main__":
    limit_shutdown(status := main())
    sys.exit(status)
