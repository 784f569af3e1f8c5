import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helix.importers import json_records
from helix.importers.items import InvalidRecord
from helix.importers.json_records import iter_json_document, iter_json_lines

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.integers() | st.text(max_size=30),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.fixed_dictionaries({"v": JSON_VALUES}), max_size=4), JSON_VALUES, st.integers(1, 20), st.booleans())
def test_records_and_line_numbers_are_independent_of_chunk_size(records, other_value, chunk_size, ensure_ascii):
    text = json.dumps({"n": other_value, "results": records}, indent=1, ensure_ascii=ensure_ascii)
    with patch.object(json_records, "_READ_CHUNK_BYTES", chunk_size):
        parsed_records = list(iter_json_document(io.BytesIO(text.encode())))
    assert [record for _, record in parsed_records] == records
    assert all(text.split("\n")[line].startswith('   "v"') for line, _ in parsed_records)


@pytest.mark.parametrize("chunk_size", range(1, 12))
def test_long_string_with_escapes_spans_chunks(monkeypatch, chunk_size):
    monkeypatch.setattr(json_records, "_READ_CHUNK_BYTES", chunk_size)
    record = {"a": 'quote " backslash \\ newline \n' * 20}
    assert list(iter_json_document(io.BytesIO(json.dumps([record]).encode()))) == [(1, record)]


def test_syntax_error_before_string_is_not_reported_as_oversized_record(monkeypatch):
    monkeypatch.setattr(json_records, "MAX_RECORD_BYTES", 100)
    content = b'[{"a": 1\n"b": 2}' + b', {"c": 3}' * 50 + b"]"
    [(line, record)] = iter_json_document(io.BytesIO(content))
    assert line == 2
    assert "invalid" in record.cause


def test_oversized_record_is_rejected(monkeypatch):
    monkeypatch.setattr(json_records, "MAX_RECORD_BYTES", 100)
    oversized_record = json.dumps({"a": "x" * 500})
    first, second = iter_json_lines(io.BytesIO(f"{oversized_record}\n\n{{}}".encode()))
    assert isinstance(first.record, InvalidRecord)
    assert second == (3, len(oversized_record) + 2, False, {})
    assert "larger" in next(iter_json_document(io.BytesIO(f"[{oversized_record}]".encode())))[1].cause


def test_blank_lines_are_skipped_in_bulk_and_counted():
    class CountingReader(io.BufferedReader):
        readline_count = 0

        def readline(self, size=-1):
            self.readline_count += 1
            return super().readline(size)

    blank_lines = b"\n \r\n" * 100_000
    stream = CountingReader(io.BytesIO(blank_lines + b"  {}\n" + blank_lines + b"{}"))
    positions = [(line.number, line.offset) for line in iter_json_lines(stream)]
    assert positions == [(200_001, len(blank_lines)), (400_002, 2 * len(blank_lines) + 5)]
    assert stream.readline_count < 1000
