"""The recall pipeline: parse the query, collect candidates, score them, and rank the best."""

import reprlib
from dataclasses import dataclass

import numpy as np

from helix.domain.types import Hit
from helix.domain.validation import MAX_TEXT_CHARACTERS, validate_unicode
from helix.events.errors import InvalidInput, TooLarge
from helix.memories.queries import to_memory_fields
from helix.projections.arrays import FloatArray
from helix.projections.chunks import ROW_SHIFT
from helix.projections.index import Index
from helix.projections.memories import MemoryRow, ReadFilter
from helix.projections.states import compute_duplicate_key
from helix.recall import candidates, ranking, signals
from helix.recall.candidate_set import CandidateSet
from helix.recall.embedding import EmbeddingJob, replace_placeholders
from helix.recall.query import ParsedQuery, parse_query
from helix.recall.similarity import SimilarityScale, get_similarity_scale
from helix.recall.threshold import is_relevant
from helix.storage.workspace import Workspace

MAX_K = 10_000

_MAX_EMBEDDINGS_PER_SEARCH = 32  # enough for what a killed writer left pending; a search never waits for a backlog
_SHORTLIST_SIZE = 30
_RERANK_WEIGHT = 0.02  # per unit of the cross-encoder's logit
_MIN_RERANK_LOGIT = -12.0


@dataclass(repr=False)
class SearchResult:
    """A matching memory, its best passage, and each signal's contribution to its score."""

    row: MemoryRow
    passage: str
    why: dict[str, float]

    @property
    def score(self) -> float:
        """The sum of the contributions in `why`."""
        return sum(self.why.values())

    def to_hit(self) -> Hit:
        """Convert the result to the public `Hit` type."""
        return Hit(**to_memory_fields(self.row), score=self.score, passage=self.passage, why=self.why)


def search_deduplicated(
    workspace: Workspace, query: str, read_filter: ReadFilter, k: int, **options: bool
) -> list[SearchResult]:
    """Like `search_memories`, but return only the best of each group of duplicates."""
    requested_count = k
    while True:
        results = search_memories(workspace, query, read_filter, requested_count, **options)
        unique_results: dict[int | bytes, SearchResult] = {}
        for result in results:
            duplicate_key = None if result.row.sources else compute_duplicate_key(result.row.content)
            unique_results.setdefault(duplicate_key or result.row.id, result)
        if len(unique_results) >= k or len(results) < requested_count or requested_count == MAX_K:
            return list(unique_results.values())[:k]
        requested_count = min(2 * requested_count, MAX_K)


def search_memories(
    workspace: Workspace, text: str, read_filter: ReadFilter, k: int = 10, *, deep: bool = False, relevant: bool = False
) -> list[SearchResult]:
    """Return the `k` memories that pass `read_filter` and match `text` best, in descending order of score.

    `deep` reranks them with a cross-encoder, and `relevant` omits those below the relevance threshold. Call this
    outside any transaction, so that other threads do not wait for the models.
    """
    _validate_arguments(text, k)
    storage, models = workspace.storage, workspace.models
    index = storage.index
    embedder = None if models.overrides.keywords_only else models.get_embedder()
    while True:
        with storage.read_transaction():
            cache = index.chunk_cache
            if not len((selection := cache.select_chunks(read_filter)).positions):
                return []
            query = parse_query(index, selection, text, storage.environment.clock())
            if embedder is None:
                results = _build_shortlist(index, query, None, SimilarityScale(), read_filter, k, relevant)
                break
            needs_embedding = cache.model_name != embedder.name or index.vectors.get_pending_chunk_ids(1)
        if needs_embedding:
            EmbeddingJob(workspace, limit=_MAX_EMBEDDINGS_PER_SEARCH).embed_chunks()
        query_vector = embedder.embed([query.embedding_text], query=True)[0] if query.embedding_text else None
        scale = get_similarity_scale(embedder)
        with storage.read_transaction():
            if index.chunk_cache is cache:  # otherwise a rebuild has invalidated the positions in `query`
                query_vector = query_vector if index.vectors.get_model_name() == embedder.name else None
                results = _build_shortlist(index, query, query_vector, scale, read_filter, k, relevant)
                break
    if deep and query.embedding_text:
        _rerank_results(query, results[: max(k, _SHORTLIST_SIZE)])
    return _select_top_results(results, k)


def _validate_arguments(text: object, k: object) -> None:
    if not isinstance(text, str) or not text.strip():
        raise InvalidInput("the query is empty or not a string; pass the text to search for")
    if len(validate_unicode(text)) > MAX_TEXT_CHARACTERS:
        raise TooLarge(f"the query has {len(text):,} characters and the limit is {MAX_TEXT_CHARACTERS:,}; shorten it")
    if isinstance(k, bool) or not isinstance(k, int) or not 1 <= k <= MAX_K:
        actual = reprlib.repr(k) if isinstance(k, int) else type(k).__name__
        raise InvalidInput(f"k, the number of hits to return, must be an integer from 1 to {MAX_K:,}, not {actual}")


def _build_shortlist(
    index: Index,
    query: ParsedQuery,
    query_vector: FloatArray | None,
    scale: SimilarityScale,
    read_filter: ReadFilter,
    k: int,
    relevant: bool,
) -> list[SearchResult]:
    """Collect and score candidates, and return the best `2 * k`, or the best `_SHORTLIST_SIZE` if that is more."""
    cache = index.chunk_cache
    candidate_set = CandidateSet(index, cache.select_chunks(read_filter), query, query_vector, scale)
    candidates.collect_candidates(candidate_set, read_filter, k)
    if candidate_set.is_empty:
        return []
    matches = candidate_set.build_matches()

    initial_scores = signals.compute_scores(
        signals.compute_content_signals(query, matches) | signals.compute_metadata_signals(query, matches)
    )
    linked_chunks = candidates.find_linked_chunks(candidate_set, matches, initial_scores)
    neighbor_positions = candidates.find_neighbor_chunks(candidate_set, matches, initial_scores)
    related_positions = np.concatenate([neighbor_positions, *(positions for _, positions in linked_chunks)])
    if len(related_positions):
        candidate_set.add_chunks(related_positions)
        matches = candidate_set.build_matches()

    linked_rows = [(seed_row, cache.chunk_ids[positions] >> ROW_SHIFT) for seed_row, positions in linked_chunks]
    preceding_rows = candidates.get_adjacent_rows(candidate_set, matches.row_numbers)[:, :2].T
    signal_values = signals.compute_all_signals(query, matches, preceding_rows, linked_rows)
    contributions, scores = signals.apply_weights(signal_values), signals.compute_scores(signal_values)
    top_indices = np.lexsort((-matches.row_numbers, -scores))
    if relevant:
        top_indices = top_indices[is_relevant(query, matches, signal_values)[top_indices]]
    top_indices = top_indices[: max(2 * k, _SHORTLIST_SIZE)]
    if len(top_indices) and not (query.is_about_past or query.date_range):
        vectors = cache.vector_index.get_vectors(matches.passage_positions[top_indices[:_SHORTLIST_SIZE]])
        contributions["newer"] = ranking.compute_recency_boosts(
            matches, top_indices, scores, scale.normalize_cosines(vectors @ vectors.T), contributions["link"]
        )

    rows = index.memories.get_rows(matches.row_numbers[top_indices].tolist())
    spans = matches.records[["start", "length"]][top_indices].tolist()
    contributions_by_hit = np.array(list(contributions.values()))[:, top_indices].T.tolist()
    return [
        SearchResult(
            row=row,
            passage=row.content.text[start : start + length].strip(),
            why={name: value for name, value in zip(contributions, values, strict=True) if value},
        )
        for row, (start, length), values in zip(rows, spans, contributions_by_hit, strict=True)
    ]


def _rerank_results(query: ParsedQuery, results: list[SearchResult]) -> None:
    """Add the cross-encoder's `deep` signal to each of `results`."""
    from helix.models.reranker import load_reranker

    passages = [replace_placeholders(result.passage) for result in results]
    logits = load_reranker().score_passages(query.embedding_text, passages)
    for result, logit in zip(results, logits.tolist(), strict=True):
        result.why["deep"] = _RERANK_WEIGHT * max(logit - _MIN_RERANK_LOGIT, 0)


def _select_top_results(results: list[SearchResult], k: int) -> list[SearchResult]:
    """Apply the summary penalties to `results`, and return the best `k`."""
    results_by_row = {result.row.row_number: result for result in results}
    if any(result.row.sources for result in results):
        scores = {row_number: result.score for row_number, result in results_by_row.items()}
        penalties = ranking.compute_summary_penalties([result.row for result in results], scores)
        for row_number, penalty in penalties.items():
            if penalty:
                results_by_row[row_number].why["summary"] = penalty
    ranked_rows = [result.row for result in sorted(results, key=lambda result: -result.score)]
    return [results_by_row[row.row_number] for row in ranking.select_top_rows(ranked_rows, k)]
