"""A job may change its arguments. Everything else still sees them as they were sent."""

from dataclasses import dataclass
from typing import Any

import pytest

from stoker import Retry
from stoker.features.unique.rules import UniqueRow
from stoker.model.row import digest
from stoker.serialization import key_templates


@dataclass
class Basket:
    items: Any


@pytest.mark.parametrize(
    ("hint", "make", "inner"),
    [
        (list[int], lambda: [1, 2], lambda value: value),
        (Any, lambda: [1, 2], lambda value: value),
        (object, lambda: {"ids": [1]}, lambda value: value["ids"]),
        (dict, lambda: {"ids": [1]}, lambda value: value["ids"]),
        (Basket, lambda: Basket([1]), lambda value: value.items),
    ],
)
def test_the_hook_the_key_and_the_records_have_what_was_sent(app, jobs, hint, make, inner):
    hooked = []

    @app.job(unique="{value}", retry=Retry(tries=1))
    def spoil(value: hint) -> None:
        inner(value).clear()
        raise RuntimeError

    spoil.on_failure(lambda failure, value: hooked.append(value))
    spoil.dispatch(make())
    name = digest("spoil", key_templates.fill("{value}", {"value": make()}))
    assert jobs.engine.admin.jobs.rows.get(UniqueRow, name).row
    jobs.finish()
    assert hooked == [make()]
    assert jobs.engine.admin.jobs.rows.get(UniqueRow, name).row is None
    jobs.assert_failed(spoil.bind(make()))


def test_a_message_from_another_producer_and_a_default_are_kept_too(app, jobs):
    hooked = []

    @app.job(retry=Retry(tries=1))
    def spoil(ids, tags=["new"]) -> None:  # noqa: B006
        ids.clear()
        tags.clear()
        raise RuntimeError

    spoil.on_failure(lambda failure, ids, tags: hooked.append((ids, tags)))
    jobs.send({"job": "spoil", "args": [[1]]})
    jobs.finish()
    assert hooked == [([1], ["new"])]
    assert jobs.failed()[0].args == {"ids": [1], "tags": ["new"]}
