"""Ways for a test to step between the engine and its memory adapters."""

from collections import Counter
from contextlib import contextmanager, suppress

from stoker import StackError
from stoker.engine import Engine
from stoker.execution.job import Reply
from stoker.testing.driver import HOSTED

CALLS = {
    "store": ("get", "get_many", "put", "delete", "mark", "list", "count"),
    "queues": ("send", "hide"),
    "blobs": ("put", "get", "delete", "listing"),
}


class Killed(KeyboardInterrupt):
    """The process dies. The engine lets nothing but this kind of exception pass."""


@contextmanager
def intercepting(jobs, before):
    """Call `before("store.put", *arguments)` ahead of each call that would go to AWS."""

    def wrap(name, method):
        def call(*args, **kwargs):
            before(name, *args)
            return method(*args, **kwargs)

        return call

    targets = [(getattr(jobs.stack, port), port, m) for port, ms in CALLS.items() for m in ms]
    for adapter, port, method in targets:
        setattr(adapter, method, wrap(f"{port}.{method}", getattr(adapter, method)))
    try:
        yield
    finally:
        for adapter, _, method in targets:
            delattr(adapter, method)


@contextmanager
def counting(jobs):
    calls = Counter()
    with intercepting(jobs, lambda name, *args: calls.update([name])):
        yield calls


def outage(jobs, *prefixes):
    def fail(name, *args):
        if name.startswith(prefixes):
            raise StackError("The service is down.")

    return intercepting(jobs, fail)


@contextmanager
def dying_at(jobs, call):
    """Die just before the nth call from now. The list it gives is empty if that never came."""
    calls, died = iter(range(call)), []

    def step(name, *args):
        if next(calls, None) is None:
            died.append(name)
            raise Killed

    with intercepting(jobs, step), suppress(Killed):
        yield died


def drain_through_deaths(jobs):
    while True:
        with suppress(Killed):
            return jobs.finish()


def receive(jobs, queue="default", hide=720):
    [delivery] = jobs.stack.queues.receive(queue, most=1, wait=0, hide=hide)
    return delivery


def deliver(jobs, delivery, engine=None, **options):
    """Deliver as Lambda would, deleting the message if it is acknowledged."""
    reply = (engine or jobs.engine).executor.execute(delivery, **options)
    if reply is Reply.ACKNOWLEDGE:
        jobs.stack.queues.delete(delivery)
    return reply


def another_process(jobs):
    return Engine(jobs.engine.registry, jobs.stack.backend, HOSTED)


@contextmanager
def doubling(jobs):
    """SQS delivers every message twice."""

    def double(name, *args):
        if name == "queues.send":
            for entry in args[1]:
                jobs.stack.queues.add(args[0], entry)

    with intercepting(jobs, double):
        yield
