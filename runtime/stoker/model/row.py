"""What every stored row has in common."""

import re
from hashlib import sha256
from typing import ClassVar, NamedTuple, Self

from msgspec import Struct

FORMAT = 1

_PLAIN = re.compile(r"[A-Za-z0-9_.:@+-]{1,100}")


class Position(NamedTuple):
    """Where a row sorts in the index: by time, to the microsecond, and then by key."""

    at: float
    key: str

    @property
    def sort_key(self) -> str:
        """Text that sorts as the position does. Indexes and rows store it, so it cannot change."""
        return f"{self.at:019.6f}#{self.key}"

    @classmethod
    def parse(cls, sort_key: str) -> Self:
        """The position that has this sort key."""
        at, key = sort_key.split("#", 1)
        return cls(float(at), key)


class Listing(Struct, frozen=True):
    """Where the index lists a row: in which partition, and at which time."""

    partition: str
    at: float

    def position(self, key: str) -> Position:
        """Where the row with this key sorts in its partition."""
        return Position(round(self.at, 6), key)


class Row(Struct, frozen=True, omit_defaults=True, tag_field="v", tag=FORMAT):
    """A stored value. A subclass says how it is listed, and for how long it is kept."""

    kind: ClassVar[str]

    @classmethod
    def key(cls, name: str) -> str:
        """The key of the row with this name."""
        return f"{cls.kind}:{safe_key(name)}"

    @property
    def listing(self) -> Listing | None:
        """Where the index lists the row, if it does."""
        return None

    @property
    def expires(self) -> float | None:
        """When the row is no longer needed, if that does not depend on the back end."""
        return None

    @property
    def retained_from(self) -> float | None:
        """When the back end's retention period begins. With neither time, the row is kept."""
        return None

    @property
    def awaits_message(self) -> bool:
        """Whether a message still needs the row, so that it is kept while one can exist."""
        return False

    @property
    def blobs(self) -> set[str]:
        """The tokens of the payloads that this row still needs."""
        return set()


class StoredText(Struct, frozen=True, omit_defaults=True):
    """Text that a row holds: inline, or as a payload."""

    text: str = ""
    blob: str | None = None


def blobs_of(*stored: StoredText | None) -> set[str]:
    """The payload tokens of these texts."""
    return {one.blob for one in stored if one and one.blob}


def digest(*parts: object) -> str:
    """A short, stable hash of some values."""
    return sha256(ascii(parts).encode()).hexdigest()[:32]


def safe_key(text: str) -> str:
    """Text fit for a row's key, an object's key or a message group. Plain text stays readable."""
    return text if _PLAIN.fullmatch(text) else f"~{digest(text)}"
