"""Text that is too large for a message or a row.

Each object is stored under the key of the row that owns it. A message holds only a token, so it
cannot point to the payload of another job.
"""

import re

from stoker.backends.base import Backend
from stoker.model.job import JobRow
from stoker.model.quotas import PAYLOAD_BYTES
from stoker.model.row import StoredText
from stoker.registry import DecodedMessage
from stoker.serialization import wire
from stoker.storage.summary import summarize

PREFIX = "payloads/v1/"
_TOKEN = re.compile(r"[0-9a-f]{32}")


class Payloads:
    """Stores and fetches large text for the rows that own it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def upload(self, owner: str, text: str) -> str:
        """Store a payload, and return its token."""
        token = self._backend.token()
        self._backend.blobs.put(f"{PREFIX}{owner}/{token}", text.encode(errors="replace"))
        return token

    def keep(self, owner: str, text: str) -> StoredText:
        """Text in the form in which a row can hold it: inline if it fits, or else as a payload."""
        if wire.size(text) <= self._backend.limits.row_bytes:
            return StoredText(text.encode(errors="replace").decode())
        return StoredText(blob=self.upload(owner, text))

    def keep_call(self, job_id: str, body: str, decoded: DecodedMessage) -> StoredText:
        """As `keep`, with a summary of the call in the row if the body becomes a payload."""
        stored = self.keep(JobRow.key(job_id), body)
        if stored.blob is None or decoded.is_hopeless:
            return stored
        fingerprint = next(iter(decoded.fingerprints), "")
        return StoredText(summarize(decoded.message, fingerprint), stored.blob)

    def copy(self, owner: str, new_owner: str, token: str) -> bool:
        """Give an object a second owner without fetching it. False if it is gone."""
        source, target = (f"{PREFIX}{key}/{token}" for key in (owner, new_owner))
        return bool(_TOKEN.fullmatch(token)) and self._backend.blobs.copy(source, target)

    def open(self, owner: str, stored: StoredText, most: int = PAYLOAD_BYTES + 1) -> str | None:
        """The text, or None if its object is gone. At most `most` bytes of an object are read."""
        if stored.blob is None:
            return stored.text
        if not _TOKEN.fullmatch(stored.blob):
            return None
        data = self._backend.blobs.get(f"{PREFIX}{owner}/{stored.blob}", most=most)
        return None if data is None else data.decode(errors="replace")

    def discard(self, owner: str, token: str) -> None:
        """Delete a payload."""
        self._backend.blobs.delete(f"{PREFIX}{owner}/{token}")


def owner_and_token(key: str) -> tuple[str, str]:
    """Split a payload's key into its owner's key and its token."""
    owner, _, token = key.removeprefix(PREFIX).rpartition("/")
    return owner, token
