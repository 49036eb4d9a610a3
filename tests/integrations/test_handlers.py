"""Async SQLAlchemy through the real Lambda handler, against moto and a real PostgreSQL."""

import json

from tests.integrations.support import running_statements
from tests.local.helpers import ROOT, command, message


def test_a_dropped_connection_and_a_timeout_cost_no_other_job(postgres, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("DATABASE_URL", postgres.url("postgresql+asyncpg"))
    postgres.query("create table orders (number int, process int)")
    orders = [message("place_order", f"order-{number}", number=number) for number in range(6)]
    failover, slow = message("fail_over", "failover"), message("slow_order", "slow")
    lines = [*orders[:2], failover, *orders[2:4], slow, *orders[4:]]

    app = "tests.integrations.asyncpg_shop:app"
    result = command("--app", app, "run", "--json", "-", input="\n".join(lines))

    assert result.exit_code == 0, result.output
    jobs = {job["id"]: job for job in json.loads(result.stdout)}
    assert "ran past its timeout" in jobs.pop("slow")["error"]
    assert [(job["state"], job["attempts"]) for job in jobs.values()] == [("succeeded", 1)] * 7
    assert running_statements(postgres) == []
    numbers, processes = zip(*postgres.query("select * from orders"), strict=True)
    assert numbers == tuple(range(6))
    assert len(set(processes)) == 1
