"""What a test needs from an app's engine when no public name offers it."""

from stoker.admin.jobs import Filter


def engine_of(app):
    """The engine that an app is connected to."""
    return app._connection.engine


def admin_of(app):
    """The operations behind the command line and the dashboard."""
    return engine_of(app).admin


def queues_of(app):
    """The queues of the back end that an app is connected to."""
    return engine_of(app)._backend.queues


def find_jobs(jobs, **filters):
    """The rows of a harness's jobs, filtered as by `stoker jobs list`."""
    return list(jobs.engine.admin.jobs.each(Filter(**filters)))
