"""Batch re-masking: new bodies are computed outside any transaction, and written only if the old are unchanged."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

from msgspec.structs import replace

from helix.events.bodies import Content
from helix.events.crdt.merge import Version
from helix.memories.writer import VersionDraft, write_remask
from helix.projections.reader import MemoryReader
from helix.remasking.merge import merge_masked_texts
from helix.storage.workspace import Workspace

_MEMORY_BATCH_SIZE = 256
_MAX_BATCH_CHARACTERS = 500_000


@dataclass(repr=False)
class RemaskCandidate:
    """A version that has a body. `has_originals` is False until the event with its originals has arrived too."""

    version: Version
    draft: VersionDraft
    has_originals: bool


RemaskCallback = Callable[[Sequence[RemaskCandidate]], Sequence[VersionDraft | None]]
_Remask = tuple[RemaskCandidate, VersionDraft]  # a version and its new content


def map_content_strings(content: Content, transform: Callable[[str], str]) -> Content:
    """Return `content` with `transform` applied to each string, in `iter_strings` order.

    Entities that no longer occur in the text are removed.
    """
    text = transform(content.text)
    return replace(
        content,
        text=text,
        scope=transform(content.scope),
        type=transform(content.type),
        tags=tuple(map(transform, content.tags)),
        audience=tuple(map(transform, content.audience)),
        speaker=content.speaker and transform(content.speaker),
        thread=content.thread and transform(content.thread),
        source=content.source and transform(content.source),
        entities=tuple(entity for entity in content.entities if entity[1] in text),
    )


def build_merged_draft(reader: MemoryReader, version: Version) -> VersionDraft:
    """Return the content of `version`. After concurrent re-masks, it masks everything that any of them masks."""
    draft = VersionDraft.from_version(reader, version)
    for body_event in reversed(version.body_events[:-1]):
        draft.content = _merge_contents(draft.content, reader.decrypt_content(body_event))
        draft.originals = reader.get_originals(body_event) | draft.originals
    return draft


def _merge_contents(ours: Content, theirs: Content) -> Content:
    if ours == theirs:
        return ours
    their_strings = theirs.iter_strings()
    return map_content_strings(ours, lambda string: merge_masked_texts(string, next(their_strings, string)))


def resolve_concurrent_remasks(workspace: Workspace) -> list[bytes]:
    """Replace differing concurrent re-masks with their merge, and return the affected memory ids.

    Devices that store the same re-masks write the same content, so the process converges.
    """
    storage = workspace.storage
    with storage.read_transaction():
        if not storage.index.states.get_ids_with_due_task("remask"):
            return []
    with storage.write_transaction() as (writer, reader):
        for state in map(reader.get_state, storage.index.states.get_ids_with_due_task("remask")):
            for version in state.versions:
                if len(set(map(reader.decrypt_content, version.body_events))) > 1:
                    write_remask(workspace, writer, version, build_merged_draft(reader, version))
    return list(writer.affected_memories)


def remask_memories(
    workspace: Workspace, memories: Iterable[bytes], remask: RemaskCallback, *, dry_run: bool
) -> Iterator[tuple[int, list[_Remask]]]:
    """Re-mask each version of `memories` for which `remask` returns a draft. With `dry_run`, write nothing.

    Yield, for each batch, its number of memories and its changes. A memory that changed concurrently is retried.
    """
    for batch in batched(memories, _MEMORY_BATCH_SIZE, strict=False):
        pending_ids, batch_changes = list(batch), []
        while pending_ids:
            with workspace.storage.read_transaction() as reader:
                reader.snapshot.prefetch_memories(pending_ids)
                versions = (version for memory in pending_ids for version in reader.get_state(memory).versions)
                candidates = [_load_candidate(reader, version) for version in versions if version.body_events]
            changes = [
                (candidate, draft)
                for candidate_batch in _split_into_batches(candidates)
                for candidate, draft in zip(candidate_batch, remask(candidate_batch), strict=True)
                if draft
            ]
            changes, pending_ids = (changes, []) if dry_run or not changes else _write_remasks(workspace, changes)
            batch_changes += changes
        yield len(batch), batch_changes


def _load_candidate(reader: MemoryReader, version: Version) -> RemaskCandidate:
    draft = build_merged_draft(reader, version)
    return RemaskCandidate(version, draft, has_originals=reader.find_masking(version.body_events[-1]) is not None)


def _split_into_batches(candidates: list[RemaskCandidate]) -> Iterator[list[RemaskCandidate]]:
    """Yield slices of `candidates`, each ending as soon as its texts total `_MAX_BATCH_CHARACTERS`."""
    start = character_count = 0
    for end, candidate in enumerate(candidates, 1):
        character_count += len(candidate.draft.content.text)
        if character_count >= _MAX_BATCH_CHARACTERS or end == len(candidates):
            yield candidates[start:end]
            start, character_count = end, 0


def _write_remasks(workspace: Workspace, changes: list[_Remask]) -> tuple[list[_Remask], list[bytes]]:
    """Write `changes`. Return those written, and the ids of the memories to retry because they changed meanwhile."""
    written_changes: list[_Remask] = []
    retry_ids: dict[bytes, None] = {}
    replaced_version_ids: set[bytes] = set()
    with workspace.storage.write_transaction() as (writer, reader):
        # Sources go first: re-masking one erases the summaries derived from it, which then need no new body.
        for candidate, draft in sorted(changes, key=lambda change: len(change[0].version.event.header.sources)):
            event = candidate.version.event
            versions = reader.get_state(event.memory).versions
            current_version = next(version for version in versions if version.event.id == event.id)
            expected_ids = [body_event.id for body_event in candidate.version.body_events]
            if [body_event.id for body_event in current_version.body_events] != expected_ids:
                retry_ids[event.memory] = None
            elif replaced_version_ids.isdisjoint(source.version for source in event.header.sources):
                write_remask(workspace, writer, current_version, draft)
                replaced_version_ids.add(event.id)
                written_changes.append((candidate, draft))
    return written_changes, list(retry_ids)
