"""A pool of worker processes that checks the chunks of a large copy in parallel.

Threads would contend for the GIL between signature checks. multiprocessing re-imports the caller's script when it
spawns, and loky leaves resource tracker processes running. Each worker is therefore a plain interpreter that reads
chunks from stdin and writes results to stdout.
"""

import gc
import os
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import IO

import msgspec

from helix.audit.batches import CheckedBatch, check_chunk
from helix.audit.sources import SourceChunk

# Below this size, starting the workers takes longer than the checks.
PARALLEL_THRESHOLD_BYTES = 6 << 20
_MAX_WORKER_COUNT = 8


def check_chunks(chunks: Iterable[SourceChunk], size_bytes: int) -> Generator[tuple[SourceChunk, CheckedBatch]]:
    """Yield each of `chunks` with its checked batch, in order. `size_bytes` is their total size."""
    worker_count = min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT)
    # In a frozen application, sys.executable is not a Python interpreter.
    if (
        size_bytes < PARALLEL_THRESHOLD_BYTES
        or worker_count == 1
        or not sys.executable
        or getattr(sys, "frozen", False)
    ):
        yield from ((chunk, check_chunk(chunk)) for chunk in chunks)
        return
    idle_workers: SimpleQueue[_WorkerProcess] = SimpleQueue()

    def check_in_worker(chunk: SourceChunk) -> tuple[SourceChunk, CheckedBatch]:
        worker = idle_workers.get()
        try:
            return chunk, worker.check_chunk(chunk)
        finally:
            idle_workers.put(worker)

    with ExitStack() as stack:
        for _ in range(worker_count):
            idle_workers.put(worker := _WorkerProcess())
            stack.callback(worker.close)
        pool = stack.enter_context(ThreadPoolExecutor(worker_count))
        futures: deque[Future[tuple[SourceChunk, CheckedBatch]]] = deque()
        for chunk in chunks:
            futures.append(pool.submit(check_in_worker, chunk))
            if len(futures) > 3 * worker_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


class _WorkerProcess:
    def __init__(self) -> None:
        # -P keeps the working directory, which may be the folder under audit, off the worker's sys.path.
        command = [sys.executable, "-P", "-c", f"from {__name__} import run_worker; run_worker()"]
        python_path = os.pathsep.join(filter(None, sys.path))
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": python_path},
        )

    def check_chunk(self, chunk: SourceChunk) -> CheckedBatch:
        assert self._process.stdin and self._process.stdout
        try:
            _send_message(self._process.stdin, chunk)
            return msgspec.msgpack.decode(_receive_message(self._process.stdout), type=CheckedBatch)
        except OSError, ValueError:  # the worker failed: check in this process, with the same result
            self._process.kill()
            return check_chunk(chunk)

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.__exit__(None, None, None)


def run_worker() -> None:
    """Check the chunks that arrive on stdin until it is closed. This is the entry point of a worker process."""
    gc.set_threshold(100_000)  # a pack decodes to thousands of tuples, none in a reference cycle
    while message := _receive_message(sys.stdin.buffer):
        _send_message(sys.stdout.buffer, check_chunk(msgspec.msgpack.decode(message, type=SourceChunk)))


def _send_message(pipe: IO[bytes], value: object) -> None:
    """Write `value` as MessagePack, prefixed with its length in 4 bytes."""
    message = msgspec.msgpack.encode(value)
    pipe.write(len(message).to_bytes(4))
    pipe.write(message)
    pipe.flush()


def _receive_message(pipe: IO[bytes]) -> bytes:
    """Read one length-prefixed message. Return b"" at end of file."""
    return pipe.read(int.from_bytes(pipe.read(4)))
