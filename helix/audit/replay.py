"""The state of a store at a time or a checkpoint, computed with the merge rules that devices use."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from helix.audit import chains
from helix.audit.batches import IS_CRITICAL
from helix.audit.contents import decrypt_contents
from helix.audit.event_table import BooleanMask
from helix.audit.ledger import KeylessLedger
from helix.audit.log_entries import AuditLogEntry, get_all_memory_ids, get_direct_sources, iter_log_entries
from helix.domain.timestamps import to_datetime
from helix.events.crdt.merge import MemoryState, StateResolver, compute_state_digest, find_unreplaced_events
from helix.events.crdt.tombstones import find_covering_tombstone
from helix.events.errors import UpgradeNeeded
from helix.events.event import EVENT_KINDS, USER, Event, format_device_id
from helix.events.store.log import EventLog

_MEMORY_BATCH_SIZE = 4096


@dataclass(frozen=True, kw_only=True, slots=True)
class ReplayedMemory:
    """A memory at the replayed time. `version` and later fields describe its visible version, or else its last one.

    `erased_since` is true if that version was visible then and has since been erased. `text`, `scope` and `type`
    require keys.
    """

    id: str
    status: str
    pinned: bool
    versions: int
    version: str | None = None
    device: str | None = None
    written: datetime | None = None
    origin: str | None = None
    sources: tuple[str, ...] = ()
    erased_since: bool = False
    text: str | None = None
    scope: str | None = None
    type: str | None = None


@dataclass(frozen=True)
class EnrolledDevice:
    """A device, with the header timestamps of its enrolment and its first revocation."""

    id: str
    enrolled: datetime
    revoked: datetime | None


@dataclass(frozen=True, kw_only=True)
class Replay:
    """The result of a replay. `digest` equals `Helix.digest()` on a device that had exactly the replayed events.

    `backdated` lists those whose timestamp precedes that of an event which their author already had.
    """

    digest: str
    events: int
    counts: Mapping[str, int]
    devices: tuple[EnrolledDevice, ...]
    backdated: tuple[AuditLogEntry, ...]
    memories: tuple[ReplayedMemory, ...]


def get_enrolled_devices(ledger: KeylessLedger) -> dict[bytes, EnrolledDevice]:
    """Return every device ever enrolled, by public key, in enrolment order."""
    revocation_times: dict[bytes, datetime] = {}
    for event in sorted(ledger.members.revocations.values(), key=lambda event: event.sort_key):
        revocation_times.setdefault(event.public.device, to_datetime(event.header.time))
    enrolments = sorted(ledger.members.enrolled.items(), key=lambda pair: pair[1].sort_key)
    return {
        key: EnrolledDevice(format_device_id(key), to_datetime(event.header.time), revocation_times.get(key))
        for key, event in enrolments
    }


def resolve_all_memories(ledger: KeylessLedger, handle_state: Callable[[MemoryState], None]) -> str:
    """Call `handle_state` with the state of every memory, and return the state digest."""

    def iter_fingerprints() -> Iterator[tuple[bytes, bytes]]:
        memory_ids = sorted(get_all_memory_ids(ledger))
        # A resolver caches every state, so each batch gets a new one to bound memory use.
        for start in range(0, len(memory_ids), _MEMORY_BATCH_SIZE):
            for state in map(StateResolver(ledger).get_state, memory_ids[start : start + _MEMORY_BATCH_SIZE]):
                handle_state(state)
                yield state.memory, state.compute_fingerprint()

    return compute_state_digest(
        iter_fingerprints(), find_unreplaced_events(list(filter(ledger.is_valid, ledger.iter_events_by_kind("policy"))))
    )


def replay_events(
    full_ledger: KeylessLedger, mask: BooleanMask | None, member_log: EventLog | None, groups: Sequence[str]
) -> Replay:
    """Replay the events in `mask`, or all events. With `member_log`, add the content that `groups` may read."""
    event_table = full_ledger.event_table
    replayed_ledger = full_ledger if mask is None else KeylessLedger(event_table, mask, full_ledger)
    if (
        replayed_ledger.included_mask
        & ~replayed_ledger.cut_off_mask
        & event_table.select_by_flags(IS_CRITICAL)
        & ~event_table.select_by_kind(*EVENT_KINDS)
    ).any():
        raise UpgradeNeeded("a device wrote a required event kind that this version does not support; upgrade Helix")
    current_resolver = StateResolver(full_ledger)
    memories: dict[bytes, ReplayedMemory] = {}
    body_events: list[Event] = []

    def record_state(state: MemoryState) -> None:
        # Content comes from the current body, so erasures and re-masks apply at every replayed time.
        version = state.visible_version
        if version and find_covering_tombstone(version.body_events[-1], full_ledger.get_targets):
            version = next(
                current
                for current in current_resolver.get_state(state.memory).versions
                if current.event.id == version.event.id
            )
        body_events.extend(version.body_events[-1:] if member_log and version else ())
        memories[state.memory] = _build_replayed_memory(
            state, erased_since=version is not None and not version.body_events
        )

    digest = resolve_all_memories(replayed_ledger, record_state)
    for memory, content in decrypt_contents(full_ledger, body_events, member_log, groups).items() if member_log else ():
        memories[memory] = replace(memories[memory], text=content.text, scope=content.scope, type=content.type)
    backdated_indices = np.flatnonzero(replayed_ledger.included_mask & chains.select_backdated_events(event_table))
    return Replay(
        digest=digest,
        events=int(replayed_ledger.included_mask.sum()),
        counts=dict(Counter(memory.status for memory in memories.values()).most_common()),
        devices=tuple(get_enrolled_devices(replayed_ledger).values()),
        backdated=tuple(
            iter_log_entries(
                full_ledger, backdated_indices[np.argsort(event_table.timestamps[backdated_indices])].tolist()
            )
        ),
        memories=tuple(sorted(memories.values(), key=lambda memory: (memory.written is None, memory.written))),
    )


def _build_replayed_memory(state: MemoryState, erased_since: bool) -> ReplayedMemory:
    if not state.versions:
        return ReplayedMemory(id=state.memory.hex(), status=state.status, pinned=state.pinned, versions=0)
    event = (state.visible_version or state.versions[-1]).event
    return ReplayedMemory(
        id=state.memory.hex(),
        status=state.status,
        pinned=state.pinned,
        versions=len(state.versions),
        version=event.id.hex(),
        device=format_device_id(event.header.author),
        written=to_datetime(event.header.time),
        origin="user" if event.header.flags & USER else "agent",
        sources=tuple(source.hex() for source in get_direct_sources(event)),
        erased_since=erased_since,
    )
