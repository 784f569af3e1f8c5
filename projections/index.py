"""index.db: all projections, committed together with the log position that they reflect. It can be rebuilt."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import apsw

from helix.events.crdt.tombstones import get_affected_memories
from helix.events.errors import Damaged, StorageError, Unwritable
from helix.events.progress import ProgressCallback
from helix.events.store.database import Database, MovedToMemory, delete_database
from helix.events.store.log import EventLog, LogPosition
from helix.projections.chunks import ChunkTable
from helix.projections.graph import EntityGraph
from helix.projections.keywords import KeywordIndex
from helix.projections.memories import MemoryRow, MemoryTable, VisibleRow
from helix.projections.originals import OriginalsTable
from helix.projections.reader import MemoryReader, get_latest_version
from helix.projections.states import StateRecord, StateTable, compute_duplicate_key
from helix.projections.vectors import VectorTable

if TYPE_CHECKING:
    from helix.projections.chunk_cache import ChunkCache

# Increment this when a projection changes the data that it writes. A schema change is detected without it.
_PROJECTION_REVISION = 2
_EVENT_BATCH_SIZE = 4096
_CHECKPOINT_SCHEMA = """
CREATE TABLE checkpoint (position INTEGER, event_id BLOB, change_sequence INTEGER);
INSERT INTO checkpoint VALUES (0, x'', 0);
"""


class CorruptIndexError(Damaged):
    """index.db is corrupt or does not match the log. It is rebuilt automatically, so callers rarely see this."""


class Projection(Protocol):
    """Tables derived from the visible rows. `Index` calls these methods inside its write transaction."""

    SCHEMA: str

    def add_rows(self, visible_rows: Sequence[VisibleRow]) -> None:
        """Add `visible_rows`, which have become visible and are already in the `memories` table."""

    def remove_rows(self, row_numbers: Sequence[int]) -> None:
        """Remove `row_numbers`, which are no longer visible but are still in the `memories` table."""

    def scrub_deleted_rows(self) -> None:
        """Delete any data of removed rows that VACUUM would retain."""


class Index:
    """The projections of one log. It shares the log's lock. Reopening the file replaces all table objects."""

    def __init__(self, path: Path, log: EventLog) -> None:
        self.path, self.log = path, log
        self._chunk_cache: ChunkCache | None = None
        try:
            self._open_database()
        except CorruptIndexError:  # the failed open has closed its connection
            self.log.db.check_current()
            self._recreate_database()

    def _open_database(self, *, in_memory: bool = False) -> None:
        key, lock = self.log.keys.derive_key("index"), self.log.db.lock
        self.db = Database(
            self.path, key, durable=False, lock=lock, corruption_error=CorruptIndexError, in_memory=in_memory
        )
        self.states = StateTable(self.db.connection)
        self.memories = MemoryTable(self.db.connection)
        self.originals = OriginalsTable(self.db.connection)
        self.chunks = ChunkTable(self.db.connection)
        self.keywords = KeywordIndex(self.db.connection, self.chunks, lambda: self.log.hashing_key)
        self.vectors = VectorTable(self.db.connection)
        self.graph = EntityGraph(self.db.connection)
        self._projections: list[Projection] = [self.chunks, self.keywords, self.vectors, self.graph]
        self._drop_chunk_cache()

        schema = _CHECKPOINT_SCHEMA + StateTable.SCHEMA + MemoryTable.SCHEMA + OriginalsTable.SCHEMA
        schema += "".join(projection.SCHEMA for projection in self._projections)
        self.db.ensure_schema(schema, zlib.crc32(schema.encode(), _PROJECTION_REVISION) >> 1 or 1)

    @property
    def chunk_cache(self) -> ChunkCache:
        """The in-memory cache for search. It is created on first use, which must be inside a transaction."""
        if self._chunk_cache is None:
            from helix.projections.chunk_cache import ChunkCache

            self._chunk_cache = ChunkCache(self.db.connection)
        return self._chunk_cache

    def _drop_chunk_cache(self) -> None:
        if self._chunk_cache:
            self._chunk_cache.vector_index.close()
        self._chunk_cache = None

    def reset_database(self) -> None:
        """Replace the index with an empty one, without reading it. Other processes detect this and reopen the file."""
        self.log.db.check_current()
        with self.log.db.lock:
            self.db.close()
            self._recreate_database()

    def _recreate_database(self) -> None:
        """Replace the closed file with an empty one, or with a database in memory if the home is unwritable."""
        try:
            with self.log.db.write_transaction():
                self._delete_file()
                self._open_database()
        except Unwritable:
            self._open_database(in_memory=True)

    def _delete_file(self) -> None:
        try:
            delete_database(self.path)
        except OSError:
            raise StorageError(f"{self.path} cannot be replaced; stop other Helix processes and try again") from None

    def reopen_database(self) -> None:
        """Reopen the file, after another process replaced it or to discard an in-memory copy."""
        with self.log.db.write_transaction():  # waits for any process that is replacing the file
            self.db.close()
            self._open_database()

    def retry_after_rebuild[T](self, operation: Callable[[], T]) -> T:
        """Call the idempotent `operation`. Retry once if the index is corrupt, which resets it, or moved to memory."""
        try:
            return operation()
        except CorruptIndexError:
            self.reset_database()
        except MovedToMemory:
            pass
        return operation()

    def count_pending_events(self) -> int:
        """Return the number of events that `apply_pending_events` would apply."""
        return self.log.get_end_position().position - self.retry_after_rebuild(self._get_checkpoint).position

    def _get_checkpoint(self) -> LogPosition:
        with self.db.read_transaction() as connection:
            return _read_checkpoint(connection)

    def is_up_to_date(self) -> bool:
        """Return whether the index reflects the whole log, in the caller's transactions. A corrupt one does not."""
        try:
            return not self.db.is_replaced() and self._get_checkpoint() == self.log.get_end_position()
        except CorruptIndexError:
            return False

    def apply_pending_events(self, progress: ProgressCallback | None = None) -> None:
        """Bring the index up to date. The log must have no uncommitted events, which a rollback could remove."""
        self.log.db.check_current()
        with self.db.lock:
            if not self.is_up_to_date():
                self.apply_committed_events(progress)
            self.retry_after_rebuild(self.evict_deleted_rows)

    def apply_committed_events(self, progress: ProgressCallback | None = None) -> None:
        """Like `apply_pending_events`, for a caller that has acquired the lock and knows that the index is behind."""
        self.retry_after_rebuild(lambda: self._apply_pending_events(progress))

    def evict_deleted_rows(self) -> None:
        """Remove the chunks and vectors of deleted rows from this process's memory."""
        if self._chunk_cache:
            with self.db.read_transaction():
                self._chunk_cache.drop_deleted_rows()

    def _apply_pending_events(self, progress: ProgressCallback | None) -> None:
        if self.db.is_replaced():
            self.reopen_database()
        while True:
            # Lock the index first, so that no other process can advance it past this snapshot of the log.
            # The innermost transaction translates SQLite's errors, which must name the index and not the log.
            with self.db.write_transaction() as connection, self.log.db.read_transaction(), self.db.read_transaction():
                checkpoint, end = _read_checkpoint(connection), self.log.get_end_position()
                if not self.log.contains_position(checkpoint):
                    raise CorruptIndexError("index.db is ahead of log.db")
                checkpoint = self._apply_event_batch(checkpoint)
                connection.execute("UPDATE checkpoint SET position = ?, event_id = ?, change_sequence = ?", checkpoint)
            if progress:
                progress(checkpoint.position, end.position)
            if checkpoint == end:
                return

    def _apply_event_batch(self, start: LogPosition) -> LogPosition:
        """Apply one batch of the events and changes after `start`, and return the new checkpoint."""
        log = self.log
        events = log.get_events_after(start.position, _EVENT_BATCH_SIZE)
        changes = log.get_changes(start.change_sequence, _EVENT_BATCH_SIZE)
        affected_ids: dict[bytes, None] = {}  # in log order, so that rows are numbered in write order
        for event in (*events, *log.get_events_by_position(position for _, position in changes)):
            affected_ids.update(dict.fromkeys(get_affected_memories(event)))
        if any(event.header.kind == "key" for event in events):
            affected_ids.update(dict.fromkeys(self.states.get_ids_with_due_task("waiting")))
        frontier: Iterable[bytes] = affected_ids
        while frontier := sorted(log.get_dependent_memories(frontier) - affected_ids.keys()):
            affected_ids.update(dict.fromkeys(frontier))
        self._update_projections(list(affected_ids))
        position, event_id = (start.position + len(events), events[-1].id) if events else start[:2]
        return LogPosition(position, event_id, changes[-1][0] if changes else start.change_sequence)

    def _update_projections(self, memory_ids: list[bytes]) -> None:
        """Resolve `memory_ids` again, and replace the rows whose stamp changed."""
        reader = MemoryReader(self.log)
        reader.snapshot.prefetch_memories(memory_ids)
        previous_rows = self.states.get_rows_and_stamps(memory_ids)
        records, placeholders_by_memory = [], {}
        removed_row_numbers: list[int] = []
        additions: list[tuple[StateRecord, VisibleRow]] = []
        for memory_id in memory_ids:
            record, visible_row = _build_memory_records(reader, memory_id)
            records.append(record)
            placeholders_by_memory[memory_id] = reader.collect_placeholders(reader.get_state(memory_id))
            row_number, row_stamp = previous_rows.get(memory_id, (None, None))
            if row_stamp == record.row_stamp:
                record.row_number = row_number
                continue
            if row_number is not None:
                removed_row_numbers.append(row_number)
            if visible_row:
                additions.append((record, visible_row))

        if removed_row_numbers:
            for projection in reversed(self._projections):
                projection.remove_rows(removed_row_numbers)
            self.memories.delete_rows(removed_row_numbers)
        self.originals.put_memory_placeholders(placeholders_by_memory, previous_rows)
        if additions:
            self.memories.insert_rows([visible_row.row for _, visible_row in additions])
            for record, visible_row in additions:
                record.row_number = visible_row.row.row_number
            for projection in self._projections:
                projection.add_rows([visible_row for _, visible_row in additions])
        self.states.put_records(records)

    def get_row_number(self, memory_id: bytes) -> int | None:
        """Return the row number of `memory_id`, or None if the memory is not visible."""
        return self.states.get_rows_and_stamps([memory_id]).get(memory_id, (None, None))[0]

    def scrub_projections(self) -> None:
        """Prepare the projections so that the next VACUUM leaves no data of removed rows."""
        with self.db.write_transaction():
            for projection in self._projections:
                projection.scrub_deleted_rows()

    def close(self) -> None:
        """Close the database and release the chunk cache."""
        self.db.close()
        if not self.db.is_inherited:  # after a fork, the cache's builder thread and lock belong to the parent
            self._drop_chunk_cache()


def _build_memory_records(reader: MemoryReader, memory_id: bytes) -> tuple[StateRecord, VisibleRow | None]:
    """Return the memory's state record and, if it is visible, its row. Neither has a row number yet."""
    state = reader.get_state(memory_id)
    version = get_latest_version(state)
    content = reader.get_content(version) if version else None
    is_ingest = version is not None and version.event.header.kind == "ingest"
    record = StateRecord(
        memory_id=memory_id,
        status=state.status,
        fingerprint=state.compute_fingerprint(),
        duplicate_key=compute_duplicate_key(content) if content and is_ingest else None,
        row_stamp=None,
        row_number=None,
        pending_tasks=reader.compute_pending_tasks(state, content),
    )
    if state.visible_version is None or content is None:
        return record, None
    body_event = state.visible_version.body_events[-1]
    originals = reader.get_originals(body_event)
    record.row_stamp = int.from_bytes(body_event.id[:5]) << 2 | state.pinned << 1 | bool(originals)
    return record, VisibleRow(MemoryRow.from_version(state.visible_version.event, content, state.pinned), originals)


def _read_checkpoint(connection: apsw.Connection) -> LogPosition:
    return LogPosition(*connection.execute("SELECT position, event_id, change_sequence FROM checkpoint").get)
