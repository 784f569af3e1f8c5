"""The `chunks` table: one record for each passage of a memory, with the metadata that ranking needs."""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b

import apsw

from helix.projections.chunking import iter_passage_spans
from helix.projections.memories import MemoryRow, VisibleRow
from helix.projections.tokenizer import load_word_list

# A chunk's id is `(row_number << ROW_SHIFT) + passage_index`, so ids only increase, and sort by row.
ROW_SHIFT = 20

# Field names and `struct` codes. Records have a fixed size, so that numpy can load them without a Python row for each.
# `thread` and `speaker` are hashes, or 0 for none. `traits` is a bit set of the TRAIT_ constants.
CHUNK_RECORD_FIELDS = {
    "id": "q",
    "start": "i",
    "length": "i",
    "at": "q",
    "written_at": "q",
    "thread": "q",
    "speaker": "i",
    "traits": "B",
}
TRAIT_BY_USER = 1 << 0
TRAIT_SUMMARY = 1 << 1
TRAIT_BY_ASSISTANT = 1 << 2
TRAIT_HAS_QUESTION = 1 << 3
TRAIT_ENDS_WITH_QUESTION = 1 << 4
TRAIT_MENTIONS_TIME = 1 << 5
TRAIT_FIRST_PERSON = 1 << 6

_RECORD_STRUCT = struct.Struct("<" + "".join(CHUNK_RECORD_FIELDS.values()))
_READ_BATCH_SIZE = 16384
_TRAILING_QUESTION_PATTERN = re.compile(r"[?？][\s\"')]*(?:\[[^\[\]]*\]\s*)?\Z")  # a bracketed caption may follow
_FIRST_PERSON_PRONOUNS = frozenset(("i", "my", "we"))


class ChunkTable:
    """The chunk records of all visible memories. Call all methods inside a transaction of the index."""

    SCHEMA = "CREATE TABLE chunks (id INTEGER PRIMARY KEY, record BLOB NOT NULL);"

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    def add_rows(self, visible_rows: Sequence[VisibleRow]) -> None:
        """Split `visible_rows` into chunks, and insert their records."""
        records = (record for visible_row in visible_rows for record in _build_chunk_records(visible_row.row))
        self._connection.executemany("INSERT INTO chunks VALUES (?, ?)", records)

    def remove_rows(self, row_numbers: Sequence[int]) -> None:
        """Delete the chunks of `row_numbers`."""
        self._connection.executemany("DELETE FROM chunks WHERE id BETWEEN ? AND ?", get_chunk_id_ranges(row_numbers))

    def scrub_deleted_rows(self) -> None:
        """Do nothing: VACUUM removes all deleted data from an ordinary table."""

    def get_last_row_number(self) -> int:
        """Return the greatest number of a visible row, or 0 if there is none."""
        return int(self._connection.execute("SELECT coalesce(max(id), 0) FROM chunks").get) >> ROW_SHIFT

    def iter_spans(self, first_row_number: int) -> Iterator[tuple[int, slice]]:
        """Yield the id of each chunk from `first_row_number` on, and its span in the memory's text."""
        query = "SELECT record FROM chunks WHERE id >= ?"
        return map(_unpack_span, self._connection.execute(query, (first_row_number << ROW_SHIFT,)))

    def iter_record_batches(self, after_id: int) -> Iterator[bytes]:
        """Yield batches of concatenated records, for the chunks whose id is greater than `after_id`."""
        query = (
            "SELECT max(id), CAST(group_concat(record, '') AS BLOB) "
            "FROM (SELECT * FROM chunks WHERE id > ? ORDER BY id LIMIT ?)"
        )
        while after_id := (batch := self._connection.execute(query, (after_id, _READ_BATCH_SIZE)).get)[0] or 0:
            yield batch[1]

    def get_texts(self, chunk_ids: Iterable[int]) -> dict[int, str]:
        """Return the text of each of `chunk_ids` that still exists. Consecutive chunks of a memory share one read."""
        texts, row_number, text = {}, 0, ""
        records = self._connection.executemany("SELECT record FROM chunks WHERE id = ?", zip(chunk_ids))
        for chunk_id, span in map(_unpack_span, records):
            if row_number != chunk_id >> ROW_SHIFT:
                row_number = chunk_id >> ROW_SHIFT
                text = self._connection.execute("SELECT text FROM memories WHERE row = ?", (row_number,)).get
            texts[chunk_id] = text[span]
        return texts


def get_chunk_id_ranges(row_numbers: Iterable[int]) -> list[tuple[int, int]]:
    """Return the lowest and the highest possible chunk id of each row."""
    return [(row_number << ROW_SHIFT, ((row_number + 1) << ROW_SHIFT) - 1) for row_number in row_numbers]


def _build_chunk_records(row: MemoryRow) -> Iterator[tuple[int, bytes]]:
    """Yield the id and the packed record of each passage of `row`."""
    content = row.content
    thread = 0 if content.thread is None or row.sources else _hash_text(f"{content.scope}\0{content.thread}", 8)
    speaker = 0 if content.speaker is None else _hash_text(content.speaker, 4)
    is_assistant = (content.speaker or "").lower() == "assistant"
    row_traits = TRAIT_BY_USER * row.user | TRAIT_SUMMARY * bool(row.sources) | TRAIT_BY_ASSISTANT * is_assistant
    for chunk_id, (start, end) in enumerate(iter_passage_spans(content.text), row.row_number << ROW_SHIFT):
        traits = row_traits | _detect_text_traits(content.text[start:end])
        record = _RECORD_STRUCT.pack(chunk_id, start, end - start, row.at, row.written_at, thread, speaker, traits)
        yield chunk_id, record


def _detect_text_traits(text: str) -> int:
    words = re.findall("[a-z]+", text.lower())
    return (
        TRAIT_HAS_QUESTION * ("?" in text or "？" in text)
        | TRAIT_ENDS_WITH_QUESTION * bool(_TRAILING_QUESTION_PATTERN.search(text))
        | TRAIT_MENTIONS_TIME * (not load_word_list("time_words").isdisjoint(words))
        | TRAIT_FIRST_PERSON * (not _FIRST_PERSON_PRONOUNS.isdisjoint(words))
    )


def _hash_text(text: str, size_bytes: int) -> int:
    """Return a signed hash of `text` that is never 0."""
    return int.from_bytes(blake2b(text.encode(), digest_size=size_bytes).digest(), signed=True) | 1


def _unpack_span(columns: tuple[bytes]) -> tuple[int, slice]:
    chunk_id, start, length, *_ = _RECORD_STRUCT.unpack(columns[0])
    return chunk_id, slice(start, start + length)
