"""Resident workers, and the job that each is running."""

from flask import Blueprint, render_template

from stoker.dashboard.site import admin

routes = Blueprint("workers", __name__)


@routes.get("/workers")
def listing() -> str:
    """Show every live worker, under its supervisor."""
    return render_template("workers.html", supervisors=admin().workers.live())
