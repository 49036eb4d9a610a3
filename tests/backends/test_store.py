from functools import partial

import pytest

from stoker import StackError
from stoker.backends.base import Query, Record
from stoker.backends.limits import ANY_NUMBER
from stoker.model.row import Listing, Position


@pytest.fixture
def store(world):
    return world.backend.store


def record(version="1", key="k", data="{}", **fields):
    return Record(key=key, version=version, data=data, **fields)


def put_listed(store, key, at, partition="recent"):
    assert store.put(record(key=key, listing=Listing(partition, at)), None)


def listed(store, partitions=("recent",), page_size=10, **query):
    return [found.key for found in store.list(Query(partitions, **query), page_size=page_size)]


def content(found):
    return found.key, found.version, found.data, found.expires, found.marks


def test_a_record_comes_back_whole(store):
    whole = record(data='"東京 🚀"', listing=Listing("s", 1), expires=2**33, marks=frozenset("ab"))
    assert store.get("k") is None
    assert store.put(whole, None)
    assert content(store.get("k")) == content(whole)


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
    assert content(last) == content(record(marks=frozenset("ab")))


def test_many_are_read_at_once(store):
    for key in "ab":
        store.put(record(key=key), None)
    assert {found.key for found in store.get_many(["a", "b", "c"])} == {"a", "b"}


@pytest.mark.parametrize("partition", ["recent", "waitlist:mail/1"])
@pytest.mark.parametrize("page_size", [1, 10])
def test_records_are_listed_in_order_strictly_between_positions(store, partition, page_size):
    for key, at in {"c": 10, "a": 2, "d": 10, "b": 9.5, "e": 100}.items():
        put_listed(store, key, at, partition)
    put_listed(store, "other", 10, "other")
    keys = partial(listed, store, [partition], page_size)
    between = {"after": Position(2, "a"), "before": Position(100, "e")}
    assert keys() == list("abcde")
    assert keys(**between) == list("bcd")
    assert keys(**between, newest_first=True) == list("dcb")
    assert keys(after=Position(10, "c")) == list("de")
    assert keys(after=Position(100, ""), before=Position(2, "")) == []


def test_partitions_are_merged_and_counted(store):
    for at, partition in enumerate(["recent", "failed", "parked", "recent", "failed"]):
        put_listed(store, f"{at}", at, partition)
    query = Query(["recent", "failed"])
    assert listed(store, query.partitions) == list("0134")
    assert [store.count(query, most=most) for most in (1, 4, 9)] == [1, 4, 4]
    assert store.count(Query(["waiting"]), most=1) == 0


def test_a_position_is_the_time_to_the_microsecond_and_the_key(store):
    listing = Listing("recent", 1_893_456_000.123_456_7)
    store.put(record(key="job:a#b", listing=listing), None)
    assert list(store.list(Query(["recent"]), page_size=5)) == [listing.position("job:a#b")]


def test_a_record_is_listed_only_where_it_was_last_written(store):
    put_listed(store, "k", 1)
    store.put(record("2", listing=Listing("failed", 2)), "1")
    assert (listed(store), listed(store, ["failed"])) == ([], ["k"])
    store.put(record("3"), "2")
    put_listed(store, "deleted", 3, "failed")
    store.delete("deleted", "1")
    assert listed(store, ["failed"]) == []


def test_the_partitions_with_a_prefix_are_found_unless_they_are_empty(store):
    for number, partition in enumerate(["held:a", "held:a", "held:b", "recent", "held:gone"]):
        put_listed(store, f"{number}", number, partition)
    store.delete("4", "1")
    pages = [store.partitions("held:", None)]
    while pages[-1].cursor:
        pages.append(store.partitions("held:", pages[-1].cursor))
    assert {name for page in pages for name in page.items} == {"held:a", "held:b"}


def test_a_record_too_big_is_an_error_and_not_a_refusal(world, store):
    if (most := world.backend.limits.record_bytes) == ANY_NUMBER:
        assert store.put(record(data="x" * 2_000_000), None)
        return
    with pytest.raises(StackError):
        store.put(record(data="x" * (most + 1)), None)


def test_purging_removes_nothing_but_expired_records(world, store):
    now = int(world.backend.clock.now())
    for key, expires in {"old": now - 1, "new": now + 60, "kept": None, "again": now - 1}.items():
        store.put(record(key=key, expires=expires, listing=Listing("recent", 1)), None)
    store.put(record("2", "again", listing=Listing("recent", 1)), "1")
    purged = sum(iter(lambda: store.purge(now), 0))
    left = {found.key for found in store.get_many(["old", "new", "kept", "again"])}
    assert left == set(listed(store)) == {"new", "kept", "again"} | (set() if purged else {"old"})


def test_a_record_made_in_a_transaction_exists_once_that_commits(world, store):
    if world.commit is None:
        pytest.skip("It cannot join a transaction.")
    transaction = world.begin()
    store.create_in(transaction, record(listing=Listing("parked", 1)))
    assert store.get("k") is None
    world.commit(transaction)
    assert listed(store, ["parked"]) == ["k"]
