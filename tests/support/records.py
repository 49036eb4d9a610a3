"""Stored records as a newer version of Stoker would leave them."""

from msgspec.structs import replace

from stoker.model.job import JobRow


def make_unreadable(jobs, *job_ids):
    """Give these jobs' rows a format that this version does not know."""
    records = jobs.stack.store.records
    for key in map(JobRow.key, job_ids):
        records[key] = replace(records[key], data=records[key].data.replace('"v":1', '"v":99', 1))
