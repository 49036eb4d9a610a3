"""The `stoker` command."""

import os
import sys


def main() -> None:
    """Run the command, and make sure that the process exits afterwards."""
    try:
        from stoker.cli.root import stoker
        from stoker.cli.session import StartAgain
    except ModuleNotFoundError as error:
        sys.exit(f"The stoker command needs {error.name}: install the extra stoker[cli].")
    environment = dict(os.environ)
    try:
        stoker()
    except StartAgain as again:
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, environment | {"STOKER_BACKEND": again.args[0]})
    except BaseException as error:
        from stoker.workers.shutdown import limit_shutdown

        status = error.code if isinstance(error, SystemExit) else 1
        limit_shutdown(status if isinstance(status, int) else 1)
        raise
