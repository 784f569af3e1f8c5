"""The write path for notes: validate, screen, mask, and only then store."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from msgspec.structs import replace

from helix.domain.import_ids import derive_import_id
from helix.domain.types import Memory, Note
from helix.domain.validation import build_unmasked_content, get_origin_flag
from helix.events.bodies import Content
from helix.events.crdt.merge import MemoryState, Version
from helix.events.errors import Blocked, InvalidInput
from helix.events.event import QUARANTINED, USER
from helix.events.store.writer import EventWriter
from helix.masking.masker import Masker
from helix.memories.change import Change
from helix.memories.queries import to_memory
from helix.memories.trust import apply_quarantine, get_initial_status
from helix.memories.writer import VersionDraft, mask_contents, screen_content, write_next_version, write_version
from helix.privacy.policy import Policy
from helix.projections.memories import MemoryRow
from helix.projections.reader import MemoryReader, get_current_version
from helix.projections.states import compute_duplicate_key
from helix.storage.model_provider import check_embedder
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace

# Batches are bounded because a transaction blocks other writers, and a detector call keeps its texts in memory.
_NOTE_BATCH_SIZE = 512
_MAX_BATCH_CHARACTERS = 500_000

WriteOutcome = Literal["added", "changed", "unchanged", "removed"]


@dataclass(frozen=True)
class WriteResult:
    """The outcome for one note. It is "removed", with no text, if the note's identity was forgotten or erased."""

    outcome: WriteOutcome
    memory: Memory


@dataclass(repr=False)
class PendingNote:
    """A validated note that is not yet stored. `result` is set once it is written or turns out to need no write."""

    index: int
    note: Note
    content: Content  # unmasked
    memory_id: bytes | None
    draft: VersionDraft | None = None
    result: WriteResult | None = None


def get_imported_memory_id(storage: Storage, identity: str) -> bytes:
    """Return the memory id for another system's item `identity`. It is the same on every device."""
    return derive_import_id(storage.log.hashing_key, identity)


@contextmanager
def _attach_index_to_error(index: int) -> Iterator[None]:
    """Record on an error that the note at `index` of the batch caused it."""
    try:
        yield
    except (InvalidInput, Blocked) as error:
        error.index = index
        raise


def prepare_notes(
    storage: Storage, notes: Iterable[Note], confine_note: Callable[[Note], Note] = lambda note: note
) -> list[PendingNote]:
    """Validate every note. `confine_note` checks or sets its scope. The error for a refused note has its `index`."""
    items = []
    for index, note in enumerate(notes):
        with _attach_index_to_error(index):
            note = confine_note(note)
            content = build_unmasked_content(note)
        memory_id = None if note.identity is None else get_imported_memory_id(storage, note.identity)
        items.append(PendingNote(index, note, content, memory_id))
    return items


def iter_write_operations(
    workspace: Workspace, items: list[PendingNote], *, trust_user: bool = True, policy: Policy | None = None
) -> Iterator[Callable[[], Change[None]]]:
    """Yield the operations that store `items` in order. Run each one before taking the next.

    The first masks every note, so none is stored if one is blocked or a model cannot run. Each further one is a
    transaction. Without `trust_user`, a user's note that the injection screen flags is quarantined like an agent's.
    """
    masker = Masker(workspace, policy)
    yield partial(_mask_notes, workspace, masker, items)
    for batch in _split_into_batches([item for item in items if item.result is None]):
        yield partial(_write_batch, workspace, masker, batch, trust_user)


def get_write_results(items: list[PendingNote]) -> list[WriteResult]:
    """Return the result of each item, once the operations of `iter_write_operations` have run."""
    return [item.result for item in items if item.result]


def _mask_notes(workspace: Workspace, masker: Masker, items: list[PendingNote]) -> Change[None]:
    """Set the `result` of each item that needs no write, and the `draft` of every other."""
    storage = workspace.storage
    for batch in _split_into_batches([item for item in items if item.memory_id]):
        with storage.read_transaction() as reader:
            reader.snapshot.prefetch_memories(item.memory_id for item in batch if item.memory_id)
            for item in batch:
                item.result = _find_existing_result(reader, masker, item)
    if new_items := [item for item in items if item.result is None]:
        with storage.log.db.read_transaction():
            embedder = workspace.models.get_embedder()
            masker.load_policy()
        check_embedder(embedder)
        for batch in _split_into_batches(new_items):
            _mask_batch(masker, batch)
    return Change(None, is_committed=False)


def _mask_batch(masker: Masker, batch: list[PendingNote]) -> None:
    """Screen and mask `batch`, and set each item's `draft`."""
    contents = [screen_content(item.content, item.note.text) for item in batch]
    try:
        drafts = mask_contents(masker, contents)
    except Blocked:
        for item, content in zip(batch, contents, strict=True):  # find which note was blocked
            with _attach_index_to_error(item.index):
                mask_contents(masker, [content])
        raise
    for item, draft in zip(batch, drafts, strict=True):
        item.draft = draft


def _split_into_batches(items: Sequence[PendingNote]) -> Iterator[list[PendingNote]]:
    batch: list[PendingNote] = []
    character_count = 0
    for item in items:
        batch.append(item)
        character_count += len(item.content.text)
        if len(batch) >= _NOTE_BATCH_SIZE or character_count >= _MAX_BATCH_CHARACTERS:
            yield batch
            batch, character_count = [], 0
    if batch:
        yield batch


def _find_existing_result(reader: MemoryReader, masker: Masker, item: PendingNote) -> WriteResult | None:
    """Return the result for a note with an identity if it is unchanged or removed, or None if it must be written."""
    assert item.memory_id is not None
    state = reader.get_state(item.memory_id)
    if not state.versions and not state.forgets and not reader.snapshot.get_targets(item.memory_id):
        return None
    version = get_current_version(state)
    if version is None:
        if (
            state.status in ("cut off", "waiting")
            and not state.forgets
            and not reader.snapshot.get_targets(item.memory_id)
        ):
            return None  # its body may never arrive, and importing it again is harmless
        empty_row = MemoryRow(0, item.memory_id, b"", 0, False, False, (), Content(""))
        return WriteResult("removed", to_memory(empty_row, state.status))
    # Compare with the last imported version, so that a later edit is kept until the source item itself changes.
    imported_versions = [
        candidate
        for candidate in state.versions
        if candidate.body_events and candidate.status != "cut off" and reader.get_content(candidate).imported
    ]
    if imported_versions:
        imported_text = reader.get_content(imported_versions[-1]).text
        if not masker.matches_masked_text(item.content.text, imported_text):
            return None
    return _build_unchanged_result(state, version, reader.get_content(version))


def _build_unchanged_result(state: MemoryState, version: Version, content: Content) -> WriteResult:
    row = MemoryRow.from_version(version.event, content, state.pinned)
    return WriteResult("unchanged", to_memory(row, state.status))


def _write_batch(workspace: Workspace, masker: Masker, batch: list[PendingNote], trust_user: bool) -> Change[None]:
    """Write the drafts of `batch` in one transaction, and set each item's `result`."""
    storage = workspace.storage
    results = []
    with storage.write_transaction() as (writer, reader):
        written_ids: dict[bytes | int, bytes] = {}  # memory ids of this transaction, by id or duplicate key
        for item in batch:
            assert item.draft is not None
            key = item.memory_id or compute_duplicate_key(item.draft.content)
            if key in written_ids:
                writer.flush_events()
                reader = MemoryReader(storage.log)
            flags = apply_quarantine(get_origin_flag(item.note.origin), item.draft.content, trust_user=trust_user)
            if item.memory_id:
                result = _find_existing_result(reader, masker, item) or _write_imported_note(
                    workspace, writer, reader, item.memory_id, item.draft, flags
                )
            else:
                stored_ids = storage.index.states.get_ids_by_duplicate_key(key) if isinstance(key, int) and key else []
                candidate_ids = [written_ids[key]] if key in written_ids else stored_ids
                result = _write_deduplicated_note(workspace, writer, reader, candidate_ids, item.draft, flags)
            if key:
                written_ids[key] = bytes.fromhex(result.memory.id)
            results.append(result)
    for item, result in zip(batch, results, strict=True):
        item.result, item.draft = result, None
    return Change(None, writer.affected_memories)


def _write_imported_note(
    workspace: Workspace, writer: EventWriter, reader: MemoryReader, memory_id: bytes, draft: VersionDraft, flags: int
) -> WriteResult:
    """Add the memory `memory_id`, or write its next version, which keeps its scope and audience."""
    state = reader.get_state(memory_id)
    if (current_version := get_current_version(state)) is None:
        return _add_memory(workspace, writer, memory_id, draft, flags)
    old_content = reader.get_content(current_version)
    draft.content = replace(draft.content, scope=old_content.scope, audience=old_content.audience)
    return _update_memory(workspace, writer, state, draft, flags)


def _write_deduplicated_note(
    workspace: Workspace,
    writer: EventWriter,
    reader: MemoryReader,
    candidate_ids: list[bytes],
    draft: VersionDraft,
    flags: int,
) -> WriteResult:
    """Add `draft` as a memory, or merge its tags, ttl and origin into its duplicate among `candidate_ids`."""
    new_content = draft.content
    for state in map(reader.get_state, candidate_ids):
        if (current_version := get_current_version(state)) is None:
            continue
        old_content = reader.get_content(current_version)
        if compute_duplicate_key(old_content) != compute_duplicate_key(new_content):
            continue
        is_by_user = current_version.event.header.flags & USER
        tags = tuple(dict.fromkeys(old_content.tags + new_content.tags))
        # Keep the longer ttl: a repeated note must not make a permanent memory expire.
        ttl = None if old_content.ttl is None or new_content.ttl is None else max(old_content.ttl, new_content.ttl)
        has_changes = tags != old_content.tags or old_content.ttl is not None or (flags & USER and not is_by_user)
        if not has_changes or (flags & QUARANTINED and state.visible_version) or (is_by_user and not flags & USER):
            return _build_unchanged_result(state, current_version, old_content)
        draft.content = replace(old_content, tags=tags, ttl=ttl, suspicion=new_content.suspicion)
        return _update_memory(workspace, writer, state, draft, flags)
    return _add_memory(workspace, writer, workspace.storage.environment.random(16), draft, flags)


def _add_memory(
    workspace: Workspace, writer: EventWriter, memory_id: bytes, draft: VersionDraft, flags: int
) -> WriteResult:
    version = write_version(workspace, writer, memory_id, draft, flags=flags)
    return WriteResult("added", to_memory(MemoryRow.from_version(version, draft.content), get_initial_status(flags)))


def _update_memory(
    workspace: Workspace, writer: EventWriter, state: MemoryState, draft: VersionDraft, flags: int
) -> WriteResult:
    current_version = get_current_version(state)
    assert current_version is not None
    version = write_next_version(workspace, writer, state, current_version.event, draft, flags)
    row = MemoryRow.from_version(version, draft.content, state.pinned)
    return WriteResult("changed", to_memory(row, get_initial_status(flags)))
