"""Benchmark of erasure in a large store: `python -m benchmarks.erasure [MEMORIES]`."""

import multiprocessing
import sys
import time
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

from benchmarks.corpus import create_benchmark_directory, get_peak_memory_bytes, populate_home, print_table
from helix import Helix
from helix.maintenance import tasks

ROUND_COUNT = 3


def poll_until_erased(home: Path, connection: Connection) -> None:
    """For each memory from `connection`, search until it is no longer returned, and send back that time."""
    with Helix.open(home) as store:
        while memory := connection.recv():
            query = memory.text[:200]
            assert memory.id in [hit.id for hit in store.recall(query, k=50)]
            connection.send("polling")
            while memory.id in [hit.id for hit in store.recall(query, k=50)]:
                pass
            connection.send(time.time())


def main(memory_count: int = 100_000) -> None:
    """Erase single memories and batches, and print the table."""
    scrub_durations: list[float] = []
    original_scrub = tasks.scrub_databases

    def measure_scrub(storage):
        start_time = time.perf_counter()
        is_scrubbed = original_scrub(storage)
        scrub_durations.append(time.perf_counter() - start_time)
        return is_scrubbed

    tasks.scrub_databases = measure_scrub
    with create_benchmark_directory() as root, Helix.open(populate_home(root / "home", memory_count)) as store:
        unthreaded_memories = (memory for memory in store.memories() if not memory.thread)
        memories_to_erase = iter(list(islice(unthreaded_memories, 0, None, max(1, memory_count // 12_000))))
        connection, child_connection = multiprocessing.Pipe()
        spawn_context = multiprocessing.get_context("spawn")
        poller = spawn_context.Process(target=poll_until_erased, args=(store.home, child_connection))
        poller.start()
        visibility_delays = []
        for memory in islice(memories_to_erase, ROUND_COUNT):
            connection.send(memory)
            connection.recv()
            start_time = time.time()
            store.erase(memory.id)
            visibility_delays.append(connection.recv() - start_time)
        connection.send(None)
        poller.join()

        scrub_durations.clear()
        durations_by_batch_size = {1: [], min(1000, memory_count // 20): []}
        for _ in range(ROUND_COUNT):
            for batch_size, durations in durations_by_batch_size.items():
                memory_ids = [memory.id for memory in islice(memories_to_erase, batch_size)]
                start_time = time.perf_counter()
                store.erase(*memory_ids)
                durations.append(time.perf_counter() - start_time)
    single_seconds, batch_seconds = (median(durations) for durations in durations_by_batch_size.values())
    delay_seconds, batch_ratio = median(visibility_delays), batch_seconds / single_seconds
    print_table(
        [f"At {memory_count:,} memories, median of {ROUND_COUNT}", "Measured"],
        [
            ["From the call until another process's search no longer returns it", f"{delay_seconds * 1e3:.0f} ms"],
            ["The scrub", f"{median(scrub_durations):.2f} s"],
            ["Erasing one, total", f"{single_seconds:.2f} s"],
            [f"Erasing {max(durations_by_batch_size):,}, total", f"{batch_seconds:.2f} s ({batch_ratio:.2f} times)"],
            ["Peak memory", f"{get_peak_memory_bytes() / 1e6:.0f} MB"],
        ],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
