"""Recovering rows from a corrupt log.db. Each page is authenticated, so any row that can be read is intact."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from helix.events.crypto.keys import KeySet
from helix.events.errors import Damaged
from helix.events.event import Event, parse_event
from helix.events.store.database import Database
from helix.events.store.log import EventLog

_ROW_BATCH_SIZE = 1024
# If a table's last page is corrupt, the table is assumed to end after this many consecutive unreadable rows.
_MAX_UNREADABLE_ROW_COUNT = 100_000


class CorruptLogReader:
    """Reads a log.db that may be missing or corrupt. It has an exclusive lock on the file until it is closed."""

    def __init__(self, path: Path, keys: KeySet) -> None:
        self._db: Database | None = None
        if path.exists():
            with suppress(Damaged):
                self._db = Database(path, keys.derive_key("log"), durable=True)
                try:
                    self._db.acquire_exclusive_lock()
                except BaseException:
                    self.close()
                    raise

    def _read_rows(self, query: str, *bindings: int) -> tuple[list[tuple[Any, ...]], bool]:
        """Return the rows of `query` up to the first corrupt page, and whether the query completed."""
        rows: list[tuple[Any, ...]] = []
        if self._db is not None:
            with suppress(Damaged), self._db.read_transaction() as connection:
                if connection.pragma("user_version"):
                    for row in connection.execute(query, bindings):
                        rows.append(row)  # one at a time, to retain the rows read before an error
                    return rows, True
        return rows, False

    def _iter_row_batches(self, table: str, columns: str) -> Iterator[tuple[list[tuple[Any, ...]], bool]]:
        """Yield (rows, whether the read completed) in batches. After corruption, resume at the next readable row."""
        last_rowid = unreadable_count = 0
        query = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {_ROW_BATCH_SIZE}"
        while unreadable_count < _MAX_UNREADABLE_ROW_COUNT:
            rows, is_intact = self._read_rows(query, last_rowid)
            if rows or not unreadable_count:
                yield [row[1:] for row in rows], is_intact
            if self._db is None or (is_intact and not rows):
                return
            last_rowid, unreadable_count = (rows[-1][0], 0) if rows else (last_rowid + 1, unreadable_count + 1)

    def iter_event_batches(self) -> Iterator[list[Event]]:
        """Iterate over the readable events in batches."""
        return (
            [parse_event(*row) for row in rows]
            for rows, _ in self._iter_row_batches("events", "header, signature, body")
        )

    def copy_vault(self, log: EventLog) -> bool:
        """Copy the readable vault rows into `log`. Return whether all rows were readable."""
        is_complete = True
        for rows, is_intact in self._iter_row_batches("vault", "placeholder, value, anchor, seen"):
            is_complete &= is_intact
            with log.db.write_transaction() as connection:
                connection.executemany("INSERT OR IGNORE INTO vault VALUES (?, ?, ?, ?)", rows)
        return is_complete

    def copy_local_values(self, log: EventLog) -> None:
        """Copy the readable local values into `log`, except import cursors, which would skip the lost items."""
        with log.db.write_transaction():
            for name, value in self._read_rows("SELECT name, value FROM local WHERE name NOT LIKE 'import/%'")[0]:
                log.set_local_value(name, value)

    def close(self) -> None:
        """Close the file and release its lock."""
        if self._db is not None:
            self._db.close()
            self._db = None
