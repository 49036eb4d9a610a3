"""`stoker migrate`."""

import click

from stoker.cli.output import say
from stoker.cli.session import Session, SessionCommand


@click.command(cls=SessionCommand)
@click.option("--sql", is_flag=True, help="Print the SQL instead of running it.")
def migrate(session: Session, sql: bool) -> None:
    """Create or upgrade Stoker's tables. It is safe to run again, or from several machines."""
    location = session.location
    schema = location.connect().schema
    if sql:
        click.echo(schema.script() if schema else "", nl=False)
    elif schema is None:
        say(f"There is nothing to migrate in {location}: `sam deploy` creates its table.")
    else:
        before, after = schema.migrate()
        done = "Already up to date" if before == after else "Migrated"
        say(f"{done}: {location} has version {after} of Stoker's schema.")
