"""The rules of the protocol, each with a planted fault that breaks it."""

from importlib import import_module
from pkgutil import iter_modules

from tests.simulation.mutation import MUTATIONS

for module in iter_modules(__path__, f"{__name__}."):
    import_module(module.name)

__all__ = ["MUTATIONS"]
