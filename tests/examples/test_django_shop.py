"""examples/django_shop, on a real PostgreSQL: its own tests, and a run that goes badly."""

import json
import runpy
from contextlib import closing
from threading import Thread
from uuid import UUID

import pytest

from stoker.events import JobFailed, JobRetrying, JobSucceeded
from stoker.local.container import ContainerConfig, Crashed
from stoker.local.functions import Function, Functions
from stoker.local.replay import Replay
from stoker.local.services import Services
from tests.examples.conftest import SHOP
from tests.support.local import eventually

FUNCTIONS = Functions(
    "config.worker:app",
    workers={"default": Function("Worker", 120, "config.worker.handle_queue")},
    scheduler=Function("Scheduler", 180, "config.worker.handle_tick"),
)
ORDERS = [str(UUID(int=number)) for number in range(1, 13)]
CUT_OFF, SLOW_ASYNC, SLOW_SYNC = ORDERS[2], ORDERS[4], ORDERS[6]
STALLED = {f"ship-{SLOW_ASYNC}": "tracking_number", f"announce-{SLOW_SYNC}": "announced_at"}

VISITS = f"""
import io
from django.contrib.auth.models import User
from django.test import Client

client = Client(headers={{"host": "localhost"}})
client.force_login(User.objects.create_superuser("ann"))
file = io.StringIO("sku,name,price\\n" + "".join(f"T-{{n}},Tea,4.00\\n" for n in range(1200)))
file.name = "prices.csv"
assert client.post("/prices/", {{"file": file}}).status_code == 302
for order in {ORDERS}:
    form = {{"id": order, "product": "MUG-1", "quantity": 2, "address": "1 High St"}}
    assert client.post("/", form).status_code == 302
"""

# Two updates, both outside any transaction, run until the test lets them go. Another loses its
# connection half-way, once: a sequence counts even when its transaction rolls back.
TROUBLE = f"""
create table stalls (job text);
insert into stalls values {", ".join(f"('{job}')" for job in STALLED)};
create sequence cuts;
create function trouble() returns trigger language plpgsql as $$
declare stalled text := case
    when new.tracking_number <> old.tracking_number then 'ship-' || new.id
    when new.announced_at is distinct from old.announced_at then 'announce-' || new.id end;
begin
    if new.id = '{CUT_OFF}' then
        if nextval('cuts') = 1 then perform pg_terminate_backend(pg_backend_pid()); end if;
    end if;
    while exists (select from stalls where job = stalled) loop perform pg_sleep(0.05); end loop;
    return new;
end $$;
create trigger trouble before update on shop_order for each row execute function trouble();
"""
BUSY = """
select pid from pg_stat_activity where datname = current_database()
and state = 'active' and pid <> pg_backend_pid() and backend_type = 'client backend'
"""


@pytest.fixture
def partners(in_the_shop, monkeypatch):
    with runpy.run_path(str(SHOP / "partners.py"))["Partners"]() as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("SHOP_CARRIER_URL", server.url)
        monkeypatch.setenv("SHOP_WEBHOOK_URL", f"{server.url}/webhook")
        monkeypatch.setenv("SHOP_WEBHOOK_SECRET", "test")
        monkeypatch.setenv("SHOP_SECRET_KEY", "test")
        yield server
        server.shutdown()


def test_its_own_tests_pass(in_the_shop):
    assert " passed" in in_the_shop("-m", "pytest", "-q", "-p", "no:cacheprovider")


def test_its_migrations_match_its_models(in_the_shop, partners):
    assert "No changes" in in_the_shop("manage.py", "makemigrations", "--check", "--dry-run")


def test_lost_connections_and_timed_out_statements_harm_no_other_job(
    in_the_shop, postgres, partners
):
    in_the_shop("manage.py", "migrate")
    in_the_shop("manage.py", "loaddata", "demo")
    postgres.query(TROUBLE)
    news, dropped, after_timeout = [], [], {}

    def heard(kind):
        return [item for item in news if isinstance(item, kind)]

    def interfere(item):
        """The next delivery waits until this returns."""
        news.append(item)
        if isinstance(item, JobSucceeded) and len(heard(JobSucceeded)) % 7 == 0:
            dropped.append(postgres.drop_connections())
        if isinstance(item, JobRetrying) and (column := STALLED.get(item.job_id)):
            # A statement that was not cancelled would now finish, and commit.
            postgres.query("delete from stalls where job = %s", item.job_id)
            eventually(lambda: not postgres.query(BUSY))
            order = item.job_id.partition("-")[2]
            [(value,)] = postgres.query(f"select {column} from shop_order where id = %s", order)
            after_timeout[column] = value

    with (
        Services() as services,
        closing(Replay(ContainerConfig(services, FUNCTIONS, interfere, True))) as replay,
    ):
        in_the_shop("manage.py", "shell", "-c", VISITS, environment=services.environment())
        replay.finish()

    assert after_timeout == {"tracking_number": "", "announced_at": None}
    assert max(dropped) == 2  # The async ORM has a connection of its own.
    assert heard(JobFailed) == heard(Crashed) == []
    assert sorted((retry.job_id, retry.fault.cause) for retry in heard(JobRetrying)) == [
        (f"announce-{SLOW_SYNC}", "timeout"),
        (f"reserve-{CUT_OFF}", "exception"),
        (f"ship-{SLOW_ASYNC}", "timeout"),
    ]
    # The price list has a check, an import, three parts and a callback.
    assert len(heard(JobSucceeded)) == 3 * len(ORDERS) + 6
    assert postgres.query("select status, count(announced_at) from shop_order group by 1") == [
        ("shipped", len(ORDERS))
    ]
    assert postgres.query("select count(*), sum(stock) from shop_product") == [(1_201, 100 - 24)]
    assert postgres.query("select status from shop_pricelist") == [("imported",)]
    announced = [json.loads(hook.body)["order"] for hook in partners.received("/webhook")]
    assert sorted(announced) == sorted([*ORDERS, SLOW_SYNC])
