"""What every page needs: the engine, the request's common fields, and a way back."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from flask import abort, current_app, flash, redirect, request, url_for
from flask.typing import ResponseReturnValue

from stoker.dashboard.metrics import MetricsCache
from stoker.engine import Engine
from stoker.entry_points import Admin
from stoker.model.quotas import ID_LENGTH

_PLACE = re.compile(r"[0-9.]+#[!-\x7f]{1,200}")


@dataclass(frozen=True)
class Site:
    engine: Engine
    metrics: MetricsCache


def site() -> Site:
    current: Site = current_app.extensions["stoker"]
    return current


def engine() -> Engine:
    return site().engine


def admin() -> Admin:
    """The engine's admin."""
    return site().engine.admin


def given(name: str) -> str | None:
    """A field of the query, unless it was left empty."""
    value = request.args.get(name, "")
    if len(value) > ID_LENGTH:
        abort(400, f"The field {name} takes at most {ID_LENGTH:,} characters.")
    return value or None


def cursor() -> str | None:
    if (before := given("before")) and not _PLACE.fullmatch(before):
        abort(400, "The field before names no place in this list.")
    return before


def ticked() -> list[str]:
    """Ids are escaped in a form's fields, where a browser would rewrite their line ends."""
    return list(dict.fromkeys(map(unquote, request.form.getlist("id"))))


def back() -> ResponseReturnValue:
    home = url_for("overview.show", _external=True)
    came_from = request.referrer or ""
    return redirect(came_from if came_from.startswith(home) else home, 303)


def done(news: str, onward: str | None = None) -> ResponseReturnValue:
    flash(news, "good")
    return redirect(onward, 303) if onward else back()
