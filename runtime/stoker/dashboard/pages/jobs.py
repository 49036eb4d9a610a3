"""Lists of jobs, one job's page, and finding one by its id."""

from contextlib import suppress
from typing import Any, get_args

from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from stoker.admin.jobs import Filter
from stoker.dashboard.formats import duration
from stoker.dashboard.site import admin, cursor, done, engine, given
from stoker.model.errors import Refused
from stoker.model.job import State
from stoker.model.names import quote

routes = Blueprint("jobs", __name__)

SHOWN_BYTES = 32 * 1024
"""How much of a message or a result is shown."""

PAGE = 50
SEARCHED = 200
"""How many rows a page reads when a filter may leave most of them out."""


def query_filters() -> dict[str, Any]:
    """The filters in the query, other than the state."""
    fields = {name: value for name in ("queue", "job", "batch") if (value := given(name))}
    if "job" in fields:
        known = engine().registry.find(fields["job"].strip())
        fields["job"] = known.name if known else fields["job"]
    return fields


def render_list(template: str, state: State | None) -> str:
    """Render one page of the jobs that are in this state and match the query's filters."""
    filters = query_filters()
    size = SEARCHED if filters or state not in (None, "waiting", "failed") else PAGE
    page = admin().jobs.page(Filter(state=state, **filters), before=cursor(), size=size)
    return render_template(
        template,
        page=page,
        suspensions=admin().suspensions(page.items),
        size=size,
        state=state,
        filters=filters,
        registry=engine().registry,
    )


@routes.get("/jobs")
def listing() -> str:
    """Show the newest jobs."""
    state: Any = given("state")
    if state not in (None, *get_args(State)):
        abort(400, f"A job's state is one of {', '.join(get_args(State))}.")
    return render_list("jobs.html", state)


@routes.get("/job")
def show() -> str:
    """Show one job, with its progress, result, timeline, attempts and message."""
    job = admin().jobs.require(request.args["id"])
    body = admin().jobs.body(job, most=SHOWN_BYTES + 1)
    details = admin().details(job, most=SHOWN_BYTES + 1)
    return render_template(
        "job.html",
        job=job,
        details=details,
        suspension=admin().suspensions([job]).get(job.id),
        body=body,
        is_body_clipped=_is_clipped(body),
        is_result_clipped=_is_clipped(details.result),
        has_next=admin().has_next_link(job),
    )


def _is_clipped(text: str | None) -> bool:
    return text is not None and len(text.encode()) > SHOWN_BYTES


@routes.get("/find")
def find() -> ResponseReturnValue:
    """Redirect to the job or batch with the id that the user typed."""
    typed = request.args.get("id", "")
    bare = typed.strip().strip("\"'")
    for name in dict.fromkeys((typed, bare, bare.lower())):
        if admin().jobs.get(name):
            return redirect(url_for(".show", id=name), 303)
        with suppress(Refused):
            return redirect(url_for("batches.show", id=admin().batches.glance(name).id), 303)
    raise Refused(
        f"There is no job or batch {quote(typed)}. A job is known from its first delivery, "
        f"until {duration(admin().retention)} after it finishes."
    )


@routes.get("/job/cancel")
def confirm_cancel() -> str:
    """Ask whether to cancel a job or its chain."""
    job = admin().jobs.require(request.args["id"])
    subject, effect = "job", "It will not start again."
    if admin().has_next_link(job):
        subject, effect = "chain", "It stops at whichever link it has reached."
    return render_template(
        "confirm.html",
        heading=f"Cancel this {subject}?",
        effect=f"{effect} An attempt that is under way stops at its next report or checkpoint, "
        "or else runs to its end.",
        subjects=[job.id],
        button=f"Cancel the {subject}",
        action=url_for(".cancel", id=job.id),
        back_url=url_for(".show", id=job.id),
    )


@routes.post("/job/cancel")
def cancel() -> ResponseReturnValue:
    """Cancel a job or its chain."""
    job = admin().jobs.require(request.args["id"])
    stopped = admin().jobs.cancel(job.id, "It was cancelled from the dashboard.")
    subject = "job" if stopped.id == job.id else "chain"
    return done(f"Cancelled the {subject}.", url_for(".show", id=job.id))
