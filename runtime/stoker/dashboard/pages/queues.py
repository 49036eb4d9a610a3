"""Queues, their pauses, and maintenance mode."""

from flask import Blueprint, abort, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue

from stoker.dashboard.metrics import WINDOWS
from stoker.dashboard.site import admin, done, engine, metrics
from stoker.model.names import clip
from stoker.model.times import DAY, HOUR, MINUTE

routes = Blueprint("queues", __name__)

PAUSES = {"until resumed": None, "for 15 min": 15 * MINUTE, "for 1 h": HOUR, "for 24 h": DAY}


@routes.get("/queues")
def listing() -> str:
    """Show each queue's counts and recent outcomes."""
    return render_template(
        "queues.html",
        queues=admin().queues.status(),
        readings=metrics().read(WINDOWS["1h"]),
        pauses=PAUSES,
    )


@routes.post("/queues/pause")
def pause() -> ResponseReturnValue:
    """Pause a queue."""
    queue, length = request.args["queue"], request.form.get("length", "until resumed")
    if length not in PAUSES:
        abort(400, f"A pause lasts one of: {', '.join(PAUSES)}.")
    admin().queues.pause(queue, PAUSES[length])
    _warn_of_untracked(queue)
    return done(f"Paused {queue} {length}. Workers notice within 10 s.")


@routes.post("/queues/resume")
def resume() -> ResponseReturnValue:
    """Resume a queue."""
    queue = request.args["queue"]
    admin().queues.resume(queue)
    _release_some()
    return done(f"Resumed {queue}.")


@routes.get("/down")
def confirm_down() -> str:
    """Ask whether to begin maintenance."""
    return render_template(
        "confirm.html",
        heading="Take the app down for maintenance?",
        effect="Every queue and schedule is held until it is brought up. No job is lost.",
        button="Take it down",
        action=url_for(".down"),
        back_url=url_for(".listing"),
    )


@routes.post("/down")
def down() -> ResponseReturnValue:
    """Begin maintenance."""
    admin().queues.down()
    _warn_of_untracked(*engine().registry.queues)
    return done("The app is down. Workers notice within 10 s.", url_for(".listing"))


@routes.post("/up")
def up() -> ResponseReturnValue:
    """End maintenance."""
    admin().queues.up()
    _release_some()
    return done("The app is up.")


def _warn_of_untracked(*queues: str) -> None:
    if names := admin().queues.cannot_hold(queues):
        flash(f"These jobs have track=False, and still run: {clip(', '.join(names), 500)}.", "warn")


def _release_some() -> None:
    """Enqueue the first few hundred held jobs now. Ticks enqueue the rest."""
    next(admin().release_held(), None)
