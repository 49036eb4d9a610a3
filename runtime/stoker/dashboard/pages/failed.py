"""The failed store: retrying and forgetting one job, the selected jobs, or all of them."""

from collections.abc import Sequence
from typing import Any

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from stoker.admin.jobs import Filter
from stoker.dashboard.pages.jobs import SEARCHED, query_filters, render_list
from stoker.dashboard.site import admin, back, cursor, selected_ids
from stoker.model.errors import Refused
from stoker.model.job import JobRow
from stoker.model.names import counted
from stoker.storage.index import just_after

routes = Blueprint("failed", __name__)

STEP = 100
"""How many failed jobs one request of "all" looks at."""

_PAST = {"retry": "Retried", "forget": "Forgot"}
_EFFECTS = {
    "retry": "Each goes back to its queue with fresh tries.",
    "forget": "Messages and errors are deleted for good, so nothing can be retried afterwards.",
}


@routes.get("/failed")
def listing() -> str:
    """Show the failed jobs."""
    return render_list("failed.html", "failed")


@routes.post("/failed/retry")
def retry() -> ResponseReturnValue:
    """Retry the selected jobs."""
    _report("retry", _chosen())
    return back()


@routes.post("/failed/forget")
def forget() -> ResponseReturnValue:
    """Forget the selected jobs, after asking for confirmation."""
    ids, filters = _chosen(), query_filters()
    if "confirmed" not in request.form:
        return render_template(
            "confirm.html",
            heading=f"Forget {counted(len(ids), 'failed job')}?",
            effect=_EFFECTS["forget"],
            subjects=ids,
            button="Forget",
            action=url_for(".forget", **filters),
            back_url=url_for(".listing", **filters),
        )
    _report("forget", ids)
    return redirect(url_for(".listing", **filters), 303)


@routes.get("/failed/<any(retry, forget):verb>/all")
def confirm_all(verb: str) -> str:
    """Ask whether to retry or forget every failed job that matches the filters."""
    filters = query_filters()
    # Fixed now, so that a job which fails later, or fails again, is left alone.
    before = just_after(admin().now())
    return render_template(
        "confirm.html",
        heading=f"{verb.capitalize()} every failed job{' that matches' if filters else ''}?",
        effect=f"{_EFFECTS[verb]} Jobs that fail from now on are left alone.",
        filters=filters,
        button=f"{verb.capitalize()} all",
        is_harmless=verb == "retry",
        action=url_for(".step", verb=verb, before=before, **filters),
        back_url=url_for(".listing", **filters),
    )


@routes.post("/failed/<any(retry, forget):verb>/all")
def step(verb: str) -> ResponseReturnValue:
    """Retry or forget one page of jobs. The response requests the next, and may be abandoned."""
    if "confirmed" not in request.form:
        abort(400, f"To {verb} every failed job, confirm it first.")
    filters = query_filters()
    wanted = Filter(state="failed", **filters)
    page = admin().jobs.page(wanted, before=cursor(), size=STEP)
    handled, refusals = _apply(verb, page.items)
    handled += request.args.get("handled", 0, int)
    left = request.args.get("left", 0, int) + len(refusals)
    summary = f"{_PAST[verb]} {counted(handled, 'job')}"
    back_url = url_for(".listing", **filters)
    if page.cursor:
        so_far: dict[str, Any] = filters | {"handled": handled, "left": left}
        action = url_for(".step", verb=verb, before=page.cursor, **so_far)
        return render_template("step.html", summary=summary, action=action, back_url=back_url)
    flash(f"{summary}.", "good")
    if left:
        flash(f"Left {counted(left, 'job')} that had changed, or had a hook still to run.", "warn")
    return redirect(back_url, 303)


def _chosen() -> list[str]:
    if not (ids := selected_ids()):
        raise Refused("Select at least one job first.")
    if len(ids) > SEARCHED:
        abort(400, f"At most {SEARCHED} jobs can be selected at once.")
    return ids


def _report(verb: str, ids: Sequence[str]) -> None:
    found = admin().read_jobs(ids)
    handled, refusals = _apply(verb, [row for row in found if isinstance(row, JobRow)])
    refusals += [refusal for refusal in found if isinstance(refusal, Refused)]
    if handled:
        flash(f"{_PAST[verb]} {counted(handled, 'job')}.", "good")
    if refusals:
        flash(f"Left {counted(len(refusals), 'job')}. {refusals[0]}", "bad")


def _apply(verb: str, rows: Sequence[JobRow]) -> tuple[int, list[Refused]]:
    act = admin().jobs.retry_each if verb == "retry" else admin().jobs.forget_each
    refusals: list[Refused] = []
    return len(list(act(rows, refusals.append))), refusals
