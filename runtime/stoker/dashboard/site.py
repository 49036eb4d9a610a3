"""What every page needs: the engine, common request fields, and redirects."""

import re
from typing import cast
from urllib.parse import unquote

from flask import abort, current_app, flash, redirect, request, url_for
from flask.typing import ResponseReturnValue

from stoker.dashboard.metrics import MetricsCache
from stoker.engine import Engine
from stoker.entry_points import Admin
from stoker.model.quotas import ID_LENGTH

_CURSOR = re.compile(r"[0-9.]+#[!-\x7f]{1,200}")


def engine() -> Engine:
    """The engine that this dashboard shows."""
    return cast(Engine, current_app.extensions["stoker.engine"])


def admin() -> Admin:
    """The engine's admin."""
    return engine().admin


def metrics() -> MetricsCache:
    """This dashboard's cache of metrics."""
    return cast(MetricsCache, current_app.extensions["stoker.metrics"])


def given(name: str) -> str | None:
    """A query field, or None if it is missing or empty."""
    value = request.args.get(name, "")
    if len(value) > ID_LENGTH:
        abort(400, f"The field {name} takes at most {ID_LENGTH:,} characters.")
    return value or None


def cursor(field: str = "before") -> str | None:
    """The validated pagination cursor from the query, if there is one."""
    if (position := given(field)) and not _CURSOR.fullmatch(position):
        abort(400, f"The field {field} is not a valid position in this list.")
    return position


def selected_ids() -> list[str]:
    """The ids selected in a form. They are escaped, or a browser would alter line ends."""
    return list(dict.fromkeys(map(unquote, request.form.getlist("id"))))


def back() -> ResponseReturnValue:
    """Redirect to the dashboard page that the request came from."""
    home = url_for("overview.show", _external=True)
    came_from = request.referrer or ""
    return redirect(came_from if came_from.startswith(home) else home, 303)


def done(message: str, next_url: str | None = None) -> ResponseReturnValue:
    """Flash a success message, and redirect to `next_url` or back."""
    flash(message, "good")
    return redirect(next_url, 303) if next_url else back()
