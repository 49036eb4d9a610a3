"""A shop whose producers are killed at the commit. test_outbox_crashes.py runs it as a script.

Its arguments are a library and a database URL, and the environment chooses the back end. It prints
what was stored and what ran.
"""

import asyncio
import json
import os
import signal
import sys
from uuid import uuid4

from sqlalchemy import create_engine, event, inspect, make_url, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from stoker import App
from stoker.model.times import DAY
from tests.support.dispatching import work

app = App()
ran = []
url = make_url(sys.argv[2])
IS_SQLITE = url.get_backend_name() == "sqlite"
IS_POOLED = "BEHIND_PGBOUNCER" in os.environ
# What each driver's own manual asks for behind a transaction pooler.
PSYCOPG = {"prepare_threshold": None} if IS_POOLED else {}
UNCACHED = {"statement_cache_size": 0, "prepared_statement_cache_size": 0}
ASYNCPG = UNCACHED | {"prepared_statement_name_func": lambda: uuid4().hex} if IS_POOLED else {}


@app.job
def ship(what: str) -> None:
    ran.append(what)


@app.job(unique="{what}")
def bill(what: str) -> None:
    ran.append(what)


def dispatch(order):
    ship.dispatch(f"{order} call")
    bill.dispatch(f"{order} unique")
    app.chain(ship.bind(f"{order} link"), app.batch([ship.bind(f"{order} member")])).dispatch()
    app.schedules.put(order, ship.bind(f"{order} slot"), every=100 * 365 * DAY)


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def with_django():
    import django
    from django.conf import settings
    from django.db import connection, transaction

    from stoker.integrations.django import install

    vendor = "sqlite3" if IS_SQLITE else url.get_backend_name()
    server = {"HOST": url.host or "", "PORT": url.port or "", "USER": url.username or ""}
    database = {"ENGINE": f"django.db.backends.{vendor}", "NAME": url.database, **server}
    settings.configure(DATABASES={"default": database})
    django.setup()
    install(app)

    def place(order):
        with transaction.atomic():
            connection.cursor().execute("insert into orders values (%s)", [order])
            dispatch(order)
            if order == "before":
                connection.commit = die
            elif order == "after":
                transaction.on_commit(die)

    return place


def arm(order, session, engine):
    if order == "before":
        engine.dialect.do_commit = die
    elif order == "after":
        event.listen(session, "after_commit", die)


def with_sqlalchemy():
    from stoker.integrations.sqlalchemy import install

    Session = sessionmaker(engine := create_engine(url, connect_args=PSYCOPG))
    install(app, Session)

    def place(order):
        with Session.begin() as session:
            session.execute(text("insert into orders values (:order)"), {"order": order})
            dispatch(order)
            arm(order, session, engine)

    return place


def with_async_sqlalchemy():
    from stoker.integrations.sqlalchemy import install

    driver = "sqlite+aiosqlite" if IS_SQLITE else "postgresql+asyncpg"
    engine = create_async_engine(url.set(drivername=driver), connect_args=ASYNCPG)
    Session = async_sessionmaker(engine)
    install(app, Session)

    async def place(order):
        async with Session.begin() as session:
            await session.execute(text("insert into orders values (:order)"), {"order": order})
            dispatch(order)
            arm(order, session.sync_session, engine)
        await engine.dispose()

    return lambda order: asyncio.run(place(order))


def in_a_child(place, order):
    if (child := os.fork()) == 0:
        place(order)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main():
    place = globals()[f"with_{sys.argv[1]}"]()
    exits = [in_a_child(place, order) for order in ("spared", "before", "after")]
    database = create_engine(url, isolation_level="AUTOCOMMIT", connect_args=PSYCOPG).connect()
    has_schemas = "stoker" in inspect(database).get_schema_names()
    outbox = "stoker.outbox" if has_schemas else "stoker_outbox"
    work(app)
    before_the_tick = sorted(ran)
    database.execute(text(f"update {outbox} set due = due - 60"))  # A minute passes.
    app._connection.engine.scheduler.tick()
    work(app)
    report = {
        "exits": exits,
        "orders": sorted(database.scalars(text("select * from orders"))),
        "before the tick": before_the_tick,
        "ran": sorted(ran),
        "schedules": sorted(schedule.name for schedule in app.schedules.list()),
        "left": database.scalar(text(f"select count(*) from {outbox}")),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
