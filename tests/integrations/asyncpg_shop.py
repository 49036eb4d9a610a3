"""An app on async SQLAlchemy and asyncpg, as users write one: the engine is a module's global."""

import os

from sqlalchemy import make_url, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from stoker import App, Retry
from tests.support.postgres import Database

app = App(retry=Retry(tries=1))
Session = async_sessionmaker(create_async_engine(os.environ["DATABASE_URL"]))


@app.job
async def place_order(number: int) -> None:
    async with Session.begin() as session:
        order = {"number": number, "process": os.getpid()}
        await session.execute(text("insert into orders values (:number, :process)"), order)


@app.job
def fail_over() -> None:
    url = make_url(os.environ["DATABASE_URL"])
    assert Database(url.port, url.database).drop_connections() == 1


@app.job(timeout=2)
async def slow_order() -> None:
    async with Session() as session:
        await session.connection(execution_options={"isolation_level": "AUTOCOMMIT"})
        await session.execute(text("insert into orders select -1, 0 from pg_sleep(60)"))
