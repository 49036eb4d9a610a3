"""Assembling the dashboard's Flask app."""

from flask import Flask, flash, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from stoker.dashboard import formats
from stoker.dashboard.access import Access, is_admitted
from stoker.dashboard.metrics import MetricsCache
from stoker.dashboard.pages import batches, failed, jobs, overview, queues, schedules, workers
from stoker.dashboard.site import back
from stoker.engine import Engine
from stoker.model.errors import ConfigError, Refused, StokerError

FORM_BYTES = 8 * 1024 * 1024
"""Room for a whole page of the longest ids, escaped."""


def create(engine: Engine, stack: str, token: str) -> Flask:
    """The dashboard as a WSGI app. `/?token=...` admits a browser."""
    web = Flask("stoker.dashboard")
    web.config.update(MAX_CONTENT_LENGTH=FORM_BYTES, MAX_FORM_MEMORY_SIZE=FORM_BYTES)
    clock = engine.clock
    metrics = MetricsCache(engine.admin.metrics, engine.registry.queues, clock)
    web.extensions |= {"stoker.engine": engine, "stoker.metrics": metrics}

    web.jinja_options = {"finalize": formats.as_text, "trim_blocks": True, "lstrip_blocks": True}
    web.jinja_env.filters.update(formats.FILTERS)
    web.jinja_env.globals.update(
        stack=stack, now=clock.now, skipped_records=engine.admin.recently_unreadable
    )

    access = Access(token)
    access.guard(web)
    web.before_request(engine.admin.synchronize_clock)
    for page in (overview, queues, jobs, failed, batches, schedules, workers):
        web.register_blueprint(page.routes, url_prefix=access.path)
    web.register_error_handler(HTTPException, _http_error)
    web.register_error_handler(StokerError, _stoker_error)
    return web


def _http_error(error: HTTPException) -> ResponseReturnValue:
    # The page layout contains the secret path, so a refused visitor gets a page without it.
    template = "error.html" if error.code != 403 and is_admitted() else "refused.html"
    return render_template(template, heading=error.name, cause=error.description), error.code or 500


def _stoker_error(error: StokerError) -> ResponseReturnValue:
    if not isinstance(error, Refused | ConfigError):
        heading = "The stack did not answer"
        return render_template("error.html", heading=heading, cause=str(error), passing=True), 503
    if request.method == "POST":
        flash(str(error), "bad")
        return back()
    return render_template("error.html", heading="Not found", cause=str(error), passing=True), 404
