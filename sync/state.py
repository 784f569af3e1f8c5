"""sync.db: a disposable cache of each folder's files and their events, so that an unchanged file is never reread.

It identifies events by log position, so it is cleared when the log is no longer the one that it describes.
"""

import zlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Literal

import msgspec

from helix.events.crypto.keys import KeySet
from helix.events.errors import Damaged
from helix.events.event import EVENT_FORMAT
from helix.events.store.database import Database, delete_database
from helix.events.store.log import EventLog, LogPosition
from helix.sync.folder import Entry
from helix.sync.packs import PACK_FORMAT, format_pack_name

# The state of an event's body in one file.
BODY_ABSENT, BODY_INTACT, BODY_CORRUPT = 0, 1, 2

# `folders.location` must keep its name: `read_recorded_locations` reads it from files of any schema version.
_SCHEMA = """
CREATE TABLE checkpoint (pos INTEGER, event_id BLOB, change INTEGER);
INSERT INTO checkpoint VALUES (0, x'', 0);
CREATE TABLE folders (
    id INTEGER PRIMARY KEY,
    location TEXT NOT NULL UNIQUE,
    pos INTEGER NOT NULL DEFAULT 0,     -- the folder matches the log up to this position and change sequence,
    change INTEGER NOT NULL DEFAULT 0,  -- except for its dirty_events
    last_sync_time REAL,
    last_error TEXT
);
CREATE TABLE files (id INTEGER PRIMARY KEY AUTOINCREMENT, folder INTEGER NOT NULL, record BLOB NOT NULL);
CREATE TABLE pack_events (
    file INTEGER, pos INTEGER, body_state INTEGER NOT NULL, PRIMARY KEY (file, pos)
) WITHOUT ROWID;
CREATE INDEX pack_events_by_position ON pack_events (pos, body_state);
CREATE TABLE dirty_events (folder INTEGER, pos INTEGER, PRIMARY KEY (folder, pos)) WITHOUT ROWID;
"""


class SyncStateDamaged(Damaged):
    """sync.db is corrupt or has another schema version. It is then recreated, so API users never see this error."""


class FileRecord(msgspec.Struct, array_like=True):
    """The state of one file in a folder, valid while its `entry` is unchanged. A "foreign" file is never modified."""

    name: str
    entry: Entry
    state: Literal["intact", "damaged", "unfinished", "foreign", "unreadable", "marker"]
    problem: str = ""
    pack_id: bytes = b""
    event_count: int = 0
    first_seen_time: float = 0  # when the file was first listed with this `entry`
    pending_event_count: int = 0  # events that the log cannot accept yet; they exist only in the file
    ingest_generation: tuple[int, int] = (0, 0)  # the membership and tombstone state at the last ingestion
    has_opaque_bytes: bool = False  # it has unattributable bytes, which could contain any body
    expected_positions: list[int] = []  # for a damaged pack, the log positions of all its events, if known
    is_stale: bool = False  # it contains an erased body, or lacks a body that the log has
    has_overlap: bool = False  # other packs may have made it redundant
    observation_count: int = 0  # consecutive syncs in which it was redundant or damaged
    row_id: int = 0

    @property
    def rank(self) -> tuple[int, bytes, bool, str]:
        """The sort key among redundant packs; the lowest is retained.

        All devices compute the same order, so two devices never delete each other's last copy.
        """
        return -self.event_count, self.pack_id, self.name != format_pack_name(self.pack_id), self.name


_encode_record = msgspec.msgpack.Encoder().encode
_decode_record = msgspec.msgpack.Decoder(FileRecord).decode
# The format versions are included so that a newer Helix rereads the files that this one could not parse.
_SCHEMA_VERSION = (
    zlib.crc32(repr((_SCHEMA, FileRecord.__struct_fields__, EVENT_FORMAT, PACK_FORMAT)).encode()) >> 1 or 1
)


def read_recorded_locations(path: Path, keys: KeySet) -> list[str]:
    """Return the folder locations in the sync.db at `path`, for repairing a log that has lost its linked folders."""
    with closing(Database(path, keys.derive_key("sync"), durable=False)) as db, db.read_transaction() as connection:
        has_table = connection.table_exists("main", "folders")
        return [location for (location,) in connection.execute("SELECT location FROM folders")] if has_table else []


class SyncState:
    """The open sync.db of `log`. Only the process that has acquired the home's sync lock writes to it."""

    def __init__(self, path: Path, log: EventLog) -> None:
        self._path, self.log = path, log
        try:
            self._open_database()
        except SyncStateDamaged:
            delete_database(path)
            self._open_database()

    def _open_database(self) -> None:
        self.db = Database(
            self._path, self.log.keys.derive_key("sync"), durable=False, corruption_error=SyncStateDamaged
        )
        self.db.ensure_schema(_SCHEMA, _SCHEMA_VERSION)

    def reset_database(self) -> None:
        """Replace sync.db with an empty database, without reading the old one."""
        self.db.close()
        delete_database(self._path)
        self._open_database()

    def clear_if_log_rolled_back(self) -> None:
        """Clear the state of all folders if log.db was replaced with an older copy."""
        with self.db.read_transaction() as connection:
            checkpoint = LogPosition(*connection.execute("SELECT pos, event_id, change FROM checkpoint").get)
        if not self.log.contains_position(checkpoint):
            self.clear_folder_state()

    def clear_folder_state(self, location: str | None = None) -> None:
        """Delete the state of the folder at `location`, or of all folders if it is None."""
        folder_ids = "(SELECT id FROM folders WHERE location = coalesce(:location, location))"
        with self.db.write_transaction() as connection:
            connection.execute(
                f"DELETE FROM pack_events WHERE file IN (SELECT id FROM files WHERE folder IN {folder_ids});"
                f"DELETE FROM files WHERE folder IN {folder_ids};"
                f"DELETE FROM dirty_events WHERE folder IN {folder_ids};"
                f"DELETE FROM folders WHERE id IN {folder_ids};"
                "UPDATE checkpoint SET pos = 0, event_id = x'', change = 0 WHERE :location IS NULL",
                {"location": location},
            )

    def save_log_position(self) -> None:
        """Save the log's end position as the checkpoint. Call this in every transaction that stores log positions."""
        log_end = self.log.get_end_position()
        with self.db.write_transaction() as connection:
            connection.execute("UPDATE checkpoint SET pos = ?, event_id = ?, change = ?", log_end)

    def close(self) -> None:
        """Close the database."""
        self.db.close()


class FolderState:
    """One folder's rows in sync.db, loaded for the duration of one sync. `files` maps names to records."""

    def __init__(self, sync_state: SyncState, location: str) -> None:
        self._sync_state, self.db = sync_state, sync_state.db
        with self.db.write_transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO folders (location) VALUES (?)", (location,))
            query = "SELECT id, pos, change, last_sync_time, last_error FROM folders WHERE location = ?"
            row: tuple[int, int, int, float | None, str | None] = connection.execute(query, (location,)).get
            self._folder_id, self.position, self.change_sequence, self.last_sync_time, self.last_error = row
            self.files: dict[str, FileRecord] = {}
            query = "SELECT id, record FROM files WHERE folder = ?"
            for row_id, record in connection.execute(query, (self._folder_id,)):
                file = _decode_record(record)
                file.row_id = row_id
                self.files[file.name] = file

    def put_file(
        self, file: FileRecord, body_states: Mapping[int, int] | None = None, *, mark_dirty: bool = True
    ) -> None:
        """Save `file`, replacing any record with its name. `body_states` maps its events' log positions to `BODY_*`.

        Pass `mark_dirty=False` only if the file matches the log and contains everything that the replaced file did.
        """
        with self.db.write_transaction() as connection:
            self.remove_file(file.name, mark_dirty=mark_dirty)
            query = "INSERT INTO files (folder, record) VALUES (?, ?) RETURNING id"
            file.row_id = connection.execute(query, (self._folder_id, _encode_record(file))).get
            self.files[file.name] = file
            if body_states:
                query = f"INSERT INTO pack_events VALUES ({file.row_id}, ?, ?)"
                connection.executemany(query, sorted(body_states.items()))
                self._sync_state.save_log_position()
                if mark_dirty:
                    self.mark_events_dirty(file)

    def update_files(self, files: Iterable[FileRecord]) -> None:
        """Save the modified fields of `files`."""
        if rows := [(_encode_record(file), file.row_id) for file in files]:
            with self.db.write_transaction() as connection:
                connection.executemany("UPDATE files SET record = ? WHERE id = ?", rows)

    def remove_file(self, name: str, *, mark_dirty: bool = True) -> None:
        """Delete the record of the file `name`, if any. With `mark_dirty`, the next push rechecks its events."""
        if file := self.files.pop(name, None):
            with self.db.write_transaction() as connection:
                if mark_dirty:
                    self.mark_events_dirty(file)
                connection.execute(
                    "DELETE FROM pack_events WHERE file = :id; DELETE FROM files WHERE id = :id", {"id": file.row_id}
                )

    def mark_events_dirty(self, file: FileRecord) -> None:
        """Make the next push recheck each event in `file`. It always checks those after `self.position`."""
        with self.db.write_transaction() as connection:
            query = "INSERT OR IGNORE INTO dirty_events SELECT ?, pos FROM pack_events WHERE file = ? AND pos <= ?"
            connection.execute(query, (self._folder_id, file.row_id, self.position))

    def get_dirty_positions(self) -> set[int]:
        """Return the log positions of events that the folder may lack, or store with the wrong body state."""
        with self.db.read_transaction() as connection:
            query = "SELECT pos FROM dirty_events WHERE folder = ?"
            return {position for (position,) in connection.execute(query, (self._folder_id,))}

    def mark_synced(self, log_end: LogPosition) -> None:
        """Record that the folder contains the log up to `log_end`, and that each differing file has `is_stale` set."""
        self.position, self.change_sequence = log_end.position, log_end.change_sequence
        with self.db.write_transaction() as connection:
            connection.execute(
                "UPDATE folders SET pos = ?, change = ? WHERE id = ?",
                (log_end.position, log_end.change_sequence, self._folder_id),
            )
            connection.execute("DELETE FROM dirty_events WHERE folder = ?", (self._folder_id,))
            self._sync_state.save_log_position()

    def record_sync_result(self, error: str | None) -> None:
        """Save a sync's `error` message. If it is None, also save the current time as the last successful sync."""
        sync_time = self.last_sync_time if error else self._sync_state.log.environment.clock()
        with self.db.write_transaction() as connection:
            connection.execute(
                "UPDATE folders SET last_sync_time = ?, last_error = ? WHERE id = ?",
                (sync_time, error, self._folder_id),
            )

    def get_body_states(self, file: FileRecord) -> dict[int, int]:
        """Return the body state of each event in `file` by log position, excluding pending events."""
        with self.db.read_transaction() as connection:
            query = "SELECT pos, body_state FROM pack_events WHERE file = ? ORDER BY pos"
            return dict(connection.execute(query, (file.row_id,)))

    def get_files_by_position(self, positions: Iterable[int]) -> dict[int, list[tuple[FileRecord, int]]]:
        """Map each of `positions` whose event is in the folder to its copies, as (file, body state)."""
        files_by_id = {file.row_id: file for file in self.files.values()}
        copies: dict[int, list[tuple[FileRecord, int]]] = {}
        with self.db.read_transaction() as connection:
            query = "SELECT pos, file, body_state FROM pack_events WHERE pos = ?"
            for position, row_id, body_state in connection.executemany(query, zip(positions)):
                if row_id in files_by_id:
                    copies.setdefault(position, []).append((files_by_id[row_id], body_state))
        return copies

    def is_covered(self, file: FileRecord, other_files: Collection[FileRecord]) -> bool:
        """Return whether `other_files` together contain every event and every intact body of `file`."""
        other_ids = ", ".join(str(other.row_id) for other in other_files)
        # The unary + makes SQLite search by position instead of once per file.
        query = f"""
            SELECT 1 FROM pack_events original WHERE file = ? AND NOT EXISTS (
                SELECT 1 FROM pack_events copy WHERE copy.pos = original.pos AND +copy.file IN ({other_ids})
                AND (copy.body_state = {BODY_INTACT} OR original.body_state != {BODY_INTACT})
            ) LIMIT 1"""
        with self.db.read_transaction() as connection:
            return not connection.execute(query, (file.row_id,)).get
