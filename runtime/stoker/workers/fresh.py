"""Running each delivery in a process of its own, which imports the app anew."""

import os
import subprocess
import sys
import traceback
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from stoker.api.loading import load_app
from stoker.backends import aws
from stoker.backends.base import Delivery
from stoker.engine import Engine
from stoker.model.errors import StackError, StokerError
from stoker.workers.shutdown import exit_if_unfit, limit_shutdown
from stoker.workers.signals import Signals, listening
from stoker.workers.watchdog import start_watchdog
from stoker.workers.worker import InThisProcess, Settings

NO_JOB_STARTED = 75
NO_APP = 78


class SubprocessRequest(Struct, frozen=True):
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
        request = msgspec.json.encode(
            SubprocessRequest(self.app, self.stack, self.settings, delivery)
        )
        status = subprocess.run([sys.executable, "-m", __name__], input=request).returncode
        if status == NO_APP:
            self.engine.backend.queues.hide(delivery, 0)
            raise StackError("The app cannot be imported, so the message was handed back.")
        if status not in (os.EX_OK, NO_JOB_STARTED):
            died = StokerError(f"The process ended with status {status}. Its message stays.")
            self.engine.bus.trouble("running a job in a fresh process", died, delivery.message_id)
        return status != NO_JOB_STARTED


def main() -> int:
    # Ctrl-C reaches this process too, and its job must finish all the same.
    with listening(Signals()):
        request = msgspec.json.decode(sys.stdin.buffer.read(), type=SubprocessRequest)
        try:
            app = load_app(request.app)
        except Exception:
            traceback.print_exc()
            return NO_APP
        with app.connection.connected(aws.connect(aws.Stack(request.stack))) as engine:
            start_watchdog(engine)
            started = InThisProcess(engine, request.settings)(request.delivery)
            status = os.EX_OK if started else NO_JOB_STARTED
            exit_if_unfit(engine, status)
            return status


if __name__ == "__main__":
    limit_shutdown(status := main())
    sys.exit(status)
