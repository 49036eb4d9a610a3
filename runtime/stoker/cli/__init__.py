"""The `stoker` command."""

import sys


def main() -> None:
    """Run the command, and make sure that the process exits afterwards."""
    try:
        from stoker.cli.root import stoker
    except ModuleNotFoundError as error:
        sys.exit(f"The stoker command needs {error.name}: install the extra stoker[cli].")
    try:
        stoker()
    except BaseException as error:
        from stoker.workers.shutdown import limit_shutdown

        status = error.code if isinstance(error, SystemExit) else 1
        limit_shutdown(status if isinstance(status, int) else 1)
        raise
