"""Faults planted in the opening of payloads."""

from stoker.execution.job import IncomingJob
from tests.simulation import scenarios
from tests.simulation.mutation import breaks, process
from tests.simulation.rules.targets import TABLE_PUT


@breaks("A worker writes before it fetches a payload", "a payload killed with no try", TABLE_PUT)
def lose_load_rows(real, table, record, replacing):
    """Drop the row that says a payload is being opened."""
    return record.key.startswith("load:") or real(table, record, replacing)


@breaks(
    "A tick never opens a payload",
    "a payload killed the scheduler",
    "stoker.execution.decoder.Decoder.open",
    scenarios.deadly_dead_letter,
)
def open_dead_letters(real, decoder, delivery):
    """Have ticks download the payloads of dead letters."""
    incoming = real(decoder, delivery)
    is_unopened = isinstance(incoming, IncomingJob) and incoming.is_unopened
    return decoder.load(incoming) if is_unopened and process().role == "scheduler" else incoming
