"""Which memories contain which placeholder, in any version with a body, and the originals from `redact` bodies."""

from collections.abc import Iterable, Iterator, Mapping

import apsw

from helix.events.known_values import compute_anchor


class OriginalsTable:
    """Placeholders and their shared originals. Call all methods inside a transaction of the index.

    A placeholder is deleted with the last memory that contains it, and its original with the last that shares it.
    """

    SCHEMA = """
    CREATE TABLE originals (
        placeholder_id INTEGER PRIMARY KEY, placeholder TEXT NOT NULL UNIQUE, value TEXT, anchor TEXT
    );
    CREATE INDEX originals_by_anchor ON originals (anchor) WHERE anchor IS NOT NULL;
    CREATE TABLE memory_placeholders (
        memory BLOB, placeholder_id INTEGER, has_original INTEGER NOT NULL, PRIMARY KEY (memory, placeholder_id)
    ) WITHOUT ROWID;
    CREATE INDEX memories_by_placeholder ON memory_placeholders (placeholder_id, has_original);
    """

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    def put_memory_placeholders(
        self, placeholders_by_memory: Mapping[bytes, Mapping[str, str | None]], indexed_memory_ids: Iterable[bytes]
    ) -> None:
        """Replace the placeholders of each memory. A placeholder maps to its original if the memory shares one.

        `indexed_memory_ids` are the memories among them that were indexed before, and so may have entries to delete.
        """
        connection = self._connection
        query = "DELETE FROM memory_placeholders WHERE memory = ? RETURNING placeholder_id"
        previous_ids = set(connection.executemany(query, zip(indexed_memory_ids)))

        originals: dict[str, str | None] = {}
        for placeholders in placeholders_by_memory.values():
            originals.update((key, value) for key, value in placeholders.items() if originals.get(key) is None)
        query = (
            "INSERT INTO originals (placeholder, value, anchor) VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET "
            "value = coalesce(value, excluded.value), anchor = coalesce(anchor, excluded.anchor) "
            "RETURNING placeholder, placeholder_id"
        )
        original_rows = (
            (placeholder, original, original and compute_anchor(placeholder, original))
            for placeholder, original in originals.items()
        )
        placeholder_ids = dict(connection.executemany(query, original_rows))
        references = (
            (memory_id, placeholder_ids[placeholder], original is not None)
            for memory_id, placeholders in placeholders_by_memory.items()
            for placeholder, original in placeholders.items()
        )
        connection.executemany("INSERT INTO memory_placeholders VALUES (?, ?, ?)", references)

        reference_query = "SELECT 1 FROM memory_placeholders WHERE placeholder_id = ?1"
        query = f"DELETE FROM originals WHERE placeholder_id = ?1 AND NOT EXISTS ({reference_query})"
        connection.executemany(query, previous_ids)
        query = (
            "UPDATE originals SET value = NULL, anchor = NULL "
            f"WHERE placeholder_id = ?1 AND NOT EXISTS ({reference_query} AND has_original = 1)"
        )
        connection.executemany(query, previous_ids)

    def get_originals(self, placeholders: Iterable[str]) -> dict[str, str]:
        """Return the shared original of each of `placeholders` that has one."""
        query = "SELECT placeholder, value FROM originals WHERE placeholder = ? AND value IS NOT NULL"
        return dict(self._connection.executemany(query, zip(placeholders)))

    def get_originals_by_anchor(self, anchors: Iterable[str]) -> dict[str, str]:
        """Return, by placeholder, the shared originals that have one of `anchors`."""
        query = "SELECT placeholder, value FROM originals WHERE anchor = ?"
        return dict(self._connection.executemany(query, zip(anchors)))

    def filter_stored_placeholders(self, placeholders: Iterable[str]) -> set[str]:
        """Return those of `placeholders` that some memory contains."""
        query = "SELECT placeholder FROM originals WHERE placeholder = ?"
        return {placeholder for (placeholder,) in self._connection.executemany(query, zip(placeholders))}

    def iter_placeholders_by_kind(self, kind: str) -> Iterator[tuple[str, str | None]]:
        """Yield each stored placeholder of `kind`, with its shared original or None."""
        query = "SELECT placeholder, value FROM originals WHERE placeholder > ? AND placeholder < ?"
        return iter(self._connection.execute(query, (f"‹{kind}:", f"‹{kind};")))

    def get_memories_by_placeholder(self, placeholder: str) -> list[bytes]:
        """Return the ids of the memories, visible or not, that contain `placeholder`."""
        query = "SELECT memory FROM originals JOIN memory_placeholders USING (placeholder_id) WHERE placeholder = ?"
        return [memory_id for (memory_id,) in self._connection.execute(query, (placeholder,))]
