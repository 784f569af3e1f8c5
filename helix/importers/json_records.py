"""Streaming parsers for JSON Lines and JSON documents that yield records with line numbers in bounded memory."""

import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from helix.importers.items import InvalidRecord, JsonRecord

MAX_RECORD_BYTES = 64 << 20
_READ_CHUNK_BYTES = 1 << 20
_MAX_FIELD_COUNT = 1000
_TOO_LARGE_MESSAGE = f"the record is larger than {MAX_RECORD_BYTES >> 20} MB"
_INVALID_JSON_MESSAGE = "the JSON is invalid or truncated"
_TOO_DEEP_MESSAGE = "the record is nested too deeply"
_NOT_AN_OBJECT_MESSAGE = "the record is not a JSON object"
_RECORD_LIST_KEYS = frozenset(("results", "memories", "conversations", "entities", "relations"))
_NON_WHITESPACE_PATTERN = re.compile(r"\S")
_UNTERMINATED_STRING_PATTERN = re.compile(r'"(?:[^"\\]++|\\.?)*+\Z', re.DOTALL)
_DECODER = json.JSONDecoder(strict=False)


class JsonLine(NamedTuple):
    """A parsed line and its byte `offset`. `is_complete` is False if the file ends before the line break."""

    number: int
    offset: int
    is_complete: bool
    record: JsonRecord | InvalidRecord


def iter_json_lines(stream: IO[bytes], offset: int = 0, line_number: int = 1) -> Iterator[JsonLine]:
    """Yield the non-blank lines of `stream`, whose current position is byte `offset` on line `line_number`."""
    while data := stream.readline(MAX_RECORD_BYTES):
        line_offset, line_size = offset, len(data)
        if line_size == MAX_RECORD_BYTES and not data.endswith(b"\n"):
            yield JsonLine(line_number, line_offset, True, InvalidRecord(line_number, _TOO_LARGE_MESSAGE))
            while not data.endswith(b"\n") and (data := stream.readline(_READ_CHUNK_BYTES)):
                line_size += len(data)
        elif not data.isspace():
            yield JsonLine(line_number, line_offset, data.endswith(b"\n"), _parse_line(data, line_number))
        elif blank_lines := _consume_blank_lines(stream):
            line_size += len(blank_lines)
            line_number += blank_lines.count(b"\n")
        offset += line_size
        line_number += 1


def _consume_blank_lines(stream: IO[bytes]) -> bytes:
    """Read and return the blank lines next in the buffer of `stream`. A small compressed file can contain millions."""
    buffered: bytes = stream.peek(1) if hasattr(stream, "peek") else b""
    return stream.read(buffered.rfind(b"\n", 0, len(buffered) - len(buffered.lstrip())) + 1)


def _parse_line(data: bytes, line_number: int) -> JsonRecord | InvalidRecord:
    try:
        value = _DECODER.decode(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return InvalidRecord(line_number, "the line is not UTF-8")
    except ValueError:
        return InvalidRecord(line_number, "the line is not valid JSON")
    except RecursionError:
        return InvalidRecord(line_number, _TOO_DEEP_MESSAGE)
    return value if isinstance(value, dict) else InvalidRecord(line_number, _NOT_AN_OBJECT_MESSAGE)


def iter_json_document(stream: IO[bytes]) -> Iterator[tuple[int, JsonRecord | InvalidRecord]]:
    """Yield (line number, record) for each record of a JSON document. A syntax error ends the iteration.

    The records are the elements of a top-level array or of an array under one of `_RECORD_LIST_KEYS`. An object
    without such an array is itself the record.
    """
    text_stream = io.TextIOWrapper(stream, encoding="utf-8-sig")
    reader = _JsonStreamReader(text_stream)
    try:
        while first_character := reader.peek_character():
            for line, value in _iter_array_elements(reader) if first_character == "[" else _iter_object_records(reader):
                yield line, value if isinstance(value, dict) else InvalidRecord(line, _NOT_AN_OBJECT_MESSAGE)
    except _JsonStreamError as error:
        yield reader.line_number, InvalidRecord(reader.line_number, f"{error}, so the rest of the file was not read")
    finally:
        if not stream.closed:
            text_stream.detach()  # the caller closes `stream`


class _JsonStreamError(Exception):
    """The document cannot be parsed past the current position."""


class _JsonStreamReader:
    """An incremental JSON reader that buffers one value at a time and tracks the line number."""

    def __init__(self, stream: IO[str]) -> None:
        self.line_number = 1
        self._stream = stream
        self._buffer = ""
        self._offset = 0

    def peek_character(self) -> str:
        """Skip whitespace and return the next character without consuming it, or an empty string at the end."""
        while not (match := _NON_WHITESPACE_PATTERN.search(self._buffer, self._offset)):
            self._advance_to(len(self._buffer))
            if not self._fill_buffer():
                return ""
        self._advance_to(match.start())
        return match[0]

    def accept_character(self, character: str) -> bool:
        """Consume `character` if it is next, and return whether it was."""
        is_next = self.peek_character() == character
        self._offset += is_next
        return is_next

    def expect_character(self, character: str) -> None:
        """Consume `character`, or raise `_JsonStreamError` if it is not next."""
        if not self.accept_character(character):
            raise _JsonStreamError(_INVALID_JSON_MESSAGE)

    def read_value(self) -> Any:
        """Decode and consume the next value, extending the buffer until it contains the whole value."""
        self.peek_character()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._offset)
            except json.JSONDecodeError as error:
                if not (self._is_possibly_truncated(error.pos) and self._fill_buffer()):
                    self._advance_to(error.pos)
                    raise _JsonStreamError(_INVALID_JSON_MESSAGE) from None
            except RecursionError:
                raise _JsonStreamError(_TOO_DEEP_MESSAGE) from None
            except ValueError:
                raise _JsonStreamError("a number is too long") from None
            else:
                # A number near the end of the buffer may continue in the next chunk.
                if not (isinstance(value, int | float) and self._is_near_buffer_end(end) and self._fill_buffer()):
                    self._advance_to(end)
                    return value

    def _is_possibly_truncated(self, offset: int) -> bool:
        """Return whether the token at `offset` may continue past the end of the buffer."""
        return self._is_near_buffer_end(offset) or bool(_UNTERMINATED_STRING_PATTERN.match(self._buffer, offset))

    def _is_near_buffer_end(self, offset: int) -> bool:
        return len(self._buffer) - offset < 16  # longer than any literal, exponent or escaped surrogate pair

    def _advance_to(self, offset: int) -> None:
        self.line_number += self._buffer.count("\n", self._offset, offset)
        self._offset = offset

    def _fill_buffer(self) -> bool:
        """Read more text, and return False at the end. The buffer at least doubles, so parsing takes linear time."""
        unread_length = len(self._buffer) - self._offset
        if unread_length >= MAX_RECORD_BYTES:
            raise _JsonStreamError(_TOO_LARGE_MESSAGE)
        try:
            chunk = self._stream.read(min(max(unread_length, _READ_CHUNK_BYTES), MAX_RECORD_BYTES - unread_length))
        except UnicodeDecodeError:
            raise _JsonStreamError("the text is not UTF-8") from None
        if chunk:
            self._buffer, self._offset = self._buffer[self._offset :] + chunk, 0
        return bool(chunk)


def _iter_array_elements(reader: _JsonStreamReader) -> Iterator[tuple[int, Any]]:
    reader.expect_character("[")
    while not reader.accept_character("]"):
        yield reader.line_number, reader.read_value()
        if reader.peek_character() != "]":
            reader.expect_character(",")


def _iter_object_records(reader: _JsonStreamReader) -> Iterator[tuple[int, Any]]:
    """Yield the elements of the next object's record lists, or the object itself if it has none."""
    line, fields, has_record_list = reader.line_number, {}, False
    reader.expect_character("{")
    while not reader.accept_character("}"):
        key = str(reader.read_value())
        reader.expect_character(":")
        if key in _RECORD_LIST_KEYS and reader.peek_character() == "[":
            has_record_list = True
            yield from _iter_array_elements(reader)
        else:
            fields[key] = reader.read_value()
            if len(fields) > _MAX_FIELD_COUNT:  # no supported record has so many, and all of them stay in memory
                break
        if reader.peek_character() != "}":
            reader.expect_character(",")
    if not has_record_list:
        yield line, fields
