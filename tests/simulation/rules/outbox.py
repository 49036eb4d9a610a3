"""Faults planted in the outbox."""

from msgspec.structs import replace

from tests.simulation import scenarios
from tests.simulation.mutation import breaks, process

COMMITS = scenarios.transactions_with_an_outbox
LEASE = "stoker.outbox.table.Table.lease"
STATEMENT = "tests.simulation.outbox.Requests.run"


@breaks("A sweep deletes a row only after sending it", "a job was lost", LEASE, COMMITS)
def delete_when_taken(real, table, *args, **options):
    """Take rows out of the table instead of leasing them."""
    rows = real(table, *args, **options)
    for row in rows or ():
        table.delete(row)
    return rows


@breaks(
    "An outbox row keeps what was not sent",
    "a job was lost",
    "stoker.outbox.relay._shrink",
    COMMITS,
)
def forget_the_unsent(real, table, row, unsent, *, wait):
    """Delete a row once any of it has been tried."""
    real(table, row, [], wait=wait)


@breaks(
    "A swept dispatch keeps its id", "a job was made twice", "stoker.outbox.relay.decode", COMMITS
)
def name_anew(real, body):
    """Give each dispatch a new id whenever it is read."""
    return [replace(one, id=process().backend.token()) for one in real(body)]


@breaks("Only one sweep wins a row", "a sweep took a row that was not free", STATEMENT, COMMITS)
def lease_unconditionally(real, requests, statement, parameters=()):
    """Lease the rows that were due when they were listed, without looking again."""
    if "SET lease" in statement:
        statement = statement.replace("due <= true_time()", "true")
    return real(requests, statement, parameters)


@breaks(
    "A sweep takes only its own back end's rows",
    "a sweep took another back end's row",
    STATEMENT,
    COMMITS,
)
def ignore_the_target(real, requests, statement, parameters=()):
    """Match every row, whatever it is meant for."""
    return real(requests, statement.replace("target = %s", "%s IS NOT NULL"), parameters)
