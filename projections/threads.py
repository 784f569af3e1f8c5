"""An in-memory index of the order of turns in every thread."""

import numpy as np
from numpy.typing import NDArray

from helix.projections.arrays import IntegerArray, RecordArray
from helix.projections.chunks import ROW_SHIFT

NEIGHBOR_OFFSETS = np.array([-2, -1, 1, 2])

_SORT_KEY_FIELDS = ("thread", "at", "written_at", "id")
_SORT_KEY_DTYPE = f"S{8 * len(_SORT_KEY_FIELDS)}"


class ThreadOrder:
    """The position of the first chunk of each memory that has a thread, sorted by thread and then by time."""

    def __init__(self) -> None:
        self._sort_keys: NDArray[np.bytes_] = np.zeros(0, _SORT_KEY_DTYPE)
        self._positions: IntegerArray = np.zeros(0, np.int64)

    def add_chunks(self, records: RecordArray, first_position: int) -> None:
        """Insert the turns among `records`, whose positions are consecutive from `first_position`."""
        if len(turns := _find_turn_indices(records)):
            keys = _build_sort_keys(records[turns])
            order = np.argsort(keys, kind="stable")
            indices = np.searchsorted(self._sort_keys, keys[order])
            self._sort_keys = np.insert(self._sort_keys, indices, keys[order])
            self._positions = np.insert(self._positions, indices, first_position + turns[order])

    def remove_chunks(self, records: RecordArray) -> None:
        """Remove the turns among `records`."""
        if len(turns := _find_turn_indices(records)):
            indices = np.searchsorted(self._sort_keys, _build_sort_keys(records[turns]))
            self._sort_keys, self._positions = np.delete(self._sort_keys, indices), np.delete(self._positions, indices)

    def get_neighbor_positions(self, records: RecordArray, positions: IntegerArray) -> IntegerArray:
        """Return a row for each first chunk in `positions`: the position of the turn at each of `NEIGHBOR_OFFSETS`.

        An entry is -1 if the thread has no such turn. `records` are those of all cached chunks.
        """
        neighbors = np.full((len(positions), len(NEIGHBOR_OFFSETS)), -1)
        requested_records = records[positions]
        if len(turns := _find_turn_indices(requested_records)):
            keys = _build_sort_keys(requested_records[turns])
            indices = np.searchsorted(self._sort_keys, keys)[:, None] + NEIGHBOR_OFFSETS
            adjacent_positions = self._positions.take(indices, mode="clip")
            is_same_thread = records["thread"][adjacent_positions] == requested_records["thread"][turns, None]
            is_neighbor = is_same_thread & (indices >= 0) & (indices < len(self._sort_keys))
            neighbors[turns] = np.where(is_neighbor, adjacent_positions, -1)
        return neighbors


def _find_turn_indices(records: RecordArray) -> IntegerArray:
    """Return the indices of the `records` that are the first chunk of a memory with a thread."""
    return np.flatnonzero((records["thread"] != 0) & (records["id"] % (1 << ROW_SHIFT) == 0))


def _build_sort_keys(records: RecordArray) -> NDArray[np.bytes_]:
    """Return byte strings that sort like `_SORT_KEY_FIELDS`: big-endian integers with the sign bit flipped."""
    fields = np.stack([records[name] for name in _SORT_KEY_FIELDS], axis=1) ^ np.int64(-(1 << 63))
    return np.asarray(fields.astype(">i8").view(_SORT_KEY_DTYPE).ravel())
