"""Reading memories by id or in order, and converting index rows to `Memory` objects."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import Any

from helix.domain.timestamps import to_datetime
from helix.domain.types import SHORT_ID_LENGTH, Memory
from helix.events.bodies import Content
from helix.events.crdt.merge import MemoryState, Version
from helix.events.errors import InvalidInput, NotFound
from helix.events.event import Event
from helix.events.placeholders import SHAREABLE_KINDS, find_placeholders, get_placeholder_kind, unmask_text
from helix.masking.originals import get_originals
from helix.projections.memories import MemoryRow, ReadFilter
from helix.projections.reader import MemoryReader, get_current_version, get_latest_version
from helix.storage.storage import Storage

_INITIAL_PAGE_SIZE = 32
_MAX_PAGE_SIZE = 1000
_HIDDEN_REASON_BY_STATUS = {
    "forgotten": "was forgotten; `restore` undoes that within 7 days",
    "erased": "was erased",
    "stale": "is a summary whose sources are no longer visible",
    "quarantined": "is quarantined; see `review`",
    "rejected": "was rejected in review",
    "waiting": "has not fully arrived; run `helix sync`",
    "cut off": "was written by a revoked device; see `helix devices`",
}


def to_memory_fields(row: MemoryRow, status: str = "active") -> dict[str, Any]:
    """Return the constructor arguments of a `Memory`, or of a subclass, for `row`."""
    content = row.content
    return {
        "id": row.id.hex(),
        "text": content.text,
        "status": status,
        "scope": content.scope,
        "type": content.type,
        "origin": "user" if row.user else "agent",
        "tags": content.tags,
        "audience": content.audience,
        "speaker": content.speaker,
        "thread": content.thread,
        "source": content.source,
        "at": to_datetime(row.at),
        "ttl": None if content.ttl is None else timedelta(seconds=content.ttl),
        "redactions": dict(Counter(map(get_placeholder_kind, content.list_placeholders()))),
        "flagged": content.flagged,
        "version": row.version.hex(),
        "written": to_datetime(row.written_at),
        "pinned": row.pinned,
        "sources": tuple(source.hex() for source in row.sources),
        "cites": tuple(source.hex() for source in content.cites),
    }


def to_memory(row: MemoryRow, status: str = "active") -> Memory:
    """Return `row` as a `Memory` with `status`."""
    return Memory(**to_memory_fields(row, status))


def build_version_row(reader: MemoryReader, version: Version) -> MemoryRow:
    """Return a row for `version`, which must have a body but need not be visible."""
    pinned = reader.get_state(version.event.memory).pinned
    return MemoryRow.from_version(version.event, reader.get_content(version), pinned)


def find_memory_state(
    storage: Storage, reader: MemoryReader, memory_id: str | Memory, read_filter: ReadFilter
) -> MemoryState:
    """Return the state of the memory whose id is or starts with `memory_id`, in any status.

    Raise `NotFound` if there is none, and `InvalidInput` if there are several. A memory that `read_filter` excludes is
    indistinguishable from one that never existed.
    """
    if isinstance(memory_id, Memory):
        prefix = memory_id.id
    else:
        prefix = memory_id.strip().lower() if isinstance(memory_id, str) else ""
    if not re.fullmatch(r"[0-9a-f]{1,32}", prefix):
        raise NotFound("no memory has that id, which must be 1 to 32 hex digits; `helix list` prints the ids")
    lowest_id, highest_id = bytes.fromhex(prefix.ljust(32, "0")), bytes.fromhex(prefix.ljust(32, "f"))
    states = map(reader.get_state, storage.index.states.iter_ids_in_range(lowest_id, highest_id))
    matches = list(islice((state for state in states if is_accessible(reader, state, read_filter)), 2))
    if not matches:
        raise NotFound(f"no memory has the id {prefix[:SHORT_ID_LENGTH]}; `helix list` prints the ids")
    if len(matches) > 1:
        raise InvalidInput(f"more than one id starts with {prefix[:SHORT_ID_LENGTH]}; pass a longer prefix")
    return matches[0]


def is_accessible(reader: MemoryReader, state: MemoryState, read_filter: ReadFilter) -> bool:
    """Return whether `state` is within the scopes and groups of `read_filter`. A memory with no body has no scope."""
    if state.memory in read_filter.excluded:
        return False
    if (version := get_latest_version(state)) is None:
        return read_filter.scopes is None
    return read_filter.matches_scope_and_audience(reader.get_content(version))


def build_not_visible_error(state: MemoryState) -> NotFound:
    """Return the error for a memory that exists but is not visible."""
    return NotFound(f"memory {state.memory.hex()[:SHORT_ID_LENGTH]} {_HIDDEN_REASON_BY_STATUS[state.status]}")


def get_visible_version(
    storage: Storage, reader: MemoryReader, memory_id: str | Memory, read_filter: ReadFilter
) -> tuple[MemoryState, Version]:
    """Return the state and the visible version of a memory. Raise `NotFound` if it is not visible."""
    state = find_memory_state(storage, reader, memory_id, read_filter)
    if state.visible_version is None:
        raise build_not_visible_error(state)
    return state, state.visible_version


def get_memory(storage: Storage, memory_id: str, read_filter: ReadFilter, around: int = 0) -> Memory:
    """Return a visible memory, with up to `around` neighbors on each side in its thread."""
    with storage.read_transaction() as reader:
        _, version = get_visible_version(storage, reader, memory_id, read_filter)
        row = build_version_row(reader, version)
        before, after = storage.index.memories.get_thread_neighbors(row, min(around, _MAX_PAGE_SIZE), read_filter)
    return replace(to_memory(row), before=tuple(map(to_memory, before)), after=tuple(map(to_memory, after)))


def list_memories(storage: Storage, read_filter: ReadFilter, *, newest_first: bool = False) -> Iterator[Memory]:
    """Yield the visible memories that match `read_filter`, in order of `at`. No lock is held between them."""
    last_row: MemoryRow | None = None
    page_size = _INITIAL_PAGE_SIZE

    def read_page() -> list[MemoryRow]:
        with storage.read_transaction():
            return storage.index.memories.get_page(read_filter, last_row, page_size, newest_first=newest_first)

    while rows := storage.index.retry_after_rebuild(read_page):
        log_position = storage.log.get_end_position()
        for yielded_count, row in enumerate(rows):
            # If the log has changed, the remaining rows may have been erased, so read them again.
            if yielded_count and storage.log.get_end_position() != log_position:
                page_size = max(1, yielded_count)
                break
            last_row = row
            yield to_memory(row)
        else:
            page_size = min(_MAX_PAGE_SIZE, page_size * 4)


def get_history(storage: Storage, memory_id: str, read_filter: ReadFilter) -> list[Memory]:
    """Return the versions of a memory that still have a body, oldest first."""
    with storage.read_transaction() as reader:
        state = find_memory_state(storage, reader, memory_id, read_filter)
        if get_current_version(state) is None:
            raise build_not_visible_error(state)
        return [
            to_memory(build_version_row(reader, version), version.status)
            for version in state.versions
            if version.body_events
            and read_filter.matches_scope_and_audience(reader.get_content(version))
            and not _has_hidden_source(reader, version)
        ]


def _has_hidden_source(reader: MemoryReader, version: Version) -> bool:
    """Return whether a source of `version` is not visible. An old summary could quote that source."""
    return any(reader.get_state(source.memory).visible_version is None for source in version.event.header.sources)


def unmask_names(storage: Storage, text: str) -> str:
    """Return `text` with its names and contact data unmasked, as for a terminal."""
    return unmask_text(text, get_originals(storage, find_placeholders(text))) if "‹" in text else text


def reveal_memory(storage: Storage, memory_id: str, read_filter: ReadFilter) -> str:
    """Return a memory's text with every original that this device stores. A vault value's reveal is logged first."""

    def read_originals(reader: MemoryReader) -> tuple[Event, Content, dict[str, str]]:
        _, version = get_visible_version(storage, reader, memory_id, read_filter)
        content = reader.get_content(version)
        stored_originals = get_originals(storage, find_placeholders(content.text), include_vault=True)
        version_originals = reader.get_originals(version.body_events[-1])
        # The version's own spelling of a name takes precedence.
        merged_originals = {name: version_originals.get(name, value) for name, value in stored_originals.items()}
        return version.event, content, merged_originals

    with storage.read_transaction() as reader:
        event, content, originals = read_originals(reader)
    if any(get_placeholder_kind(name) not in SHAREABLE_KINDS for name in originals) and not storage.is_revoked:
        with storage.write_transaction() as (writer, reader):
            event, content, originals = read_originals(reader)
            writer.add_event("reveal", memories=[event.memory])
    return unmask_text(content.text, originals)
