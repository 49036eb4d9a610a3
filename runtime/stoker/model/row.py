"""What every row of the table has in common."""

import re
from hashlib import sha256
from typing import ClassVar

from msgspec import Struct

FORMAT = 1

_PLAIN = re.compile(r"[A-Za-z0-9_.:@+-]{1,100}")


class Listing(Struct, frozen=True):
    """A row's place in the table's index: on which shelf, and sorted by which moment."""

    partition: str
    at: float
    is_sharded: bool = True


class Row(Struct, frozen=True, omit_defaults=True, tag_field="v", tag=FORMAT):
    kind: ClassVar[str]

    @classmethod
    def key(cls, name: str) -> str:
        return f"{cls.kind}:{safe_key(name)}"

    @property
    def listing(self) -> Listing | None:
        return None

    @property
    def expires(self) -> float | None:
        return None

    @property
    def blobs(self) -> set[str]:
        """The objects in the bucket that this row still needs."""
        return set()


class StoredText(Struct, frozen=True, omit_defaults=True):
    """Text that a row holds: in itself, or as an object in the bucket."""

    text: str = ""
    blob: str | None = None


def blobs_of(*stored: StoredText | None) -> set[str]:
    return {one.blob for one in stored if one and one.blob}


def digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:32]


def safe_key(text: str) -> str:
    """Text fit for a table key, an object key or a message group. Plain text stays readable."""
    return text if _PLAIN.fullmatch(text) else f"~{digest(text)}"
