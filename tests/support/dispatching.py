"""Watching and spoiling the queues, and playing a worker on the local stack."""

import re
from pathlib import Path

from stoker.execution.job import Reply
from tests.support.engines import engine_of

ROOT = Path(__file__).parents[2]


def requests_to(jobs, reject=lambda entry: False):
    """Each later request to SQS, as its entries. Those that `reject` picks come back as failed."""
    queues, requests = jobs.stack.queues, []
    send = queues.send

    def watched(queue, entries):
        requests.append(list(entries))
        failed = {i: "InternalError" for i, entry in enumerate(entries) if reject(entry)}
        if accepted := [entry for i, entry in enumerate(entries) if i not in failed]:
            assert not send(queue, accepted)
        return failed

    queues.send = watched
    return requests


def waiting(jobs, queue="default"):
    return [message.entry for message in jobs.stack.queues.queues[queue].messages.values()]


def work(app, queue="default"):
    """Deliver all that is visible on a queue of the local stack."""
    engine = engine_of(app)
    while deliveries := engine._backend.queues.receive(queue, most=10, wait=0, hide=60):
        for delivery in deliveries:
            if engine.executor.execute(delivery) is Reply.ACKNOWLEDGE:
                engine._backend.queues.delete(delivery)


def examples(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
