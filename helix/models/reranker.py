"""The cross-encoder that `recall(deep=True)` uses."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from helix.models.hub import RERANKER
from helix.models.runtime import FloatArray, OnnxNetwork

_MAX_QUERY_TOKENS = 96
_MAX_PASSAGE_TOKENS = 288


class Reranker:
    """A cross-encoder that scores (query, passage) pairs, loaded on first use."""

    def __init__(self) -> None:
        self.network = OnnxNetwork(RERANKER)

    def score_passages(self, query: str, passages: Sequence[str]) -> FloatArray:
        """Return a logit for each of `passages`, from about -11 (unrelated) to 11 (answers `query`)."""
        query_ids = self.network.tokenize_text(query).ids[:_MAX_QUERY_TOKENS]
        passage_ids = [self.network.tokenize_text(passage).ids[:_MAX_PASSAGE_TOKENS] for passage in passages]
        return np.array(self.network.run_inference(passage_ids, np.ravel, first_sequence=query_ids), np.float32).ravel()


@cache
def load_reranker() -> Reranker:
    """Return the process-wide reranker."""
    return Reranker()
