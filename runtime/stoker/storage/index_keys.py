"""How rows are placed in the table's one index.

A shelf is spread over shards, because one partition takes only 1,000 writes a second. A place is
a moment followed by the row's key, so it sorts by time and serves as a cursor.
"""

from zlib import crc32

SHARDS = 32
FIRST, LAST = "/", ":"  # The neighbours of the digits.


def shard_of(partition: str, key: str) -> str:
    return f"{partition}#{crc32(key.encode()) % SHARDS}"


def shards(partition: str) -> list[str]:
    return [f"{partition}#{number}" for number in range(SHARDS)]


def partition_of(shard: str) -> str:
    """The shelf that a shard is part of."""
    return shard.rpartition("#")[0]


def sort_key_of(at: float, key: str) -> str:
    return f"{at:019.6f}#{key}"


def just_after(at: float) -> str:
    return sort_key_of(at, "\x7f")


def key_at(place: str) -> str:
    return place.partition("#")[2]
