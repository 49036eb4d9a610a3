import time

import django
from django.conf import settings

SLEEPING = (
    "select query from pg_stat_activity where datname = current_database()"
    " and state = 'active' and query like '%pg_sleep%' and pid <> pg_backend_pid()"
)


def running_statements(database):
    """The slow statements still running, once the server has had time to act on a cancellation."""
    deadline = time.monotonic() + 3
    while (running := database.query(SLEEPING)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return running


def configure_django():
    """Give this process two databases in memory. Django can be configured only once."""
    if not settings.configured:
        sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
        settings.configure(DATABASES={"default": dict(sqlite), "audit": dict(sqlite)})
        django.setup()
