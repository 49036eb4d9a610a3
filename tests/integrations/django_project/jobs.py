from contextlib import nullcontext

from asgiref.sync import sync_to_async
from django.db import connections, transaction

from stoker import App, Retry
from tests.integrations.django_project.models import Note

app = App(retry=Retry(tries=1))


@app.job
def write(text: str, alias: str = "default") -> None:
    Note.objects.using(alias).create(text=text)


@app.job
async def write_async(text: str, alias: str = "default") -> None:
    await Note.objects.using(alias).acreate(text=text)


@app.job(timeout=1)
def stall(alias: str = "default", atomic: bool = False) -> None:
    with transaction.atomic(alias) if atomic else nullcontext(), connections[alias].cursor() as c:
        c.execute(f"insert into {Note._meta.db_table} (text) select 'late' from pg_sleep(60)")


@app.job(timeout=1)
async def stall_async(alias: str = "default", atomic: bool = False) -> None:
    await sync_to_async(stall)(alias, atomic)


def texts():
    return sorted(Note.objects.values_list("text", flat=True))
