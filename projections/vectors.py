"""The int8 vector of each chunk, and the queue of chunks that have not been embedded."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

import apsw

from helix.projections.chunks import ROW_SHIFT, get_chunk_id_ranges
from helix.projections.memories import VisibleRow

if TYPE_CHECKING:
    from helix.projections.arrays import FloatArray

_READ_BATCH_SIZE = 2048


class Embedder(Protocol):
    """A text embedding model. Vectors from embedders with different names are never compared."""

    name: str

    def embed(self, texts: Sequence[str], *, query: bool = False) -> FloatArray:
        """Return a matrix with one unit vector for each of `texts`. `query` is true for search queries."""
        ...


class VectorTable:
    """Stored and pending vectors. Call all methods inside a transaction of the index, and the embedder outside it."""

    SCHEMA = """
    CREATE TABLE vectors (sequence INTEGER PRIMARY KEY AUTOINCREMENT, id INTEGER NOT NULL UNIQUE, vector BLOB NOT NULL);
    CREATE TABLE pending_embeddings (id INTEGER PRIMARY KEY);
    CREATE TABLE embedder (name TEXT NOT NULL);
    INSERT INTO embedder VALUES ('');
    """

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    def add_rows(self, visible_rows: Sequence[VisibleRow]) -> None:
        """Queue the chunks of `visible_rows`, which must be the last rows that were added to `ChunkTable`."""
        first_id = min(visible_row.row.row_number for visible_row in visible_rows) << ROW_SHIFT
        self._connection.execute("INSERT INTO pending_embeddings SELECT id FROM chunks WHERE id >= ?", (first_id,))

    def remove_rows(self, row_numbers: Sequence[int]) -> None:
        """Delete the stored and pending vectors of `row_numbers`."""
        for table in ("vectors", "pending_embeddings"):
            query = f"DELETE FROM {table} WHERE id BETWEEN ? AND ?"
            self._connection.executemany(query, get_chunk_id_ranges(row_numbers))

    def scrub_deleted_rows(self) -> None:
        """Do nothing: VACUUM removes all deleted data from ordinary tables."""

    def get_model_name(self) -> str:
        """Return the name of the embedder that computed the vectors, or "" if none is set."""
        return str(self._connection.execute("SELECT name FROM embedder").get)

    def set_model_name(self, model_name: str) -> None:
        """Record `model_name`. If it differs from the stored name, delete all vectors and queue all chunks."""
        if self.get_model_name() != model_name:
            self._connection.execute(
                "DELETE FROM vectors; INSERT OR IGNORE INTO pending_embeddings SELECT id FROM chunks; "
                "UPDATE embedder SET name = ?",
                (model_name,),
            )

    def get_pending_chunk_ids(self, limit: int = -1) -> list[int]:
        """Return the ids of up to `limit` chunks that have no vector, newest first."""
        query = "SELECT id FROM pending_embeddings ORDER BY id DESC LIMIT ?"
        return [chunk_id for (chunk_id,) in self._connection.execute(query, (limit,))]

    def get_pending_chunk_ids_by_row(self, row_numbers: Sequence[int]) -> list[int]:
        """Return the ids of the chunks of `row_numbers` that have no vector, newest first."""
        query = "SELECT id FROM pending_embeddings WHERE id BETWEEN ? AND ?"
        results = self._connection.executemany(query, get_chunk_id_ranges(row_numbers))
        return sorted((chunk_id for (chunk_id,) in results), reverse=True)

    def filter_pending_chunk_ids(self, chunk_ids: Sequence[int]) -> list[int]:
        """Return those of `chunk_ids` that still have no vector."""
        query = "SELECT id FROM pending_embeddings WHERE id = ?"
        return [chunk_id for (chunk_id,) in self._connection.executemany(query, zip(chunk_ids))]

    def count_pending_chunks(self) -> int:
        """Return the number of chunks that have no vector."""
        return int(self._connection.execute("SELECT count(*) FROM pending_embeddings").get)

    def put_vectors(self, chunk_ids: Sequence[int], packed_vectors: Sequence[bytes]) -> None:
        """Store the vectors of the `chunk_ids` that are still pending. The others were deleted or embedded since."""
        query = "INSERT INTO vectors (id, vector) SELECT id, ? FROM pending_embeddings WHERE id = ?"
        self._connection.executemany(query, zip(packed_vectors, chunk_ids, strict=True))
        self._connection.executemany("DELETE FROM pending_embeddings WHERE id = ?", zip(chunk_ids))

    def iter_batches_after(self, sequence: int) -> Iterator[tuple[int, str, bytes]]:
        """Yield batches of (last sequence number, comma-separated chunk ids, packed vectors) after `sequence`."""
        query = (
            "SELECT max(sequence), group_concat(id), CAST(group_concat(vector, '') AS BLOB) "
            "FROM (SELECT * FROM vectors WHERE sequence > ? ORDER BY sequence LIMIT ?)"
        )
        while sequence := (batch := self._connection.execute(query, (sequence, _READ_BATCH_SIZE)).get)[0]:
            yield batch
