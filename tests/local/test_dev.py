import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.local.helpers import ROOT, UNRULY, is_alive
from tests.support.local import eventually

STOKER = [sys.executable, "-m", "stoker"]


class Dev:
    def __init__(self, process, log, app, folder):
        self.process, self.log, self.app, self.folder = process, log, app, folder

    def shows(self, pattern, times=1):
        def found():
            matches = re.findall(pattern, text := self.log.read_text())
            assert len(matches) >= times or self.process.poll() is None, text
            return len(matches) >= times and matches

        return eventually(found)

    def stoker(self, *arguments):
        """The command, in another terminal that has the settings which dev printed."""
        settings = dict(self.shows(r"export (\w+)=(\S+)", times=5))
        line = [*STOKER, "--app", self.app, *arguments]
        return subprocess.check_output(line, env=os.environ | settings, cwd=self.folder, text=True)

    def descendants(self):
        listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
        pairs = [tuple(map(int, line.split())) for line in listing.splitlines()]
        found = [self.process.pid]
        for parent in found:
            found += [pid for pid, ppid in pairs if ppid == parent]
        return found[1:]


@contextmanager
def dev(app, folder, log, *options):
    line = [*STOKER, "--app", app, "dev", "--port", "0", *options]
    with (
        log.open("w") as output,
        subprocess.Popen(line, cwd=folder, stdout=output, stderr=output) as process,
    ):
        try:
            running = Dev(process, log, app, folder)
            running.shows("Ready")
            yield running
        finally:
            process.kill()


def shop(word, queues):
    return (
        f"from stoker import App\napp = App(queues={queues})\n"
        f"@app.job\ndef speak(): print({word!r})\n"
    )


def test_a_resumable_job_sleeps_and_then_takes_a_signal_from_another_terminal(tmp_path):
    with dev(UNRULY, ROOT, tmp_path / "log") as running:
        running.stoker("send", "nap_and_wait", "nap=PT1S", "--id", "a")
        running.shows("To send it: stoker jobs signal a NAME")
        assert "waiting for a signal" in running.stoker("jobs", "list")
        running.stoker("jobs", "signal", "a", "go", "42")
        assert running.shows(r"answered (\w+)") == ["42"]


def test_edits_are_reloaded_and_a_syntax_error_only_makes_jobs_wait(tmp_path):
    source = tmp_path / "shop.py"
    source.write_text(shop("old words", ["default"]))
    with dev("shop:app", tmp_path, tmp_path / "log") as running:
        running.stoker("send", "speak")
        running.shows("old words")

        source.write_text("def broken(:\n")
        running.shows("SyntaxError")
        source.write_text(shop("new words", ["default", "added"]))
        running.shows("Ready: default, added")
        running.stoker("send", "speak", "--queue", "added")
        running.shows("new words")

        [url] = running.shows(r"Dashboard: (\S+)")
        assert eventually(lambda: status_of(urlsplit(url))) == 303


def status_of(url):
    connection = HTTPConnection(url.netloc)
    try:
        connection.request("GET", f"{url.path}?{url.query}")
        return connection.getresponse().status
    except ConnectionError:
        return None
    finally:
        connection.close()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_no_process_is_left_behind(tmp_path, number, status):
    (tmp_path / "unruly.py").write_text((ROOT / "tests/local/unruly.py").read_text())
    pids = tmp_path / "pids"
    with dev("unruly:app", tmp_path, tmp_path / "log") as running:
        running.stoker("send", "hang", f"pids={pids}")
        eventually(pids.exists)
        started = running.descendants()
        assert set(map(int, pids.read_text().split())) < set(started)
        running.process.send_signal(number)
        assert running.process.wait(30) == status
    eventually(lambda: not any(map(is_alive, started)), seconds=20)


def test_services_only_keeps_messages_and_runs_nothing(tmp_path):
    with dev(UNRULY, ROOT, tmp_path / "log", "--services-only") as running:
        running.stoker("send", "echo", "--id", "later", "--delay", "2d")
        assert '"state": "waiting"' in running.stoker("jobs", "list", "--json")
        assert running.descendants() == []
