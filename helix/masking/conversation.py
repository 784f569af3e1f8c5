"""The placeholders issued in one conversation with a model, which are the only ones that it may unmask."""

import os
from collections.abc import Iterable, Mapping

from helix.events.placeholders import SHAREABLE_KINDS, compute_keyed_hash, get_placeholder_kind
from helix.events.store import conversations
from helix.masking.originals import get_originals
from helix.storage.workspace import Workspace

# Stored instead of a value that must not be written to disk. An erasure clears it like any other value.
_IN_MEMORY_SENTINEL = ""


class Conversation:
    """The issued placeholders of one gate. Only with a `name` is it resumable, and its values written to disk."""

    def __init__(self, workspace: Workspace, name: str | None) -> None:
        self._storage = workspace.storage
        self._workspace = workspace
        self._is_resumable = name is not None
        hashing_key = self._storage.log.hashing_key
        self._thread_id = os.urandom(16) if name is None else compute_keyed_hash(hashing_key, "conversation", name)
        self._in_memory_originals: dict[str, str] = {}

    def issue_placeholders(self, values: Mapping[str, str | None]) -> None:
        """Record `values`, the originals by placeholder. None refers to the original in the store."""
        if not values and not self._is_resumable:
            return
        rows = dict(values)
        with self._storage.lock:
            policy = self._workspace.policy
            for placeholder, value in values.items():
                if value is None or (self._is_resumable and policy.keeps_original(get_placeholder_kind(placeholder))):
                    continue
                self._in_memory_originals.setdefault(placeholder, value)
                rows[placeholder] = _IN_MEMORY_SENTINEL
            conversations.record_issued_placeholders(self._storage.log, self._thread_id, rows)

    def get_originals(self, placeholders: Iterable[str] | None = None) -> dict[str, str]:
        """Return the originals of the issued `placeholders` (default: all), except erased or expired ones."""
        with self._storage.read_transaction():
            rows = conversations.get_issued_placeholders(self._storage.log, self._thread_id)
            self._in_memory_originals = {
                placeholder: value
                for placeholder, value in self._in_memory_originals.items()
                if rows.get(placeholder) is not None
            }
            requested = rows.keys() if placeholders is None else rows.keys() & placeholders
            originals = {
                placeholder: value
                for placeholder in requested
                if (value := rows[placeholder] or self._in_memory_originals.get(placeholder))
            }
            return originals | get_originals(self._storage, requested - originals.keys(), include_vault=True)

    def log_reveal(self, placeholders: Iterable[str]) -> None:
        """Write a `reveal` event, as `Helix.reveal` does, for one memory per vault placeholder in `placeholders`."""
        vault_placeholders = [
            placeholder for placeholder in placeholders if get_placeholder_kind(placeholder) not in SHAREABLE_KINDS
        ]
        if not vault_placeholders or self._storage.is_revoked:
            return
        with self._storage.write_transaction() as (writer, _):
            memory_ids = {
                memory
                for placeholder in vault_placeholders
                for memory in self._storage.index.originals.get_memories_by_placeholder(placeholder)[:1]
            }
            for memory in memory_ids:
                writer.add_event("reveal", memories=[memory])

    def delete_placeholders(self) -> None:
        """Delete every issued placeholder and its value."""
        with self._storage.lock:
            conversations.delete_conversation(self._storage.log, self._thread_id)
            self._in_memory_originals = {}
