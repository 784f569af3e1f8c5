"""The relevance threshold, which decides whether a memory matches a query well enough to be put into a prompt.

It uses a memory's own match and never its rank, because even a store with nothing on the subject has a best hit.
"""

import numpy as np

from helix.projections.arrays import BooleanArray
from helix.recall.candidate_set import CandidateMatches
from helix.recall.query import ParsedQuery
from helix.recall.signals import SignalValues, compute_keyword_scores

# Tuned by querying stores with their own questions and with unrelated ones. A lower value accepts more of both.
_RELEVANCE_THRESHOLD = 0.3
_KEYWORD_WEIGHT = 0.2
_KEYWORD_SCORE_THRESHOLD = 0.6  # the keyword score of a long passage that contains every query term
_MAX_DATE_QUERY_TERM_COUNT = 3  # "what happened yesterday?" has no subject except its date


def is_relevant(query: ParsedQuery, matches: CandidateMatches, signals: SignalValues) -> BooleanArray:
    """Return a mask of the `matches` that reach the relevance threshold."""
    keyword_scores = compute_keyword_scores(query, matches)
    combined_scores = matches.similarities + _KEYWORD_WEIGHT * keyword_scores
    mask = (combined_scores >= _RELEVANCE_THRESHOLD) | (keyword_scores >= _KEYWORD_SCORE_THRESHOLD)
    if "reply" in signals:
        mask |= signals["reply"] >= 2 * _RELEVANCE_THRESHOLD
    if not query.embedding_text:
        mask |= signals["speaker"] > 0
    if "date" in signals and len(query.terms) <= _MAX_DATE_QUERY_TERM_COUNT:
        mask |= signals["date"] == 1
    return np.asarray(mask)
