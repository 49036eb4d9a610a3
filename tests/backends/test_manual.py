"""docs/backends.md, followed with the real command on each database."""

import json
import os
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/backends.md").read_text()
APP = """
import os
from pathlib import Path
from stoker import App

KEY_AT_IMPORT = os.environ["AWS_ACCESS_KEY_ID"]
app = App(queues=["default", "orders.fifo"], backend=os.environ.get("DATABASE_URL"))

@app.job
def send_invoice(invoice_id: int) -> None:
    with Path("ran").open("a") as file:
        print(invoice_id, KEY_AT_IMPORT, file=file)
"""


@pytest.fixture
def stoker(tmp_path):
    def run(*words, status=0, **variables):
        done = subprocess.run(
            [sys.executable, "-m", "stoker", "--app", "shop:app", *words],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done

    (tmp_path / "shop.py").write_text(APP)
    return run


@pytest.fixture
def enqueue(request, backend_url):
    """Runs the page's statement for another language, with any body."""

    def run(queue="default", body=None):
        if backend_url.startswith("redis"):
            words = shlex.split(re.search(r"^XADD .*", PAGE, re.M)[0].replace("default", queue))
            client = request.getfixturevalue("redis_server").client()
            client.execute_command(*words[:-1], body or words[-1])
        elif backend_url.startswith("postgres"):
            sql = re.search(r"^select stoker.enqueue.*", PAGE, re.M)[0].replace("default", queue)
            request.getfixturevalue("postgres").query(sql)
        else:
            sql = re.search(r"^insert into stoker_.*", PAGE, re.M)[0].replace("default", queue)
            with closing(sqlite3.connect(backend_url.removeprefix("sqlite:///"))) as file, file:
                file.execute(re.sub("'{.*}'", "?", sql), [body]) if body else file.execute(sql)

    return run


def test_jobs_from_python_and_other_languages_run(stoker, backend_url, enqueue, tmp_path):
    enqueue(), enqueue("orders.fifo"), enqueue("misspelled")
    if not backend_url.startswith("postgres"):  # It refuses invalid text by itself.
        enqueue(body=b'{"job": "send_invoice", "args": {"invoice_id": "\xff"}}')
    stoker("--backend", backend_url, "send", "send_invoice", "invoice_id=8")
    # Only the app names its back end here, and its jobs must still see the shell's credentials.
    stoker("work", "--stop-when-empty", "--tries", "1", DATABASE_URL=backend_url)
    ran = sorted((tmp_path / "ran").read_text().splitlines())
    assert ran == ["7 testing", "7 testing", "8 testing"]
    jobs = json.loads(stoker("jobs", "list", "--json", STOKER_BACKEND=backend_url).stdout)
    assert [job["state"] for job in jobs].count("failed") == len(jobs) - 3
    assert len(jobs) == 3 + (not backend_url.startswith("postgres"))
    assert (
        "'misspelled' has messages" in stoker("--backend", backend_url, "doctor", status=1).stdout
    )


def test_the_first_commands_on_a_new_file(stoker):
    backend = "--backend", "sqlite:///new.db"
    assert "`stoker migrate`" in stoker(*backend, "queues", "list", status=1).stderr
    assert "create table stoker_messages" in stoker(*backend, "migrate", "--sql").stdout
    assert stoker(*backend, "migrate").stdout.startswith("Migrated")
    assert stoker(*backend, "migrate").stdout.startswith("Already up to date")
