"""Binary quantization: one bit per dimension selects the vectors worth an exact scan, at a tenth of the scan's cost."""

import numpy as np
from numpy.typing import NDArray

from helix.projections.arrays import FloatArray, IntegerArray

_SHORTLIST_FRACTION = 0.08  # of the searched positions
_MIN_SHORTLIST_SIZE = 1000


class BinaryIndex:
    """The sign bits of each vector minus `centroid`. Without centering, most bits of similar texts would be equal."""

    def __init__(self, centroid: FloatArray, capacity: int) -> None:
        self._centroid = centroid
        self._packed_bits = np.zeros((len(_pack_bits(centroid[None] > 0)), capacity), np.uint64)

    def put_vectors(self, positions: IntegerArray, vectors: FloatArray) -> None:
        """Store the bits of `vectors` at `positions`."""
        self._packed_bits[:, positions] = _pack_bits(vectors > self._centroid)

    def remove_vectors(self, positions: IntegerArray) -> None:
        """Overwrite the bits at `positions` with zeros."""
        self._packed_bits[:, positions] = 0

    def select_candidates(self, query: FloatArray, positions: IntegerArray, count: int) -> IntegerArray:
        """Return at least `count` of `positions`: those with the smallest Hamming distance to `query`."""
        distances = np.zeros(self._packed_bits.shape[1], np.uint16)
        for vector_words, query_word in zip(self._packed_bits, _pack_bits(query[None] > 0), strict=True):
            distances += np.bitwise_count(vector_words ^ query_word)
        distances = distances[positions]
        shortlist_size = max(count, _MIN_SHORTLIST_SIZE, _SHORTLIST_FRACTION * len(positions))
        max_distance = np.searchsorted(np.bincount(distances).cumsum(), shortlist_size)
        return positions[np.flatnonzero(distances <= max_distance)]


def _pack_bits(bits: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """Pack `bits` into 64-bit words: a row for every 64 dimensions, and a column for each vector."""
    return np.packbits(np.pad(bits, ((0, 0), (0, -bits.shape[1] % 64))), axis=1).view(np.uint64).T
