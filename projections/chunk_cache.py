"""The in-memory cache of a searching process: each chunk's record and vector, and the chunks that pass each filter.

The cache contains no text, and is updated incrementally from the index. A chunk's position is its index in the cache's
arrays, and never changes.
"""

from dataclasses import dataclass
from hashlib import blake2b

import apsw
import numpy as np

from helix.projections.arrays import BooleanArray, IntegerArray, RecordArray, pad_array, parse_integers, unpack_vectors
from helix.projections.chunks import CHUNK_RECORD_FIELDS, ROW_SHIFT, ChunkTable
from helix.projections.memories import MemoryTable, ReadFilter
from helix.projections.threads import ThreadOrder
from helix.projections.vector_index import VectorIndex
from helix.projections.vectors import VectorTable

_MAX_CACHED_FILTER_COUNT = 8
_RECORD_DTYPE = np.dtype([(name, f"<{code}") for name, code in CHUNK_RECORD_FIELDS.items()])


@dataclass(frozen=True)
class ChunkSelection:
    """The chunks that pass a read filter, as a mask and as sorted positions, and their mean length in characters."""

    mask: BooleanArray
    positions: IntegerArray
    mean_length: float

    def filter_positions(self, positions: IntegerArray) -> IntegerArray:
        """Return those of `positions` that are selected."""
        return positions[self.mask[positions]]


class ChunkCache:
    """Chunk arrays, first loaded by `select_chunks`. Call all methods inside a transaction of the index."""

    def __init__(self, connection: apsw.Connection) -> None:
        self._memory_table = MemoryTable(connection)
        self._chunk_table = ChunkTable(connection)
        self._vector_table = VectorTable(connection)
        self.chunk_ids: IntegerArray = np.zeros(0, np.int64)
        self.records: RecordArray = np.zeros(0, _RECORD_DTYPE)  # over-allocated, so longer than `chunk_ids`
        self.thread_order = ThreadOrder()
        self.vector_index = VectorIndex()
        self.model_name = ""
        self._selections: dict[bytes, ChunkSelection] = {}  # least recently used first
        self._last_vector_sequence = 0
        self._last_deletion_sequence = self._memory_table.get_last_deletion_sequence()

    def drop_deleted_rows(self) -> None:
        """Overwrite and deselect the chunks of the rows that were deleted since the last call."""
        sequence, row_numbers = self._memory_table.get_deletions_after(self._last_deletion_sequence)
        if sequence:
            self._last_deletion_sequence = sequence
            positions = self.get_row_positions(parse_integers(row_numbers))
            self.vector_index.remove_vectors(positions)
            self.thread_order.remove_chunks(self.records[positions])
            self.records[positions] = 0
            for key, selection in self._selections.items():
                mask = selection.mask.copy()
                mask[positions[positions < len(mask)]] = False
                self._selections[key] = self._build_selection(mask)

    def select_chunks(self, read_filter: ReadFilter) -> ChunkSelection:
        """Update the cache from the index, and return the chunks that pass `read_filter`."""
        self.drop_deleted_rows()
        self._load_new_chunks()
        key = blake2b(repr(read_filter).encode(errors="replace")).digest()
        selection = self._selections.pop(key, None) or self._build_selection(np.zeros(0, bool))
        if (filtered_count := len(selection.mask)) < len(self.chunk_ids):
            first_row_number = int(self.chunk_ids[filtered_count]) >> ROW_SHIFT if filtered_count else None
            row_numbers = parse_integers(self._memory_table.get_row_numbers_from(read_filter, first_row_number))
            mask = np.concatenate((selection.mask, np.zeros(len(self.chunk_ids) - filtered_count, bool)))
            mask[self.get_row_positions(np.sort(row_numbers))] = True
            selection = self._build_selection(mask)
        self._selections[key] = selection
        if len(self._selections) > _MAX_CACHED_FILTER_COUNT:
            del self._selections[next(iter(self._selections))]
        return selection

    def get_positions(self, chunk_ids: IntegerArray) -> IntegerArray:
        """Return the position of each of `chunk_ids`; for an absent id, the position of the next greater one."""
        return np.searchsorted(self.chunk_ids, chunk_ids)

    def get_row_positions(self, row_numbers: IntegerArray, max_chunk_count: int = 1 << ROW_SHIFT) -> IntegerArray:
        """Return the positions of the first `max_chunk_count` chunks of each row, concatenated."""
        starts = self.get_positions(row_numbers << ROW_SHIFT)
        counts = self.get_positions((row_numbers << ROW_SHIFT) + max_chunk_count) - starts
        return np.asarray(np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum()))

    def _build_selection(self, mask: BooleanArray) -> ChunkSelection:
        positions = np.flatnonzero(mask)
        return ChunkSelection(mask, positions, float(self.records["length"][positions].sum()) / max(len(positions), 1))

    def _load_new_chunks(self) -> None:
        """Load the records and vectors that were added since the last call, or all vectors if the model changed."""
        cached_count = len(self.chunk_ids)
        last_chunk_id = int(self.chunk_ids[-1]) if cached_count else 0
        if packed_records := b"".join(self._chunk_table.iter_record_batches(last_chunk_id)):
            new_records = np.frombuffer(packed_records, _RECORD_DTYPE)
            self.chunk_ids = np.concatenate((self.chunk_ids, new_records["id"]))
            if (chunk_count := len(self.chunk_ids)) > len(self.records):
                self.records = pad_array(self.records, chunk_count + chunk_count // 8 + 64)
            self.records[cached_count:chunk_count] = new_records
            self.thread_order.add_chunks(new_records, cached_count)
        if (model_name := self._vector_table.get_model_name()) != self.model_name:
            self.vector_index.close()
            self.model_name, self.vector_index, self._last_vector_sequence = model_name, VectorIndex(), 0
        self.vector_index.reserve_capacity(len(self.records))
        for sequence, chunk_ids, packed_vectors in self._vector_table.iter_batches_after(self._last_vector_sequence):
            positions = self.get_positions(parse_integers(chunk_ids))
            self.vector_index.put_vectors(positions, *unpack_vectors(packed_vectors, len(positions)))
            self._last_vector_sequence = sequence
