"""`stoker schema`."""

import click

from stoker.api.schema import arguments_schema, message_schema
from stoker.cli.output import print_json
from stoker.cli.session import Session, SessionCommand


@click.command(cls=SessionCommand)
@click.argument("job", required=False)
def schema(session: Session, job: str | None) -> None:
    """Print JSON Schema for the app's messages, or for the arguments of JOB."""
    registry = session.registry
    print_json(message_schema(registry) if job is None else arguments_schema(registry.require(job)))
