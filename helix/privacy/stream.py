"""Incremental masking of a byte stream, including values that span several lines."""

import codecs
import re
from collections.abc import Callable, Iterator
from queue import Empty, Queue
from threading import Thread

from helix.events.errors import InvalidInput, TooLarge
from helix.privacy.guard import Guard
from helix.privacy.spans import Span, substitute_spans

MAX_LINE_BYTES = 64_000_000
_BATCH_SIZE_BYTES = 128_000
_LOOKBEHIND_CHARACTERS = 2000
_LOOKAHEAD_CHARACTERS = 4000
_IDLE_TIMEOUT_SECONDS = 0.1
_MAX_PRIVATE_KEY_LINE_COUNT = 200
_PRIVATE_KEY_DELIMITER = re.compile(r"(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY")


def mask_stream(read: Callable[[int], bytes], guard: Guard) -> Iterator[bytes]:
    """Yield the masked UTF-8 input from `read` in whole lines, as soon as the input is idle.

    All other bytes are unchanged. Each batch is scanned with the preceding text and, unless the input is idle, the
    following text.
    """
    lookbehind, pending = "", ""
    for lines, state in _iter_line_batches(read):
        pending += lines
        batch_end = len(pending)
        if state == "active":
            batch_end = pending.rfind("\n", 0, max(len(pending) - _LOOKAHEAD_CHARACTERS, 0)) + 1
        if state != "eof":
            batch_end = min(batch_end, _find_unterminated_key(pending))
        if not batch_end:
            continue
        [all_spans] = guard.find([lookbehind + pending])
        spans = [
            Span(max(span.start - len(lookbehind), 0), span.end - len(lookbehind), span.kind)
            for span in all_spans
            if span.end > len(lookbehind)
        ]
        spans = [span for span in spans if span.start < batch_end]
        batch_end = max(batch_end, spans[-1].end) if spans else batch_end
        yield substitute_spans(pending[:batch_end], guard.enforce(spans), guard.placeholder).encode(
            errors="surrogateescape"
        )
        lookbehind, pending = (lookbehind + pending[:batch_end])[-_LOOKBEHIND_CHARACTERS:], pending[batch_end:]


def _find_unterminated_key(text: str) -> int:
    """Return the offset of the line that begins a private key with no END line yet, or else `len(text)`."""
    delimiters = list(_PRIVATE_KEY_DELIMITER.finditer(text))
    if (
        delimiters
        and delimiters[-1][1] == "BEGIN"
        and text.count("\n", delimiters[-1].end()) < _MAX_PRIVATE_KEY_LINE_COUNT
    ):
        return text.rfind("\n", 0, delimiters[-1].start()) + 1
    return len(text)


def _iter_line_batches(read: Callable[[int], bytes]) -> Iterator[tuple[str, str]]:
    """Yield (whole lines, state of the input). The state is "active", "idle" or "eof"."""
    # Read in a thread, because Windows cannot wait on a pipe with a timeout.
    chunks: Queue[bytes | OSError] = Queue(maxsize=16)
    Thread(target=_read_into_queue, args=(read, chunks), daemon=True).start()
    buffer, complete_byte_count, is_active = bytearray(), 0, False
    while True:
        try:
            chunk = chunks.get(timeout=_IDLE_TIMEOUT_SECONDS if complete_byte_count or is_active else None)
        except Empty:
            state = "idle"
        else:
            if isinstance(chunk, OSError):
                raise InvalidInput(f"cannot read the input ({chunk.strerror}): check what is piped in")
            if b"\n" in chunk:
                complete_byte_count = len(buffer) + chunk.rindex(b"\n") + 1
            buffer += chunk
            if buffer.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise InvalidInput("the input is UTF-16: convert it to UTF-8 first")
            if len(buffer) - complete_byte_count > MAX_LINE_BYTES:
                raise TooLarge("a line of the input is over 64 MB: split it into shorter lines first")
            if not chunk:
                yield buffer.decode(errors="surrogateescape"), "eof"
                return
            if complete_byte_count < _BATCH_SIZE_BYTES:
                continue
            state = "active"
        yield buffer[:complete_byte_count].decode(errors="surrogateescape"), state
        del buffer[:complete_byte_count]
        complete_byte_count, is_active = 0, state == "active"


def _read_into_queue(read: Callable[[int], bytes], chunks: Queue[bytes | OSError]) -> None:
    try:
        while chunk := read(65_536):
            chunks.put(chunk)
        chunks.put(b"")
    except OSError as error:
        chunks.put(error)
