"""Events on their way from a local container to the command that shows them."""

from dataclasses import dataclass

from stoker.local.protocol import Emitted
from stoker.model.events import Trouble


def test_an_exception_that_is_a_dataclass_is_relayed():
    @dataclass(frozen=True)
    class Declined(Exception):
        code: int = 7

    relayed = Emitted.of(Trouble(doing="paying", exception=Declined())).event()
    assert str(relayed.exception) == "Declined"
