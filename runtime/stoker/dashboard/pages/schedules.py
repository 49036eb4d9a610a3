"""Schedules, with their last, next and missed slots."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from stoker.dashboard.site import admin, done

routes = Blueprint("schedules", __name__)


@routes.get("/schedules")
def listing() -> str:
    """Show every schedule."""
    last, schedules = admin().schedules.last_tick(), admin().schedules.status()
    silent = admin().schedules.is_silent(last)
    return render_template("schedules.html", schedules=schedules, last_tick=last, silent=silent)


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
