"""Human-readable log entries, one for each event, and the provenance of a memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from helix.audit import chains
from helix.audit.batches import DECLARES_BODY, HAS_BODY, IS_TOMBSTONE, REFERENCES_OTHER_MEMORIES
from helix.audit.event_table import BooleanMask
from helix.audit.ledger import KeylessLedger
from helix.domain.pluralization import format_count
from helix.domain.timestamps import to_datetime
from helix.events.crdt.merge import StateResolver
from helix.events.crdt.tombstones import get_affected_memories
from helix.events.errors import InvalidInput, NotFound
from helix.events.event import EVENT_KINDS, QUARANTINED, RECOMPUTED, USER, VERSION_KINDS, Event, format_device_id


@dataclass(frozen=True, kw_only=True)
class AuditLogEntry:
    """One event's header. `body` is "present", "destroyed", "not erased", "missing", or None if it declares no body."""

    id: str
    time: datetime
    device: str
    seq: int
    kind: str
    what: str
    origin: str | None
    memories: tuple[str, ...]
    replaces: tuple[str, ...]
    sources: tuple[str, ...]
    body: str | None
    cut_off: bool
    backdated: bool


@dataclass(frozen=True)
class RelatedMemory:
    """A memory `depth` edges from the queried one, with its current `status`. `through` is its parent in the tree."""

    id: str
    status: str
    depth: int
    through: str


@dataclass(frozen=True)
class Provenance:
    """The transitive `sources` of all versions of a memory, and the memories `derived` from it, both depth first."""

    id: str
    status: str
    sources: tuple[RelatedMemory, ...]
    derived: tuple[RelatedMemory, ...]


def resolve_id_prefix(prefix: str, ids: Iterable[bytes], noun: str) -> bytes:
    """Return the only id in `ids` that starts with the hex `prefix`. `noun` names the kind of id in errors."""
    prefix = prefix.strip().lower()
    matches = {candidate for candidate in ids if candidate.hex().startswith(prefix)} if prefix else set()
    if not matches:
        raise NotFound(f"no {noun} id in this copy starts with that prefix; `helix audit log` lists the ids")
    if len(matches) > 1:
        raise InvalidInput(f"{len(matches)} {noun} ids start with that prefix; pass a longer one")
    return matches.pop()


def get_all_memory_ids(ledger: KeylessLedger) -> set[bytes]:
    """Return the id of every memory that an event affects, including memories for which only a tombstone exists."""
    event_table = ledger.event_table
    referencing_events = event_table.iter_events(
        ledger.included_mask & event_table.select_by_flags(IS_TOMBSTONE | REFERENCES_OTHER_MEMORIES)
    )
    return set(ledger.indices_by_memory).union(*(get_affected_memories(event) for _, event in referencing_events))


def query_log_entries(
    ledger: KeylessLedger,
    *,
    device: str | None = None,
    kinds: Sequence[str] = (),
    since: int | None = None,
    until: int | None = None,
    memory: str | None = None,
    last: int | None = None,
) -> Iterator[AuditLogEntry]:
    """Return the entries that match every filter, ordered by header timestamp."""
    event_table, selected = ledger.event_table, ledger.included_mask.copy()
    if device is not None:
        selected &= event_table.select_by_author(
            resolve_id_prefix(device, [*event_table.authors, *event_table.members.enrolled], "device")
        )
    if kinds := [kind.strip().lower() for kind in ([kinds] if isinstance(kinds, str) else kinds)]:
        if any(kind not in EVENT_KINDS and not event_table.select_by_kind(kind).any() for kind in kinds):
            raise InvalidInput(f"unknown event kind; choose from {', '.join(sorted(EVENT_KINDS))}")
        selected &= event_table.select_by_kind(*kinds)
    if since is not None:
        selected &= event_table.timestamps >= since
    if until is not None:
        selected &= event_table.timestamps <= until
    if memory is not None:
        selected &= _select_related_events(ledger, resolve_id_prefix(memory, get_all_memory_ids(ledger), "memory"))
    indices = np.flatnonzero(selected)
    indices = indices[np.lexsort((event_table.sequence_numbers[indices], event_table.timestamps[indices]))]
    return iter_log_entries(ledger, indices[0 if last is None else max(0, len(indices) - last) :].tolist())


def _select_related_events(ledger: KeylessLedger, memory: bytes) -> BooleanMask:
    """Select the events of `memory`, the versions derived from it, its tombstones and their receipts."""
    event_table = ledger.event_table
    related = np.zeros(len(event_table), bool)
    related[ledger.indices_by_memory.get(memory, [])] = True
    for index, event in event_table.iter_events(event_table.select_by_flags(IS_TOMBSTONE | REFERENCES_OTHER_MEMORIES)):
        is_source = event.header.kind != "redact" and any(source.memory == memory for source in event.header.sources)
        related[index] |= is_source or memory in get_affected_memories(event)
    links_to_tombstone = (event_table.link_target_indices >= 0) & (related & event_table.select_by_flags(IS_TOMBSTONE))[
        event_table.link_target_indices
    ]
    related[
        event_table.link_source_indices[
            links_to_tombstone & event_table.select_by_kind("receipt")[event_table.link_source_indices]
        ]
    ] = True
    return related


def iter_log_entries(ledger: KeylessLedger, indices: Iterable[int]) -> Iterator[AuditLogEntry]:
    """Yield the log entry of each event at `indices`."""
    event_table = ledger.event_table
    backdated = chains.select_backdated_events(event_table)
    body_masks = [
        ledger.remaining_body_mask,
        ledger.erased_body_mask,
        event_table.select_by_flags(HAS_BODY),
        event_table.select_by_flags(DECLARES_BODY),
    ]
    body_statuses = np.select(body_masks, range(len(body_masks)), len(body_masks))
    for index in indices:
        event = event_table.get_event(index)
        header = event.header
        has_origin = header.kind in VERSION_KINDS or header.kind == "forget"
        yield AuditLogEntry(
            id=event.id.hex(),
            time=to_datetime(header.time),
            device=format_device_id(header.author),
            seq=header.seq,
            kind=header.kind,
            what=describe_event(event),
            origin=("user" if header.flags & USER else "agent") if has_origin else None,
            memories=tuple(sorted(memory.hex() for memory in get_affected_memories(event))),
            replaces=tuple(replaced_id.hex() for replaced_id in header.replaces),
            sources=tuple(source.memory.hex() for source in header.sources if source.memory != event.memory),
            body=("not erased", "destroyed", "present", "missing", None)[body_statuses[index]],
            cut_off=bool(ledger.cut_off_mask[index]),
            backdated=bool(backdated[index]),
        )


def describe_event(event: Event) -> str:
    """Return a short description of `event`, based on its header only."""
    header, public = event.header, event.public
    quarantine_suffix = ", quarantined" if header.flags & QUARANTINED else ""
    match header.kind:
        case "genesis":
            return "created the store"
        case "enrol" | "revoke":
            return f"{'enrolled' if header.kind == 'enrol' else 'revoked'} device {format_device_id(public.device)}"
        case "key":
            verb = "created" if public.minted else "rewrapped"
            return f"{verb} a key for {format_count(len(public.wraps), 'recipient')}"
        case "policy":
            return "set the privacy policy"
        case "ingest":
            return ("wrote a new version" if header.replaces else "wrote a memory") + quarantine_suffix
        case "derive":
            verb = "recomputed" if header.flags & RECOMPUTED else "rewrote" if header.replaces else "derived"
            sources = format_count(len(get_direct_sources(event)), "source")
            return f"{verb} it from {sources} ({public.method}){quarantine_suffix}"
        case "redact":
            masked = ", ".join(f"{count} {kind}" for kind, count in public.counts.items()) or "nothing"
            return f"{'masked again:' if header.replaces else 'masked'} {masked}"
        case "review":
            return "approved" if public.approved else "rejected"
        case "pin":
            return "pinned" if public.pinned else "unpinned"
        case "forget":
            return "forgot it" + (", as its retention period expired" if public.retention else "")
        case "erase":
            parts = [format_count(len(header.memories), "memory", "memories")] * bool(
                header.memories or not public.versions
            )
            parts += [format_count(len(public.versions), "version")] * bool(public.versions)
            return f"erased {' and '.join(parts)}" + (" about a person" if header.key else "")
        case "receipt":
            return f"confirmed {format_count(len(public.tombstones), 'tombstone')}"
        case "reveal":
            return "revealed a masked original"
    return "unknown to this version"


def get_direct_sources(version: Event) -> list[bytes]:
    """Return the ids of the memories that `version` was derived from directly, without transitive sources."""
    if version.header.kind != "derive":
        return []
    consumed = {source.memory for source in version.header.sources}
    return [memory for memory in version.public.asked if memory in consumed]


def walk_descendants[T](root: T, children: dict[T, dict[T, None]]) -> Iterator[tuple[int, T, T]]:
    """Yield (depth, parent, node) for each descendant of `root`, depth first. Each node is expanded only once."""
    visited = {root}
    stack = [(1, root, child) for child in reversed(children.get(root, {}))]
    while stack:
        depth, _, node = item = stack.pop()
        yield item
        if node not in visited:
            visited.add(node)
            stack += ((depth + 1, node, child) for child in reversed(children.get(node, {})))


def build_provenance(ledger: KeylessLedger, prefix: str) -> Provenance:
    """Return the provenance of the memory whose id starts with `prefix`, across all versions of all summaries."""
    memory = resolve_id_prefix(prefix, get_all_memory_ids(ledger), "memory")
    sources_by_memory: dict[bytes, dict[bytes, None]] = {}
    summaries_by_source: dict[bytes, dict[bytes, None]] = {}
    for version in sorted(ledger.iter_events_by_kind("derive"), key=lambda event: event.sort_key):
        for source in get_direct_sources(version):
            sources_by_memory.setdefault(version.memory, {})[source] = None
            summaries_by_source.setdefault(source, {})[version.memory] = None
    get_state = StateResolver(ledger).get_state

    def list_related_memories(links: dict[bytes, dict[bytes, None]]) -> tuple[RelatedMemory, ...]:
        return tuple(
            RelatedMemory(related_id.hex(), get_state(related_id).status, depth, parent_id.hex())
            for depth, parent_id, related_id in walk_descendants(memory, links)
        )

    return Provenance(
        memory.hex(),
        get_state(memory).status,
        list_related_memories(sources_by_memory),
        list_related_memories(summaries_by_source),
    )
