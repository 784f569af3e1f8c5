"""Maintains a summary of each thread, entity and project. It is rewritten only if its sources have changed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from helix.domain.invisible_characters import strip_invisible_characters
from helix.domain.types import Memory
from helix.events.bodies import Content
from helix.events.crdt.merge import MemoryState
from helix.events.errors import Blocked, ModelUnavailable
from helix.events.event import RECOMPUTED, Derivation
from helix.events.progress import ProgressCallback
from helix.masking.masker import Masker
from helix.memories.change import Change
from helix.memories.queries import to_memory
from helix.memories.writer import VersionDraft, mask_contents, screen_content
from helix.projections.graph import EntityNode
from helix.projections.memories import MemoryRow, ReadFilter
from helix.projections.reader import MemoryReader
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace
from helix.summaries.extractive import (
    CATEGORY_OTHER,
    build_extractive_summary,
    classify_statement,
    has_multiple_statements,
)
from helix.summaries.recompute import write_summary
from helix.summaries.topic_summaries import is_caller_authored, is_removed, reconcile_topics
from helix.summaries.topics import (
    MAX_TOPIC_SOURCE_COUNT,
    PROJECT_TOPIC_KIND,
    THREAD_TOPIC_KIND,
    ScopedTopic,
    Topic,
    compute_topic_mark,
)

if TYPE_CHECKING:
    from helix.summaries.llm import Summariser

MIN_SOURCE_COUNT = 3
MODEL_METHOD = "model"
_MAX_ENTITIES_PER_SCOPE = 100
_MAX_CANDIDATE_COUNT = 1000  # per topic: pins, decisions and rules first, then the latest memories
_TOPIC_BATCH_SIZE = 64


class ConsolidationResult(list[Memory]):
    """The summaries that were written. `problem` is the reason if the configured model did not write them all."""

    problem: str | None = None


class _TopicGroup(NamedTuple):
    topic: Topic
    scope: str
    audience: str | None  # in the index's encoding
    node: EntityNode | None = None


@dataclass
class _PendingSummary:
    memory_id: bytes
    topic: Topic
    rows: list[MemoryRow] = field(repr=False)
    is_current: bool  # the sources are unchanged, so only a model would rewrite it
    draft: VersionDraft | None = None


def consolidate_topics(
    workspace: Workspace, read_filter: ReadFilter, summariser: Summariser | None, progress: ProgressCallback | None
) -> Change[tuple[list[bytes], str | None]]:
    """Update the summary of every topic within `read_filter`.

    The result is the ids of the summaries written, and the reason if `summariser` did not write them all.
    """
    storage = workspace.storage
    summary_ids = reconcile_topics(storage)
    with storage.read_transaction():
        groups = list(_iter_topic_groups(storage, read_filter))
    problem = None
    written_ids: list[bytes] = []
    groups_by_sources: dict[frozenset[bytes], _TopicGroup] = {}
    batch_size = 1 if summariser else _TOPIC_BATCH_SIZE
    for start in range(0, len(groups), batch_size):
        batch = groups[start : start + batch_size]
        with storage.read_transaction() as reader:
            pending_summaries = list(
                _iter_pending_summaries(storage, reader, batch, summary_ids, groups_by_sources, summariser is not None)
            )
        for pending in pending_summaries:
            if not summariser:
                break
            try:
                pending.draft = _generate_model_draft(workspace, summariser, pending)
                if pending.draft is None:
                    problem = "the policy blocked some memories from the summariser, or its response was unusable"
            except ModelUnavailable as error:
                problem, summariser = str(error), None
        changed_summaries = [pending for pending in pending_summaries if pending.draft or not pending.is_current]
        written_ids += _write_summaries(workspace, changed_summaries)
        if progress:
            progress(start + len(batch), len(groups))
    return Change((written_ids, problem), written_ids)


def read_consolidation_result(storage: Storage, summary_ids: list[bytes], problem: str | None) -> ConsolidationResult:
    """Return the summaries of `consolidate_topics` that are visible after maintenance."""
    with storage.read_transaction():
        row_numbers = (row for row, _ in storage.index.states.get_rows_and_stamps(summary_ids).values() if row)
        result = ConsolidationResult(map(to_memory, storage.index.memories.get_rows(row_numbers)))
    result.problem = problem
    return result


def _iter_topic_groups(storage: Storage, read_filter: ReadFilter) -> Iterator[_TopicGroup]:
    """Yield threads, then projects, then entities, so that a thread's summary can cover a later topic's sources."""
    thread_counts = storage.index.memories.count_rows_by_thread(read_filter)
    for scope, audience, thread, row_count in thread_counts:
        if thread is not None and row_count >= MIN_SOURCE_COUNT:
            yield _TopicGroup(Topic(THREAD_TOPIC_KIND, thread), scope, audience)
    for scope, audience in dict.fromkeys(thread_count[:2] for thread_count in thread_counts):
        if scope.startswith("project:"):
            yield _TopicGroup(Topic(PROJECT_TOPIC_KIND), scope, audience)
    entity_counts: Counter[tuple[str, str | None]] = Counter()
    for node, scope, audience, _ in storage.index.graph.get_frequent_nodes(MIN_SOURCE_COUNT, read_filter):
        entity_counts[scope, audience] += 1
        if entity_counts[scope, audience] <= _MAX_ENTITIES_PER_SCOPE:
            yield _TopicGroup(Topic(node.kind, node.key), scope, audience, node)


def _iter_pending_summaries(
    storage: Storage,
    reader: MemoryReader,
    groups: Iterable[_TopicGroup],
    summary_ids: dict[ScopedTopic, bytes],
    groups_by_sources: dict[frozenset[bytes], _TopicGroup],
    has_model: bool,
) -> Iterator[_PendingSummary]:
    """Yield the summaries of `groups` that must be written. Record each new source set in `groups_by_sources`."""
    for group in groups:
        if len(candidates := _get_candidate_rows(storage, group)) < MIN_SOURCE_COUNT:
            continue
        rows = select_source_rows(candidates)
        scoped_topic = ScopedTopic(group.topic, rows[0].content.scope, rows[0].content.audience)
        summary_id = summary_ids.get(scoped_topic) or _allocate_summary_id(storage, reader, group.topic, rows[-1])
        state = reader.get_state(summary_id)
        covering_group = groups_by_sources.setdefault(frozenset(row.id for row in candidates), group)
        if (thread := rows[0].content.thread) and all(row.content.thread == thread for row in candidates):
            covering_group = _TopicGroup(Topic(THREAD_TOPIC_KIND, thread), group.scope, group.audience)
        is_needed = state.visible_version or (
            _needs_separate_summary(storage, covering_group, group, rows) and has_multiple_statements(rows, group.topic)
        )
        if is_needed and _can_write_summary(reader, state):
            event = state.visible_version.event if state.visible_version else None
            version_ids = {row.version for row in rows}
            is_current = event is not None and {source.version for source in event.header.sources} == version_ids
            if not is_current or (has_model and event and event.public.method != MODEL_METHOD):
                yield _PendingSummary(summary_id, group.topic, rows, is_current)


def _needs_separate_summary(
    storage: Storage, covering_group: _TopicGroup, group: _TopicGroup, rows: list[MemoryRow]
) -> bool:
    """Return whether `group` needs its own summary, given `covering_group`, the first to contain all its sources.

    A group covered by another needs one only if it is a person's, and then only if the other is an entity's, or is a
    thread or project whose summary omits one of its lines.
    """
    if covering_group == group or group.topic.kind != "person":
        return covering_group == group
    if covering_group.node:
        return True
    covering_rows = select_source_rows(_get_candidate_rows(storage, covering_group))
    covered_lines = build_extractive_summary(covering_rows, covering_group.topic).text.split("\n")
    lines = build_extractive_summary(rows, group.topic, include_title=False).text.split("\n")
    return not set(lines).issubset(covered_lines)


def _allocate_summary_id(storage: Storage, reader: MemoryReader, topic: Topic, oldest_row: MemoryRow) -> bytes:
    """Return the topic mark of `oldest_row`, on which devices usually agree.

    If a withdrawn summary already has that id, return a random one.
    """
    version = reader.get_state(oldest_row.id).visible_version
    assert version is not None
    state = reader.get_state(compute_topic_mark(storage.log.hashing_key, topic, version))
    is_withdrawn = state.forgets and state.forgets[-1].event.public.retention
    return storage.environment.random(16) if is_withdrawn else state.memory


def _get_candidate_rows(storage: Storage, group: _TopicGroup) -> list[MemoryRow]:
    thread = group.topic.key if group.topic.kind == THREAD_TOPIC_KIND else None
    node_id = group.node.node_id if group.node else None
    return storage.index.memories.get_topic_rows(
        group.scope, group.audience, _MAX_CANDIDATE_COUNT, thread=thread, node_id=node_id
    )


def select_source_rows(rows: Sequence[MemoryRow]) -> list[MemoryRow]:
    """Return a topic's sources, newest first.

    If `rows` exceeds the limit, prefer pins, decisions and rules, the oldest row, and then the newest rows.
    """
    rows = sorted(rows, key=lambda row: (row.at, row.written_at, row.id), reverse=True)
    if len(rows) <= MAX_TOPIC_SOURCE_COUNT:
        return rows

    def score_row(index: int) -> float:
        row = rows[index]
        durability = 3 * row.pinned + 2 * (classify_statement(row, row.content.text[:2000]) != CATEGORY_OTHER)
        informativeness = (row.content.type != "episode") + 0.5 * row.user - (len(row.content.text) < 40)
        return durability + informativeness + 1.5 * (index == len(rows) - 1) + 2 * (index < 8) - index / len(rows)

    return [rows[index] for index in sorted(sorted(range(len(rows)), key=score_row)[-MAX_TOPIC_SOURCE_COUNT:])]


def _can_write_summary(reader: MemoryReader, state: MemoryState) -> bool:
    """Return whether the summary is writable: not removed or edited, and with no waiting or quarantined version."""
    if is_removed(reader, state) or state.get_versions_by_status("waiting", "quarantined"):
        return False
    if state.visible_version:
        return not is_caller_authored(state)
    return state.derivation_event is not None or all(version.status == "cut off" for version in state.versions)


def _generate_model_draft(
    workspace: Workspace, summariser: Summariser, pending: _PendingSummary
) -> VersionDraft | None:
    """Return the model's summary, masked, or None if it is unusable, blocked by policy or flagged as injection."""
    from helix.masking.store_guard import StoreGuard

    guard = StoreGuard(workspace, "provider", summariser.provider_name)
    with suppress(Blocked):
        if summary := summariser.summarise(guard, pending.rows, pending.topic):
            content = Content(strip_invisible_characters(summary.text), type="summary", cites=summary.cites)
            content = screen_content(content, summary.text)
            return None if content.suspicion else mask_contents(Masker(workspace), [content])[0]
    return None


def _write_summaries(workspace: Workspace, pending_summaries: list[_PendingSummary]) -> list[bytes]:
    """Write `pending_summaries` in one transaction, and return the ids of those written."""
    if not pending_summaries:
        return []
    written_ids = []
    with workspace.storage.write_transaction() as (writer, reader):
        reader.snapshot.prefetch_memories({row.id for pending in pending_summaries for row in pending.rows})
        for pending in pending_summaries:
            # A model's text must not outlive a source that was edited, re-masked or erased during generation.
            current_rows = workspace.storage.index.memories.get_rows(row.row_number for row in pending.rows)
            draft = pending.draft if len(current_rows) == len(pending.rows) else None
            derivation = Derivation(MODEL_METHOD if draft else "extractive", tuple(row.id for row in pending.rows))
            state = reader.get_state(pending.memory_id)
            if _can_write_summary(reader, state) and write_summary(
                workspace, writer, reader, state, derivation, flags=RECOMPUTED, draft=draft, topic=pending.topic
            ):
                written_ids.append(pending.memory_id)
    return written_ids
