"""Benchmark of queries, writes, memory and disk use by store size, and of the recall of approximate vector search.

    python -m benchmarks.scale [--sizes 10000 100000 1000000]

Stores are populated with precomputed vectors and listed names (see `benchmarks.corpus`). Timed operations use the real
models, in a separate process. A second table disables exact scanning, and compares the HNSW graph and the binary index
with the exact top 10 on real vectors.
"""

import argparse
import json
import subprocess
import sys
import threading
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean, median

import numpy as np

from benchmarks import corpus
from helix import Helix, Note
from helix.models.embedder import load_embedder
from helix.projections.arrays import pack_vectors, unpack_vectors
from helix.projections.vector_index import MAX_EXACT_SEARCH_SIZE, VectorIndex

_QUERY_COUNT = 300
_SHORT_MEMORY_COUNT = 5000


def warm_up_search(store: Helix) -> None:
    """Search repeatedly, as a long-lived process does, and wait for any graph build that this starts."""
    for question in corpus.generate_questions(5, seed=2):
        store.recall(question)
    for thread in threading.enumerate():
        if thread.name == "helix-hnsw":
            thread.join()


def measure_top_10_recall(vector_index: VectorIndex) -> float:
    """Return the mean share of the exact top 10 that `search_nearest` returns. Ties with the tenth count as correct."""
    candidate_mask, recalls = vector_index.has_vector.copy(), []
    positions = np.flatnonzero(candidate_mask)
    for query_vector in load_embedder().embed(corpus.generate_questions(100, seed=3), query=True):
        exact_positions = vector_index.search_exact(query_vector, positions, 10)
        tenth_similarity = vector_index.compute_similarities(query_vector, exact_positions).min()
        nearest_positions = vector_index.search_nearest(query_vector, candidate_mask, positions, 10)
        similarities = vector_index.compute_similarities(query_vector, nearest_positions)
        recalls.append(mean((similarities >= tenth_similarity - 1e-6).tolist()))
    return mean(recalls)


def measure_warm_store(home: Path, size: int) -> dict[str, str]:
    """Return the in-process measurements of `home` by row title. They include peak memory, so use a new process."""
    with Helix.open(home) as store:

        def measure_query_milliseconds(**filters: str) -> list[float]:
            return [
                1000 * corpus.measure_seconds(partial(store.recall, question, **filters))
                for question in corpus.generate_questions(_QUERY_COUNT)
            ]

        warm_up_seconds = corpus.measure_seconds(partial(warm_up_search, store))
        query_milliseconds = measure_query_milliseconds()
        scope = next(note.scope for note in corpus.generate_notes(size) if note.scope != "global")
        vector_index = store._storage.index.chunk_cache.vector_index
        fallback_method = "binary index" if size > MAX_EXACT_SEARCH_SIZE else "exact scan"
        measurements = {
            "Searched by": "graph" if vector_index.is_graph_ready else fallback_method,
            "Query p50": f"{median(query_milliseconds):.1f} ms",
            "Query p95": f"{np.percentile(query_milliseconds, 95):.1f} ms",
            "Query p95, one project": f"{np.percentile(measure_query_milliseconds(scope=scope), 95):.1f} ms",
            "Peak memory, searching": f"{corpus.get_peak_memory_bytes() / 1e6:.0f} MB",
            "Loading, and building any graph": f"{warm_up_seconds:.1f} s",
            "Share of the exact top 10": f"{measure_top_10_recall(vector_index):.3f}",
        }
        texts = islice(corpus.generate_texts(9), 41)
        write_durations = [corpus.measure_seconds(partial(store.remember, text)) for text in texts]
        measurements["One remember"] = f"{1000 * median(write_durations[1:]):.1f} ms"
    return measurements


def measure_approximate_search(vector_count: int) -> list[list[str]]:
    """Return a row of top-10 recall for each approximate method on real vectors: with all, and with half erased."""
    texts = list(islice(corpus.generate_texts(), vector_count))
    packed_vectors = b"".join(pack_vectors(load_embedder().embed(texts)))
    rows = []
    for method in ("Graph", "Binary index"):
        vector_index = VectorIndex(max_exact_search_size=0)
        vector_index.reserve_capacity(vector_count)
        vector_index.put_vectors(np.arange(vector_count), *unpack_vectors(packed_vectors, vector_count))
        if method == "Binary index":
            vector_index.close()  # a closed index builds no graph
        rows.append([method])
        for erased_positions in (np.arange(0), np.arange(0, vector_count, 2)):
            vector_index.remove_vectors(erased_positions)
            measure_top_10_recall(vector_index)  # starts the graph build
            vector_index.wait_for_builder()
            measure_top_10_recall(vector_index)  # runs the graph's first checks, in which the binary index corrects it
            recall = measure_top_10_recall(vector_index)
            is_graph_discarded = method == "Graph" and not vector_index.is_graph_ready
            rows[-1].append(f"{recall:.3f}" + (" (fell back to the binary index)" if is_graph_discarded else ""))
        vector_index.close()
    return rows


def get_disk_bytes(home: Path) -> int:
    """Return the total size of the files in `home`, which must be closed."""
    return sum(path.stat().st_size for path in home.rglob("*") if path.is_file())


def measure_short_memory_bytes(home: Path) -> float:
    """Populate `home` with one-sentence memories, and return the bytes on disk per memory."""
    notes = islice((Note(text) for text in corpus.generate_texts() if ". " not in text), _SHORT_MEMORY_COUNT)
    with Helix.open(home, models=corpus.create_fast_models()) as store:
        memory_count = len({memory.id for memory in store.remember_many(notes)})
    return get_disk_bytes(home) / memory_count


def measure_store(home: Path, size: int) -> dict[str, str]:
    """Populate `home` with `size` memories, measure it in subprocesses, and return the measurements by row title."""
    corpus.populate_home(home, size)
    disk_bytes = get_disk_bytes(home)

    def run_module(*arguments: object) -> bytes:
        return subprocess.check_output([sys.executable, "-m", *map(str, arguments)])

    cold_seconds = median(
        corpus.measure_seconds(partial(run_module, "helix", "--home", home, "recall", "--all", question))
        for question in corpus.generate_questions(3)
    )
    return {
        "Disk per memory": f"{disk_bytes / size / 1000:.2f} KB",
        "Cold `helix recall`": f"{cold_seconds:.2f} s",
        **json.loads(run_module("benchmarks.scale", "--sizes", size, "--probe", home)),
    }


def main() -> None:
    """Print a table with one column per size, then the table for approximate search."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--real", type=int, default=30_000, help="number of real vectors for the second table")
    parser.add_argument("--probe", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.probe:
        print(json.dumps(measure_warm_store(options.probe, options.sizes[0])))
        return
    columns = []
    for size in options.sizes:
        with corpus.create_benchmark_directory() as root:
            columns.append(measure_store(root / "home", size))
        print(f"{size:,}: {columns[-1]}", file=sys.stderr)
    rows = [[title, *(column.get(title, "") for column in columns)] for title in columns[0]]
    corpus.print_table(["Memories", *(f"{size:,}" for size in options.sizes)], rows)
    with corpus.create_benchmark_directory() as root:
        print(f"\nA memory of one sentence takes {measure_short_memory_bytes(root / 'home') / 1000:.2f} KB on disk.\n")
    header = [f"Share of the exact top 10 of {options.real:,}", "All", "Half erased"]
    corpus.print_table(header, measure_approximate_search(options.real))


if __name__ == "__main__":
    main()
