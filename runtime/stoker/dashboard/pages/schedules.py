"""Schedules, with their last, next and missed slots."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from stoker.dashboard.site import admin, done
from stoker.scheduling.state import SILENCE

routes = Blueprint("schedules", __name__)


def is_silent(last_tick: float | None, now: float) -> bool:
    return last_tick is None or now - last_tick > SILENCE


@routes.get("/schedules")
def listing() -> str:
    last_tick = admin().schedules.last_tick()
    return render_template(
        "schedules.html",
        schedules=admin().schedules.status(),
        last_tick=last_tick,
        silent=is_silent(last_tick, admin().now()),
    )


@routes.post("/schedules/pause")
def pause() -> ResponseReturnValue:
    name = request.args["name"]
    admin().schedules.pause(name)
    return done(f"Paused the schedule {name}.")


@routes.post("/schedules/resume")
def resume() -> ResponseReturnValue:
    name = request.args["name"]
    admin().schedules.resume(name)
    return done(f"Resumed the schedule {name}.")
