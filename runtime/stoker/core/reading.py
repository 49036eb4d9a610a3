"""What a body asks of this app. Reading never raises, and runs none of the user's code."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct
from msgspec.structs import replace

from stoker.core import message as messages
from stoker.core.catalog import Catalog, Definition
from stoker.core.errors import ConfigError, InvalidMessage, UnknownName
from stoker.core.flows import vet
from stoker.core.message import Message, fingerprint
from stoker.core.names import digest
from stoker.core.plans import NO_FLOW
from stoker.core.signature import Arguments


class Reading(Struct):
    """As much as could be read, and the problem that stopped it, if any."""

    message: Message
    fingerprints: tuple[str, ...] = ()
    definition: Definition | None = None
    tidied: Arguments | None = None
    problem: InvalidMessage | None = None
    wrapper_id: str | None = None
    is_test_event: bool = False

    def call(self) -> tuple[Definition, Arguments]:
        """The job and its arguments as sent, defaults included.

        They are built anew each time, as the job may change them. That can run the user's code.
        """
        if self.problem or self.definition is None or self.tidied is None:
            raise self.problem or InvalidMessage("The body was not read.")
        signature = self.definition.signature
        return self.definition, signature.with_defaults(signature.build(self.tidied))

    @property
    def is_hopeless(self) -> bool:
        return self.problem is not None and not isinstance(self.problem, UnknownName)

    @property
    def job(self) -> str:
        return self.definition.name if self.definition else self.message.job


def unreadable(problem: InvalidMessage, job: str = "") -> Reading:
    return Reading(Message(job), problem=problem)


def read(catalog: Catalog, body: str) -> Reading:
    reading = Reading(Message(""))
    with _noting_problem(reading):
        envelope = messages.unwrap(body)
        reading.wrapper_id, reading.is_test_event = envelope.wrapper_id, envelope.is_test_event
        reading.message = Message(envelope.peek("job") or "", id=envelope.peek("id"))
        message = messages.parse(envelope)
        if message.flow is not NO_FLOW:
            message = replace(message, flow=vet(message.flow, catalog))
        reading.message = message
        reading.fingerprints = (fingerprint(message.job, message.args),)
        reading.definition = job = catalog.require(message.job)
        reading.tidied = job.signature.tidy(message.args)
        reading.message = replace(message, args=reading.tidied)  # Frees a large call's other copy.
        arguments = job.signature.without_defaults(reading.tidied)
        # The same call may have been recorded before its job was renamed.
        meanings = (fingerprint(name, arguments) for name in (job.name, *job.aliases))
        reading.fingerprints = tuple(sorted({*reading.fingerprints, *meanings}))
    if reading.is_hopeless and not reading.fingerprints:
        reading.fingerprints = (digest(body)[:20],)
    return reading


def read_foreign(job: Definition, body: str) -> Reading:
    """A body on a consumed queue. It is only ever data, however much it looks like a message."""
    reading = Reading(Message(job.name), definition=job)
    with suppress(InvalidMessage):
        reading.is_test_event = "s3:TestEvent" in body and messages.unwrap(body).is_test_event
    with _noting_problem(reading):
        reading.tidied = job.signature.from_body(body)
    return reading


@contextmanager
def _noting_problem(reading: Reading) -> Iterator[None]:
    try:
        yield
    except InvalidMessage as problem:
        reading.problem = problem
    except ConfigError as problem:  # A type hint that cannot be resolved: the next deploy may.
        reading.problem = UnknownName(str(problem))
    except RecursionError:
        reading.problem = InvalidMessage("The body is nested too deeply.")
