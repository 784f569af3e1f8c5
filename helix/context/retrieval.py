"""Retrieves the context entries for a query."""

from collections import Counter

from helix.context.corrections import find_correction
from helix.context.entries import ContextEntry
from helix.memories.queries import to_memory
from helix.projections.memories import ReadFilter
from helix.recall.search import SearchResult, search_deduplicated
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace

_MAX_FULL_TEXT_CHARACTERS = 600  # a longer memory is reduced to the passage that matched
_PREFERRED_HITS_PER_THREAD = 3
_MAX_CURRENT_THREAD_HIT_COUNT = 2


def find_top_entries(workspace: Workspace, query: str, read_filter: ReadFilter, k: int) -> list[ContextEntry]:
    """Return entries for the best `k` matches, without a relevance threshold."""
    return _build_entries(workspace.storage, search_deduplicated(workspace, query, read_filter, k), read_filter)


def find_relevant_entries(
    workspace: Workspace, query: str, read_filter: ReadFilter, k: int, current_thread: str | None
) -> list[ContextEntry]:
    """Return up to `k` entries above the relevance threshold: pins first, and those of `current_thread` last."""
    hit_counts: Counter[str | None] = Counter()
    seen_passages = set()
    ranked_results = []
    for result in search_deduplicated(workspace, query, read_filter, 3 * k, relevant=True):
        thread = result.row.content.thread
        if result.passage in seen_passages:
            continue
        seen_passages.add(result.passage)
        hit_counts[thread] += 1
        is_current = thread is not None and thread == current_thread
        # A thread's excess hits rank after the hits of other threads.
        is_excess = thread is not None and hit_counts[thread] > _PREFERRED_HITS_PER_THREAD
        if not is_current or hit_counts[thread] <= _MAX_CURRENT_THREAD_HIT_COUNT:
            ranked_results.append(((not result.row.pinned, is_current, is_excess), result))
    ranked_results.sort(key=lambda pair: pair[0])
    return _build_entries(workspace.storage, [result for _, result in ranked_results[:k]], read_filter)


def _build_entries(storage: Storage, results: list[SearchResult], read_filter: ReadFilter) -> list[ContextEntry]:
    with storage.read_transaction():
        corrections = [find_correction(storage, result.row, read_filter) for result in results]
    include_scope = read_filter.scopes is None
    return [
        ContextEntry.from_memory(
            to_memory(result.row), _build_excerpt(result), include_scope=include_scope, correction=correction
        )
        for result, correction in zip(results, corrections, strict=True)
    ]


def _build_excerpt(result: SearchResult) -> str:
    """Return the whole text of a short memory, or else the matching passage with ellipses."""
    text, passage = result.row.content.text.strip(), result.passage
    if len(text) <= _MAX_FULL_TEXT_CHARACTERS:
        return text
    return f"{'' if text.startswith(passage) else '… '}{passage}{'' if text.endswith(passage) else ' …'}"
