"""Benchmark of the audit commands, and of `audit verify` against the rate of bare signature checks.

    python -m benchmarks.audit [--events 1000000] [--memories 100000] [--keep DIR]

The stores are written through Helix's event log, without models: three devices, one summary per 1,000 memories, and
1% of the memories erased. Each command runs in a new process, and its time includes startup. Peak memory is the sum
over that process and its workers. Requires Linux or macOS.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from nacl.bindings import crypto_sign_open

from helix.events.bodies import Content, RedactBody
from helix.events.crypto.keys import KeySet, RecoveryKey
from helix.events.event import (
    SIGNING_CONTEXT,
    USER,
    Derivation,
    ErasePayload,
    Event,
    Receipt,
    Redaction,
    Source,
    parse_event,
)
from helix.events.store.append import append_events
from helix.events.store.enrollment import create_store, enroll_device
from helix.events.store.log import EventLog, RuntimeEnvironment
from helix.events.store.writer import EventWriter, open_event_writer
from helix.sync.marker import MARKER_FILE_NAME, encode_marker
from helix.sync.packs import Frame, compute_pack_id, decode_pack, encode_pack, format_pack_name, split_into_packs

_MEMORY_BATCH_SIZE = 1000
_SIGNATURE_CHECK_SECONDS = 4
_CORE_COUNT = os.process_cpu_count() or 1
# Runs one command, then prints the `ru_maxrss` of the process and of its largest worker to stderr.
_MEASURED_COMMAND_SCRIPT = """
import atexit, sys
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage
from helix.cli import run_cli
atexit.register(lambda: print(getrusage(RUSAGE_SELF).ru_maxrss, getrusage(RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr))
run_cli()
"""


def _write_memory(writer: EventWriter, rng: random.Random, sources: tuple[Source, ...] = ()) -> Event:
    """Write a random memory (a summary, if it has `sources`) and its `redact` event. Return the version event."""
    memory_id, text = rng.randbytes(16), rng.randbytes(rng.randint(30, 130)).hex()
    derivation = Derivation("extractive", tuple(source.memory for source in sources)) if sources else None
    kind = "derive" if sources else "ingest"
    version = writer.add_event(kind, body=Content(text), public=derivation, memories=[memory_id], sources=sources)
    redaction = Redaction({rng.choice(["PERSON", "EMAIL", "SECRET"]): 1} if rng.random() < 0.3 else {})
    redact_sources = [Source(memory_id, version.id), *sources]
    writer.add_event("redact", body=RedactBody("1"), public=redaction, memories=[memory_id], sources=redact_sources)
    return version


def build_sync_folder(folder: Path, memory_count: int) -> None:
    """Write the packs and the marker of a store with `memory_count` memories to `folder`."""
    rng = random.Random(1)
    environment = RuntimeEnvironment(random=rng.randbytes)
    recovery_key = RecoveryKey(rng.randbytes(32))
    store_id = recovery_key.store_id
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as log_directory:
        logs = [
            EventLog(Path(log_directory, f"{index}.db"), store_id, KeySet(rng.randbytes(32)), environment)
            for index in range(3)
        ]
        create_store(logs[0], recovery_key, "first")
        for log in logs[1:]:
            append_events(log, logs[0].get_events_after(0, -1))
            enroll_device(log, recovery_key, "another")
            append_events(logs[0], log.get_events_after(0, -1))
        for batch_index, offset in enumerate(range(0, memory_count, _MEMORY_BATCH_SIZE)):
            with open_event_writer(logs[batch_index % len(logs)]) as writer:
                versions = [_write_memory(writer, rng) for _ in range(min(_MEMORY_BATCH_SIZE, memory_count - offset))]
                _write_memory(writer, rng, tuple(Source(version.memory, version.id) for version in versions[:20]))
                erased_ids = [version.memory for version in versions[::100]]
                tombstone = writer.add_event("erase", public=ErasePayload(), memories=erased_ids, flags=USER)
                writer.add_event("receipt", public=Receipt((tombstone.id,)))
        for log in logs:
            for frames in split_into_packs(Frame(*row) for row in log.iter_raw_events()):
                pack_name = format_pack_name(compute_pack_id(frame.id for frame in frames))
                (folder / pack_name).write_bytes(encode_pack(store_id, frames))
            log.db.close()
    (folder / MARKER_FILE_NAME).write_bytes(encode_marker(store_id))


def measure_signature_rate(pack_path: Path) -> float:
    """Return the bare signature checks per second on one core, using the events in `pack_path`."""
    signed_messages = [
        (frame.signature + SIGNING_CONTEXT + frame.raw, parse_event(frame.raw, frame.signature).header.author)
        for frame in decode_pack(pack_path.read_bytes()).frames[:500]
    ]
    check_count, start_time = 0, time.perf_counter()
    while time.perf_counter() - start_time < _SIGNATURE_CHECK_SECONDS:
        for message, author in signed_messages:
            crypto_sign_open(message, author)
        check_count += len(signed_messages)
    return check_count / (time.perf_counter() - start_time)


def _run_audit_command(*arguments: object) -> tuple[float, float, bytes]:
    """Run `helix audit` with `arguments`. Return its duration in seconds, its peak memory in MB, and its output."""
    command = [sys.executable, "-c", _MEASURED_COMMAND_SCRIPT, "audit", *map(str, arguments)]
    start_time = time.perf_counter()
    process = subprocess.run(command, capture_output=True)
    seconds = time.perf_counter() - start_time
    # Exit code 20 means that erasures are pending: only the erasing device has written a receipt.
    assert process.returncode in (0, 20), process.stderr
    parent_rss, worker_rss = map(int, process.stderr.split()[-2:])
    rss_unit_bytes = 1 if sys.platform == "darwin" else 1024
    return seconds, (parent_rss + min(_CORE_COUNT, 8) * worker_rss) * rss_unit_bytes / 1e6, process.stdout


def main() -> None:
    """Print one table for `verify` on a large store, and one for every command."""
    parser = argparse.ArgumentParser(description="Measure the audit commands.")
    parser.add_argument("--events", type=int, default=1_000_000, help="events in the store for verify")
    parser.add_argument("--memories", type=int, default=100_000, help="memories in the store for the other commands")
    parser.add_argument("--keep", type=Path, help="build the sync folders in this directory, and reuse them")
    options = parser.parse_args()
    with ExitStack() as stack:
        root = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sizes = options.events // 2, options.memories
        verify_folder, commands_folder = (root / f"{size}-memories" for size in sizes)
        folder_sizes = zip((verify_folder, commands_folder), sizes, strict=True)
        missing_sizes = {folder: size for folder, size in folder_sizes if not (folder / MARKER_FILE_NAME).exists()}
        # Build in workers: the measured commands inherit this process's `ru_maxrss`, so it must stay small.
        with ProcessPoolExecutor(_CORE_COUNT) as pool:
            list(pool.map(build_sync_folder, missing_sizes, missing_sizes.values()))
            pack_paths = [max(verify_folder.glob("*.pack"), key=lambda path: path.stat().st_size)] * _CORE_COUNT
            rate_before = sum(pool.map(measure_signature_rate, pack_paths))
            seconds, megabytes, output = _run_audit_command("verify", verify_folder, "--json")
            signature_rate = (rate_before + sum(pool.map(measure_signature_rate, pack_paths))) / 2
        event_count = json.loads(output)["events"]
        print(f"| `verify`, {event_count:,} events, {_CORE_COUNT} cores | |\n|---|---|")
        print(f"| Time | {seconds:.1f} s |")
        print(f"| Events per second | {event_count / seconds:,.0f} |")
        print(f"| Bare signature checks per second, one process per core | {signature_rate:,.0f} |")
        print(f"| `verify` as a share of that rate | {event_count / seconds / signature_rate:.0%} |")
        print(f"| Peak memory, workers included | {megabytes:.0f} MB |")

        print(f"\n| At {options.memories:,} memories | Time | Peak memory | Output |\n|---|---|---|---|")
        for command in ("verify", "checkpoint --unsigned", "log --kind erase", "replay --json", "erasure", "report"):
            seconds, megabytes, output = _run_audit_command(*command.split(), commands_folder)
            print(f"| `{command}` | {seconds:.1f} s | {megabytes:.0f} MB | {len(output) / 1e3:,.0f} kB |")


if __name__ == "__main__":
    main()
