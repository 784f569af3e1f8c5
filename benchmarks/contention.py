"""Benchmark of latency with eight processes on one home: `python -m benchmarks.contention [MEMORIES] [SECONDS]`."""

import multiprocessing
import sys
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from benchmarks.corpus import (
    create_benchmark_directory,
    generate_questions,
    generate_texts,
    measure_seconds,
    populate_home,
    print_table,
)
from helix import Helix, Note

ROLES = ("write", "write", "write", "search", "search", "bulk write", "erase", "sync")
_PAUSE_SECONDS = {"write": 0.2, "search": 0.2, "bulk write": 0, "erase": 5, "sync": 1}


def run_worker(home: Path, run_seconds: float, worker_index: int) -> tuple[list[float], list[str]]:
    """Repeat one role's operation. Return each call's seconds, and the ids of the memories written and not erased."""
    role = ROLES[worker_index]
    texts, questions = generate_texts(seed=100 + worker_index), cycle(generate_questions(100, seed=worker_index))
    durations, stored_ids = [], []
    with Helix.open(home) as store:
        operation = {
            "write": lambda: stored_ids.append(store.remember(next(texts)).id),
            "search": lambda: store.recall(next(questions)),
            "bulk write": lambda: stored_ids.extend(
                memory.id for memory in store.remember_many(map(Note, islice(texts, 500)))
            ),
            "erase": lambda: store.erase(store.remember(f"passing thought {len(durations)}").id),
            "sync": store.sync,
        }[role]
        operation()  # loads the models
        deadline = time.monotonic() + run_seconds
        while time.monotonic() < deadline:
            durations.append(measure_seconds(operation))
            time.sleep(_PAUSE_SECONDS[role])
    return durations, stored_ids


def main(memory_count: int = 100_000, run_seconds: int = 40) -> None:
    """Run the workers, check that no write was lost and no chain forked, and print the table."""
    with create_benchmark_directory() as root:
        home = populate_home(root / "home", memory_count)
        with Helix.open(home) as store:
            store.link(root / "shared")
        with multiprocessing.get_context("spawn").Pool(len(ROLES)) as pool:
            results = pool.map(partial(run_worker, home, run_seconds), range(len(ROLES)), chunksize=1)
        with Helix.open(home) as store:
            for _, stored_ids in results:
                for memory_id in stored_ids:
                    store.get(memory_id)
            assert not store.status().forks
    durations_by_role: dict[str, list[float]] = {}
    for role, (durations, _) in zip(ROLES, results, strict=True):
        durations_by_role.setdefault(role, []).extend(durations)
    rows = [
        [role, len(durations), f"{median(durations):.3f} s", f"{max(durations):.2f} s"]
        for role, durations in durations_by_role.items()
    ]
    print_table([f"Eight processes, {memory_count:,} memories", "Calls", "Median", "Longest"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
