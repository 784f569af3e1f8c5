"""The exact scan and the HNSW graph."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from helix.projections import vector_index
from helix.projections.arrays import pack_vectors, unpack_vectors
from helix.projections.vector_index import VectorIndex

VECTOR_COUNT = 4000


def make_vectors(count, seed):
    """Return `count` unit vectors that resemble embeddings: many dimensions, which are correlated."""
    basis = np.random.default_rng(99).normal(size=(12, 200))
    vectors = (np.random.default_rng(seed).normal(size=(count, 12)) @ basis).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def put_vectors(index, first_position, vectors):
    index.reserve_capacity(first_position + len(vectors))
    values, scales = unpack_vectors(b"".join(pack_vectors(vectors)), len(vectors))
    index.put_vectors(np.arange(first_position, first_position + len(vectors)), values, scales)


def search_top_ten(index, query, mask=None):
    mask = index.has_vector.copy() if mask is None else mask
    return set(index.search_nearest(query, mask, np.flatnonzero(mask), 10).tolist())


def build_graph(index):
    for query in make_vectors(3, 9):
        search_top_ten(index, query)
    index.wait_for_builder()
    assert index.is_graph_ready


def measure_recall(index, mask=None):
    """Return the fraction of the ten exact nearest neighbors that `search_nearest` finds."""
    positions = np.flatnonzero(index.has_vector if mask is None else mask)
    match_counts = [
        len(search_top_ten(index, query, mask) & set(index.search_exact(query, positions, 10)))
        for query in make_vectors(40, 1)
    ]
    return np.mean(match_counts) / 10


@pytest.fixture
def index(monkeypatch):
    monkeypatch.setattr(vector_index, "_HNSW_EF_SEARCH", 200)
    monkeypatch.setattr(vector_index, "_MAX_UNINDEXED_VECTOR_COUNT", 100)
    index = VectorIndex(max_exact_search_size=500)
    put_vectors(index, 0, make_vectors(VECTOR_COUNT, 0))
    yield index
    index.close()


def test_int8_quantization_preserves_cosine(index):
    query = make_vectors(1, 1)[0]
    assert np.allclose(
        index.compute_similarities(query, np.arange(VECTOR_COUNT)), make_vectors(VECTOR_COUNT, 0) @ query, atol=0.01
    )


def test_binary_index_finds_exact_neighbors_without_graph(index):
    put_vectors(index, VECTOR_COUNT, make_vectors(30_000, 2))
    index.close()
    assert measure_recall(index) >= 0.98
    assert index._binary_index and not index.is_graph_ready


def test_single_search_does_not_build_graph(index):
    search_top_ten(index, make_vectors(1, 1)[0])
    assert index._builder_thread is None


def test_graph_finds_exact_neighbors_with_filter_and_after_removal(index):
    build_graph(index)
    assert measure_recall(index) >= 0.98
    assert measure_recall(index, np.arange(VECTOR_COUNT) % 3 == 0) >= 0.98
    index.remove_vectors(np.arange(0, VECTOR_COUNT, 2))
    assert measure_recall(index) >= 0.98
    build_graph(index)
    assert measure_recall(index) >= 0.98
    assert index.is_graph_ready


def test_inaccurate_graph_is_disabled(index, monkeypatch):
    build_graph(index)
    real_graph = index._graph

    class InaccurateGraph:
        def knn_query(self, query, **options):
            return real_graph.knn_query(-query, **options)

    index._graph = InaccurateGraph()
    assert measure_recall(index) >= 0.98
    assert index._graph is None


def test_search_finds_nearest_when_filter_excludes_query_neighborhood(index):
    build_graph(index)
    query = make_vectors(1, 1)[0]
    mask = make_vectors(VECTOR_COUNT, 0) @ query < 0
    assert len(search_top_ten(index, query, mask) & set(index.search_exact(query, np.flatnonzero(mask), 10))) >= 9


def test_vector_added_after_graph_build_is_searchable_immediately(index):
    build_graph(index)
    put_vectors(index, VECTOR_COUNT, make_vectors(1, 5))
    assert VECTOR_COUNT in search_top_ten(index, make_vectors(1, 5)[0])


def test_removed_vector_is_overwritten_in_graph(index):
    build_graph(index)
    vector = index.get_vectors(np.array([7]))[0]
    assert vector.tobytes() in pickle.dumps(index._graph)
    index.remove_vectors(np.array([7]))
    assert vector.tobytes() not in pickle.dumps(index._graph)
    assert not index.get_vectors(np.array([7])).any() and not index._binary_index._packed_bits[:, 7].any()
    assert 7 not in search_top_ten(index, vector)


def test_process_exits_cleanly_during_graph_build():
    script = """
import time, numpy as np
from helix.projections.vector_index import VectorIndex
count, index = 200_000, VectorIndex()
index.reserve_capacity(count)
index.put_vectors(np.arange(count), np.random.randint(-99, 99, (count, 64), np.int8), np.ones(count, np.float32))
for _ in range(3):
    index.search_nearest(np.ones(64, np.float32), index.has_vector, np.arange(count), 10)
time.sleep(0.2)
assert index._builder_thread.is_alive()
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=20, check=False)
    assert (process.returncode, process.stderr) == (0, b"")
