"""Migration of a home's memories when it becomes a new device of another store, or of the store that revoked it."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from helix.domain.import_ids import convert_import_id
from helix.erasure.erase import write_memory_tombstones
from helix.erasure.subjects.pending_matches import MIGRATED_POSITION_KEY
from helix.events.bodies import Content
from helix.events.crdt.merge import MemoryState, Version
from helix.events.crdt.tombstones import WHOLE
from helix.events.crypto.keys import RecoveryKey
from helix.events.event import MEMBERSHIP_KINDS, QUARANTINED, USER, VERSION_KINDS, Derivation, ForgetPayload, PinPayload
from helix.events.placeholders import find_placeholders, get_placeholder_kind, unmask_text
from helix.events.store.append import append_events
from helix.events.store.enrollment import share_content_keys
from helix.events.store.log import EventLog
from helix.events.store.writer import EventWriter
from helix.maintenance.runner import run_operation
from helix.masking.masker import Masker
from helix.masking.originals import get_originals
from helix.memories.writer import VersionDraft, mask_contents, write_version
from helix.privacy.policy import Policy
from helix.projections.reader import MemoryReader
from helix.projections.states import compute_duplicate_key
from helix.remasking.rewrite import map_content_strings
from helix.replication.adoption import adopt_revoked_writes, get_copy_flags
from helix.storage.policy_resolver import load_stored_policy
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace
from helix.summaries.recompute import write_summary
from helix.summaries.topics import Topic, find_scoped_topic

_MEMORY_BATCH_SIZE = 512
_EVENT_BATCH_SIZE = 2048
# A memory's versions are written in this order, so that the same version is visible in the new store.
_WRITE_ORDER_BY_STATUS = {"replaced": 0, "forgotten": 1, "active": 2, "quarantined": 3}


@dataclass(repr=False)
class _MigrationItem:
    """A memory of the old store, its `versions` to migrate, and their `drafts` with the new store's placeholders."""

    state: MemoryState
    versions: list[Version]
    drafts: list[VersionDraft]
    new_memory_id: bytes


def migrate_memories(old_workspace: Workspace, new_workspace: Workspace, recovery: RecoveryKey) -> list[str]:
    """Copy the memories of `old_workspace` to `new_workspace`, and return the messages for the user."""
    old_storage, new_log = old_workspace.storage, new_workspace.storage.log
    new_workspace.models.save_embedder_name(old_workspace.models.get_embedder_name())
    new_log.set_local_value(MIGRATED_POSITION_KEY, sys.maxsize)
    if old_storage.log.store_id == new_log.store_id:
        messages = _copy_same_store_events(old_storage, new_workspace, recovery)
    else:
        messages = _copy_memories(old_storage, new_workspace)
    new_log.set_local_value(MIGRATED_POSITION_KEY, new_log.get_end_position().position)
    return messages


def _copy_memories(old_storage: Storage, new_workspace: Workspace) -> list[str]:
    """Write the memories of another store as new events, and return the messages for the user."""
    migrator = _MemoryMigrator(old_storage, new_workspace)
    migrator.run_migration()
    messages = []
    if migrator.migrated_count:
        messages.append(f"memories migrated to the joined store: {migrator.migrated_count:,}")
    if migrator.skipped_count:
        messages.append(f"imported memories skipped, as the joined store had removed them: {migrator.skipped_count:,}")
    if load_stored_policy(old_storage.log) not in (Policy(), load_stored_policy(new_workspace.storage.log)):
        messages.append("the joined store's policy replaces this home's policy; see `helix policy`")
    return messages + [
        f"{location} contains the old store and is no longer linked" for location in old_storage.links.list_locations()
    ]


def _copy_same_store_events(old_storage: Storage, new_workspace: Workspace, recovery: RecoveryKey) -> list[str]:
    """Copy a revoked device's log, vault and links, adopt its cut-off writes, and return the messages for the user."""
    new_storage, old_log, old_vault = new_workspace.storage, old_storage.log, old_storage.vault
    append_events(new_storage.log, old_log.get_events_by_kind(*MEMBERSHIP_KINDS))
    for start in range(0, old_log.get_end_position().position, _EVENT_BATCH_SIZE):
        append_events(new_storage.log, old_log.get_events_after(start, _EVENT_BATCH_SIZE))
    share_content_keys(new_storage.log, recovery)
    new_storage.vault.save_originals(old_vault.get_originals(old_vault.get_first_seen_times()))
    for location in old_storage.links.list_locations():
        new_storage.links.save_location(location)
    adopt_writes = partial(adopt_revoked_writes, new_workspace, old_log.keys.id, removals=False)
    adoption = run_operation(new_workspace, adopt_writes)
    messages = []
    if adoption.adopted:
        messages.append(f"memories written since the revocation, now adopted: {len(adoption.adopted):,}")
    if adoption.left:
        messages.append(
            f"memories removed on this device since the revocation, but still in the store: {len(adoption.left):,}; "
            f"if you removed them, run `helix devices adopt {old_storage.device_id} --removals`"
        )
    return messages


def _iter_memory_ids_in_log_order(log: EventLog) -> Iterator[bytes]:
    for start in range(0, log.get_end_position().position, _EVENT_BATCH_SIZE):
        for event in log.get_events_after(start, _EVENT_BATCH_SIZE):
            if event.header.kind in VERSION_KINDS:
                yield event.memory


class _MemoryMigrator:
    """Rewrites the memories of one store under the keys and the policy of another."""

    def __init__(self, old_storage: Storage, new_workspace: Workspace) -> None:
        self._old_storage = old_storage
        self._new_workspace = new_workspace
        self._new_storage = new_workspace.storage
        new_policy = load_stored_policy(self._new_storage.log)
        self._masker = Masker(new_workspace, new_policy)
        self._has_same_policy = load_stored_policy(old_storage.log) == new_policy
        self._new_ids_by_old_id: dict[bytes, bytes] = {}
        self._unchanged_ids: set[bytes] = set()  # old IDs of the memories whose visible text is the same in both stores
        self._erased_ids: list[bytes] = []
        self.migrated_count = self.skipped_count = 0

    def run_migration(self) -> None:
        """Write the plain memories in batches, and then the summaries and the tombstones."""
        memory_ids = list(dict.fromkeys(_iter_memory_ids_in_log_order(self._old_storage.log)))
        summaries: list[_MigrationItem] = []
        for start in range(0, len(memory_ids), _MEMORY_BATCH_SIZE):
            items = self._prepare_items(memory_ids[start : start + _MEMORY_BATCH_SIZE])
            summaries += [item for item in items if item.state.derivation_event and item.state.visible_version]
            with self._new_storage.write_transaction() as (writer, reader):
                for item in items:
                    if not any(version.event.header.kind == "derive" for version in item.state.versions):
                        self._write_memory(writer, reader, item)
        # A header lists its sources transitively, so this orders a summary after the summaries that it depends on.
        summaries.sort(key=lambda item: len(item.versions[-1].event.header.sources))
        with self._new_storage.write_transaction() as (writer, _):
            for item in summaries:
                self._write_summary(writer, item)
                writer.flush_events()
            write_memory_tombstones(writer, self._erased_ids)

    def _prepare_items(self, memory_ids: Sequence[bytes]) -> list[_MigrationItem]:
        """Read `memory_ids` from the old store, and mask their drafts again if the new store's policy differs."""
        items = []
        hashing_keys = self._old_storage.log.hashing_key, self._new_storage.log.hashing_key
        with self._old_storage.read_transaction() as reader:
            reader.snapshot.prefetch_memories(memory_ids)
            for state in map(reader.get_state, memory_ids):
                versions = _select_versions(state)
                drafts = [self._build_rekeyed_draft(reader, version) for version in versions]
                # An erased memory may have been imported. If it was not, its converted ID is never used again.
                is_imported = not drafts or any(draft.content.imported for draft in drafts)
                new_memory_id = convert_import_id(state.memory, *hashing_keys) if is_imported else state.memory
                items.append(_MigrationItem(state, versions, drafts, new_memory_id))
        if not self._has_same_policy:
            drafts = [draft for item in items for draft in item.drafts]
            masked_drafts = mask_contents(self._masker, [draft.content for draft in drafts])
            for draft, masked in zip(drafts, masked_drafts, strict=True):
                draft.content = masked.content
                draft.originals |= masked.originals
        return items

    def _build_rekeyed_draft(self, reader: MemoryReader, version: Version) -> VersionDraft:
        """Return a draft of `version` with the new store's placeholders and the remainder of its ttl.

        A placeholder whose original is not on this device is left unchanged.
        """
        draft = VersionDraft.from_version(reader, version)
        content, write_time = draft.content, version.event.header.time
        originals = get_originals(self._old_storage, content.list_placeholders(), include_vault=True) | draft.originals
        new_placeholders = self._map_placeholders(originals)
        elapsed_seconds = max(0, self._new_storage.log.get_time_microseconds() - write_time) / 1e6
        content = replace(
            map_content_strings(content, partial(unmask_text, originals=new_placeholders)),
            at=write_time if content.at is None else content.at,
            ttl=content.ttl and max(1.0, content.ttl - elapsed_seconds),
        )
        new_originals = {new_placeholders[placeholder]: value for placeholder, value in originals.items()}
        return VersionDraft(content, new_originals, draft.detector_version)

    def _map_placeholders(self, originals: dict[str, str]) -> dict[str, str]:
        """Map each old placeholder in `originals` to the new store's placeholder for the same value."""
        return {
            placeholder: self._masker.make_placeholder(get_placeholder_kind(placeholder), value)
            for placeholder, value in originals.items()
        }

    def _write_memory(self, writer: EventWriter, reader: MemoryReader, item: _MigrationItem) -> None:
        """Write a memory that is not a summary, or merge it with its counterpart in the new store."""
        old_state, new_state = item.state, reader.get_state(item.new_memory_id)
        is_known = bool(new_state.versions or new_state.forgets or reader.snapshot.get_targets(item.new_memory_id))
        if not item.drafts:
            if old_state.status == "erased" and not is_known:  # so that a repeated import does not restore it
                self._erased_ids.append(item.new_memory_id)
            return
        if not is_known and len(item.drafts) == 1 and old_state.visible_version and not item.drafts[0].content.imported:
            new_state = self._find_duplicate(reader, item.drafts[0].content) or new_state
            is_known = new_state.visible_version is not None
        self._new_ids_by_old_id[old_state.memory] = new_state.memory
        if not is_known:
            self._write_versions(writer, item, zip(item.versions, item.drafts, strict=True), [])
        elif new_state.visible_version is None and (
            new_state.forgets or new_state.status == "erased" or WHOLE in reader.snapshot.get_targets(new_state.memory)
        ):
            self.skipped_count += old_state.visible_version is not None
            return
        elif old_state.visible_version:
            draft = item.drafts[item.versions.index(old_state.visible_version)]
            if new_state.visible_version is None or not (
                draft.content.imported or draft.content.text == reader.get_content(new_state.visible_version).text
            ):
                # An edit of an item that both stores imported. It conflicts with any edit in the new store.
                initial_ids = [version.event.id for version in new_state.versions if not version.event.header.replaces]
                self._write_versions(writer, item, [(old_state.visible_version, draft)], initial_ids)
            elif draft.content.text == reader.get_content(new_state.visible_version).text:
                self._unchanged_ids.add(old_state.memory)
        self._finish_memory(writer, old_state, new_state)

    def _find_duplicate(self, reader: MemoryReader, content: Content) -> MemoryState | None:
        """Return a visible memory of the new store with the text of `content`, all its tags, and no ttl."""
        duplicate_key = compute_duplicate_key(content)
        candidate_ids = self._new_storage.index.states.get_ids_by_duplicate_key(duplicate_key) if duplicate_key else ()
        for state in map(reader.get_state, candidate_ids):
            stored = state.visible_version and reader.get_content(state.visible_version)
            if stored and stored.text == content.text and set(content.tags) <= set(stored.tags) and stored.ttl is None:
                return state
        return None

    def _write_versions(
        self,
        writer: EventWriter,
        item: _MigrationItem,
        version_drafts: Iterable[tuple[Version, VersionDraft]],
        replaced_ids: list[bytes],
    ) -> None:
        """Write `version_drafts` as successive edits of `replaced_ids`, and a forget if `item` was forgotten."""
        written_ids = []
        for version, draft in version_drafts:
            flags = get_copy_flags(version)
            event = write_version(
                self._new_workspace, writer, item.new_memory_id, draft, flags=flags, replaces=replaced_ids
            )
            if not flags & QUARANTINED:
                written_ids.append(event.id)
                replaced_ids = [event.id]
        if item.state.visible_version:
            self._unchanged_ids.add(item.state.memory)
        elif item.state.forgets:
            flags = USER if any(forget.is_final for forget in item.state.forgets) else 0
            writer.add_event(
                "forget", public=ForgetPayload(), memories=[item.new_memory_id], replaces=written_ids, flags=flags
            )

    def _write_summary(self, writer: EventWriter, item: _MigrationItem) -> None:
        """Write a summary unless the new store has it. Its text is reused only if every source is unchanged."""
        event, [draft] = item.versions[0].event, item.drafts
        new_ids = self._new_ids_by_old_id
        reader = MemoryReader(self._new_storage.log)
        new_state = reader.get_state(item.new_memory_id)
        source_ids = tuple(dict.fromkeys(new_ids[old_id] for old_id in event.public.asked if old_id in new_ids))
        has_same_sources = all(source.memory in self._unchanged_ids for source in event.header.sources)
        cited_ids = tuple(new_ids.get(old_id, old_id) for old_id in draft.content.cites)
        draft.content = replace(draft.content, cites=cited_ids)
        if not new_state.versions and write_summary(
            self._new_workspace,
            writer,
            reader,
            new_state,
            Derivation(event.public.method, source_ids),
            flags=event.header.flags & USER,
            draft=draft if has_same_sources else None,
            topic=self._translate_topic(item.state),
        ):
            new_ids[item.state.memory] = item.new_memory_id
            if has_same_sources:
                self._unchanged_ids.add(item.state.memory)
            self._finish_memory(writer, item.state, new_state)

    def _translate_topic(self, summary: MemoryState) -> Topic | None:
        """Return the topic of `summary` with the new store's placeholders, or None if it has no topic."""
        with self._old_storage.read_transaction() as reader:
            if (scoped_topic := find_scoped_topic(reader, summary)) is None:
                return None
        kind, key = scoped_topic.topic
        originals = get_originals(self._old_storage, find_placeholders(key), include_vault=True)
        return Topic(kind, unmask_text(key, self._map_placeholders(originals)))

    def _finish_memory(self, writer: EventWriter, old_state: MemoryState, new_state: MemoryState) -> None:
        """Count the memory if it was visible, and copy its pin."""
        self.migrated_count += old_state.visible_version is not None
        if old_state.pinned and not new_state.pinned:
            pin_ids = [pin.id for pin in new_state.pins]
            writer.add_event("pin", public=PinPayload(True), memories=[new_state.memory], replaces=pin_ids)


def _select_versions(state: MemoryState) -> list[Version]:
    """Return the versions to migrate, in write order. Of a visible summary, only the visible version is migrated."""
    if state.status not in _WRITE_ORDER_BY_STATUS:
        return []
    if state.derivation_event and state.visible_version:
        return [state.visible_version]
    versions = (
        version for version in state.versions if version.body_events and version.status in _WRITE_ORDER_BY_STATUS
    )
    return sorted(versions, key=lambda version: _WRITE_ORDER_BY_STATUS[version.status])
