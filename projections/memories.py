"""The `memories` table, with one row for each visible memory, and the filter that every read applies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import apsw
import msgspec
from msgspec import Struct

from helix.events.bodies import Content
from helix.events.event import USER, Event


class MemoryRow(Struct, gc=False):
    """A version of a memory, with its content. `row_number` is 0 unless it is visible, and is never reused."""

    row_number: int
    id: bytes
    version: bytes
    written_at: int
    user: bool
    pinned: bool
    sources: tuple[bytes, ...]  # for a summary, the ids of the requested memories that it used
    content: Content

    @classmethod
    def from_version(cls, version: Event, content: Content, pinned: bool = False) -> MemoryRow:
        """Build the row of `version`, with row number 0."""
        header = version.header
        sources: tuple[bytes, ...] = ()
        if header.kind == "derive":
            source_ids = {source.memory for source in header.sources}
            sources = tuple(memory_id for memory_id in version.public.asked if memory_id in source_ids)
        return cls(0, version.memory, version.id, header.time, bool(header.flags & USER), pinned, sources, content)

    @property
    def at(self) -> int:
        """The time that the memory refers to, in microseconds. It defaults to `written_at`."""
        return self.written_at if self.content.at is None else self.content.at


class VisibleRow(Struct, gc=False):
    """A row that has become visible, with the originals of its names and contact data, by placeholder."""

    row: MemoryRow
    originals: Mapping[str, str]


@dataclass(frozen=True)
class ReadFilter:
    """The conditions that a memory must meet to be read. A tuple of strings matches any of its values, masked or not.

    Only visible memories have rows, so no quarantined, forgotten or erased memory can pass.
    """

    scopes: tuple[str, ...] | None = None
    groups: tuple[str, ...] | None = ()  # None disables the audience check, for maintenance
    tags: tuple[tuple[str, ...], ...] = ()
    since: int | None = None
    until: int | None = None
    type: str | None = None
    user: bool | None = None
    pinned: bool | None = None
    threads: tuple[str, ...] | None = None
    excluded: tuple[bytes, ...] = ()  # memory ids

    def to_sql(self) -> tuple[str, list[Any]]:
        """Return an SQL condition on the `memories` table, and its bindings."""
        conditions: list[str] = []
        bindings: list[Any] = []

        def add_condition(template: str, values: Sequence[str]) -> None:
            conditions.append(template.format(", ".join("?" * len(values))))
            bindings.extend(values)

        if self.scopes is not None:
            add_condition("scope IN ({})", self.scopes)
        if self.threads is not None:
            add_condition("thread IN ({})", self.threads)
        if self.groups is not None:
            template = "(audience IS NULL OR EXISTS (SELECT 1 FROM json_each(audience) WHERE value IN ({})))"
            add_condition(template, self.groups)
        for spellings in self.tags:
            add_condition("tags IS NOT NULL AND EXISTS (SELECT 1 FROM json_each(tags) WHERE value IN ({}))", spellings)
        comparisons = {"at >=": self.since, "at <=": self.until, "type =": self.type, "user =": self.user}
        for comparison, value in comparisons.items():
            if value is not None:
                conditions.append(f"{comparison} ?")
                bindings.append(value)
        if self.excluded:
            conditions.append("id NOT IN (SELECT unhex(value) FROM json_each(?))")
            bindings.append(_encode_strings(tuple(memory_id.hex() for memory_id in self.excluded)))
        if self.pinned is not None:
            conditions.append("pinned" if self.pinned else "NOT pinned")
        return " AND ".join(conditions) or "1", bindings

    def matches_scope_and_audience(self, content: Content) -> bool:
        """Return whether `content` passes the scope and audience conditions. Use it for a version that has no row."""
        in_audience = self.groups is None or not content.audience or not set(self.groups).isdisjoint(content.audience)
        return in_audience and (self.scopes is None or content.scope in self.scopes)


UNRESTRICTED_FILTER = ReadFilter(groups=None)

_MAX_TIME_MICROSECONDS = 2**62
_LATEST_FIRST = "ORDER BY at DESC, written_at DESC LIMIT ?"
_SAME_THREAD = "AND thread = ? AND +scope = ? AND sources IS NULL"  # `+` stops SQLite from using the scope index
_COLUMNS = (
    "row, id, version, written_at, user, pinned, sources, "
    "text, scope, type, tags, audience, speaker, thread, source, at, ttl, extra_fields"
)
# The fields of `Content` that have no column: entities, flagged, suspicion, imported and cites.
_ExtraFields = tuple[tuple[tuple[str, str], ...], tuple[str, ...], str | None, bool, tuple[bytes, ...]]
_EMPTY_EXTRA_FIELDS: _ExtraFields = ((), (), None, False, ())
_decode_extra_fields = msgspec.msgpack.Decoder(_ExtraFields).decode
_decode_strings = msgspec.json.Decoder(tuple[str, ...]).decode


class MemoryTable:
    """The rows of the visible memories. Call all methods inside a transaction of the index."""

    SCHEMA = """
    CREATE TABLE memories (
        row INTEGER PRIMARY KEY AUTOINCREMENT,
        scope TEXT NOT NULL, type TEXT NOT NULL, audience TEXT, tags TEXT,   -- lists are JSON, or NULL when empty
        at INTEGER NOT NULL, written_at INTEGER NOT NULL, user INTEGER NOT NULL, pinned INTEGER NOT NULL,
        speaker TEXT, thread TEXT,
        sources BLOB,                                                        -- NULL unless it is a summary
        id BLOB NOT NULL, version BLOB NOT NULL, source TEXT, ttl REAL, extra_fields BLOB, text TEXT NOT NULL
    );
    CREATE INDEX memories_by_scope ON memories (scope, type, written_at);
    CREATE INDEX memories_by_thread ON memories (thread, at, written_at) WHERE thread IS NOT NULL;
    CREATE INDEX memories_by_time ON memories (at, written_at);
    CREATE INDEX pinned_memories ON memories (at) WHERE pinned;
    CREATE TABLE deleted_rows (sequence INTEGER PRIMARY KEY, row INTEGER NOT NULL);   -- for each process's chunk cache
    """

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    def insert_rows(self, rows: Sequence[MemoryRow]) -> None:
        """Insert `rows`, and set the `row_number` of each."""
        last_number = self._connection.execute("SELECT seq FROM sqlite_sequence WHERE name = 'memories'").get or 0
        for row_number, row in enumerate(rows, last_number + 1):
            row.row_number = row_number
        query = f"INSERT INTO memories ({_COLUMNS}) VALUES ({', '.join('?' * 18)})"
        self._connection.executemany(query, map(_serialize_row, rows))

    def delete_rows(self, row_numbers: Sequence[int]) -> None:
        """Delete `row_numbers`, and record them in `deleted_rows`."""
        self._connection.executemany("DELETE FROM memories WHERE row = ?", zip(row_numbers))
        self._connection.executemany("INSERT INTO deleted_rows (row) VALUES (?)", zip(row_numbers))

    def get_last_deletion_sequence(self) -> int:
        """Return the sequence number of the last deletion, or 0 if there is none."""
        return int(self._connection.execute("SELECT coalesce(max(sequence), 0) FROM deleted_rows").get)

    def get_deletions_after(self, sequence: int) -> tuple[int | None, str | None]:
        """Return the last sequence number and the comma-separated rows deleted after `sequence`, or (None, None)."""
        query = "SELECT max(sequence), group_concat(row) FROM deleted_rows WHERE sequence > ?"
        last_sequence, row_numbers = self._connection.execute(query, (sequence,)).get
        return last_sequence, row_numbers

    def _select_rows(self, read_filter: ReadFilter, clause: str, bindings: Sequence[Any]) -> list[MemoryRow]:
        """Return the rows that pass `read_filter`. `clause` is SQL after its condition: "AND ...", "ORDER BY ..."."""
        condition, filter_bindings = read_filter.to_sql()
        query = f"SELECT {_COLUMNS} FROM memories WHERE {condition} {clause}"
        return list(map(_deserialize_row, self._connection.execute(query, [*filter_bindings, *bindings])))

    def get_rows(self, row_numbers: Iterable[int], read_filter: ReadFilter = UNRESTRICTED_FILTER) -> list[MemoryRow]:
        """Return the rows of `row_numbers` that are still visible and pass `read_filter`, in the same order."""
        condition, filter_bindings = read_filter.to_sql()
        query = f"SELECT {_COLUMNS} FROM memories WHERE row = ? AND {condition}"
        bindings = ((row_number, *filter_bindings) for row_number in row_numbers)
        return list(map(_deserialize_row, self._connection.executemany(query, bindings)))

    def get_thread_neighbors(
        self, row: MemoryRow, count: int, read_filter: ReadFilter
    ) -> tuple[list[MemoryRow], list[MemoryRow]]:
        """Return up to `count` rows before `row` in its thread and up to `count` after it, both in thread order."""
        content = row.content
        if content.thread is None or count <= 0:
            return [], []
        clause = f"{_SAME_THREAD} AND (at, written_at) < (?, ?) {_LATEST_FIRST}"
        bindings = content.thread, content.scope, row.at, row.written_at, count
        preceding_rows = self._select_rows(read_filter, clause, bindings)
        return preceding_rows[::-1], self.get_following_turns(row, count, read_filter)

    def get_following_turns(self, row: MemoryRow, count: int, read_filter: ReadFilter) -> list[MemoryRow]:
        """Return up to `count` rows that follow `row` in its thread and scope, without summaries."""
        clause = f"{_SAME_THREAD} AND (at, written_at) > (?, ?) ORDER BY at, written_at LIMIT ?"
        bindings = row.content.thread, row.content.scope, row.at, row.written_at, count
        return self._select_rows(read_filter, clause, bindings)

    def get_page(
        self, read_filter: ReadFilter, after: MemoryRow | None, count: int, *, newest_first: bool = False
    ) -> list[MemoryRow]:
        """Return the `count` rows that follow `after` in time order, or the first ones if `after` is None."""
        comparison, order = ("<", "DESC") if newest_first else (">", "ASC")
        start_time = _MAX_TIME_MICROSECONDS if newest_first else -_MAX_TIME_MICROSECONDS
        cursor = (after.at, after.written_at, after.row_number) if after else (start_time, 0, 0)
        clause = (
            f"AND (at, written_at, row) {comparison} (?, ?, ?) "
            f"ORDER BY at {order}, written_at {order}, row {order} LIMIT ?"
        )
        return self._select_rows(read_filter, clause, (*cursor, count))

    def get_latest_rows(self, read_filter: ReadFilter, count: int, types: Sequence[str] = ()) -> list[MemoryRow]:
        """Return the latest `count` rows. If `types` is not empty, return only rows of those types."""
        clause = f"AND type IN ({', '.join('?' * len(types))})" if types else ""
        return self._select_rows(read_filter, f"{clause} {_LATEST_FIRST}", (*types, count))

    def get_latest_notes(self, read_filter: ReadFilter, count: int) -> list[MemoryRow]:
        """Return the latest `count` rows that are not turns of a conversation."""
        return self._select_rows(read_filter, f"AND type != 'episode' AND speaker IS NULL {_LATEST_FIRST}", [count])

    def get_latest_outcomes(
        self, read_filter: ReadFilter, before: MemoryRow | None, excluded_threads: Sequence[str], count: int
    ) -> list[MemoryRow]:
        """Return the latest `count` rows earlier than `before`, without the user's turns or `excluded_threads`."""
        clause = (
            "AND (at, written_at) < (?, ?) AND NOT (user AND type = 'episode') "
            f"AND coalesce(thread, '') NOT IN ({', '.join('?' * len(excluded_threads))}) {_LATEST_FIRST}"
        )
        cursor = (before.at, before.written_at) if before else (_MAX_TIME_MICROSECONDS, 0)
        return self._select_rows(read_filter, clause, (*cursor, *excluded_threads, count))

    def get_rows_containing(self, read_filter: ReadFilter, phrase: str, count: int) -> list[MemoryRow]:
        """Return the latest `count` rows, without summaries, whose text contains `phrase` in any ASCII case."""
        clause = "AND sources IS NULL AND (instr(lower(text), lower(?)) OR instr(text, ?)) ORDER BY row DESC LIMIT ?"
        return self._select_rows(read_filter, clause, (phrase, phrase, count))

    def get_rows_by_thread_prefix(self, read_filter: ReadFilter, prefix: str) -> list[MemoryRow]:
        """Return the rows, without summaries, whose thread starts with `prefix`, in write order."""
        clause = "AND thread LIKE ? AND sources IS NULL ORDER BY written_at"
        return self._select_rows(read_filter, clause, [f"{prefix}%"])

    def get_ids_written_until(self, read_filter: ReadFilter, timestamp: int) -> list[bytes]:
        """Return the ids of the memories, without summaries, last written at or before `timestamp` (microseconds)."""
        condition, bindings = read_filter.to_sql()
        query = f"SELECT id FROM memories WHERE {condition} AND written_at <= ? AND sources IS NULL"
        return [memory_id for (memory_id,) in self._connection.execute(query, (*bindings, timestamp))]

    def get_row_numbers_from(self, read_filter: ReadFilter, first_row_number: int | None) -> str | None:
        """Return, comma-separated, the numbers of the rows from `first_row_number` on, or of all rows if it is None."""
        condition, bindings = read_filter.to_sql()
        if first_row_number is None:
            query = f"SELECT group_concat(row) FROM memories WHERE {condition}"
        else:  # a few new rows are faster to read by row number than through an index
            query = f"SELECT group_concat(row) FROM memories NOT INDEXED WHERE {condition} AND row >= ?"
            bindings.append(first_row_number)
        row_numbers: str | None = self._connection.execute(query, bindings).get
        return row_numbers

    def get_row_numbers_between(self, read_filter: ReadFilter, start: float, end: float, count: int) -> str | None:
        """Return, comma-separated, the numbers of up to `count` rows from `start` to `end` (microseconds)."""
        condition, bindings = read_filter.to_sql()
        query = (
            f"SELECT group_concat(row) FROM (SELECT row FROM memories WHERE at BETWEEN ? AND ? AND {condition} LIMIT ?)"
        )
        row_numbers: str | None = self._connection.execute(query, (start, end, *bindings, count)).get
        return row_numbers

    def get_items(self, read_filter: ReadFilter, before: MemoryRow | None = None, count: int = -1) -> list[MemoryRow]:
        """Return up to `count` key-value items that were written before `before`, latest first."""
        cursor = (before.written_at, before.row_number) if before else (_MAX_TIME_MICROSECONDS, 0)
        return self._select_items(read_filter, "AND (written_at, row) < (?, ?)", cursor, count)

    def get_one_item_per_tag_set(self, read_filter: ReadFilter) -> list[MemoryRow]:
        """Return one key-value item for each distinct list of tags."""
        return self._select_items(read_filter, "GROUP BY tags", ())

    def get_items_outside_thread_prefix(self, read_filter: ReadFilter, prefix: str) -> list[MemoryRow]:
        """Return the key-value items whose thread does not start with `prefix`, latest first."""
        return self._select_items(read_filter, "AND thread NOT LIKE ?", [f"{prefix}%"])

    def _select_items(
        self, read_filter: ReadFilter, clause: str, bindings: Sequence[Any], count: int = -1
    ) -> list[MemoryRow]:
        clause = f"AND sources IS NULL AND source IS NOT NULL {clause} ORDER BY written_at DESC, row DESC LIMIT ?"
        return self._select_rows(read_filter, clause, (*bindings, count))

    def count_rows_by_thread(self, read_filter: ReadFilter) -> list[tuple[str, str | None, str | None, int]]:
        """Return (scope, audience as JSON, thread, row count) for each such group, without summaries."""
        condition, bindings = read_filter.to_sql()
        query = (
            "SELECT scope, audience, thread, count(*) FROM memories "
            f"WHERE {condition} AND sources IS NULL GROUP BY scope, audience, thread"
        )
        return list(self._connection.execute(query, bindings))

    def get_topic_rows(
        self, scope: str, audience: str | None, count: int, *, thread: str | None = None, node_id: int | None = None
    ) -> list[MemoryRow]:
        """Return up to `count` rows of `scope` and a JSON `audience`, without summaries: pins, rules, then the latest.

        `thread` limits them to one thread, and `node_id` to those that mention one entity.
        """
        # A thread or an entity has far fewer rows than its scope, so `+` stops SQLite from using the scope index.
        scope_column = "scope" if thread is None and node_id is None else "+scope"
        clause = f"AND sources IS NULL AND audience IS ? AND {scope_column} = ?"
        if node_id is not None:
            clause += f" AND row IN (SELECT row FROM mentions WHERE node = {node_id})"
        clause += " ORDER BY pinned DESC, type IN ('decision', 'convention', 'preference') DESC, at DESC, id LIMIT ?"
        read_filter = ReadFilter(groups=None, threads=None if thread is None else (thread,))
        return self._select_rows(read_filter, clause, (audience, scope, count))

    def get_visible_version_ids(self) -> dict[bytes, bytes]:
        """Return the id of each visible version, by memory id."""
        return dict(self._connection.execute("SELECT id, version FROM memories"))

    def iter_scopes_and_types(self) -> Iterator[tuple[str, str]]:
        """Yield each distinct (scope, type). This is a skip scan, so its cost does not grow with the row count."""
        execute = self._connection.execute
        next_type_query = "SELECT scope, type FROM memories WHERE scope = ? AND type > ? ORDER BY type LIMIT 1"
        next_scope_query = "SELECT scope, type FROM memories WHERE scope > ? ORDER BY scope, type LIMIT 1"
        pair = execute("SELECT scope, type FROM memories ORDER BY scope, type LIMIT 1").get
        while pair:
            yield pair
            pair = execute(next_type_query, pair).get or execute(next_scope_query, pair[:1]).get


def _serialize_row(row: MemoryRow) -> tuple[Any, ...]:
    """Return the values of `_COLUMNS` for `row`."""
    content = row.content
    extra_fields = (content.entities, content.flagged, content.suspicion, content.imported, content.cites)
    return (
        *(row.row_number, row.id, row.version, row.written_at, row.user, row.pinned, b"".join(row.sources) or None),
        *(content.text, content.scope, content.type, _encode_strings(content.tags), _encode_strings(content.audience)),
        *(content.speaker, content.thread, content.source, row.at, content.ttl),
        None if extra_fields == _EMPTY_EXTRA_FIELDS else msgspec.msgpack.encode(extra_fields),
    )


def _encode_strings(strings: tuple[str, ...]) -> str | None:
    return msgspec.json.encode(strings).decode() if strings else None


def _deserialize_row(columns: tuple[Any, ...]) -> MemoryRow:
    """Build a row from the values of `_COLUMNS`."""
    row_number, memory_id, version_id, written_at, user, pinned, sources, *content_columns = columns
    text, scope, memory_type, tags, audience, *scalar_fields, packed_fields = content_columns
    list_fields = (_decode_strings(encoded) if encoded else () for encoded in (tags, audience))
    extra_fields = _decode_extra_fields(packed_fields) if packed_fields else _EMPTY_EXTRA_FIELDS
    fields: tuple[Any, ...] = (text, scope, memory_type, *list_fields, *scalar_fields, *extra_fields)
    source_ids = tuple(sources[start : start + 16] for start in range(0, len(sources), 16)) if sources else ()
    content = Content(*fields)
    return MemoryRow(row_number, memory_id, version_id, written_at, bool(user), bool(pinned), source_ids, content)
