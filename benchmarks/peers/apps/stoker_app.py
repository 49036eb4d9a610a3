import os
import subprocess
import sys

from benchmarks.peers import sampler
from benchmarks.peers.apps import URL
from benchmarks.peers.probe import Probe
from stoker import App

app, probe = App(backend=URL), Probe.inherited()
SAMPLES = os.environ.get("BENCHMARK_SAMPLES")


@app.job(name="noop", track="BENCHMARK_UNTRACKED" not in os.environ)
def noop(n: int) -> None:
    probe.note_job()
    if SAMPLES:
        sampler.start(SAMPLES)


def migrate():
    command = [sys.executable, "-m", "stoker", "--app", f"{__name__}:app", "migrate"]
    subprocess.run(command, check=True, stdout=sys.stderr)


def send(n):
    noop.dispatch(n)


def send_many(numbers):
    app.dispatch_many(noop.bind(n) for n in numbers)
