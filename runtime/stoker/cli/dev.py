"""`stoker dev`: run the local stack until it is stopped."""

import shlex
import signal
import sys
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

import click

from stoker.api.loading import project
from stoker.backends.aws.stack import LOCAL_ENDPOINT
from stoker.cli.output import say
from stoker.cli.reporter import ConsoleReporter, verbose_option
from stoker.cli.session import Session, SessionCommand
from stoker.local import docker
from stoker.local.container import Container, ContainerConfig
from stoker.local.dev_server import DevServer, watch_edits
from stoker.local.environment import settings
from stoker.local.functions import Functions
from stoker.local.services import Services

_PORT = click.IntRange(0, 65_535)


@click.command(cls=SessionCommand)
@click.option(
    "--port",
    type=_PORT,
    default=urlsplit(LOCAL_ENDPOINT).port,
    show_default=True,
    help="The stack's port. 0 takes a free one.",
)
@click.option("--dashboard-port", type=_PORT, help="Defaults to the port after the stack's.")
@click.option("--services-only", is_flag=True, help="Start just the queues, table and bucket.")
@click.option("--docker-network", metavar="NAME", help="Also serve this network's containers.")
@verbose_option
def dev(
    session: Session,
    port: int,
    dashboard_port: int | None,
    services_only: bool,
    docker_network: str | None,
    verbose: bool,
) -> None:
    """Run a local stack with the app's jobs and schedules, and reload changed code."""
    app = local_app(session)
    with suppress(KeyboardInterrupt), Services(port=port) as services:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        reporter = ConsoleReporter(services.clock, verbose=verbose)
        containers = _serve_containers(services, docker_network) if docker_network else None
        if services_only:
            functions = Functions.of(app)
            config = ContainerConfig(services, functions, reporter)
            with closing(Container(config, functions.scheduler)) as container:
                services.add_queues(container.start().queues)
            _print_settings(services, containers)
            say(f"Ready: {', '.join(services.queues)}. Nothing here runs jobs. Ctrl-C stops it.")
            while True:
                time.sleep(1)
        _print_settings(services, containers)
        if dashboard_port is None:
            dashboard_port = port and (port + 1) % 65_536
        with closing(DevServer(services, app, dashboard_port, reporter)) as server:
            _follow_edits(server, reporter)


def local_app(session: Session) -> str:
    """The app's `MODULE:ATTR`, for a command that makes its own local stack."""
    if session.given_stack not in (None, "local"):
        raise click.UsageError("This command makes a local stack of its own, so drop --stack.")
    return session.app_reference


def _follow_edits(server: DevServer, reporter: ConsoleReporter) -> None:
    root = project()[0]
    for paths in watch_edits(root):
        if paths:
            others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
            reporter.heading(f"Reloading for {paths[0].name}{others}")
        if outline := server.load():
            reporter.fit(outline.jobs)
            say(f"Ready: {', '.join(outline.queues)}." + ("" if paths else " Ctrl-C stops it."))


def _serve_containers(services: Services, network: str) -> str:
    """Make the stack reachable from a Docker network, and return instructions for using it."""
    gateway = docker.gateway(network)
    command = "sam local invoke Worker -e events/welcome.json --docker-network "
    command += shlex.quote(network)
    if sys.platform == "linux":
        endpoint = services.listen_also(gateway)
        command += f" --add-host host.docker.internal:{gateway}"
    else:  # Docker Desktop forwards this name to the host's loopback.
        endpoint = f"http://host.docker.internal:{services.port}"
    return f"Containers on the network {network} reach it at {endpoint}:\n\n    {command}\n"


def _print_settings(services: Services, containers: str | None) -> None:
    say(f"The local stack is at {services.endpoint}. For a producer in another terminal:\n")
    for name, value in settings(services.endpoint).items():
        say(f"    export {name}={value}")
    say(f"\n{containers}" if containers else "")
