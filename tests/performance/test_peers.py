"""The comparison with other queues can drive Stoker's real commands. It asserts no speed."""

import os
import subprocess
import sys
import time

import pytest

from benchmarks.peers import processes
from benchmarks.peers.contenders import STOKER, UNTRACKED, Contender
from benchmarks.peers.servers import SQLITE
from benchmarks.peers.trial import trial_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.mark.parametrize("name", [STOKER, UNTRACKED])
def test_a_trial_runs_and_logs_each_job_once(name):
    with trial_of(Contender(SQLITE, name, 0), sys.executable) as trial:
        trial.enqueue("bulk", 20)
        trial.start_worker()
        assert trial.after(20).worker_cpu > 0
        assert trial.start_latency() > 0
        assert trial.worker_megabytes() > 0
        trial.check(21)
        with pytest.raises(RuntimeError, match="21 jobs ran, of 20"):
            trial.check(20)


def test_cpu_is_counted_for_a_child_while_it_runs_and_after_it_has_ended():
    def children():
        return processes.cpu_seconds(processes.tree([os.getpid()])) - time.process_time()

    busy = "import time\nwhile time.process_time() < 0.2: pass\nprint(flush=True); input()"
    before, pipe = children(), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", busy], stdin=pipe, stdout=pipe) as child:
        child.stdout.readline()
        assert children() - before > 0.15
        child.communicate(b"\n")
    assert children() - before > 0.15
