"""Choosing the features of a job."""

import pytest

from stoker import App, Unique
from stoker.testing import harness


class Unregistered(Unique):
    feature = "office hours"


def test_a_rule_whose_feature_was_never_registered_is_not_ignored():
    app = App()

    @app.job(unique=Unregistered("phone"))
    def call() -> None: ...

    with harness(app), pytest.raises(LookupError, match="no feature named 'office hours'"):
        call.dispatch()
