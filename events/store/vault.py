"""The vault: the originals of masked values that never leave the device. Its table is part of log.db."""

from collections.abc import Iterable, Mapping

from helix.events.known_values import compute_anchor
from helix.events.store.log import EventLog


class Vault:
    """The original values in the `vault` table, by placeholder."""

    def __init__(self, log: EventLog) -> None:
        self._log = log

    def save_originals(self, originals: Mapping[str, str]) -> None:
        """Store `originals`. A placeholder that is already stored keeps its first spelling."""
        now = self._log.get_time_microseconds()
        rows = [
            (placeholder, value, compute_anchor(placeholder, value), now) for placeholder, value in originals.items()
        ]
        with self._log.db.write_transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO vault VALUES (?, ?, ?, ?)", rows)

    def get_originals(self, placeholders: Iterable[str]) -> dict[str, str]:
        """Return the stored originals of `placeholders`, omitting unknown ones."""
        with self._log.db.read_transaction() as connection:
            query = "SELECT placeholder, value FROM vault WHERE placeholder = ?"
            return dict(connection.executemany(query, zip(placeholders)))

    def find_originals_by_anchor(self, anchors: Iterable[str]) -> dict[str, str]:
        """Return the originals whose anchor is in `anchors`, by placeholder."""
        with self._log.db.read_transaction() as connection:
            if not connection.execute("SELECT 1 FROM vault LIMIT 1").get:
                return {}
            return dict(connection.executemany("SELECT placeholder, value FROM vault WHERE anchor = ?", zip(anchors)))

    def get_first_seen_times(self) -> dict[str, int]:
        """Return the time in microseconds at which each placeholder was first stored, oldest first."""
        with self._log.db.read_transaction() as connection:
            return dict(connection.execute("SELECT placeholder, seen FROM vault ORDER BY seen"))

    def delete_originals(self, placeholders: Iterable[str]) -> None:
        """Delete the originals of `placeholders`. They may remain on disk until the next scrub."""
        with self._log.db.write_transaction() as connection:
            connection.executemany("DELETE FROM vault WHERE placeholder = ?", zip(placeholders))
