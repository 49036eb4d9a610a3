"""`stoker migrate`."""

from collections.abc import Iterator

import click

from stoker.api.app import connection_of
from stoker.backends.base import Schema
from stoker.cli.output import say
from stoker.cli.session import Session, SessionCommand
from stoker.outbox.database import Database

_OUTCOMES = {
    "missing": "has been created",
    "ready": "is up to date",
    "denied": "exists, but this role may not write to it",
    "read-only": "is skipped, as the database is read-only",
}


@click.command(cls=SessionCommand)
@click.option("--sql", is_flag=True, help="Print the SQL instead of running it.")
def migrate(session: Session, sql: bool) -> None:
    """Create or upgrade Stoker's tables. It is safe to run again, or from several machines."""
    location = session.location
    schema = location.connect().schema
    databases = connection_of(session.app).outbox.databases()
    if sql:
        click.echo("\n".join(_scripts(schema, databases)), nl=False)
        return
    if schema is None:
        say(f"There is nothing to migrate in {location}: `sam deploy` creates its table.")
    else:
        before, after = schema.migrate()
        done = "Already up to date" if before == after else "Migrated"
        say(f"{done}: {location} has version {after} of Stoker's schema.")
    for database in databases:
        say(f"The outbox of {database.name} {_OUTCOMES[database.migrate()]}.")


def _scripts(schema: Schema | None, databases: list[Database]) -> Iterator[str]:
    if schema:
        yield schema.script()
    for database in databases:
        statements = "".join(f"{statement};\n" for statement in database.dialect.create)
        yield f"-- The outbox of {' '.join(database.name.splitlines())}\n{statements}"
