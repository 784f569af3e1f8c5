"""The item types that readers yield, and the conversions that all readers share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from helix.domain.types import Note
from helix.events.errors import InvalidInput

JsonRecord = dict[str, Any]
RawTimestamp = str | float | None


@dataclass(frozen=True)
class ParsedNote:
    """A note and its first line number. Only Helix's own exports set `exported_id` (the memory ID) and `pinned`."""

    line: int
    note: Note
    exported_id: bytes | None = None
    pinned: bool = False


@dataclass(frozen=True)
class InvalidRecord:
    """A record that cannot be parsed. `cause` never quotes it. `file` is set for a member of a zip."""

    line: int
    cause: str
    file: str | None = None


@dataclass(frozen=True)
class IgnoredRecord:
    """A valid record that is not imported, for example because it is of an unknown type, expired or derived."""

    reason: str


class TranscriptCheckpoint(msgspec.Struct, frozen=True):
    """A position at which reading a transcript can resume, and the state needed to assign the next identity.

    `turn` is the turn ID, `stem` the identity prefix and `count` the sequence number under that prefix. Cursors
    serialize these fields by name.
    """

    offset: int = 0
    line: int = 1
    turn: str = ""
    stem: str = ""
    count: int = 0


@dataclass(frozen=True)
class UnreadFile:
    """A file or zip member that is not imported, and the cause."""

    file: str
    cause: str


ImportItem = ParsedNote | InvalidRecord | IgnoredRecord | TranscriptCheckpoint | UnreadFile
UNKNOWN_RECORD = IgnoredRecord("unknown")


def capture_record_errors(line: int, items: Iterator[ImportItem]) -> Iterator[ImportItem]:
    """Yield the `items` of the record on `line`, ending with an `InvalidRecord` if the record fails validation."""
    try:
        yield from items
    except InvalidInput as error:
        yield InvalidRecord(line, str(error))
    except (msgspec.ValidationError, UnicodeError) as error:
        # Report only the field name, which comes from a Struct: the rest of msgspec's message can quote the record.
        field_match = re.search(r"(?:^Object missing required field `| - at `\$\S*\.)(\w+)`(?: - at \S+)?$", str(error))
        yield InvalidRecord(
            line, f"{f'the field `{field_match[1]}`' if field_match else 'a field'} is missing or has the wrong type"
        )


def parse_record_timestamp(value: RawTimestamp) -> datetime | None:
    """Parse an ISO 8601 string (UTC by default), Unix seconds or Unix milliseconds. Return None for no `value`."""
    if not value:
        return None
    try:
        if isinstance(value, str):
            timestamp = datetime.fromisoformat(value.strip().upper())
            return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
        return datetime.fromtimestamp(value / 1000 if value > 1e11 else value, UTC)
    except ValueError, OverflowError, OSError:
        raise InvalidInput("the timestamp is neither ISO 8601 nor Unix time") from None


def is_globally_unique(native_id: str) -> bool:
    """Return whether `native_id`, the other tool's ID, is as long as a UUID and so identifies an item in any file."""
    return len(native_id) >= 32


def to_qualified_id(native_id: str, namespace: str) -> str:
    """Return `native_id`, prefixed with `namespace` unless it is globally unique.

    An item with a globally unique ID therefore keeps its identity in a resumed or forked conversation.
    """
    return native_id if is_globally_unique(native_id) else f"{namespace}/{native_id}"
