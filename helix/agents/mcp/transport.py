"""The input and output streams of the SDK's stdio transport.

With its default streams, the SDK does not answer a line that is not a request, does not limit the line length, and
drops the calls in progress when stdin closes.
"""

import asyncio
import json
import os
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import BinaryIO

from mcp.types import INVALID_REQUEST, PARSE_ERROR

MAX_LINE_BYTES = 32 << 20  # fits the longest memory with every character escaped

_DRAIN_TIMEOUT_SECONDS = 20
_POLL_INTERVAL_SECONDS = 0.02


class StdioTransport:
    """Iterates over valid stdin lines and writes responses. `is_busy` returns whether a request is in progress."""

    def __init__(self, output_stream: BinaryIO, is_busy: Callable[[], bool]) -> None:
        self._output_stream, self._is_busy = output_stream, is_busy

    async def write(self, text: str) -> None:
        """Write and flush `text`. Ignore errors: a disconnected client also closes stdin, which stops the server."""
        with suppress(OSError):
            self._output_stream.write(text.encode())
            self._output_stream.flush()

    async def flush(self) -> None:
        """Do nothing: `write` has already flushed."""

    async def __aiter__(self) -> AsyncIterator[str]:
        lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        threading.Thread(
            target=_read_stdin_lines,
            args=(lambda line: loop.call_soon_threadsafe(lines.put_nowait, line),),
            daemon=True,
        ).start()
        while (line := await lines.get()) is not None:
            if error := _build_protocol_error(line):
                await self.write(f"{json.dumps(error)}\n")
            else:
                yield line.decode("utf-8-sig")
        deadline = loop.time() + _DRAIN_TIMEOUT_SECONDS
        idle_poll_count = 0
        while idle_poll_count < 2 and loop.time() < deadline:  # the second poll lets the last response be written
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            idle_poll_count = 0 if self._is_busy() else idle_poll_count + 1


def _read_stdin_lines(on_line: Callable[[bytes | None], object]) -> None:
    """Pass each non-blank line to `on_line`, then None. Truncate a line after `MAX_LINE_BYTES` + 1 bytes."""
    try:
        stdin = os.fdopen(os.dup(0), "rb")
        # On Windows, loading a native library can hang while another thread waits on the process's own stdin.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        while line := stdin.readline(MAX_LINE_BYTES + 1):
            if line.strip():
                on_line(line)
            while len(line) > MAX_LINE_BYTES and not line.endswith(b"\n"):
                line = stdin.readline(MAX_LINE_BYTES + 1)
    finally:
        on_line(None)


def _build_protocol_error(line: bytes) -> dict[str, object] | None:
    """Return the error response for a line that the SDK would silently ignore, or None to pass the line on.

    The SDK accepts only text, so it parses an accepted line again.
    """

    def build_response(code: int, message: str, request_id: object = None) -> dict[str, object]:
        return {
            "jsonrpc": "2.0",
            "id": request_id if type(request_id) in (int, str) else None,
            "error": {"code": code, "message": message},
        }

    if len(line) > MAX_LINE_BYTES:
        return build_response(INVALID_REQUEST, f"The message exceeds {MAX_LINE_BYTES >> 20} MiB; send a smaller one")
    try:
        message = json.loads(line.decode("utf-8-sig"))
    except ValueError, RecursionError:
        return build_response(PARSE_ERROR, "Parse error: send one JSON object per line, in UTF-8")
    if not isinstance(message, dict):
        return build_response(INVALID_REQUEST, "Invalid request: send one JSON object per line")
    if not (isinstance(message.get("method"), str) or "result" in message or "error" in message):
        return build_response(INVALID_REQUEST, "Invalid request: `method` must be a string", message.get("id"))
    return None
