"""What `stoker dev` keeps running: the latest version of the app, and its dashboard."""

import secrets
import socket
import threading
from collections.abc import Iterator
from importlib.util import cache_from_source
from pathlib import Path

import watchfiles

from stoker.local.child import Child
from stoker.local.container import ContainerConfig, Note, Notification, Observer, Printed
from stoker.local.fleet import Fleet
from stoker.local.functions import Functions
from stoker.local.metrics import Metrics
from stoker.local.protocol import AppSummary
from stoker.local.services import LOOPBACK, Services
from stoker.model.errors import StokerError


class DevServer:
    """Runs an app's jobs, ticks and dashboard, and reloads them on request."""

    def __init__(self, services: Services, app: str, dashboard_port: int, show: Observer) -> None:
        self._services, self._app, self._show = services, app, show
        self._metrics = Metrics()
        self._fleets: list[Fleet] = []
        self._dashboard = _Dashboard(services, app, dashboard_port, show)

    def close(self) -> None:
        """Kill every process."""
        self._dashboard.stop()
        for fleet in self._fleets:
            fleet.close()

    def load(self) -> AppSummary | None:
        """Load the current code. Running jobs finish on the old code.

        If the app cannot be loaded, show why and return None. Jobs then wait in their queues.
        """
        self._fleets = [fleet for fleet in self._fleets if fleet.is_working]
        for fleet in self._fleets:
            fleet.drain()
        try:
            fleet = Fleet(ContainerConfig(self._services, Functions.of(self._app), self._observe))
        except StokerError as error:
            self._show(Note(f"{error}\nJobs wait until that is fixed."))
            return None
        self._fleets.append(fleet)
        self._dashboard.restart()
        return fleet.summary

    def _observe(self, notification: Notification) -> None:
        if isinstance(notification, Printed):
            self._metrics.read(notification.text)
        self._show(notification)


class _Dashboard:
    """The dashboard's process. Its address and token survive a reload, so open pages still work."""

    def __init__(self, services: Services, app: str, port: int, show: Observer) -> None:
        self._command = ["stoker", "--app", app, "dashboard", "--port", str(port or _free_port())]
        self._environment = {"STOKER_DASHBOARD_TOKEN": secrets.token_urlsafe()}
        self._environment |= services.environment()
        self._show = show
        self._address = ""
        self._running: tuple[Child, threading.Thread] | None = None

    def restart(self) -> None:
        self.stop()
        child = Child(self._command, self._environment)
        self._running = child, threading.Thread(target=self._relay, args=(child,), daemon=True)
        self._running[1].start()

    def stop(self) -> None:
        if self._running:
            (child, relay), self._running = self._running, None
            child.kill()
            relay.join()
            child.close()

    def _relay(self, child: Child) -> None:
        for line in child.lines():
            text = line.decode(errors="replace").rstrip()
            if not text.startswith("Dashboard:"):
                self._show(Note(f"dashboard: {text}"))
            elif text != self._address:
                self._address = text
                self._show(Note(text))


def watch_edits(root: Path) -> Iterator[list[Path]]:
    """Yield an empty list once watching has begun, and then the files of each change."""
    wanted = watchfiles.PythonFilter(extra_extensions=("template.yaml", "pyproject.toml"))
    changes = watchfiles.watch(
        root,
        watch_filter=lambda change, path: wanted(change, path) and ".aws-sam" not in path,
        yield_on_timeout=True,
        rust_timeout=100,
        ignore_permission_denied=True,
    )
    next(changes)
    yield []
    for changed in filter(None, changes):
        paths = sorted({Path(path) for _, path in changed})
        for path in paths:  # Stale bytecode could hide an edit made within the same second.
            Path(cache_from_source(path)).unlink(missing_ok=True)
        yield paths


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])
