"""`stoker send`: dispatch one job."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from datetime import datetime
from typing import Any

import click
import msgspec
from msgspec import inspect as shape

from stoker.api.app import connection_of
from stoker.api.job import Job
from stoker.cli.output import say
from stoker.cli.params import Seconds, complete_job, complete_queue, queue_named
from stoker.cli.session import Session, SessionCommand
from stoker.model.errors import InvalidCall, InvalidMessage
from stoker.model.names import match, quote, suggest
from stoker.serialization import shapes, wire
from stoker.serialization.signature import Parameter, Signature


@click.command(cls=SessionCommand)
@click.argument("job", shell_complete=complete_job)
@click.argument("arguments", metavar="[NAME=VALUE]...", nargs=-1)
@click.option(
    "--queue", metavar="NAME", shell_complete=complete_queue, help="Overrides the job's queue."
)
@click.option(
    "--delay", type=Seconds(zero=True), help="Not before this long from now: 90, 10m, 1h30m."
)
@click.option("--at", metavar="TIME", help="Not before this time, such as 2027-01-04T09:00Z.")
@click.option("--id", metavar="ID", help="The job's id. Sending it again is a duplicate.")
@click.option(
    "--group", metavar="NAME", help="The message group, which a FIFO queue keeps in order."
)
def send(session: Session, /, job: str, arguments: tuple[str, ...], **given: Any) -> None:
    """Dispatch one job, and print its id.

    Each value is parsed according to the job's type hint. Write a list, a dict or a class as JSON.
    """
    definition = session.engine.registry.require(job)
    options = {name: value for name, value in given.items() if value is not None}
    if "at" in options:
        options["at"] = _moment(options["at"])
    if "queue" in options:
        options["queue"] = queue_named(session.registry, options["queue"])
    with redirect_stdout(sys.stderr):  # A listener's print must not spoil the id for a script.
        values = definition.signature.decode(_given(definition.signature, arguments))
        sender = Job[..., Any](connection_of(session.app), definition).using(**options)
        job_id = sender.dispatch(**values)
    say(job_id)


def _given(signature: Signature, pairs: Sequence[str]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for position, pair in enumerate(pairs, 1):
        spelling, equals, text = pair.partition("=")
        takes = f" It takes {', '.join(signature.names) or 'none'}."
        if not equals:
            raise InvalidCall(f"Write argument {position} of {signature.job} as NAME=VALUE.{takes}")
        if (name := match(spelling, signature.names)) is None:
            hint = suggest(spelling, signature.names) or takes
            raise InvalidCall(f"{signature.job} has no argument {quote(spelling)}.{hint}")
        if name in given:
            raise InvalidCall(f"The argument {name!r} is given twice.")
        given[name] = _value(signature.parameters[name], text)
    return given


def _value(parameter: Parameter, text: str) -> Any:
    """Parse a value: as text if the type hint accepts that, and otherwise as JSON."""
    if not isinstance(parameter.shape, shape.AnyType):
        with suppress(InvalidMessage):
            parameter.build(parameter.normalize(text))
            return text
    try:
        return wire.loads(text)
    except InvalidMessage as error:
        if text.lstrip().startswith(("{", "[")):
            problem = str(error).replace("The body", f"The argument {parameter.name!r}")
            raise InvalidCall(problem) from None
        return text  # Decoding it says what the hint wanted.


def _moment(text: str) -> datetime:
    try:
        return msgspec.convert(shapes.to_timestamp(text), datetime)
    except msgspec.ValidationError:
        raise InvalidCall("--at takes a time with its zone, such as 2027-01-04T09:00Z.") from None
