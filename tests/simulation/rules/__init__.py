"""The rules of the protocol, each with a planted fault that breaks it."""

from tests.simulation.mutation import MUTATIONS
from tests.simulation.rules import delivery, keys, limits, operators, parking, schedules, workflows

__all__ = [
    "MUTATIONS",
    "delivery",
    "keys",
    "limits",
    "operators",
    "parking",
    "schedules",
    "workflows",
]
