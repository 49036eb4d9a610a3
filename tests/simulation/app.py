"""The app under test. Every job has one body, which follows its call's script."""

from contextlib import suppress
from contextvars import ContextVar

from stoker import (
    App,
    Debounce,
    Fail,
    JobTimeout,
    Release,
    Retry,
    Skip,
    Unique,
    concurrency_limit,
    current_attempt,
    rate_limit,
    throttle_exceptions,
    without_overlapping,
)
from stoker.api.app import connection_of
from stoker.model.times import DAY, HOUR

TIMEOUT, TRIES = 20, 3
BACKOFF, LONG_BACKOFF = (10, 30), (HOUR, 16 * DAY)
WAIT, MAX_WAIT = 15, 25
RATE, PER = 2, 30
UNIQUE_FOR = 20
RELEASES = {"release": 12, "release for long": 20 * DAY}

OPTIONS = {
    "plain": {},
    "hooked": {},
    "patient": {"retry": Retry(backoff=LONG_BACKOFF)},
    "unique": {"unique": "{key}"},
    "unique until started": {"unique": Unique("{key}", until="started")},
    "unique for a while": {"unique": Unique("{key}", for_=UNIQUE_FOR)},
    "debounced": {"debounce": Debounce("{key}", WAIT)},
    "debounced with max_wait": {"debounce": Debounce("{key}", WAIT, MAX_WAIT)},
    "exclusive": {"middleware": [without_overlapping("one")]},
    "paired": {"middleware": [concurrency_limit("two", 2)]},
    "rated": {"middleware": [rate_limit("rate", RATE, per=PER)]},
    "hourly": {"middleware": [rate_limit("hourly", RATE, per=HOUR)]},
    "throttled": {"middleware": [throttle_exceptions("errors", 1, per=PER)]},
    "guarded": {
        "middleware": [
            rate_limit("rate", RATE, per=PER),
            concurrency_limit("two", 2),
            without_overlapping("one"),
        ]
    },
    "untracked": {"track": False},
}
HOOKED = ("hooked", "unique", "patient")
CONCURRENCY = {("exclusive", "guarded"): 1, ("paired", "guarded"): 2}
LIMITED = {
    "exclusive": 0,
    "paired": 0,
    "rated": PER,
    "throttled": PER,
    "guarded": PER,
    "hourly": HOUR,
}
"""For how long after an attempt each job's limits can stay closed."""
PERIODS = {("rated", "guarded"): PER, ("hourly",): HOUR}

leftover = ContextVar("leftover", default=None)


class Active:
    """The run in progress, for the code that the engine calls."""

    run = None


class JobError(Exception):
    """The exception that a job raises when its script says to."""


def connect():
    """A job resource that records which attempt opened it."""
    state = {"attempt": current_attempt(), "open": True}
    try:
        yield state
    finally:
        state["open"] = False


def perform(tag: str, key: str = "", padding: str = "") -> None:
    """The body of every job: report to the oracle, and take the script's next step."""
    run, attempt = Active.run, current_attempt()
    process, call = run.current, run.oracle.calls[tag]
    run.world.require(padding == call.padding, "a job got other arguments", tag)
    _check_scope(run.world, process, call, attempt)
    step = call.next_step()
    with run.oracle.attempt(process, call, attempt, step):
        if call.child:
            call.child.bind().dispatch()
        if call.additions:
            attempt.batch.add(*(member.bind() for member in call.additions))
        process.sleep(call.duration)
        _act(process, step)


def consume(tag: str) -> None:
    """The body of the job that consumes a queue."""
    perform(tag)


def hook(failure, tag, key="", padding=""):
    """The failure hook of every job that has one."""
    process = Active.run.current
    Active.run.oracle.hook_started(failure)
    process.sleep(1)


def _act(process, step):
    match step:
        case "raise":
            raise JobError
        case "release" | "release for long":
            raise Release(after=RELEASES[step])
        case "fail":
            raise Fail
        case "skip":
            raise Skip
        case "crash":
            process.die("is killed by its job")
        case "hang":
            process.sleep(DAY)
        case "ignore the timeout":
            while True:
                with suppress(JobTimeout):
                    process.sleep(DAY)


def _check_scope(world, process, call, attempt):
    last = getattr(process, "resource", None)
    process.resource = process.version.resource.get()
    is_clean = (
        leftover.get() is None
        and not (last and last["open"])
        and process.resource["attempt"] is attempt
        and process.log_keys["job_id"] == attempt.job_id
        and "leftover" not in process.log_keys
        and attempt.context == call.context
    )
    world.require(is_clean, "something scoped passed to the next job", call.tag)
    leftover.set(call.tag)
    process.log_keys["leftover"] = call.tag
    if last:
        world.saw("warm process")


class Version:
    """The app as one deploy defines it. It has one queue for mail, under either of two names."""

    def __init__(self, mail, renamed=()):
        self.mail = mail
        self.app = app = App(
            ["default", "other", mail, "orders.fifo", "inbox.fifo"],
            timeout=TIMEOUT,
            retry=Retry(tries=TRIES, backoff=BACKOFF),
        )
        self.connection = connection_of(app)
        self.registry = self.connection.registry
        self.resource = app.resource()(connect)
        self.jobs = {"consumer": app.job(consume, name="consumer", consumes="inbox.fifo")}
        for kind, options in OPTIONS.items():
            names = (
                {"name": f"new {kind}", "aliases": [kind]} if kind in renamed else {"name": kind}
            )
            self.jobs[kind] = app.job(perform, **names, **options)
        for kind in HOOKED:
            self.jobs[kind].on_failure(hook)


# A unique or debounce key belongs to its job's name, so those jobs keep theirs.
KEYLESS = [kind for kind in OPTIONS if not kind.startswith(("unique", "debounced"))]
FIRST, SECOND = Version("mail"), Version("post", renamed=KEYLESS)
QUEUES = (*FIRST.registry.queues, SECOND.mail)


def version():
    """The version that the calling process runs."""
    return Active.run.current.version if Active.run.current else FIRST
