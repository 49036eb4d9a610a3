"""Running each delivery in a new process, which imports the app again."""

import os
import subprocess
import sys
import traceback
from contextlib import closing

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stoker.api.app import connection_of
from stoker.api.loading import load_app
from stoker.backends.base import Delivery
from stoker.backends.location import Location
from stoker.engine import Engine
from stoker.model.errors import StackError, StokerError
from stoker.workers.settings import Settings
from stoker.workers.shutdown import exit_if_replacement_due, limit_shutdown
from stoker.workers.signals import Signals, handling_signals
from stoker.workers.watchdog import start_watchdog

NO_JOB_STARTED = 75
NO_APP = 78


class SubprocessRequest(Struct, frozen=True):
    """What a new process needs in order to execute one delivery."""

    app: str
    location: Location
    settings: Settings
    delivery: Delivery


def run_in_fresh_process(
    engine: Engine, app: str, location: Location, settings: Settings, delivery: Delivery
) -> bool:
    """Execute a delivery in a new process. Returns whether an attempt started."""
    # Sent on standard input, since other users can read a command line and a body holds arguments.
    request = msgspec.json.encode(SubprocessRequest(app, location, settings, delivery))
    status = subprocess.run([sys.executable, "-m", __name__], input=request).returncode
    if status == NO_APP:
        engine.executor.release(delivery)
        raise StackError("The app cannot be imported, so the message was handed back.")
    if status not in (os.EX_OK, NO_JOB_STARTED):
        died = StokerError(f"The process ended with status {status}. Its message stays.")
        engine.executor.trouble("running a job in a fresh process", died, delivery.message_id)
    return status != NO_JOB_STARTED


def main() -> int:
    """Execute the delivery on standard input, and return the exit status."""
    # Ctrl-C reaches this process too, and its job must still finish.
    with handling_signals(Signals()) as signals:
        request = msgspec.json.decode(sys.stdin.buffer.read(), type=SubprocessRequest)
        try:
            app = load_app(request.app)
        except Exception:
            traceback.print_exc()
            return NO_APP
        backend, connection = request.location.connect(), connection_of(app)
        options = request.settings.engine_options(
            connection.registry.defaults, lambda: signals.stop
        )
        options = replace(options, watchdog=start_watchdog(backend))
        with connection.connected(backend, options) as engine:
            with closing(engine.executor.pipeline()) as pipeline:
                started = pipeline.run(request.delivery)
            status = os.EX_OK if started else NO_JOB_STARTED
            exit_if_replacement_due(engine, status)
            return status


if __name__ == "__main__":
    limit_shutdown(status := main())
    sys.exit(status)
