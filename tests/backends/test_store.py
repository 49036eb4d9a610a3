import pytest

from stoker import StackError
from stoker.backends.base import Record


@pytest.fixture
def store(world):
    return world.backend.store


def record(version="1", key="k", data="{}", **fields):
    return Record(key=key, version=version, data=data, **fields)


def places(store, **bounds):
    defaults = {"after": "/", "before": ":", "newest_first": False, "most": 10}
    return store.places("shelf", **defaults | bounds)


def test_a_record_comes_back_whole(store):
    whole = record(data='"東京 🚀"', shelf="s", place="1", expires=99, marks=frozenset("ab"))
    assert store.get("k") is None
    assert store.put(whole, None)
    assert store.get("k") == whole


def test_a_write_needs_the_version_that_is_there(store):
    assert not store.put(record("1"), "0")
    assert store.put(record("1"), None)
    assert not store.put(record("2"), None)
    assert not store.put(record("2"), "0")
    assert store.put(record("2"), "1")
    assert store.get("k").version == "2"


def test_repeating_a_write_that_landed_is_harmless(store):
    assert [store.put(record("1"), None) for _ in range(2)] == [True, True]
    assert [store.put(record("2"), "1") for _ in range(2)] == [True, True]
    assert not store.delete("k", "1")
    assert [store.delete("k", "2") for _ in range(2)] == [True, True]
    assert store.get("k") is None


def test_marks_add_up_once_each_and_create_nothing(store):
    assert store.mark("k", "a") is None
    assert store.get("k") is None
    store.put(record(), None)
    *_, last = [store.mark("k", mark) for mark in "aba"]
    assert last == record(marks=frozenset("ab"))


def test_many_are_read_at_once(store):
    for key in "ab":
        store.put(record(key=key), None)
    assert {found.key for found in store.get_many(["a", "b", "c"])} == {"a", "b"}


def test_places_are_listed_in_order_strictly_between_bounds(store):
    for place in "31425":
        store.put(record(key=place, shelf="shelf", place=place), None)
    store.put(record(key="other", shelf="other", place="3"), None)
    assert places(store) == list("12345")
    assert places(store, after="1", before="5", most=2) == ["2", "3"]
    assert places(store, after="1", before="5", most=2, newest_first=True) == ["4", "3"]
    assert places(store, after="4", before="2") == []


def test_a_rewritten_record_leaves_its_old_place(store):
    store.put(record("1", shelf="shelf", place="1"), None)
    store.put(record("2", shelf="shelf", place="2"), "1")
    assert places(store) == ["2"]
    store.put(record("3"), "2")
    assert places(store) == []


def test_an_item_too_big_is_an_error_and_no_refusal(store):
    with pytest.raises(StackError):
        store.put(record(data="x" * 500_000), None)


@pytest.mark.parametrize("most", [1, 2, 100])
def test_each_shelf_that_has_rows_is_named_once(store, most):
    for number, shelf in enumerate(["a", "a", "a", "b", None, "c", "c"]):
        store.put(record(key=f"{number}", shelf=shelf, place=shelf and f"{9 - number}"), None)
    named = []
    while page := store.shelves(after=named[-1] if named else None, most=most):
        named += page
    assert sorted(named) == ["a", "b", "c"]
