"""Batches and their progress."""

from flask import Blueprint, render_template, request, url_for
from flask.typing import ResponseReturnValue

from stoker.admin.jobs import Filter
from stoker.dashboard.pages.jobs import PAGE, SEARCHED
from stoker.dashboard.site import admin, cursor, done

routes = Blueprint("batches", __name__)


@routes.get("/batches")
def listing() -> str:
    """Show the newest batches."""
    page = admin().batches.page(before=cursor(), size=PAGE)
    return render_template("batches.html", page=page)


@routes.get("/batch")
def show() -> str:
    """Show one batch, with its latest failed members."""
    batch = admin().batches.glance(request.args["id"])
    failures = admin().jobs.page(Filter(state="failed", batch=batch.id), size=SEARCHED)
    return render_template("batch.html", batch=batch, failures=failures)


@routes.get("/batch/cancel")
def confirm_cancel() -> str:
    """Ask whether to cancel a batch."""
    batch = admin().batches.glance(request.args["id"])
    return render_template(
        "confirm.html",
        heading="Cancel this batch?",
        effect="Members that are yet to run are cancelled. Its finally_ job still runs.",
        subjects=[batch.name or batch.id],
        button="Cancel the batch",
        action=url_for(".cancel", id=batch.id),
        back_url=url_for(".show", id=batch.id),
    )


@routes.post("/batch/cancel")
def cancel() -> ResponseReturnValue:
    """Cancel a batch."""
    batch_id = request.args["id"]
    admin().batches.cancel(batch_id)
    return done("Cancelled the batch.", url_for(".show", id=batch_id))
