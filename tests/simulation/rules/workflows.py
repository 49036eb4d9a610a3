"""Faults planted in chains and batches."""

from msgspec.structs import replace

from stoker.model.job import JobRow
from tests.simulation import scenarios
from tests.simulation.mutation import breaks, process
from tests.simulation.rules.targets import FOLLOW, TABLE_PUT, WRITE


@breaks("The outcome is recorded before its follow-ups", "a job was made before it was due", WRITE)
def record_only_when_finalizing(real, rows, seen, row, **options):
    """Skip the write of a success that still has follow-ups."""
    if isinstance(row, JobRow) and row.state == "succeeded" and not row.finalized:
        return replace(seen, row=row)
    return real(rows, seen, row, **options)


@breaks(
    "Batch members are counted by identity",
    "a batch finished early",
    "tests.simulation.services.Table.mark",
)
def count_every_report(real, table, key, mark):
    """Count a repeated report as another member's."""
    anyone = process().world.random.getrandbits(32)
    return real(table, key, f"{anyone}:{mark.partition(':')[2]}")


@breaks("A follow-up's id derives from its parent", "a job was made twice", FOLLOW)
def derive_id_from_time(real, workflows, row, *args):
    """Give a follow-up another id each time it is repeated."""
    return real(workflows, replace(row, created=process().now()), *args)


@breaks(
    "A follow-up's id derives from the generation",
    "a chain's catch was dropped",
    FOLLOW,
    scenarios.retried_chain,
)
def ignore_generation(real, workflows, row, *args):
    """Give a follow-up the same id after a manual retry."""
    return real(workflows, replace(row, generation=0), *args)


@breaks(
    "A long follow-up resumes from its saved position",
    "the work never ends",
    TABLE_PUT,
    scenarios.large_fan_out,
)
def lose_positions(real, table, record, replacing):
    """Drop the row that says how far a follow-up has got."""
    return record.key.startswith("position:") or real(table, record, replacing)


@breaks("A batch with an id is sent once", "a batch was made twice", "stoker.App.batch")
@breaks("A chain with an id is sent once", "a job was made twice", "stoker.App.chain")
def ignore_id(real, *args, id=None, **options):
    """Dispatch a workflow as if it had no id."""
    return real(*args, **options)


@breaks(
    "Cancelling a chain finds the link that it has reached",
    "a running chain could not be cancelled",
    "stoker.features.workflows.chains.Chains.reached",
)
def stay_at_first_link(real, chains, link_id, *args):
    """Treat a chain as still being at its first link."""
    link = real(chains, link_id, *args)
    row = chains.rows.get(JobRow, link_id).row
    return replace(link, id=link_id, row=row, left=0) if link and row else link
