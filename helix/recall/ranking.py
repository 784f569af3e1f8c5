"""Ordering rules that a weighted sum cannot express: a newer fact before the older one, sources before summaries."""

from collections.abc import Mapping, Sequence

import numpy as np

from helix.projections.arrays import FloatArray, IntegerArray
from helix.projections.chunks import TRAIT_BY_USER, TRAIT_SUMMARY
from helix.projections.memories import MemoryRow
from helix.recall.candidate_set import CandidateMatches

# The minimum cosine between an older memory and a newer one that supersedes it.
_SAME_SUBJECT_COSINE = 0.55  # if the newer one is among the first `_TOP_HIT_COUNT` hits
_SAME_STATEMENT_COSINE = 0.75  # if it ranks lower
_TOP_HIT_COUNT = 10
_SIMILARITY_TOLERANCE = 0.12  # how much less similar to the query the newer memory may be
_MIN_QUERY_SIMILARITY = 0.25  # below this, a memory ranks by its context, which a similar text does not share
_SUPERSEDABLE_HIT_COUNT = 5  # only the first hits can be superseded
_SCORE_EPSILON = 1e-3


def compute_recency_boosts(
    matches: CandidateMatches,
    top_indices: IntegerArray,
    scores: FloatArray,
    pairwise_cosines: FloatArray,
    link_scores: FloatArray,
) -> FloatArray:
    """Return the boost for each of `scores` that ranks a fact just before an older one that it seems to supersede.

    The newer fact must have the same subject and speaker, at least the same trust, and every query term of the older.
    Turns of one thread are a conversation, so they never supersede each other. `pairwise_cosines` is the similarity
    matrix of the first `top_indices`, which are sorted best first. `link_scores` is the weighted `link` signal, which
    must be no lower for the newer fact, because the embedder cannot distinguish masked names.
    """
    top_indices = top_indices[: len(pairwise_cosines)]
    records = matches.records[top_indices]
    similarities = matches.similarities[top_indices]
    has_term = matches.term_scores[:, top_indices] > 0
    link_scores = link_scores[top_indices]
    time_ranks = np.argsort(np.lexsort((records["written_at"], records["at"])))
    threads, speakers, trust = records["thread"], records["speaker"], records["traits"] & TRAIT_BY_USER
    is_original = records["traits"] & TRAIT_SUMMARY == 0
    older = np.arange(min(_SUPERSEDABLE_HIT_COUNT, len(top_indices)))[:, None]
    min_cosines = np.where(np.arange(len(top_indices)) < _TOP_HIT_COUNT, _SAME_SUBJECT_COSINE, _SAME_STATEMENT_COSINE)
    # `supersedes[i, j]` is whether hit j supersedes hit i.
    supersedes = (
        (pairwise_cosines[:_SUPERSEDABLE_HIT_COUNT] >= min_cosines)
        & (time_ranks > time_ranks[older])
        & (speakers == speakers[older])
        & ((threads == 0) | (threads != threads[older]))
        & (trust >= trust[older])
        & (is_original & is_original[older])
        & (similarities[older] >= _MIN_QUERY_SIMILARITY)
        & (similarities >= similarities[older] - _SIMILARITY_TOLERANCE)
        & (link_scores >= link_scores[older])
        & (has_term[:, None, :] >= has_term[:, older]).all(axis=0)
    )
    # Of the lower hits, promote only the latest restatement of the best hit, so that few top hits are displaced.
    restatements = _TOP_HIT_COUNT + np.flatnonzero(supersedes[0, _TOP_HIT_COUNT:])
    latest_restatement = restatements[np.argsort(time_ranks[restatements])[-1:]]
    lower_hits = np.arange(_TOP_HIT_COUNT, len(top_indices))
    supersedes[:, np.setdiff1d(lower_hits, latest_restatement, assume_unique=True)] = False
    boosted_scores = scores[top_indices]
    for older_index in np.argsort(time_ranks[:_SUPERSEDABLE_HIT_COUNT]).tolist():
        newer = np.flatnonzero(supersedes[older_index])
        margins = _SCORE_EPSILON * (1 + time_ranks[newer] / len(time_ranks))
        boosted_scores[newer] = np.maximum(boosted_scores[newer], boosted_scores[older_index] + margins)
    boosts = np.zeros_like(scores)
    boosts[top_indices] = boosted_scores - scores[top_indices]
    return boosts


def compute_summary_penalties(rows: Sequence[MemoryRow], scores: Mapping[int, float]) -> dict[int, float]:
    """Return, by row number, the adjustment (0 or less) that ranks each summary after its best source in `rows`."""
    scores_by_id = {row.id: scores[row.row_number] for row in rows}
    return {
        row.row_number: min(max(source_scores) - _SCORE_EPSILON - scores[row.row_number], 0)
        for row in rows
        if (source_scores := [scores_by_id[source_id] for source_id in row.sources if source_id in scores_by_id])
    }


def select_top_rows(ranked_rows: Sequence[MemoryRow], k: int) -> list[MemoryRow]:
    """Return the first `k` of `ranked_rows`, skipping each summary that would displace one of its own sources."""
    rows = list(ranked_rows)
    while True:
        summaries = [row for row in rows[:k] if row.sources]
        displaced_ids = {row.id for row in rows[k : k + len(summaries)]}
        displacing_summaries = [row for row in summaries if not displaced_ids.isdisjoint(row.sources)]
        if not displacing_summaries:
            return rows[:k]
        rows.remove(displacing_summaries[-1])
