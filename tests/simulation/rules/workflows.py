"""Faults planted in chains and batches."""

from msgspec.structs import replace

from stoker.core.job_row import JobRow
from stoker.core.names import digest
from tests.simulation.mutation import breaks, process
from tests.simulation.rules.targets import PROCEED, WRITE


@breaks("The outcome is recorded before its follow-ups", "a job was made before it was due", WRITE)
def record_only_when_settling(real, rows, seen, row):
    if isinstance(row, JobRow) and row.state == "succeeded" and not row.settled:
        return replace(seen, row=row)
    return real(rows, seen, row)


@breaks(
    "Batch members are counted by identity",
    "a batch finished early",
    "tests.simulation.services.Table.mark",
)
def count_every_report(real, table, key, mark):
    anyone = process().world.random.getrandbits(32)
    return real(table, key, f"{anyone}:{mark.partition(':')[2]}")


@breaks("A follow-up's id derives from its parent", "a job was made twice", PROCEED)
def derive_id_from_time(real, workflows, cause, *args, **options):
    return real(workflows, digest(cause, process().now()), *args, **options)


@breaks("A follow-up's id derives from the generation", "a chain's catch was dropped", PROCEED)
def derive_id_from_job_alone(real, workflows, cause, *args, **options):
    jobs = process().invocation.jobs
    return real(workflows, jobs[0].id if jobs else cause, *args, **options)
