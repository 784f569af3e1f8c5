"""Calibration of any embedder's cosines to the default model's scale, which the weights and thresholds assume.

Unrelated texts score near 0 with the default model, and near 0.7 with some others.
"""

from typing import NamedTuple

import numpy as np

from helix.models.hub import EMBEDDER
from helix.projections.arrays import FloatArray
from helix.projections.vectors import Embedder

_CALIBRATION_PAIRS = {
    "which database do we use?": "The service keeps its data in PostgreSQL.",
    "how do I run the tests?": "Use pytest from the repository root to check your change.",
    "when is the weekly meeting?": "The team gets together every Tuesday at ten.",
    "what food does she like?": "Her favourite dish is mushroom risotto.",
    "why did the deployment fail?": "The release broke because a certificate had expired.",
    "where did he go on holiday?": "He spent two weeks of the summer in Portugal.",
    "how much does the plan cost?": "The subscription is twelve dollars a month.",
    "what pets do they have?": "They adopted two kittens and a beagle.",
}
_DEFAULT_UNRELATED_COSINE, _DEFAULT_RELATED_COSINE = 0.057, 0.414  # `measure_scale` of the default model


class SimilarityScale(NamedTuple):
    """A model's mean cosine between a question and an unrelated text, and between a question and its answer."""

    unrelated_cosine: float = _DEFAULT_UNRELATED_COSINE
    related_cosine: float = _DEFAULT_RELATED_COSINE

    def normalize_cosines(self, cosines: FloatArray) -> FloatArray:
        """Map `cosines` linearly to approximately those of the default model, capped at 1."""
        cosine_range = max(self.related_cosine - self.unrelated_cosine, 0.02)
        factor = (_DEFAULT_RELATED_COSINE - _DEFAULT_UNRELATED_COSINE) / cosine_range
        return np.minimum((cosines - self.unrelated_cosine) * factor + _DEFAULT_UNRELATED_COSINE, 1, dtype=np.float32)


def measure_scale(embedder: Embedder) -> SimilarityScale:
    """Measure the scale of `embedder` on `_CALIBRATION_PAIRS`."""
    cosines = embedder.embed(list(_CALIBRATION_PAIRS), query=True) @ embedder.embed(list(_CALIBRATION_PAIRS.values())).T
    is_answer = np.eye(len(_CALIBRATION_PAIRS), dtype=bool)
    return SimilarityScale(float(cosines[~is_answer].mean()), float(cosines[is_answer].mean()))


def get_similarity_scale(embedder: Embedder) -> SimilarityScale:
    """Return the scale of `embedder`, measured once per process. The default model's is a constant."""
    if embedder.name not in _scales_by_model:
        _scales_by_model[embedder.name] = measure_scale(embedder)
    return _scales_by_model[embedder.name]


_scales_by_model = {EMBEDDER.name: SimilarityScale()}
