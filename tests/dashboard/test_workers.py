"""The Workers page."""

from stoker.admin.workers import SILENCE, RunningJob, SupervisorRow, Worker
from tests.dashboard.support import HOSTILE


def supervise(jobs, host="web-1", job="transcode"):
    now, queues = jobs.engine.clock.now(), ("default", "mail")
    busy = Worker(41, queues, "running", RunningJob("job-7", job, "mail", now - 90))
    row = SupervisorRow(host, host, 40, now - 3600, now, (busy, Worker(42, queues, "idle")))
    jobs.engine.admin.workers.save(row)


def test_it_lists_each_worker_and_its_job_until_the_supervisor_falls_silent(jobs, visitor):
    supervise(jobs)
    page = visitor.open("workers").text
    for words in ("web-1", "1 of 2 running a job", "transcode", "job-7", "1.5 min", "idle"):
        assert words in page
    jobs.advance(SILENCE + 1)
    assert "No resident workers" in visitor.open("workers").text


def test_a_hosts_name_and_a_jobs_name_stay_text(jobs, visitor):
    supervise(jobs, host=HOSTILE, job=HOSTILE)
    assert "<script>document" not in visitor.open("workers").html
