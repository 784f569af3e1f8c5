import base64
import io
import random
import time
from queue import Queue

import pytest

from helix.events.errors import InvalidInput
from helix.privacy import stream
from helix.privacy.guard import Guard

KEY_BODY = base64.encodebytes(random.Random(1).randbytes(600))
PRIVATE_KEY = b"-----BEGIN RSA PRIVATE" + b" KEY-----\n" + KEY_BODY + b"-----END RSA PRIVATE" + b" KEY-----\n"


def mask_bytes(data, chunk_size=65_536):
    source = io.BytesIO(data)
    return b"".join(stream.mask_stream(lambda _: source.read(chunk_size), Guard("export")))


def test_non_sensitive_bytes_are_unchanged():
    data = b"\xef\xbb\xbfok\r\n\r\nbad byte \xff\n\x1b[1mno newline"
    assert mask_bytes(data, 1) == data
    assert mask_bytes(b"") == b""


def test_output_is_independent_of_batch_boundaries(monkeypatch):
    data = (b"step 1 ok\n" * 150 + PRIVATE_KEY + b"mail ines.okafor@fastmail.com\n") * 5
    expected = mask_bytes(data)
    assert expected.count(b"PRIVATE_KEY:") == expected.count(b"EMAIL:") == 5
    monkeypatch.setattr(stream, "_BATCH_SIZE_BYTES", 700)
    assert mask_bytes(data, 333) == expected


def test_complete_line_is_emitted_before_eof():
    lines = Queue()
    output = stream.mask_stream(lambda _: lines.get(), Guard("export"))
    lines.put(b"first\nhalf of ines.oka")
    assert next(output) == b"first\n"
    lines.put(b"for@fastmail.com\n")
    assert next(output).decode().startswith("half of ‹EMAIL:")
    lines.put(b"")
    assert not list(output)


def test_private_key_split_by_idle_timeouts_is_fully_masked(monkeypatch):
    monkeypatch.setattr(stream, "_IDLE_TIMEOUT_SECONDS", 0.001)
    lines = iter((b"key:\n" + PRIVATE_KEY + b"done\n").splitlines(keepends=True))
    output = b"".join(stream.mask_stream(lambda _: time.sleep(0.02) or next(lines, b""), Guard("export")))
    assert output == mask_bytes(b"key:\n" + PRIVATE_KEY + b"done\n")
    assert not any(line in output for line in KEY_BODY.split())


def test_utf16_input_is_rejected():
    with pytest.raises(InvalidInput, match="UTF-16"):
        mask_bytes("text".encode("utf-16"))
