"""The secrets purged on this device, stored only as keyed hashes, so that no later write stores one again."""

from collections.abc import Iterable
from hashlib import blake2b

from helix.events.store.log import EventLog
from helix.masking.originals import subtract_placeholders
from helix.privacy.spans import Span

_LOCAL_KEY_PREFIX = "purged."
# A value's hint is the low two bits of each of its first four bytes, unhashed. It avoids hashing at 255 in 256 offsets.
_TWO_BIT_TABLE = bytes(byte & 3 for byte in range(256))
_HINT_BYTES = 4


class SecretDenylist:
    """A snapshot of the purged values. It is falsy if there are none."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._digests_by_hint: dict[tuple[bytes, int], set[str]] = {}
        for key, record in log.get_local_values(_LOCAL_KEY_PREFIX).items():
            hint, byte_count = record[:_HINT_BYTES], int.from_bytes(record[_HINT_BYTES:])
            self._digests_by_hint.setdefault((hint, byte_count), set()).add(key.removeprefix(_LOCAL_KEY_PREFIX))

    def __bool__(self) -> bool:
        return bool(self._digests_by_hint)

    def add_values(self, values: Iterable[str]) -> None:
        """Persist the hashes of `values`. Only instances created afterwards include them."""
        for value in (value.encode() for value in values):
            self._log.set_local_value(
                _LOCAL_KEY_PREFIX + self._compute_digest(value),
                value[:_HINT_BYTES].translate(_TWO_BIT_TABLE) + len(value).to_bytes(4),
            )

    def find_spans(self, text: str) -> list[Span]:
        """Return the spans of `text` that contain a purged value, outside any placeholder."""
        if not self._digests_by_hint:
            return []
        data = text.encode(errors="surrogatepass")
        hint_bytes, byte_ranges = data.translate(_TWO_BIT_TABLE), []
        for (hint, byte_count), digests in self._digests_by_hint.items():
            start = hint_bytes.find(hint)
            while 0 <= start <= len(data) - byte_count:
                if self._compute_digest(data[start : start + byte_count]) in digests:
                    byte_ranges.append((start, byte_count))
                start = hint_bytes.find(hint, start + 1)
        spans, byte_offset, character_offset = [], 0, 0
        for start, byte_count in sorted(byte_ranges):
            character_offset += len(data[byte_offset:start].decode(errors="surrogatepass"))
            byte_offset = start
            character_count = len(data[start : start + byte_count].decode())
            spans.append(Span(character_offset, character_offset + character_count, "SECRET"))
        return subtract_placeholders(spans, text) if spans else []

    def _compute_digest(self, value: bytes) -> str:
        return blake2b(value, digest_size=16, key=self._log.keys.derive_key("purged")).hexdigest()
