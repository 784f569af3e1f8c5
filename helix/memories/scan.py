"""Scanning every version that still has a body, in any status, for searches that must be exhaustive."""

from collections.abc import Iterator
from typing import NamedTuple

from helix.events.bodies import Content, RedactBody
from helix.events.event import Event
from helix.masking.originals import get_originals
from helix.storage.storage import Storage

_EVENT_BATCH_SIZE = 2048


class ScannedVersion(NamedTuple):
    """A version, the content of one of its bodies, and a superset of the originals that this device stores for it."""

    version: Event
    content: Content
    originals: dict[str, str]


class VersionScanner:
    """Each iteration resumes where the last ended, so a transaction can finish a scan that began outside it."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._scanned_position = 0

    def __iter__(self) -> Iterator[ScannedVersion]:
        log_end = self._storage.log.get_end_position().position
        while self._scanned_position < log_end:
            batch_end = min(log_end, self._scanned_position + _EVENT_BATCH_SIZE)
            yield from self._read_batch(batch_end)
            self._scanned_position = batch_end

    def _read_batch(self, batch_end: int) -> list[ScannedVersion]:
        log = self._storage.log
        versions = []
        with self._storage.read_transaction() as reader:
            for event in log.get_body_events(self._scanned_position, batch_end):
                body = reader.snapshot.decrypt_body(event)
                if isinstance(body, Content):
                    versions.append((event, body))
                elif isinstance(body, RedactBody) and body.content:
                    [version] = log.get_events([event.header.sources[0].version]) or [event]
                    versions.append((version, body.content))
            placeholders = {name for _, content in versions for name in content.list_placeholders()}
            originals = get_originals(self._storage, placeholders, include_vault=True)
        return [ScannedVersion(version, content, originals) for version, content in versions]
