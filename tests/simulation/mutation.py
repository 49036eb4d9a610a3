"""Planting a fault for the length of a test, by wrapping a function of the engine or a back end."""

from contextlib import contextmanager
from dataclasses import dataclass
from pkgutil import resolve_name
from unittest.mock import patch

from stoker.model.job import JobRow
from tests.simulation.app import Active
from tests.simulation.scenarios import Scenario

MUTATIONS = []


@dataclass
class Mutation:
    """A rule of the protocol, a wrapper that breaks it, and the violation that must follow."""

    rule: str
    violation: str
    target: str
    wrapper: object
    scenario: Scenario | None = None
    """Where to look for the violation, if few other runs depend on the rule."""
    calls: int = 0

    def is_shown_by(self, violation):
        """Whether a run's violation is the expected one."""
        return violation is not None and violation.startswith(self.violation)

    @contextmanager
    def applied(self):
        """Route calls of the target through `wrapper(real, *arguments)`.

        Yields a list that collects the errors of a wrapper which no longer fits its target.
        """
        try:
            real = resolve_name(self.target)
        except (ImportError, AttributeError) as error:
            raise LookupError(f"{self.target} is gone. Update {self.rule!r}.") from error

        def substitute(*args, **options):
            self.calls += 1
            try:
                return self.wrapper(real, *args, **options)
            except (AttributeError, TypeError) as error:  # The engine would log it and go on.
                mismatches.append(error)
                raise

        mismatches = []
        with patch(self.target, substitute):
            yield mismatches


def breaks(rule, violation, target, scenario=None):
    """Register a wrapper around the function with the dotted name `target`."""

    def register(wrapper):
        MUTATIONS.append(Mutation(rule, violation, target, wrapper, scenario))
        return wrapper

    return register


def breaks_writes(rule, violation, scenario=None):
    """Register a function that alters job rows as they are written.

    It gets the row as it was read, or None, and the new row. It returns another row, or None to
    leave this write alone.
    """

    def register(alter):
        @breaks(rule, violation, "stoker.storage.rows.Rows.swap", scenario)
        def swap(real, rows, seen, row, **options):
            altered = alter(seen.row, row) if isinstance(row, JobRow) else None
            return real(rows, seen, altered or row, **options)

        return alter

    return register


def process():
    """The simulated process that made the call."""
    return Active.run.current
