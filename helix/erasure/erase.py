"""Permanent erasure of memories: the cascade preview, the tombstones and the report."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched

from helix.events.bodies import SubjectBody
from helix.events.crdt.merge import MemoryState
from helix.events.crdt.tombstones import WHOLE, find_covering_tombstone
from helix.events.errors import InvalidInput
from helix.events.event import USER, ErasePayload, Event, format_device_id
from helix.events.store.writer import EventWriter
from helix.memories.change import Change
from helix.memories.duplicates import find_duplicates
from helix.memories.queries import build_not_visible_error, find_memory_state
from helix.memories.writer import MAX_EVENT_ID_COUNT
from helix.projections.memories import ReadFilter
from helix.projections.reader import MemoryReader
from helix.storage.storage import Storage

EXTERNAL_COPIES_NOTICE = (
    "A sync provider's version history, backups and earlier exports are out of reach. They hold ciphertext that a "
    "member's keys or the recovery key can still open; .jsonl and .md exports hold masked text."
)


@dataclass(frozen=True, kw_only=True)
class ErasureReport:
    """The result of an erasure or, in a `dry_run`, its preview. It contains ids and counts, never content.

    `cascade` maps each memory that loses a body to the summaries derived directly from it that also lose one. Summaries
    with remaining sources are `recomputed`; the others are `dropped`. `pending` lists the devices that have yet to
    confirm, and `revoked` those that never will and may retain a copy. `twins` is the subset of `erased` that was
    included for having the same text as a requested memory.
    """

    erased: tuple[str, ...]
    twins: tuple[str, ...] = ()
    cascade: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    destroyed: int = 0  # number of erased bodies; each version has two
    recomputed: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    pending: tuple[str, ...] = ()
    revoked: tuple[str, ...] = ()
    tombstones: tuple[str, ...] = ()
    scrubbed: bool = False
    dry_run: bool = False
    out_of_reach: str = EXTERNAL_COPIES_NOTICE

    def tree(self) -> Iterator[tuple[int, str]]:
        """Yield `(depth, memory id)` for the cascade, depth first. A repeated summary is expanded only once."""
        expanded_ids: set[str] = set()
        stack = [(0, memory) for memory in reversed(self.erased)]
        while stack:
            depth, memory = stack.pop()
            yield depth, memory
            if memory not in expanded_ids:
                expanded_ids.add(memory)
                stack += ((depth + 1, child) for child in reversed(self.cascade.get(memory, ())))


def write_memory_tombstones(
    writer: EventWriter, memories: Sequence[bytes], subject: SubjectBody | None = None
) -> list[Event]:
    """Write and return tombstones that cover every version of `memories`.

    `subject` becomes the body of the first tombstone, which is then written even if `memories` is empty.
    """
    batches = batched(memories, MAX_EVENT_ID_COUNT, strict=False) if memories or subject is None else [()]
    return [
        writer.add_event("erase", public=ErasePayload(), memories=batch, body=None if index else subject, flags=USER)
        for index, batch in enumerate(batches)
    ]


def erase_memories_by_id(
    storage: Storage, ids: Iterable[str], read_filter: ReadFilter, twins: bool, dry_run: bool
) -> Change[ErasureReport]:
    """Atomically erase the memories with `ids`, in any status. With `twins`, also erase their duplicates."""
    if not (ids := list(ids)):
        raise InvalidInput("ids is empty; pass at least one memory id to erase")
    duplicate_ids: list[bytes] = []

    def select_memories(reader: MemoryReader) -> list[bytes]:
        states = [find_memory_state(storage, reader, memory_id, read_filter) for memory_id in ids]
        for state in states:
            if WHOLE in reader.snapshot.get_targets(state.memory):
                raise build_not_visible_error(state)
        duplicate_ids[:] = (duplicate.memory for duplicate in find_duplicates(storage, reader, states)) if twins else ()
        return [state.memory for state in states] + duplicate_ids

    change = erase_selected_memories(storage, select_memories, dry_run)
    return replace(change, result=replace(change.result, twins=_to_hex_ids(duplicate_ids)))


def erase_selected_memories(
    storage: Storage,
    select_memories: Callable[[MemoryReader], Iterable[bytes]],
    dry_run: bool,
    subject: SubjectBody | None = None,
) -> Change[ErasureReport]:
    """Write tombstones for the ids that `select_memories` returns. With `dry_run`, only build the report.

    `select_memories` runs inside the write transaction, so it should be fast. The scrub, the receipts and the
    recomputation of summaries are left to maintenance.
    """
    if dry_run:
        with storage.read_transaction() as reader:
            report = _build_erasure_preview(storage, reader, list(dict.fromkeys(select_memories(reader))), subject)
        return Change(replace(report, dry_run=True), is_committed=False)
    with storage.write_transaction() as (writer, reader):
        memories = list(dict.fromkeys(select_memories(reader)))
        report = _build_erasure_preview(storage, reader, memories, subject)
        tombstones = write_memory_tombstones(writer, memories, subject)
    tombstone_ids = tuple(tombstone.id.hex() for tombstone in tombstones)
    return Change(replace(report, tombstones=tombstone_ids, pending=report.pending if tombstones else ()))


def get_other_device_ids(storage: Storage) -> tuple[str, ...]:
    """Return the ids of the other active devices, which retain an erased body until they sync."""
    return tuple(sorted(map(format_device_id, storage.log.members.get_active_devices().keys() - {storage.log.keys.id})))


def find_revoked_key_holders(storage: Storage, memories: Iterable[bytes] | None) -> tuple[str, ...]:
    """Return the ids of the revoked devices that wrote a body of `memories` or were granted its key.

    If `memories` is None, return every revoked device. This device is never included.
    """
    log = storage.log
    with log.db.read_transaction():
        revoked_ids = log.members.revoked.keys() - {log.keys.id}
        if revoked_ids and memories is not None:
            headers = [event.header for event in log.get_events_by_memory(memories) if event.header.key]
            key_ids = {header.key for header in headers if header.key}
            grants = (grant for key_id in key_ids for grant in log.content_keys.grants.get(key_id, ()))
            recipients = {recipient for grant in grants for recipient, _ in grant.public.wraps}
            revoked_ids &= {header.author for header in headers} | recipients
    return tuple(sorted(map(format_device_id, revoked_ids)))


def _build_erasure_preview(
    storage: Storage, reader: MemoryReader, memories: list[bytes], subject: SubjectBody | None
) -> ErasureReport:
    """Return the report for erasing `memories`, without writing anything."""
    target_ids = set(memories)
    reader.snapshot.prefetch_memories(memories)
    candidate_events = [event for memory in memories for event in reader.snapshot.get_events(memory)]
    candidate_events += storage.log.get_events_by_memory(memories, "uses")
    erased_events = {
        event.id: event
        for event in candidate_events
        if event.body is not None
        and find_covering_tombstone(event, lambda memory: {WHOLE: memory} if memory in target_ids else {})
    }
    summaries = [event for event in erased_events.values() if event.header.kind == "derive"]
    summaries.sort(key=lambda event: event.sort_key)
    derived_ids = {summary.memory: None for summary in summaries if summary.memory not in target_ids}
    children: dict[bytes, dict[bytes, None]] = {}
    for summary in summaries:
        used_source_ids = {source.memory for source in summary.header.sources}
        for source in summary.public.asked:
            if source in used_source_ids and (source in target_ids or source in derived_ids):
                children.setdefault(source, {})[summary.memory] = None

    survival_by_memory: dict[bytes, bool] = dict.fromkeys(target_ids, False)

    def has_surviving_content(state: MemoryState) -> bool:
        """Return whether the memory stays visible or, for an affected summary, has a source that does."""
        if state.memory not in survival_by_memory:
            survival_by_memory[state.memory] = False  # ends the recursion on a cycle
            derivation = state.derivation_event
            source_ids = derivation.public.asked if derivation and state.memory in derived_ids else ()
            survival_by_memory[state.memory] = (
                any(has_surviving_content(reader.get_state(memory)) for memory in source_ids)
                if source_ids
                else state.visible_version is not None
            )
        return survival_by_memory[state.memory]

    return ErasureReport(
        erased=_to_hex_ids(memories),
        cascade={source.hex(): _to_hex_ids(summary_ids) for source, summary_ids in children.items()},
        destroyed=len(erased_events),
        recomputed=_to_hex_ids(memory for memory in derived_ids if has_surviving_content(reader.get_state(memory))),
        dropped=_to_hex_ids(memory for memory in derived_ids if not has_surviving_content(reader.get_state(memory))),
        pending=get_other_device_ids(storage),
        # Any revoked device may store an unpublished memory that matches the subject.
        revoked=find_revoked_key_holders(storage, None if subject else memories),
    )


def _to_hex_ids(memories: Iterable[bytes]) -> tuple[str, ...]:
    return tuple(memory.hex() for memory in memories)
