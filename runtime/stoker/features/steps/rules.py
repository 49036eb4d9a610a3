"""The job options `result=True` and `resumable=True`."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from stoker.features.steps.values import InvalidValue, UndefinedHint, ValueType, return_type_of
from stoker.model.errors import ConfigError
from stoker.model.rule import Rule

NO_FIFO = "A resumable job cannot use a FIFO queue: its group would have to wait while it sleeps."


class SavesResult(Rule):
    """The job's return value is saved with its success."""

    feature = "steps"

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        try:
            # A hint may name a class further down its module. It is then checked on first use.
            with suppress(UndefinedHint):
                return_type_of(function)
        except InvalidValue as error:
            raise ConfigError(f"its result cannot be saved. {error}") from None

    @cached_property
    def type(self) -> ValueType:
        """The converter for the job's return hint. Raises `InvalidValue` if that cannot be used."""
        return return_type_of(self._function)


class Resumable(Rule):
    """The job saves checkpoints, and can be suspended at them."""

    feature = "steps"

    def __init__(self, can_checkpoint: Callable[[], bool]) -> None:
        self.can_checkpoint = can_checkpoint
        """Whether the running code is outside the transactions that hold the app's dispatches."""
