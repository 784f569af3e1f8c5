"""Per-event checks: structure, signature and body hash. Each event that passes is encoded as one fixed-size row."""

import struct
from collections.abc import Iterator

from msgspec import Struct

from helix.audit.findings import AuditFinding
from helix.audit.sources import SourceChunk, build_damage_finding
from helix.events.crdt.tombstones import is_tombstone
from helix.events.errors import InvalidEvent, UpgradeNeeded
from helix.events.event import MUST_UNDERSTAND, Event, check_signature, has_matching_body, parse_event

EventGroupKey = tuple[bytes, bytes, str]  # store, author, kind: these alone determine authorization

# id, prev, memory, seq, time, header size, group index, flags
ROW_STRUCT = struct.Struct("<32s32s16sqqIIB")
# row index, id of an event that the row references
LINK_STRUCT = struct.Struct("<I32s")

# Row flags
HAS_MEMORY = 1
DECLARES_BODY = 2
HAS_BODY = 4
BODY_HASH_MISMATCH = 8
IS_TOMBSTONE = 16
REFERENCES_OTHER_MEMORIES = 32
IS_CRITICAL = 64  # the header has MUST_UNDERSTAND
BODY_IN_TEMPORARY_FILE = 128  # counts as not erased, but not as present


class CheckedBatch(Struct):
    """The result of checking one chunk. `rows` and `links` are packed `ROW_STRUCT` and `LINK_STRUCT` records."""

    rows: bytes = b""
    headers: bytes = b""
    links: bytes = b""
    groups: list[EventGroupKey] = []
    faults: list[AuditFinding] = []
    newer_format_events: list[tuple[bytes, bytes]] = []  # header and signature
    temporary_body_ids: list[bytes] = []


def check_chunk(chunk: SourceChunk) -> CheckedBatch:
    """Check each event of `chunk` independently. This loop and its signature checks dominate a large audit's time."""
    pack = chunk.to_pack()
    if chunk.form == "temporary":
        return CheckedBatch(temporary_body_ids=[frame.id for frame in pack.frames if frame.body])
    batch = CheckedBatch(faults=[build_damage_finding(chunk.file_name, damage) for damage in pack.damage])
    truncated_ids = {damage.event_id for damage in pack.damage if not damage.opaque}
    rows: list[bytes] = []
    headers, links = [], []
    group_indices: dict[EventGroupKey, int] = {}
    for event_id, raw_header, signature, body in pack.frames:
        try:
            event = parse_event(raw_header, signature, body)
            check_signature(event)
        except InvalidEvent as error:
            reason = str(error).replace("an event's", "its")
            batch.faults.append(AuditFinding("tampering", reason, event_id.hex(), file=chunk.file_name))
            continue
        except UpgradeNeeded:
            batch.newer_format_events.append((raw_header, signature))
            continue
        header, memory_id = event.header, event.memory
        flags = (HAS_MEMORY if memory_id else 0) | (DECLARES_BODY if header.key else 0)
        if body is not None and event_id not in truncated_ids:
            flags |= HAS_BODY if has_matching_body(event) else BODY_HASH_MISMATCH
        if not _is_simple_event(event, memory_id):
            flags |= _compute_extra_flags(event)
            links += [
                LINK_STRUCT.pack(len(rows), referenced_id) for referenced_id in set(iter_referenced_event_ids(event))
            ]
        group_index = group_indices.setdefault((header.store, header.author, header.kind), len(group_indices))
        rows.append(
            ROW_STRUCT.pack(
                event.id, header.prev or b"", memory_id, header.seq, header.time, len(raw_header), group_index, flags
            )
        )
        headers.append(raw_header)
    batch.rows, batch.headers, batch.links = b"".join(rows), b"".join(headers), b"".join(links)
    batch.groups = list(group_indices)
    return batch


def _is_simple_event(event: Event, memory_id: bytes) -> bool:
    """Return whether `event` is a first version or the `redact` that directly follows one.

    Nearly all events are, and they reference no event but their `prev`.
    """
    header = event.header
    if header.replaces or header.kind not in ("ingest", "redact"):
        return False
    if not header.sources:
        return True
    source = header.sources[0]
    return (
        len(header.sources) == 1 and source.version == header.prev and source.memory == memory_id and not source.remask
    )


def _compute_extra_flags(event: Event) -> int:
    header = event.header
    references_other_memories = len(header.memories) > 1 or any(
        source.memory != event.memory for source in header.sources
    )
    return (
        IS_TOMBSTONE * is_tombstone(event)
        | REFERENCES_OTHER_MEMORIES * references_other_memories
        | IS_CRITICAL * bool(header.flags & MUST_UNDERSTAND)
    )


def iter_referenced_event_ids(event: Event) -> Iterator[bytes]:
    """Yield the event ids, other than `prev`, that the header of `event` references.

    Its author had those events, so a complete copy contains them.
    """
    header, public = event.header, event.public
    yield from header.replaces
    for source in (*header.sources, *(public.versions if header.kind == "erase" else ())):
        yield from filter(None, (source.version, source.remask))
    match header.kind:
        case "revoke":
            yield from public.heads
        case "key":
            yield from public.revocations
        case "derive":
            yield from public.after
        case "receipt":
            yield from public.tombstones
        case "forget" if public.tombstone:
            yield public.tombstone
