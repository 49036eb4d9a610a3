"""`stoker workers`."""

from typing import Any

import click

from stoker.admin.workers import SupervisorRow, Worker
from stoker.cli.output import json_option, listing, timestamp
from stoker.cli.session import Session, SessionCommand

COLUMNS = ("host", "pid", "queues", "state", "job", "id", "since")


@click.command(cls=SessionCommand)
@json_option
def workers(session: Session, as_json: bool) -> None:
    """List the live resident workers, and the job that each is running."""
    rows = [_fields(row, worker) for row in session.admin.workers.live() for worker in row.workers]
    listing(rows, COLUMNS, as_json=as_json, empty="No resident worker is running.")


def _fields(supervisor: SupervisorRow, worker: Worker) -> dict[str, Any]:
    job = worker.job
    return {
        "host": supervisor.host,
        "supervisor": supervisor.pid,
        "pid": worker.pid,
        "queues": ",".join(worker.queues),
        "state": worker.state,
        "job": job and job.name,
        "id": job and job.id,
        "queue": job and job.queue,
        "since": timestamp(job.started if job else None),
        "seen": timestamp(supervisor.seen),
    }
