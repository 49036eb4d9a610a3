"""Schedules, with their last, next and missed slots."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from stoker.backends.base import Page
from stoker.dashboard.site import admin, cursor, done, given

PAGE_SIZE = 50

routes = Blueprint("schedules", __name__)


@routes.get("/schedules")
def listing() -> str:
    """Show the schedules in the code and a page of the stored ones, or else the one named."""
    schedules, name, after = admin().schedules, given("name"), cursor("after")
    only_paused = given("show") == "paused"
    if name:
        page = Page(schedules.find(name), None)
    else:
        page = schedules.stored_page(after, PAGE_SIZE, only_paused=only_paused)
        in_code = [] if after else schedules.status()
        page = Page([s for s in in_code if s.paused or not only_paused] + page.items, page.cursor)
    last = schedules.last_tick()
    return render_template(
        "schedules.html",
        page=page,
        sought=name,
        show="paused" if only_paused else None,
        last_tick=last,
        silent=schedules.is_silent(last),
    )


@routes.post("/schedules/pause")
def pause() -> ResponseReturnValue:
    """Pause a schedule."""
    name = request.args["name"]
    admin().schedules.pause(name)
    return done(f"Paused the schedule {name}.")


@routes.post("/schedules/resume")
def resume() -> ResponseReturnValue:
    """Resume a schedule."""
    name = request.args["name"]
    admin().schedules.resume(name)
    return done(f"Resumed the schedule {name}.")
