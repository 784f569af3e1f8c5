"""The candidates of one search, and how well each one matches the query without its context."""

from dataclasses import dataclass
from itertools import repeat

import numpy as np

from helix.projections.arrays import BooleanArray, FloatArray, IntegerArray, RecordArray
from helix.projections.chunk_cache import ChunkSelection
from helix.projections.chunks import ROW_SHIFT
from helix.projections.index import Index
from helix.recall.query import ParsedQuery
from helix.recall.similarity import SimilarityScale

_BM25_K1 = 1.2  # term frequency saturation
_BM25_B = 0.5  # length normalization, which is mild because no chunk is long
_CHUNK_SEPARATOR = "|"  # no term contains it
_SEPARATOR_CODE, _OTHER_TERM_CODE = -2, -1  # negative, so distinct from the index of any query term


@dataclass(frozen=True, repr=False)
class CandidateMatches:
    """Parallel arrays with one entry for each candidate memory, sorted by row number."""

    row_numbers: IntegerArray
    chunk_counts: IntegerArray
    passage_positions: IntegerArray  # the position of the memory's best chunk
    records: RecordArray  # of the best chunk
    terms: list[str]  # of the best chunk
    similarities: FloatArray  # the greatest similarity of any chunk to the query
    term_scores: FloatArray  # a row for each query term, with that term's fraction of a full keyword match
    phrase_scores: FloatArray  # the greatest fraction of the query's terms that are adjacent to another in one chunk
    has_vector: BooleanArray  # whether the best chunk has been embedded

    def has_trait(self, trait: int) -> BooleanArray:
        """Return a mask of the memories whose best chunk has any bit of `trait`."""
        return np.asarray(self.records["traits"] & trait != 0)


class CandidateSet:
    """Candidate chunks from `selection`, added in several steps. It is valid for one transaction of the index."""

    def __init__(
        self,
        index: Index,
        selection: ChunkSelection,
        query: ParsedQuery,
        query_vector: FloatArray | None,
        scale: SimilarityScale,
    ) -> None:
        self.index, self.selection, self.query, self.query_vector = index, selection, query, query_vector
        self._scale = scale
        self._positions: IntegerArray = np.zeros(0, np.int64)
        self._terms: list[str] = []
        self._term_scores: FloatArray = np.zeros((len(query.terms), 0), np.float32)
        self._similarities: FloatArray = np.zeros(0, np.float32)
        self._phrase_scores: FloatArray = np.zeros(0, np.float32)
        idf = np.array([term.idf for term in query.terms], np.float32)
        self.term_weights: FloatArray = idf / idf.sum() if len(idf) else idf

    @property
    def is_empty(self) -> bool:
        """Whether the set has no candidate."""
        return not self._terms

    def add_chunks(self, positions: IntegerArray) -> None:
        """Add and score those of `positions` that are in the selection and not yet in the set."""
        cache = self.index.chunk_cache
        selected_positions = set(self.selection.filter_positions(positions).tolist())
        new_positions = np.array(sorted(selected_positions.difference(self._positions.tolist())), np.int64)
        terms = self.index.keywords.get_chunk_terms(cache.chunk_ids[new_positions].tolist())
        term_counts, is_in_phrase = _count_term_occurrences(self.query, terms)
        term_scores = self.compute_bm25_weights(term_counts, new_positions) * self.term_weights[:, None]
        similarities = np.zeros(len(new_positions), np.float32)
        if self.query_vector is not None:
            cosines = cache.vector_index.compute_similarities(self.query_vector, new_positions)
            similarities = np.maximum(self._scale.normalize_cosines(cosines), 0)
        self._positions = np.concatenate((self._positions, new_positions))
        self._terms += terms
        self._similarities = np.concatenate((self._similarities, similarities))
        self._phrase_scores = np.concatenate((self._phrase_scores, self.term_weights @ is_in_phrase))
        self._term_scores = np.concatenate((self._term_scores, term_scores), axis=1)

    def compute_bm25_weights(self, term_counts: FloatArray | int, positions: IntegerArray) -> FloatArray:
        """Return the BM25 weight of `term_counts` in each chunk. One occurrence in a chunk of mean length gives 1."""
        relative_lengths = self.index.chunk_cache.records["length"][positions] / self.selection.mean_length
        length_norms = _BM25_K1 * (1 - _BM25_B + _BM25_B * relative_lengths)
        return np.asarray(term_counts * (_BM25_K1 + 1) / (term_counts + length_norms), np.float32)

    def build_matches(self) -> CandidateMatches:
        """Aggregate the chunks' scores by memory. The set must not be empty."""
        positions, cache = self._positions, self.index.chunk_cache
        chunk_rows = cache.chunk_ids[positions] >> ROW_SHIFT
        order = np.lexsort((positions, -self._similarities - self._term_scores.sum(axis=0), chunk_rows))
        row_starts = np.flatnonzero(np.diff(chunk_rows[order], prepend=0))
        best_indices = order[row_starts]
        row_numbers, best_positions = chunk_rows[best_indices], positions[best_indices]
        first_positions = cache.get_positions(row_numbers << ROW_SHIFT)
        return CandidateMatches(
            row_numbers=row_numbers,
            chunk_counts=cache.get_positions((row_numbers + 1) << ROW_SHIFT) - first_positions,
            passage_positions=best_positions,
            records=cache.records[best_positions],
            terms=[self._terms[index] for index in best_indices.tolist()],
            similarities=np.maximum.reduceat(self._similarities[order], row_starts),
            term_scores=np.maximum.reduceat(self._term_scores[:, order], row_starts, axis=1),
            phrase_scores=np.maximum.reduceat(self._phrase_scores[order], row_starts),
            has_vector=cache.vector_index.has_vector[best_positions],
        )


def _count_term_occurrences(query: ParsedQuery, chunk_terms: list[str]) -> tuple[FloatArray, BooleanArray]:
    """Return two (query term, chunk) matrices: the term's count, and whether it is adjacent to another query term."""
    codes_by_term = {variant: index for index, term in enumerate(query.terms) for variant in term.variants}
    codes_by_term[_CHUNK_SEPARATOR] = _SEPARATOR_CODE
    tokens = _CHUNK_SEPARATOR.join(chunk_terms).split()
    codes = np.fromiter(map(codes_by_term.get, tokens, repeat(_OTHER_TERM_CODE)), np.int64)
    match_offsets = np.flatnonzero(codes >= 0)
    term_indices = codes[match_offsets]
    chunk_indices = np.searchsorted(np.flatnonzero(codes == _SEPARATOR_CODE), match_offsets)
    term_counts = np.zeros((len(query.terms), len(chunk_terms)), np.float32)
    np.add.at(term_counts, (term_indices, chunk_indices), np.float32(1))
    pair_starts = np.flatnonzero((np.diff(match_offsets) == 1) & (np.diff(term_indices) != 0))
    is_in_phrase = np.zeros(term_counts.shape, bool)
    is_in_phrase[term_indices[pair_starts], chunk_indices[pair_starts]] = True
    is_in_phrase[term_indices[pair_starts + 1], chunk_indices[pair_starts]] = True
    return term_counts, is_in_phrase
