"""What the simulation changes in the engine: smaller sizes, and a view of each job's message."""

import gc
from contextlib import ExitStack, contextmanager
from importlib import import_module
from unittest.mock import patch

from msgspec.structs import replace

from stoker.backends.aws import limits
from stoker.dispatch.dispatcher import Dispatcher
from stoker.execution.claims import Claims
from stoker.execution.job import IncomingJob
from tests.simulation.app import Active
from tests.simulation.supervised.patches import PATCHES

# These sizes let a handful of jobs reach the code that otherwise takes thousands.
LIMITS = replace(limits.LIMITS, row_bytes=900, message_bytes=2_500)
SIZES = {
    "stoker.backends.aws.sharding.SHARDS": 2,
    "stoker.backends.aws.sharding._SCAN_SIZE": 2,
    "stoker.dispatch.bulk.WINDOW_CALLS": 2,
    "stoker.features.workflows.batch_rows.FAN_OUT": 2,
    "stoker.features.workflows.fan_out.NODES_PER_ROUND": 2,
    "stoker.features.workflows.fan_out.WINDOW_CALLS": 2,
    "stoker.features.workflows.workflows.CLIMB": 2,
    "stoker.outbox.entries.ROW_DISPATCHES": 2,
    "stoker.outbox.relay.PAGE": 2,
    "stoker.scheduling.catch_up.ROUND": 2,
    "stoker.scheduling.stored.tick.ROUND": 2,
    "stoker.storage.index._STRIDE": 2,
    "stoker.storage.summary.CONTEXT_BYTES": 1_500,  # A summary must fit in a message.
}


@contextmanager
def patched_engine():
    """Prepare the engine for any number of runs."""
    for name in SIZES:  # First, or a module would import another's patched size and keep it.
        import_module(name.rpartition(".")[0])
    with ExitStack() as stack:
        for name, value in (SIZES | PATCHES | _observers()).items():
            stack.enter_context(patch(name, value))
        # Formatting tracebacks and collecting garbage would take a sixth of the time.
        stack.enter_context(patch("stoker.model.outcome.format_traceback", lambda *_: "Traceback"))
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(50_000)
        yield


def _observers():
    """Wrappers that show the oracle each job as it is sent or claimed. Events omit arguments."""
    real_prepare, real_as_clash = Dispatcher.prepare, IncomingJob.as_clash
    real_claim, real_propose = Claims.claim, Claims.propose

    def observe(job_id, message):
        Active.run.oracle.on_message(Active.run.current, job_id, message)

    def prepare(dispatcher, outgoing, **options):
        observe(outgoing.id, outgoing.message(0))
        return real_prepare(dispatcher, outgoing, **options)

    def claim(claims, incoming, deadline):
        observe(incoming.id, incoming.message)
        return real_claim(claims, incoming, deadline)

    def propose(claims, incoming, deadline):
        if job := real_propose(claims, incoming, deadline):
            observe(incoming.id, incoming.message)
            Active.run.world.saw("claimed ahead")
        return job

    def as_clash(incoming):
        clash = real_as_clash(incoming)
        observe(clash.id, clash.message)
        return clash

    return {
        "stoker.dispatch.dispatcher.Dispatcher.prepare": prepare,
        "stoker.execution.claims.Claims.claim": claim,
        "stoker.execution.claims.Claims.propose": propose,
        "stoker.execution.job.IncomingJob.as_clash": as_clash,
    }
