"""Adoption: this device signs copies of the writes that a revoked device made after its revocation."""

from dataclasses import dataclass

from msgspec.structs import replace

from helix.erasure.erase import write_memory_tombstones
from helix.events.crdt.merge import MemoryState, Version
from helix.events.crdt.tombstones import WHOLE, get_affected_memories, get_tombstone_targets
from helix.events.event import QUARANTINED, RECOMPUTED, USER, Event, ForgetPayload, PinPayload
from helix.events.store.log import EventLog, LogSnapshot
from helix.events.store.writer import EventWriter
from helix.memories.change import Change
from helix.memories.writer import VersionDraft, write_forget, write_version
from helix.projections.reader import MemoryReader, get_current_version
from helix.storage.workspace import Workspace
from helix.summaries.recompute import write_summary


@dataclass(frozen=True)
class Adoption:
    """The IDs of the memories that were `adopted` and `removed` or, in a dry run, would be.

    `left` lists the memories that the revoked device forgot or erased, but that remain because `removals` was false.
    """

    adopted: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    left: tuple[str, ...] = ()


class _UnrevokedSnapshot(LogSnapshot):
    """A snapshot of `log` that treats `events`, which a revocation cut off, as valid."""

    def __init__(self, log: EventLog, events: list[Event]) -> None:
        super().__init__(log)
        self._event_ids = {event.id for event in events}
        self._tombstone_targets: dict[bytes, dict[bytes, bytes]] = {}
        for event in events:
            for memory_id, part in get_tombstone_targets(event) if event.header.kind == "erase" else ():
                self._tombstone_targets.setdefault(memory_id, {})[part] = event.id

    def is_valid(self, event: Event) -> bool:
        return event.id in self._event_ids or super().is_valid(event)

    def get_targets(self, memory: bytes) -> dict[bytes, bytes]:
        return self._tombstone_targets.get(memory, {}) | super().get_targets(memory)


class _AdoptionPlan:
    """The versions, pins and removals that the store would have if `author` had not been revoked."""

    def __init__(self, reader: MemoryReader, author: bytes) -> None:
        events = [event for event in reader.log.get_cut_off_events() if event.header.author == author]
        events.sort(key=lambda event: (event.header.seq, event.id))
        self.unrevoked_reader = MemoryReader(reader.log)
        self.unrevoked_reader.snapshot = self.unrevoked_reader.ledger = _UnrevokedSnapshot(reader.log, events)
        self._revoked_event_ids = {event.id for event in events}
        self.versions: list[Version] = []
        self.states_with_changed_pin: list[MemoryState] = []
        self.removed_ids: list[bytes] = []
        affected_ids = (memory_id for event in events for memory_id in sorted(get_affected_memories(event)))
        for memory_id in dict.fromkeys(affected_ids):
            self._compare_states(reader, reader.get_state(memory_id), self.unrevoked_reader.get_state(memory_id))
        # A header lists its sources transitively, so this orders a summary after everything that it depends on.
        self.versions.sort(key=lambda version: len(version.event.header.sources))

    def _compare_states(self, reader: MemoryReader, state: MemoryState, unrevoked: MemoryState) -> None:
        """Add to the plan the difference between a memory's actual `state` and its `unrevoked` state."""
        if unrevoked.status in ("forgotten", "erased"):
            is_erased = self.is_erased(state.memory)
            if get_current_version(state) or (is_erased and any(version.body_events for version in state.versions)):
                self.removed_ids.append(state.memory)
            return
        heads = [head for head in unrevoked.heads if head.status == "active"]
        heads += unrevoked.get_versions_by_status("quarantined")
        replaced_ids = {
            version_id
            for version in state.versions
            for version_id in version.event.header.replaces
            if reader.log.is_valid(version.event)
        }
        for version in [head for head in heads if head.event.id in self._revoked_event_ids - replaced_ids][-1:]:
            header = version.event.header
            is_duplicate_import = not header.replaces and state.status != "cut off"
            if not is_duplicate_import and not (header.flags & RECOMPUTED and state.derivation_event):
                self.versions.append(version)
        is_pin_changed = unrevoked.visible_version and unrevoked.pinned != state.pinned
        if is_pin_changed and unrevoked.pins[-1].id in self._revoked_event_ids:
            self.states_with_changed_pin.append(unrevoked)

    def is_erased(self, memory_id: bytes) -> bool:
        """Return whether a tombstone, valid or cut off, targets the whole memory."""
        return WHOLE in self.unrevoked_reader.snapshot.get_targets(memory_id)

    def get_adopted_ids(self) -> list[bytes]:
        """Return the IDs of the memories that get a version or a pin event, without duplicates."""
        memory_ids = [version.event.memory for version in self.versions]
        memory_ids += [state.memory for state in self.states_with_changed_pin]
        return list(dict.fromkeys(memory_ids))


def adopt_revoked_writes(
    workspace: Workspace, author: bytes, *, removals: bool, dry_run: bool = False
) -> Change[Adoption]:
    """Copy the last cut-off version and pin that `author` wrote to each memory. The operation is idempotent.

    Forgets and erasures are copied only with `removals`, because a thief's are indistinguishable from the owner's.
    """
    if dry_run:
        with workspace.storage.read_transaction() as reader:
            return Change(_build_adoption(_AdoptionPlan(reader, author), removals), is_committed=False)
    with workspace.storage.write_transaction() as (writer, reader):
        plan = _AdoptionPlan(reader, author)
        copy_ids: dict[bytes, bytes] = {}
        for version in plan.versions:
            if version.event.header.kind == "derive":
                writer.flush_events()
            if copy := _copy_version(workspace, writer, plan, version, copy_ids):
                copy_ids[version.event.id] = copy.id
        for state in plan.states_with_changed_pin:
            events = plan.unrevoked_reader.snapshot.get_events(state.memory)
            pin_ids = [event.id for event in events if event.header.kind == "pin"]
            writer.add_event("pin", public=PinPayload(state.pinned), memories=[state.memory], replaces=pin_ids)
        if removals:
            erased_ids = [memory_id for memory_id in plan.removed_ids if plan.is_erased(memory_id)]
            for memory_id in sorted(set(plan.removed_ids).difference(erased_ids)):
                write_forget(writer, reader.get_state(memory_id), ForgetPayload(), USER)
            write_memory_tombstones(writer, erased_ids)
    return Change(_build_adoption(plan, removals), writer.affected_memories)


def _build_adoption(plan: _AdoptionPlan, removals: bool) -> Adoption:
    adopted_ids = tuple(memory_id.hex() for memory_id in plan.get_adopted_ids())
    removed_ids = tuple(memory_id.hex() for memory_id in plan.removed_ids)
    return Adoption(adopted_ids, removed=removed_ids) if removals else Adoption(adopted_ids, left=removed_ids)


def _copy_version(
    workspace: Workspace, writer: EventWriter, plan: _AdoptionPlan, version: Version, copy_ids: dict[bytes, bytes]
) -> Event | None:
    """Write a copy of `version` and return its event. `copy_ids` maps each version copied so far to its copy.

    A summary keeps its text only if every source version, or its copy, is still the visible one.
    """
    header, draft = version.event.header, VersionDraft.from_version(plan.unrevoked_reader, version)
    flags = get_copy_flags(version)
    if header.kind == "derive":
        reader = MemoryReader(workspace.storage.log)
        visible_versions = {source.memory: reader.get_visible_version(source.memory) for source in header.sources}
        has_same_sources = all(
            (visible := visible_versions[source.memory])
            and (visible == source or visible.version == copy_ids.get(source.version))
            for source in header.sources
        )
        state = reader.get_state(version.event.memory)
        state = replace(state, heads=[*state.heads, version])  # so that the copy replaces `version`
        reused_draft = draft if has_same_sources else None
        return write_summary(workspace, writer, reader, state, version.event.public, flags=flags, draft=reused_draft)
    if draft.content.at is None:
        draft.content = replace(draft.content, at=header.time)
    return write_version(
        workspace, writer, version.event.memory, draft, flags=flags, replaces=[version.event.id, *header.replaces]
    )


def get_copy_flags(version: Version) -> int:
    """Return the header flags for a copy of `version`, which preserve its `USER` flag and its current quarantine."""
    return version.event.header.flags & USER | (QUARANTINED if version.status == "quarantined" else 0)
