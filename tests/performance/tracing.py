"""Which of Stoker's files a job crosses. Run as a module, it lists those of a plain delivery."""

import sys
from pathlib import Path

import stoker
from stoker import App, rate_limit
from stoker.testing import harness
from tests.support.meddling import receive

PACKAGE = Path(stoker.__file__).parent


def trace(**options):
    """The files of a warm dispatch and of its delivery, in an app whose other job has features."""

    def ping(n: int) -> None:
        pass

    app = App()
    app.job(ping, name="other", unique="{n}", middleware=[rate_limit("api", 10, per=1)])
    job = app.job(ping, name="ping", **options)
    with harness(app) as jobs:
        job.dispatch(1)
        jobs.drain()
        dispatching = files_crossed(lambda: job.dispatch(2))
        delivery = receive(jobs)
        delivering = files_crossed(lambda: jobs.engine.executor.execute(delivery))
        jobs.assert_succeeded(job, times=2)
    return dispatching, delivering


def files_crossed(action):
    """The files of Stoker's in which an action calls a function."""
    paths, previous = set(), sys.getprofile()

    def on_event(frame, event, argument):
        if event == "call":
            paths.add(frame.f_code.co_filename)

    sys.setprofile(on_event)
    try:
        action()
    finally:
        sys.setprofile(previous)
    ours = (path for path in map(Path, paths) if path.is_relative_to(PACKAGE))
    return {path.relative_to(PACKAGE).as_posix() for path in ours}


if __name__ == "__main__":
    print(*sorted(trace()[1]), sep="\n")
