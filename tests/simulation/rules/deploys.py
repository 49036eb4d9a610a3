"""Faults planted in what follows a deploy that renames queues and jobs."""

from tests.simulation.mutation import breaks, process


@breaks(
    "A job whose queue is gone is rerouted",
    "a job was sent to a queue that is gone",
    "stoker.registry.Registry.home",
)
def keep_old_queue(real, registry, queue, job):
    """Never reroute a job."""
    return queue


@breaks(
    "Ticks find the jobs that were held on a queue that is gone",
    "the work never ends",
    "stoker.dispatch.held_queues.HeldQueues.names",
)
def list_only_current_queues(real, held):
    """Look for held jobs only on the queues that the app still has."""
    return [queue for queue in real(held) if queue in process().engine.registry.queues]
