"""In-memory nearest-neighbor search: an exact scan, or an HNSW graph for large selections.

The graph is built in the background, and only by a process that searches repeatedly. It is never saved, because
hnswlib writes plaintext. HNSW recall degrades on tight clusters of near-duplicate texts, so some results are checked
against a scan of the `BinaryIndex` shortlist. That scan is also the fallback until the graph is ready, and after the
graph fails its checks.
"""

import atexit
import os
import threading
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from helix.projections.arrays import BooleanArray, FloatArray, IntegerArray, get_top_indices, pad_array
from helix.projections.binary_index import BinaryIndex

MAX_EXACT_SEARCH_SIZE = 120_000  # scanning this many vectors takes about 8 ms
_GRAPH_SEARCH_COUNT_THRESHOLD = 3  # the number of larger searches after which a process builds the graph
_SCAN_BATCH_SIZE = 512  # this many float32 vectors fit in one core's cache
_HNSW_M, _HNSW_EF_CONSTRUCTION = 16, 100
_HNSW_EF_SEARCH, _MAX_HNSW_EF_SEARCH = 1000, 4000
_INITIAL_CHECK_COUNT, _CHECK_INTERVAL_SEARCHES = 50, 25
# A miss is one of the ten nearest vectors that the graph did not return. Exceeding the budget disables the graph.
_INITIAL_MISS_BUDGET, _MISS_BUDGET_PER_CHECK = 5, 0.1
_INSERT_BATCH_SIZE = 128  # a search or a removal waits for at most one batch
_MAX_UNINDEXED_VECTOR_COUNT = 2000  # up to this many new vectors are scanned instead of added to the graph
_MAX_OVERWRITE_COUNT = 200  # an overwrite takes 1 ms, so a larger removal drops the graph, which is then rebuilt


class VectorIndex:
    """Vectors by chunk position. Use it from one thread at a time; `_lock` only excludes the builder thread."""

    def __init__(self, max_exact_search_size: int = MAX_EXACT_SEARCH_SIZE) -> None:
        self._max_exact_search_size = max_exact_search_size
        self._binary_index: BinaryIndex | None = None
        self._values: NDArray[np.int8] = np.zeros((0, 0), np.int8)
        self._scales: FloatArray = np.zeros(0, np.float32)
        self.has_vector: BooleanArray = np.zeros(0, bool)
        self._is_in_graph: BooleanArray = np.zeros(0, bool)
        self._graph: Any = None
        self.is_graph_ready = False
        self._overwrite_count = self._large_search_count = self._graph_search_count = 0
        self._miss_budget: float = _INITIAL_MISS_BUDGET
        self._builder_thread: threading.Thread | None = None
        self._is_stopping = False
        self._lock = threading.Lock()

    def reserve_capacity(self, capacity: int) -> None:
        """Grow the arrays to at least `capacity` positions."""
        if capacity > len(self.has_vector):
            with self._lock:
                self._values, self._scales = pad_array(self._values, capacity), pad_array(self._scales, capacity)
                self.has_vector = pad_array(self.has_vector, capacity)
                self._is_in_graph = pad_array(self._is_in_graph, capacity)
            self._binary_index = None

    def put_vectors(self, positions: IntegerArray, values: NDArray[np.int8], scales: FloatArray) -> None:
        """Store the int8 `values` and their `scales` at `positions`."""
        if not self._values.shape[1]:
            self._values = np.zeros((len(self.has_vector), values.shape[1]), np.int8)
        self._values[positions], self._scales[positions] = values, scales
        self.has_vector[positions] = True
        if self._binary_index:
            self._binary_index.put_vectors(positions, self.get_vectors(positions))

    def remove_vectors(self, positions: IntegerArray) -> None:
        """Overwrite the vectors at `positions`, in the graph too, because hnswlib's deletion retains their data."""
        if self._binary_index:
            self._binary_index.remove_vectors(positions)
        with self._lock:
            self._values[positions], self._scales[positions], self.has_vector[positions] = 0, 0, False
            graph_positions = positions[self._is_in_graph[positions]]
            self._is_in_graph[graph_positions] = False
            self._overwrite_count += len(graph_positions)
            graph_size = np.count_nonzero(self._is_in_graph)
            if len(graph_positions) > _MAX_OVERWRITE_COUNT or self._overwrite_count * 10 > graph_size:
                self._drop_graph()
            elif len(graph_positions):
                self._graph.add_items(self.get_vectors(graph_positions), graph_positions, num_threads=1)
                for position in graph_positions.tolist():
                    self._graph.mark_deleted(position)

    def get_vectors(self, positions: IntegerArray) -> FloatArray:
        """Return the vectors at `positions`, with a zero vector where none is stored."""
        vectors: FloatArray = self._values[positions] * self._scales[positions, None]
        return vectors

    def compute_similarities(self, query: FloatArray, positions: IntegerArray) -> FloatArray:
        """Return the cosine similarity of `query` and the vector at each of `positions`, or 0 where none is stored."""
        similarities = np.zeros(len(positions), np.float32)
        if self._values.shape[1]:
            for start in range(0, len(positions), _SCAN_BATCH_SIZE):
                batch = slice(start, start + _SCAN_BATCH_SIZE)
                values = self._values.take(positions[batch], axis=0).astype(np.float32)
                np.dot(values, query, out=similarities[batch])
            similarities *= self._scales[positions]
        return similarities

    def search_exact(self, query: FloatArray, positions: IntegerArray, count: int) -> IntegerArray:
        """Return the `count` of `positions` whose vectors are nearest to `query`, unordered."""
        return positions[get_top_indices(self.compute_similarities(query, positions), count)]

    def search_nearest(
        self, query: FloatArray, mask: BooleanArray, positions: IntegerArray, count: int
    ) -> IntegerArray:
        """Like `search_exact`, but approximate for a large selection. `mask` must select exactly `positions`."""
        if len(positions) > self._max_exact_search_size and self._values.shape[1]:
            self._large_search_count += 1
        if len(positions) <= self._max_exact_search_size or self._large_search_count < _GRAPH_SEARCH_COUNT_THRESHOLD:
            return self.search_exact(query, positions, count)
        graph_result = self._search_graph(query, mask, len(positions), count)
        if graph_result is not None:
            self._graph_search_count += 1
            if self._graph_search_count > _INITIAL_CHECK_COUNT and self._graph_search_count % _CHECK_INTERVAL_SEARCHES:
                return graph_result
        shortlist = self._get_binary_index().select_candidates(query, positions, count)
        scan_result = self.search_exact(query, shortlist, count)
        if graph_result is None:
            return scan_result
        merged_result = self.search_exact(query, np.union1d(graph_result, scan_result), count)
        best_similarities = np.sort(self.compute_similarities(query, merged_result))[-10:]
        graph_similarities = np.sort(self.compute_similarities(query, graph_result))[-10:]
        miss_count = len(best_similarities) - np.count_nonzero(graph_similarities >= best_similarities[0] - 1e-6)
        self._miss_budget = min(self._miss_budget + _MISS_BUDGET_PER_CHECK, 2 * _INITIAL_MISS_BUDGET) - int(miss_count)
        if self._miss_budget < 0:
            self.close()
            self._drop_graph()
        return merged_result

    def _search_graph(
        self, query: FloatArray, mask: BooleanArray, selected_count: int, count: int
    ) -> IntegerArray | None:
        """Return the `count` nearest positions in `mask`, or None if the graph is unavailable or finds too few."""
        neighbor_count = max(count, _HNSW_EF_SEARCH * int(np.count_nonzero(self.has_vector)) // selected_count)
        if neighbor_count > _MAX_HNSW_EF_SEARCH or self._is_stopping:
            return None
        is_unindexed = self.has_vector > self._is_in_graph
        if not self.is_graph_ready or np.count_nonzero(is_unindexed) > _MAX_UNINDEXED_VECTOR_COUNT:
            self._start_builder()
            return None
        with self._lock:
            try:
                neighbors = self._graph.knn_query(query, k=neighbor_count, num_threads=1)[0][0].astype(np.int64)
            except RuntimeError:  # fewer than `neighbor_count` vectors are reachable
                return None
        if len(neighbors := neighbors[mask[neighbors]]) < count:  # the filter excludes the query's neighborhood
            return None
        unindexed_positions = np.flatnonzero(is_unindexed[: len(mask)] & mask)
        return self.search_exact(query, np.union1d(neighbors[:count], unindexed_positions), count)

    def _get_binary_index(self) -> BinaryIndex:
        if self._binary_index is None:
            positions = np.flatnonzero(self.has_vector)
            sample = self.get_vectors(positions[:: len(positions) // 4096 + 1])
            centroid = sample.sum(axis=0) / max(len(sample), 1)
            self._binary_index = BinaryIndex(centroid, len(self.has_vector))
            for start in range(0, len(positions), 4 * _SCAN_BATCH_SIZE):
                batch = positions[start : start + 4 * _SCAN_BATCH_SIZE]
                self._binary_index.put_vectors(batch, self.get_vectors(batch))
        return self._binary_index

    def _drop_graph(self) -> None:
        self._graph, self.is_graph_ready, self._overwrite_count = None, False, 0
        self._is_in_graph[:] = False

    def _start_builder(self) -> None:
        if not (self._builder_thread and self._builder_thread.is_alive()):
            # A daemon thread does not delay exit, but `close` must stop it first, or the process aborts in hnswlib.
            atexit.unregister(self.close)
            atexit.register(self.close)
            self._builder_thread = threading.Thread(target=self._build_graph, name="helix-hnsw", daemon=True)
            self._builder_thread.start()

    def _build_graph(self) -> None:
        """Add unindexed vectors to the graph in batches, until none is left or `close` is called."""
        import hnswlib

        while not self._is_stopping:
            with self._lock:
                positions = np.flatnonzero(self.has_vector > self._is_in_graph)[:_INSERT_BATCH_SIZE]
                if not len(positions):
                    self.is_graph_ready = self._graph is not None
                    return
                if self._graph is None:
                    self._graph = hnswlib.Index("ip", self._values.shape[1])
                    self._graph.init_index(len(self.has_vector), M=_HNSW_M, ef_construction=_HNSW_EF_CONSTRUCTION)
                elif self._graph.max_elements < len(self.has_vector):
                    self._graph.resize_index(len(self.has_vector))
                thread_count = min(os.process_cpu_count() or 1, 4)
                self._graph.add_items(self.get_vectors(positions), positions, num_threads=thread_count)
                self._is_in_graph[positions] = True
            time.sleep(0.0002)  # the lock is not fair, so yield to any thread that is waiting for it

    def wait_for_builder(self) -> None:
        """Wait until the builder thread, if any, has finished."""
        if self._builder_thread:
            self._builder_thread.join()

    def close(self) -> None:
        """Stop the builder thread and disable the graph permanently. Scans still work."""
        self._is_stopping = True
        self.wait_for_builder()
        atexit.unregister(self.close)
