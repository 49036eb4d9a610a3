"""`stoker dashboard`."""

import os
import secrets
from urllib.parse import urlencode

import click

from stoker.cli.output import say
from stoker.cli.session import Session, SessionCommand
from stoker.dashboard import create, listen


@click.command(cls=SessionCommand)
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=4600,
    show_default=True,
    help="The port on 127.0.0.1, or 0 for any free one.",
)
def dashboard(session: Session, port: int) -> None:
    """Serve a web dashboard for the stack, on this machine only."""
    token = os.environ.get("STOKER_DASHBOARD_TOKEN", "").strip() or secrets.token_urlsafe(24)
    web = create(session.engine, session.location.stack or session.location.public_url, token)
    session.admin.schedules.last_tick()  # A missing stack or credentials end the command here.
    server = listen(web, port)
    say(f"Dashboard: http://{server.host}:{server.port}/?{urlencode({'token': token})}")
    server.serve_forever()
