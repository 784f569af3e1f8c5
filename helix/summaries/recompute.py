"""Writes summaries, and recomputes them from their remaining sources (merge rule 7)."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec import UNSET
from msgspec.structs import replace

from helix.events.bodies import Content
from helix.events.crdt.merge import UNDO_WINDOW_SECONDS, MemoryState, Version
from helix.events.errors import TooLarge
from helix.events.event import RECOMPUTED, USER, Derivation, Event, Source
from helix.events.store.writer import EventWriter
from helix.memories.queries import build_version_row
from helix.memories.trust import apply_source_trust
from helix.memories.writer import VersionDraft, get_event_ids_to_replace, write_version
from helix.projections.reader import MemoryReader
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace

if TYPE_CHECKING:
    from helix.summaries.topics import Topic

# The header lists every source version, including those of nested summaries.
MAX_SOURCE_COUNT = 5000


def validate_source_count(source_count: int) -> None:
    """Raise `TooLarge` if `source_count` exceeds `MAX_SOURCE_COUNT`."""
    if source_count > MAX_SOURCE_COUNT:
        raise TooLarge(
            f"a summary can have at most {MAX_SOURCE_COUNT:,} sources, not {source_count:,}; summarise fewer"
        )


def collect_transitive_sources(versions: Iterable[Version]) -> list[Source]:
    """Return `versions` and their transitive sources, deepest first and without duplicates."""
    sources = [source for version in versions for source in (*version.event.header.sources, version.as_source())]
    unique_sources = list(dict.fromkeys(sources))
    validate_source_count(len(unique_sources))
    return unique_sources


def write_summary(
    workspace: Workspace,
    writer: EventWriter,
    reader: MemoryReader,
    state: MemoryState,
    derivation: Derivation,
    *,
    flags: int,
    draft: VersionDraft | None = None,
    topic: Topic | None = None,
) -> Event | None:
    """Write a summary version from the visible versions of `derivation.asked`. Return None if there are none.

    The text is that of `draft`, or else an extractive summary. The version has its sources' scope and audience, and has
    user origin only if they all do. If `topic` is None, the summary's current topic is retained.
    """
    from helix.summaries.topics import compute_topic_mark, find_scoped_topic, iter_topics

    versions = [version for memory_id in derivation.asked if (version := reader.get_state(memory_id).visible_version)]
    if not versions:
        return None
    rows = [build_version_row(reader, version) for version in versions]
    first_content = rows[0].content
    # Two devices can import one item into different scopes, and then a source's scope can change.
    rows = [
        row
        for row in rows
        if (row.content.scope, row.content.audience) == (first_content.scope, first_content.audience)
    ]
    if topic is None and (scoped_topic := find_scoped_topic(reader, state)):
        topic = scoped_topic.topic
    topic_version_ids = {row.version for row in rows if topic and topic in iter_topics(row.content)}
    marks = tuple(
        compute_topic_mark(workspace.storage.log.hashing_key, topic, version)
        for version in versions
        if topic and version.event.id in topic_version_ids
    )
    method = derivation.method
    if draft is None:
        from helix.summaries.extractive import build_extractive_summary

        method = "extractive"  # even if a model or caller wrote the last text: an erasure cannot wait for them
        summary = build_extractive_summary(rows, topic if marks else None)
        draft = VersionDraft(Content(summary.text, type="summary", cites=summary.cites), {})
        draft.detector_version = min(
            VersionDraft.from_version(reader, version).detector_version for version in versions
        )
        flags |= USER
    flags = apply_source_trust(flags, (row.user for row in rows))
    for version in versions:
        draft.originals = reader.get_originals(version.body_events[-1]) | draft.originals
    draft.content = replace(
        draft.content, scope=first_content.scope, audience=first_content.audience, at=max(row.at for row in rows)
    )
    return write_version(
        workspace,
        writer,
        state.memory,
        draft,
        flags=flags,
        replaces=_get_replaced_version_ids(state, flags),
        sources=collect_transitive_sources(versions),
        derivation=Derivation(
            method, derivation.asked, _collect_causal_event_ids(reader, derivation.asked), marks or UNSET
        ),
    )


def _get_replaced_version_ids(state: MemoryState, flags: int) -> list[bytes]:
    waiting_ids = [version.event.id for version in state.get_versions_by_status("waiting")]
    if flags & RECOMPUTED:  # a recomputation never undoes a forget
        return [version.event.id for version in state.heads] + waiting_ids
    return get_event_ids_to_replace(state) + waiting_ids


def _collect_causal_event_ids(reader: MemoryReader, source_ids: Sequence[bytes]) -> tuple[bytes, ...]:
    """Return the ids of the events, other than source versions, that determine what is visible of `source_ids`.

    A device that lacks one would compute different sources, and the two devices would recompute in turn forever.
    """
    event_ids = set(reader.log.members.revocations)
    pending_ids, seen_ids = list(source_ids), set(source_ids)
    while pending_ids:
        state = reader.get_state(memory_id := pending_ids.pop())
        event_ids.update(reader.snapshot.get_targets(memory_id).values())
        event_ids.update(
            event.id for event in reader.snapshot.get_events(memory_id) if event.header.kind in ("forget", "review")
        )
        if state.visible_version is None:
            event_ids.update(head.event.id for head in state.heads)
            nested_ids = {source.memory for head in state.heads for source in head.event.header.sources} - seen_ids
            seen_ids |= nested_ids
            pending_ids += nested_ids
    return tuple(sorted(event_ids))[: 2 * MAX_SOURCE_COUNT]


def _should_defer_recomputation(storage: Storage, reader: MemoryReader, state: MemoryState) -> bool:
    """Return whether this device lacks an event that the summary's author had, and the undo window is still open."""
    assert state.derivation_event is not None
    log = storage.log
    incomplete_events = [version.event for version in state.get_versions_by_status("waiting")]
    for head in state.heads:
        if head.event.header.kind == "derive":
            required_ids = head.event.public.after
            source_states = map(reader.get_state, {source.memory for source in head.event.header.sources})
            has_missing_event = len(log.get_positions(required_ids)) < len(required_ids)
            if has_missing_event or any(source.get_versions_by_status("waiting") for source in source_states):
                incomplete_events.append(head.event)
    return any(
        storage.environment.clock() < log.get_arrival_time(event) + UNDO_WINDOW_SECONDS for event in incomplete_events
    )


def _get_due_summaries(storage: Storage, reader: MemoryReader) -> list[MemoryState]:
    """Return the outdated summaries, except those derived from another of them, which are due in the next round."""
    states = map(reader.get_state, storage.index.states.get_ids_with_due_task("recompute"))
    due_states = {
        state.memory: state
        for state in states
        if reader.is_outdated(state) and not _should_defer_recomputation(storage, reader, state)
    }
    independent_states = [
        state for state in due_states.values() if due_states.keys().isdisjoint(_get_derivation(state).asked)
    ]
    return independent_states or list(due_states.values())[:1]


def _get_derivation(state: MemoryState) -> Derivation:
    event = state.visible_version.event if state.visible_version else state.derivation_event
    assert event is not None
    derivation: Derivation = event.public
    return derivation


def recompute_summaries(workspace: Workspace) -> list[bytes]:
    """Recompute each outdated summary under its existing id, and return those ids."""
    storage = workspace.storage
    attempt_counts: dict[bytes, int] = {}
    while True:
        with storage.read_transaction() as reader:
            # Cyclic summaries can only be forged; the attempt limit keeps them from causing an infinite loop.
            if all(attempt_counts.get(state.memory, 0) >= 3 for state in _get_due_summaries(storage, reader)):
                return list(attempt_counts)
        with storage.write_transaction() as (writer, reader):
            for state in _get_due_summaries(storage, reader):
                attempt_counts[state.memory] = attempt_counts.get(state.memory, 0) + 1
                write_summary(workspace, writer, reader, state, _get_derivation(state), flags=RECOMPUTED)
