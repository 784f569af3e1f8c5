"""Decisions that need a person: quarantined writes, agents' forgets, late matches of an erased subject, conflicts."""

from dataclasses import dataclass
from typing import Literal

from helix.domain.types import SHORT_ID_LENGTH, Memory
from helix.erasure.erase import write_memory_tombstones
from helix.events.crdt.merge import MemoryState, Version
from helix.events.errors import InvalidInput, NotFound
from helix.events.event import USER, Event, ForgetPayload, ReviewVerdict, Source
from helix.events.store.writer import EventWriter
from helix.memories.change import Change
from helix.memories.queries import build_version_row, find_memory_state, is_accessible, to_memory, to_memory_fields
from helix.memories.writer import write_forget
from helix.operations.edit import copy_version_to_head
from helix.projections.memories import ReadFilter
from helix.projections.reader import MemoryReader, get_forgets_to_review
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace

ReviewKind = Literal["quarantined", "forget", "subject", "conflict"]


@dataclass(frozen=True, kw_only=True)
class Pending(Memory):
    """A memory that needs a person's decision, with the `reason`. In a conflict, `rivals` are the other versions.

    | `kind` | `approve` | `reject` |
    |---|---|---|
    | quarantined | Makes it visible | Hides it permanently |
    | forget | Lets the forget expire | Restores it |
    | subject | Erases it | Restores it |
    | conflict | Keeps the visible version, or `keep=` | Applies the latest conflicting version or forget |
    """

    kind: ReviewKind
    reason: str
    rivals: tuple[Memory, ...] = ()


def _find_pending_decision(reader: MemoryReader, state: MemoryState) -> tuple[ReviewKind, Version, str] | None:
    """Return the kind, the version and the reason of the memory's first pending decision, or None."""
    forgets = get_forgets_to_review(state)
    if quarantined := state.get_versions_by_status("quarantined"):
        return (
            "quarantined",
            quarantined[-1],
            reader.get_content(quarantined[-1]).suspicion or "flagged as a possible prompt injection",
        )
    if state.visible_version and reader.get_conflicting_versions(state):
        return "conflict", state.visible_version, "edited on two devices at once"
    if state.visible_version and forgets:
        return "conflict", state.visible_version, "forgotten on one device while another edited it"
    if forgets:
        hidden_version = [version for forget in forgets for version in forget.hidden_versions if version.body_events][
            -1
        ]
        if any(forget.event.public.tombstone for forget in forgets):
            return "subject", hidden_version, "it mentions a person who was erased on another device"
        return "forget", hidden_version, "an agent asked to forget it"
    return None


def list_pending_reviews(storage: Storage, read_filter: ReadFilter) -> list[Pending]:
    """Return the memories within `read_filter` that need a decision, oldest first."""
    reviews = []
    with storage.read_transaction() as reader:
        for state in map(reader.get_state, storage.index.states.get_ids_with_due_task("review")):
            if is_accessible(reader, state, read_filter) and (decision := _find_pending_decision(reader, state)):
                kind, version, reason = decision
                conflicting_memories = tuple(
                    to_memory(build_version_row(reader, conflicting_version), "rival")
                    for conflicting_version in reader.get_conflicting_versions(state)
                )
                fields = to_memory_fields(build_version_row(reader, version), version.status)
                reviews.append(Pending(**fields, kind=kind, reason=reason, rivals=conflicting_memories))
    return sorted(reviews, key=lambda pending: pending.written)


def resolve_review(
    workspace: Workspace, memory_id: str, approved: bool, read_filter: ReadFilter, keep: str | None = None
) -> Change[None]:
    """Approve or reject a memory's first pending decision. In a conflict, `keep` can be a version's id prefix."""
    with workspace.storage.write_transaction() as (writer, reader):
        state = find_memory_state(workspace.storage, reader, memory_id, read_filter)
        if (decision := _find_pending_decision(reader, state)) is None:
            short_id = state.memory.hex()[:SHORT_ID_LENGTH]
            raise NotFound(f"memory {short_id} has no pending review; see `helix review`")
        kind, version, _ = decision
        if keep is not None and kind != "conflict":
            raise InvalidInput("`keep` applies only to a conflict; approve this memory without naming a version")
        if kind == "quarantined":
            _write_verdict(writer, version.event, approved)
        elif kind == "conflict":
            _resolve_conflict(workspace, writer, reader, state, approved, keep)
        elif kind == "subject" and approved:
            write_memory_tombstones(writer, [state.memory])
        else:
            for forget in get_forgets_to_review(state):
                _write_verdict(writer, forget.event, approved)
    return Change(None, writer.affected_memories)


def _write_verdict(writer: EventWriter, event: Event, approved: bool) -> None:
    """Write a `review` event that approves or rejects `event`."""
    sources = [Source(event.memory, event.id), *event.header.sources]
    writer.add_event("review", public=ReviewVerdict(approved), memories=[event.memory], sources=sources, flags=USER)


def _resolve_conflict(
    workspace: Workspace,
    writer: EventWriter,
    reader: MemoryReader,
    state: MemoryState,
    approved: bool,
    keep: str | None,
) -> None:
    """Make the selected version the only head, or forget the memory if a rejection leaves no version to select."""
    assert state.visible_version is not None
    conflicting_versions = reader.get_conflicting_versions(state)
    if keep is not None:
        prefix = keep.strip().lower()
        candidates = (*state.concurrent_versions, state.visible_version)
        selected_versions = [version for version in candidates if version.event.id.hex().startswith(prefix)]
        if len(selected_versions) != 1:
            raise NotFound("`keep` must match exactly one of the versions in conflict; `helix review` prints their ids")
    else:
        selected_versions = [state.visible_version] if approved else conflicting_versions
    if selected_versions:
        copy_version_to_head(workspace, writer, reader, state, selected_versions[-1], USER)
    else:
        write_forget(writer, state, ForgetPayload(), USER)
