"""Array types and functions for search. This module imports numpy, so only searching and embedding import it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float32]
IntegerArray = NDArray[np.int64]
BooleanArray = NDArray[np.bool_]
RecordArray = NDArray[np.void]


def parse_integers(comma_separated: str | None) -> IntegerArray:
    """Parse the result of SQL's `group_concat`. This is much faster than fetching a Python row for each integer."""
    return np.fromstring(comma_separated or "", np.int64, sep=",")


def get_top_indices(scores: NDArray[Any], count: int) -> IntegerArray:
    """Return the indices of the `count` largest `scores`, unordered."""
    return np.argpartition(scores, -count)[-count:] if len(scores) > count else np.arange(len(scores))


def pad_array(array: NDArray[Any], size: int) -> NDArray[Any]:
    """Return a copy of `array`, padded with zeros to `size` rows."""
    padded = np.zeros((size, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def pack_vectors(vectors: FloatArray) -> list[bytes]:
    """Quantize each vector to its stored form: a float32 scale, then an int8 for each dimension."""
    records = np.empty(len(vectors), _build_vector_dtype(vectors.shape[1]))
    records["scale"] = np.maximum(np.abs(vectors).max(axis=1), 1e-12) / 127
    records["values"] = np.rint(vectors / records["scale"][:, None])
    return [record.tobytes() for record in records]


def unpack_vectors(packed_vectors: bytes, count: int) -> tuple[NDArray[np.int8], FloatArray]:
    """Return the int8 values and the scales of `count` concatenated results of `pack_vectors`."""
    records = np.frombuffer(packed_vectors, _build_vector_dtype(len(packed_vectors) // count - 4))
    return records["values"], records["scale"]


def _build_vector_dtype(dimension_count: int) -> np.dtype[np.void]:
    return np.dtype([("scale", "<f4"), ("values", np.int8, (dimension_count,))])
