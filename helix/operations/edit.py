"""Editing, pinning, forgetting and restoring memories."""

from collections.abc import Iterable

from msgspec.structs import replace

from helix.domain.types import SHORT_ID_LENGTH, Memory
from helix.domain.validation import get_origin_flag, validate_text
from helix.events.crdt.merge import MemoryState, Version
from helix.events.errors import InvalidInput, NotFound
from helix.events.event import USER, ForgetPayload, PinPayload
from helix.events.store.writer import EventWriter
from helix.masking.masker import Masker
from helix.memories.change import Change
from helix.memories.duplicates import find_duplicates
from helix.memories.queries import (
    build_not_visible_error,
    build_version_row,
    find_memory_state,
    get_visible_version,
    to_memory,
)
from helix.memories.trust import apply_quarantine, apply_source_trust, get_initial_status
from helix.memories.writer import VersionDraft, mask_contents, screen_content, write_forget, write_next_version
from helix.projections.memories import MemoryRow, ReadFilter
from helix.projections.reader import MemoryReader, get_current_version
from helix.storage.model_provider import check_embedder
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace
from helix.summaries.recompute import write_summary


def edit_memory(
    workspace: Workspace, memory_id: str, text: str, origin: str, read_filter: ReadFilter
) -> Change[Memory]:
    """Write `text` as a memory's next version, and return it. The previous version stays in the history."""
    storage = workspace.storage
    flags = get_origin_flag(origin)
    with storage.read_transaction() as reader:
        _, visible_version = get_visible_version(storage, reader, memory_id, read_filter)
        old_content = reader.get_content(visible_version)
    check_embedder(workspace.models.get_embedder())
    [draft] = mask_contents(Masker(workspace), [screen_content(replace(old_content, text=validate_text(text)), text)])
    draft.content = replace(
        draft.content, scope=old_content.scope, audience=old_content.audience, imported=False, cites=()
    )
    flags = apply_quarantine(flags, draft.content)
    with storage.write_transaction() as (writer, reader):
        state, visible_version = get_visible_version(storage, reader, memory_id, read_filter)
        draft.originals = reader.get_originals(visible_version.body_events[-1]) | draft.originals
        sources = (reader.get_state(source.memory).visible_version for source in visible_version.event.header.sources)
        flags = apply_source_trust(flags, (bool(source and source.event.header.flags & USER) for source in sources))
        new_version = write_next_version(workspace, writer, state, visible_version.event, draft, flags, method="edit")
    memory = to_memory(MemoryRow.from_version(new_version, draft.content, state.pinned), get_initial_status(flags))
    return Change(memory, writer.affected_memories)


def pin_memory(storage: Storage, memory_id: str, pinned: bool, read_filter: ReadFilter) -> Change[str]:
    """Pin or unpin a memory, and return its full id. A pin is not a version, so it never conflicts with an edit."""
    with storage.write_transaction() as (writer, reader):
        state, _ = get_visible_version(storage, reader, memory_id, read_filter)
        if state.pinned != pinned:
            replaced_ids = [pin.id for pin in state.pins]
            writer.add_event("pin", public=PinPayload(bool(pinned)), memories=[state.memory], replaces=replaced_ids)
    return Change(state.memory.hex(), writer.affected_memories)


def forget_memories(
    storage: Storage, ids: Iterable[str], origin: str, read_filter: ReadFilter, *, include_duplicates: bool = False
) -> Change[list[str]]:
    """Hide the memories `ids` in one transaction, and return the full ids of all that were hidden."""
    flags = get_origin_flag(origin)
    with storage.write_transaction() as (writer, reader):
        requested_states = (find_memory_state(storage, reader, memory_id, read_filter) for memory_id in ids)
        states = {state.memory: state for state in requested_states}
        for state in states.values():
            if not _can_forget(state, flags):
                raise build_not_visible_error(state)
        if include_duplicates:
            duplicates = find_duplicates(storage, reader, states.values())
            states |= {duplicate.memory: duplicate for duplicate in duplicates if _can_forget(duplicate, flags)}
        for state in states.values():
            write_forget(writer, state, ForgetPayload(), flags)
    return Change([memory_id.hex() for memory_id in states])


def _can_forget(state: MemoryState, flags: int) -> bool:
    """Return whether a caller with the origin `flags` may forget the memory.

    An agent can forget only a visible memory. A user can also forget a quarantined or stale one, and make an agent's
    forget final.
    """
    if state.visible_version:
        return True
    is_forget_pending = state.status == "forgotten" and not any(forget.is_final for forget in state.forgets)
    return bool(flags & USER and (get_current_version(state) or is_forget_pending or state.status == "stale"))


def _find_restorable_version(state: MemoryState) -> Version | None:
    """Return the latest forgotten version that no other forgotten version replaces, or None."""
    forgotten_versions = state.get_versions_by_status("forgotten")
    replaced_ids = {event_id for version in forgotten_versions for event_id in version.event.header.replaces}
    return next((version for version in reversed(forgotten_versions) if version.event.id not in replaced_ids), None)


def list_forgotten_memories(storage: Storage, read_filter: ReadFilter) -> list[Memory]:
    """Return the memories that can still be restored, the most recently forgotten last."""
    with storage.read_transaction() as reader:
        memory_ids = storage.index.states.get_ids_by_status("forgotten")
        reader.snapshot.prefetch_memories(memory_ids)
        states = [reader.get_state(memory_id) for memory_id in memory_ids]
        states.sort(key=lambda state: [forget.event.sort_key for forget in state.forgets[-1:]])
        rows = (build_version_row(reader, version) for version in map(_find_restorable_version, states) if version)
        return [to_memory(row, "forgotten") for row in rows if read_filter.matches_scope_and_audience(row.content)]


def restore_memory(workspace: Workspace, memory_id: str, origin: str, read_filter: ReadFilter) -> Change[str]:
    """Restore a forgotten memory as a new version, which the forget's expiry does not erase. Return its full id."""
    flags = get_origin_flag(origin)
    with workspace.storage.write_transaction() as (writer, reader):
        state = find_memory_state(workspace.storage, reader, memory_id, read_filter)
        short_id = state.memory.hex()[:SHORT_ID_LENGTH]
        if state.visible_version:
            raise InvalidInput(f"memory {short_id} is not forgotten, so there is nothing to restore")
        if (version := _find_restorable_version(state)) is None:
            raise NotFound(f"memory {short_id} has no version left to restore")
        copy_version_to_head(workspace, writer, reader, state, version, flags)
    return Change(state.memory.hex(), writer.affected_memories)


def copy_version_to_head(
    workspace: Workspace, writer: EventWriter, reader: MemoryReader, state: MemoryState, version: Version, flags: int
) -> None:
    """Write a copy of `version` as the memory's only head. It has USER only if both `version` and `flags` have it.

    A summary whose sources have changed is recomputed instead. Raise `NotFound` if none of them is visible.
    """
    if all(reader.get_visible_version(source.memory) == source for source in version.event.header.sources):
        draft = VersionDraft.from_version(reader, version)
        write_next_version(workspace, writer, state, version.event, draft, flags & version.event.header.flags)
    elif not write_summary(workspace, writer, reader, state, version.event.public, flags=0):
        short_id = state.memory.hex()[:SHORT_ID_LENGTH]
        raise NotFound(f"memory {short_id} is a summary whose sources are no longer visible; restore them first")
