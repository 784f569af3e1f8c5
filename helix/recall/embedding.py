"""Embedding of pending chunks. The embedder sees no placeholders, and runs outside any transaction."""

from collections.abc import Collection

from helix.events.placeholders import PLACEHOLDER_PATTERN
from helix.events.progress import ProgressCallback
from helix.projections.vectors import Embedder
from helix.storage.model_provider import check_embedder
from helix.storage.workspace import Workspace

PERSON_REPLACEMENT = "someone"

_PLACEHOLDER_REPLACEMENTS = {
    "PERSON": PERSON_REPLACEMENT,
    "ORG": "the company",
    "PLACE": "somewhere",
    "IP": "IP address",
    "PHONE": "phone number",
}
_CHUNK_BATCH_SIZE = 1024


def replace_placeholders(text: str) -> str:
    """Replace each placeholder in `text` with a generic word, because its digest would be noise to a model."""
    return PLACEHOLDER_PATTERN.sub(
        lambda match: _PLACEHOLDER_REPLACEMENTS.get(match[1]) or match[1].lower().replace("_", " "), text
    )


class EmbeddingJob:
    """A job that embeds pending chunks, newest first: those of `memory_ids`, or else up to `limit` of all.

    Creating it reads the first batch in one snapshot, or in the caller's. Call `embed_chunks` outside any transaction.
    """

    def __init__(self, workspace: Workspace, memory_ids: Collection[bytes] | None = None, *, limit: int = -1) -> None:
        self._storage, self._models = workspace.storage, workspace.models
        index = self._storage.index
        with self._storage.read_transaction():
            self._vector_table, self._stored_model_name = index.vectors, index.vectors.get_model_name()
            if memory_ids is None:
                self._chunk_ids = index.vectors.get_pending_chunk_ids(limit)
            else:
                row_numbers = [row for row, _ in index.states.get_rows_and_stamps(memory_ids).values() if row]
                self._chunk_ids = index.vectors.get_pending_chunk_ids_by_row(row_numbers)
            # Without pending chunks, a job for the whole store still replaces the vectors of another model.
            has_work = self._chunk_ids or (memory_ids is None and self._stored_model_name)
            self._embedder = self._models.get_embedder() if has_work else None
            self._first_texts = index.chunks.get_texts(self._chunk_ids[:_CHUNK_BATCH_SIZE])

    def embed_chunks(self, progress: ProgressCallback | None = None) -> None:
        """Embed the chunks, or all chunks if the embedder changed. Each batch commits, so a new job can resume."""
        if (embedder := self._embedder) is None or not self._is_index_unchanged():
            return
        texts = self._first_texts
        if self._stored_model_name != embedder.name:
            self._switch_model(embedder)
            texts = {}
        chunk_count = len(self._chunk_ids)
        for start in range(0, chunk_count, _CHUNK_BATCH_SIZE):
            texts = texts or self._read_texts(self._chunk_ids[start : start + _CHUNK_BATCH_SIZE])
            if texts and not self._embed_batch(embedder, texts):
                return
            texts = {}
            if progress:
                progress(min(start + _CHUNK_BATCH_SIZE, chunk_count), chunk_count)

    def _is_index_unchanged(self) -> bool:
        """Return False after a rebuild, which assigns the same chunk ids to other texts."""
        return self._storage.index.vectors is self._vector_table

    def _switch_model(self, embedder: Embedder) -> None:
        check_embedder(embedder)  # before the existing vectors are dropped
        if isinstance(name := self._models.overrides.embedder, str):
            self._models.save_embedder_name(name)  # otherwise the next process to open this home would switch back
        with self._storage.index.db.write_transaction():
            self._storage.index.vectors.set_model_name(embedder.name)
            if self._stored_model_name:
                self._chunk_ids = self._storage.index.vectors.get_pending_chunk_ids()

    def _read_texts(self, chunk_ids: list[int]) -> dict[int, str]:
        index = self._storage.index
        with self._storage.read_transaction():
            return index.chunks.get_texts(index.vectors.filter_pending_chunk_ids(chunk_ids))

    def _embed_batch(self, embedder: Embedder, texts: dict[int, str]) -> bool:
        """Store the vectors of `texts`. Return False if the index or its model changed while the embedder ran."""
        from helix.projections.arrays import pack_vectors

        packed_vectors = pack_vectors(embedder.embed([replace_placeholders(text) for text in texts.values()]))
        with self._storage.lock, self._storage.index.db.write_transaction():
            if not self._is_index_unchanged() or self._vector_table.get_model_name() != embedder.name:
                return False
            self._vector_table.put_vectors(list(texts), packed_vectors)
        return True
