"""Benchmark of sync: an idle sync, one new memory, a joining device, a watching peer, and a folder after many syncs.

python -m benchmarks.sync [--memories 100000] [--syncs 20000]
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from threading import Event

from benchmarks.corpus import (
    create_benchmark_directory,
    create_fast_models,
    generate_texts,
    get_peak_memory_bytes,
    measure_seconds,
    populate_home,
    print_table,
)
from helix import Helix, NotFound
from helix.sync.folder import LocalFolder

_SMALL_STORE_SIZE = 100
_RUN_COUNT = 21
_VISIBILITY_TIMEOUT_SECONDS = 120
_spawn_context = multiprocessing.get_context("spawn")


class _ReadCountingFolder(LocalFolder):
    """A local folder that counts the calls to `read`."""

    read_count = 0

    def read(self, name: str) -> bytes:
        self.read_count += 1
        return super().read(name)


def _format_median(durations: list[float]) -> str:
    return f"{median(durations) * 1000:.1f} ms"


def _measure_idle_sync(home: Path, folder: Path) -> list[tuple[str, str]]:
    """Return the rows for a sync with no new events."""
    with Helix.open(home) as store:
        durations = [measure_seconds(store.sync) for _ in range(_RUN_COUNT)]
    counting_folder = _ReadCountingFolder(folder)
    with Helix.open(home, folders=[counting_folder]) as store:
        store.sync()
    return [
        ("Sync with nothing new", _format_median(durations)),
        ("Files that it reads", str(counting_folder.read_count)),
    ]


def _measure_single_memory_sync(sender_home: Path, receiver_home: Path) -> str:
    """Return the formatted times to send and to receive one new memory."""
    send_durations, receive_durations = [], []
    with Helix.open(sender_home) as sender, Helix.open(receiver_home) as receiver:
        for text in islice(generate_texts(seed=7), _RUN_COUNT):
            sender.remember(text)
            send_durations.append(measure_seconds(sender.try_sync))
            receive_durations.append(measure_seconds(receiver.try_sync))
    return f"{_format_median(send_durations)} to send, {_format_median(receive_durations)} to receive"


def _measure_join(home: Path, folder: Path, recovery_key: str) -> list[tuple[str, str]]:
    """Return the rows for joining from `folder`. They include peak memory, so call this in a new process."""
    stage_end_times: dict[str, float] = {}
    start_time = time.perf_counter()

    def record_progress(stage: str, completed_count: int, total_count: int) -> None:
        stage_end_times[stage] = time.perf_counter()

    with Helix.join(home, folder, recovery_key, vectors=False, progress=record_progress) as store:
        join_end_time = time.perf_counter()
        text = next(store.memories(newest_first=True)).text
        is_recalled = any(hit.text == text for hit in store.recall(text))
        search_seconds = time.perf_counter() - join_end_time
        event_count = store.status().events
    events_per_second = event_count / (stage_end_times["Reading"] - start_time)
    return [
        (f"Join: verifying and storing {event_count:,} events", f"{events_per_second:,.0f} events/s"),
        ("Join: until it returns, without vectors", f"{join_end_time - start_time:.1f} s"),
        ("Join: first search after that", f"{search_seconds:.2f} s, {'found' if is_recalled else 'NOT found'}"),
        ("Join: peak memory", f"{get_peak_memory_bytes() / 1e6:,.0f} MB"),
    ]


def _run_watcher(home: Path, stop_event: Event) -> None:
    with Helix.open(home) as store:
        store.watch(stop_event)


def _measure_watch_latency(sender_home: Path, receiver_home: Path) -> str:
    """Return the formatted time from `remember` returning until the receiver's `get` succeeds. Both devices watch."""
    stop_event, durations = _spawn_context.Event(), []
    watchers = [
        _spawn_context.Process(target=_run_watcher, args=(home, stop_event)) for home in (sender_home, receiver_home)
    ]
    for watcher in watchers:
        watcher.start()
    try:
        with Helix.open(sender_home) as sender, Helix.open(receiver_home) as receiver:
            for text in islice(generate_texts(seed=8), _RUN_COUNT + 1):
                memory = sender.remember(text)
                durations.append(measure_seconds(partial(_wait_until_visible, receiver, memory.id)))
    finally:
        stop_event.set()
        for watcher in watchers:
            watcher.join()
    warm_durations = durations[1:]  # the first includes the watchers' startup
    return f"{_format_median(warm_durations)}, at most {max(warm_durations) * 1000:.0f} ms"


def _wait_until_visible(store: Helix, memory_id: str) -> None:
    """Poll `store` for `memory_id`. Raise `NotFound` after `_VISIBILITY_TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + _VISIBILITY_TIMEOUT_SECONDS
    while True:
        try:
            store.get(memory_id)
            return
        except NotFound:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _measure_folder_growth(root: Path, sync_count: int) -> str:
    """Return the formatted final and peak file counts of a folder over `sync_count` single-write syncs."""
    peak_file_count = 0
    with Helix.open(root / "growth-home", models=create_fast_models()) as store:
        store.link(folder := root / "growth-folder")
        for index, text in enumerate(islice(generate_texts(), sync_count)):
            store.remember(text, thread=str(index))
            store.sync()
            peak_file_count = max(peak_file_count, len(list(folder.iterdir())))
        for _ in range(3):
            store.sync()
    return f"{len(list(folder.iterdir()))} files; {peak_file_count} at the peak"


def _create_device_pair(root: Path, memory_count: int) -> tuple[Path, Path, Path, list[tuple[str, str]]]:
    """Publish a new store and join it. Return both homes, the folder, and the rows for publishing and joining."""
    sender_home = populate_home(root / f"sender-{memory_count}", memory_count)
    receiver_home, folder = root / f"receiver-{memory_count}", root / f"folder-{memory_count}"
    with Helix.open(sender_home) as store:
        rows = [("Publishing the whole store", f"{measure_seconds(lambda: store.link(folder)):.1f} s")]
        with ProcessPoolExecutor(1, _spawn_context) as pool:
            rows += pool.submit(_measure_join, receiver_home, folder, store.recovery_key()).result()
        store.sync()
    return sender_home, receiver_home, folder, rows


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memories", type=int, default=100_000)
    parser.add_argument("--syncs", type=int, default=20_000)
    options = parser.parse_args()
    with create_benchmark_directory() as root:
        *small_homes, _, _ = _create_device_pair(root, _SMALL_STORE_SIZE)
        *large_homes, folder, rows = _create_device_pair(root, options.memories)
        rows += _measure_idle_sync(large_homes[0], folder)
        rows += [
            (f"One new memory among {_SMALL_STORE_SIZE}", _measure_single_memory_sync(*small_homes)),
            (f"One new memory among {options.memories:,}", _measure_single_memory_sync(*large_homes)),
            ("A write is visible on a watching peer that is still embedding", _measure_watch_latency(*large_homes)),
            (f"The folder after {options.syncs:,} single-write syncs", _measure_folder_growth(root, options.syncs)),
        ]
    print_table([f"Sync, {options.memories:,} memories", "Measured (times are medians)"], rows)


if __name__ == "__main__":
    main()
