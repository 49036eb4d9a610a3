"""Text too big for a message or a row.

Each object lies under the key of the row that owns it, and only a token travels, so a pointer can
reach nothing but the payloads of its own job.
"""

import re

from stoker.core import wire
from stoker.core.job_row import JobRow
from stoker.core.quotas import PAYLOAD_BYTES, ROW_BODY_BYTES
from stoker.core.reading import Reading
from stoker.core.row import Kept
from stoker.core.summary import summarize
from stoker.ports import Ports

PREFIX = "payloads/v1/"
_TOKEN = re.compile(r"[0-9a-f]{32}")


class Payloads:
    def __init__(self, ports: Ports) -> None:
        self._ports = ports

    def upload(self, owner: str, text: str) -> str:
        token = self._ports.token()
        self._ports.blobs.put(f"{PREFIX}{owner}/{token}", text.encode(errors="replace"))
        return token

    def keep(self, owner: str, text: str) -> Kept:
        if wire.size(text) <= ROW_BODY_BYTES:
            return Kept(text.encode(errors="replace").decode())
        return Kept(blob=self.upload(owner, text))

    def keep_call(self, job_id: str, body: str, reading: Reading) -> Kept:
        """As `keep`, with a summary of the call in the row if the body goes to the bucket."""
        kept = self.keep(JobRow.key(job_id), body)
        if kept.blob is None or reading.is_hopeless:
            return kept
        fingerprint = next(iter(reading.fingerprints), "")
        return Kept(summarize(reading.message, fingerprint), kept.blob)

    def copy(self, owner: str, new_owner: str, token: str) -> bool:
        """Give an object a second owner without fetching it. False if it is gone."""
        source, target = (f"{PREFIX}{key}/{token}" for key in (owner, new_owner))
        return bool(_TOKEN.fullmatch(token)) and self._ports.blobs.copy(source, target)

    def open(self, owner: str, kept: Kept, most: int = PAYLOAD_BYTES + 1) -> str | None:
        """The text, or None if its object is gone. At most `most` bytes of an object are read."""
        if kept.blob is None:
            return kept.text
        if not _TOKEN.fullmatch(kept.blob):
            return None
        data = self._ports.blobs.get(f"{PREFIX}{owner}/{kept.blob}", most=most)
        return None if data is None else data.decode(errors="replace")

    def discard(self, owner: str, token: str) -> None:
        self._ports.blobs.delete(f"{PREFIX}{owner}/{token}")


def owner_and_token(key: str) -> tuple[str, str]:
    owner, _, token = key.removeprefix(PREFIX).rpartition("/")
    return owner, token
