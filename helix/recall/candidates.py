"""Candidate retrieval: by similarity, keyword and date, and then the neighbors and links of the best matches.

Every step has a fixed limit, so the cost of a search is about the same for a store of any size.
"""

import re
from collections import Counter

import numpy as np

from helix.projections.arrays import FloatArray, IntegerArray, get_top_indices, parse_integers
from helix.projections.chunks import ROW_SHIFT, TRAIT_BY_ASSISTANT
from helix.projections.keywords import LINK_TERM_PREFIX
from helix.projections.memories import ReadFilter
from helix.recall.candidate_set import CandidateMatches, CandidateSet
from helix.recall.date_ranges import SECONDS_PER_DAY
from helix.recall.query import look_up_terms

_MIN_CANDIDATES_PER_METHOD = 64
_MAX_CHUNKS_PER_MEMORY = 4
_MAX_DATE_RANGE_ROW_COUNT = 4000
_ASSISTANT_SCORE_FACTOR = 0.7
_NEIGHBOR_SEED_COUNT, _LINK_SEED_COUNT, _MAX_LINK_COUNT = 24, 2, 6
_MAX_CHUNKS_PER_LINK = 12  # a more frequent entity is weak evidence that two chunks are related
_LINK_TERM_PATTERN = re.compile(rf" {LINK_TERM_PREFIX}(\w+)")


def collect_candidates(candidate_set: CandidateSet, read_filter: ReadFilter, k: int) -> None:
    """Add the chunks that match the query directly, from at least `k` memories if that many pass `read_filter`."""
    count = max(_MIN_CANDIDATES_PER_METHOD, 2 * k)
    positions = candidate_set.selection.positions
    if len(positions) <= 2 * count:
        candidate_set.add_chunks(positions)
        return
    positions_by_method = [
        _find_by_keyword(candidate_set, count),
        _find_by_similarity(candidate_set, count),
        _find_by_date(candidate_set, read_filter, count),
    ]
    candidate_set.add_chunks(np.concatenate(positions_by_method))


def _find_by_similarity(candidate_set: CandidateSet, count: int) -> IntegerArray:
    if (query_vector := candidate_set.query_vector) is None:
        return np.zeros(0, np.int64)
    cache, selection = candidate_set.index.chunk_cache, candidate_set.selection
    neighbor_count = 4 * count
    while True:
        positions = cache.vector_index.search_nearest(query_vector, selection.mask, selection.positions, neighbor_count)
        similarities = cache.vector_index.compute_similarities(query_vector, positions)
        positions = _select_top_chunks(candidate_set, positions, similarities, count)
        # All of the nearest chunks may belong to one long document, so widen the search until there are enough rows.
        row_count = len(set((cache.chunk_ids[positions] >> ROW_SHIFT).tolist()))
        if 2 * row_count >= count or neighbor_count >= len(selection.positions):
            return positions
        neighbor_count *= 4


def _find_by_keyword(candidate_set: CandidateSet, count: int) -> IntegerArray:
    postings = [term.positions for term in candidate_set.query.terms]
    if not postings:
        return np.zeros(0, np.int64)
    positions, inverse_indices = np.unique(np.concatenate(postings), return_inverse=True)
    posting_weights = np.repeat(candidate_set.term_weights, [len(term_postings) for term_postings in postings])
    matched_weights = np.bincount(inverse_indices, posting_weights)
    scores = matched_weights.astype(np.float32) * candidate_set.compute_bm25_weights(1, positions)
    return _select_top_chunks(candidate_set, positions, scores, count)


def _find_by_date(candidate_set: CandidateSet, read_filter: ReadFilter, count: int) -> IntegerArray:
    if candidate_set.query.date_range is None:
        return np.zeros(0, np.int64)
    start, end = candidate_set.query.date_range
    row_numbers = candidate_set.index.memories.get_row_numbers_between(
        read_filter, start * 1e6, (end + 7 * SECONDS_PER_DAY) * 1e6, _MAX_DATE_RANGE_ROW_COUNT
    )
    cache = candidate_set.index.chunk_cache
    positions = cache.get_row_positions(parse_integers(row_numbers), _MAX_CHUNKS_PER_MEMORY)
    if candidate_set.query_vector is None:
        return positions[:count]
    return cache.vector_index.search_exact(candidate_set.query_vector, positions, count)


def _select_top_chunks(
    candidate_set: CandidateSet, positions: IntegerArray, scores: FloatArray, count: int
) -> IntegerArray:
    """Return the `count` best `positions`, at most `_MAX_CHUNKS_PER_MEMORY` per memory. Ties favor newer chunks."""
    cache = candidate_set.index.chunk_cache
    row_numbers = cache.chunk_ids[positions] >> ROW_SHIFT
    # An assistant writes most of a transcript, and its chunks would otherwise displace the user's.
    is_by_assistant = cache.records["traits"][positions] & TRAIT_BY_ASSISTANT
    scores = np.where(is_by_assistant, _ASSISTANT_SCORE_FACTOR * scores, scores)
    top_indices = get_top_indices(scores + positions * 1e-13, count)
    if max(Counter(row_numbers[top_indices].tolist()).values(), default=0) <= _MAX_CHUNKS_PER_MEMORY:
        return positions[top_indices]
    order = np.lexsort((-scores, row_numbers))
    ranks_within_row = np.arange(len(order)) - np.searchsorted(row_numbers[order], row_numbers[order])
    eligible_indices = order[ranks_within_row < _MAX_CHUNKS_PER_MEMORY]
    return positions[eligible_indices[get_top_indices(scores[eligible_indices], count)]]


def get_adjacent_rows(candidate_set: CandidateSet, row_numbers: IntegerArray) -> IntegerArray:
    """Return, for each of `row_numbers`, the turns at `NEIGHBOR_OFFSETS`: row numbers, or 0 if absent or filtered."""
    cache = candidate_set.index.chunk_cache
    positions = cache.thread_order.get_neighbor_positions(cache.records, cache.get_positions(row_numbers << ROW_SHIFT))
    is_selected = (positions >= 0) & candidate_set.selection.mask[positions]
    return np.where(is_selected, cache.chunk_ids[positions] >> ROW_SHIFT, 0)


def find_neighbor_chunks(candidate_set: CandidateSet, matches: CandidateMatches, scores: FloatArray) -> IntegerArray:
    """Return the chunk positions of the turns around the `matches` with the highest `scores`."""
    row_numbers = get_adjacent_rows(candidate_set, matches.row_numbers[get_top_indices(scores, _NEIGHBOR_SEED_COUNT)])
    return candidate_set.index.chunk_cache.get_row_positions(row_numbers[row_numbers > 0], _MAX_CHUNKS_PER_MEMORY)


def find_linked_chunks(
    candidate_set: CandidateSet, matches: CandidateMatches, scores: FloatArray
) -> list[tuple[int, IntegerArray]]:
    """Return, for each rare entity in the best `matches`, that match's row number and the entity's chunk positions."""
    seed_rows: dict[str, int] = {}
    for index in np.argsort(-scores, kind="stable")[:_LINK_SEED_COUNT].tolist():
        for name in _LINK_TERM_PATTERN.findall(matches.terms[index]):
            seed_rows.setdefault(name, int(matches.row_numbers[index]))
    query_variants = {variant for term in candidate_set.query.terms for variant in term.variants}
    if not (names := [name for name in seed_rows if name not in query_variants][:_MAX_LINK_COUNT]):
        return []
    terms = look_up_terms(candidate_set.index, candidate_set.selection, [], names, limit=4 * _MAX_CHUNKS_PER_LINK)
    return [
        (seed_rows[name], term.positions)
        for name, term in terms.items()
        if 1 < len(term.positions) <= _MAX_CHUNKS_PER_LINK
    ]
