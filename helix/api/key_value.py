"""JSON objects stored as memories, under a namespace and a key.

Each string and number is masked separately, so the JSON stays valid. The path (the namespace and the key) may contain
personal data, so it is stored masked in `source`. Lookups use keyed hashes: of the whole path in `thread`, and of each
prefix in `tags`.
"""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from msgspec import structs

from helix.api.view import MemoryApi
from helix.domain.invisible_characters import strip_invisible_characters
from helix.domain.timestamps import to_datetime, to_seconds
from helix.domain.types import SHORT_ID_LENGTH
from helix.domain.validation import validate_field, validate_text
from helix.events.bodies import Content
from helix.events.errors import InvalidInput
from helix.events.placeholders import compute_keyed_hash, find_placeholders, get_placeholder_kind, unmask_text
from helix.maintenance.runner import expire_before_read, run_operation, run_query
from helix.masking.masker import Masker
from helix.masking.originals import get_originals
from helix.masking.store_guard import StoreGuard
from helix.memories.access import AccessScope
from helix.memories.change import Change
from helix.memories.trust import apply_quarantine
from helix.memories.writer import (
    VersionDraft,
    mask_contents,
    screen_content,
    update_version_fields,
    write_next_version,
    write_version,
)
from helix.operations.edit import forget_memories
from helix.privacy.json_traversal import list_leaves, map_leaves, to_json_value
from helix.projections.memories import MemoryRow, MemoryTable, ReadFilter
from helix.recall.search import MAX_K, search_memories
from helix.storage.model_provider import check_embedder
from helix.storage.workspace import Workspace

_ITEM_TYPE = "item"
_SEARCHABLE_TAG = "searchable"
_INITIAL_PAGE_SIZE = 32
_RENEWAL_TTL_FRACTION = 0.1  # must elapse between renewals, because each one writes a version


@dataclass(frozen=True, repr=False)
class KeyValueItem:
    """A stored item. `value` is masked, and `name_originals` has the originals of its names and contact data."""

    namespace: tuple[str, ...]
    key: str
    value: dict[str, Any]
    name_originals: dict[str, str]
    created_at: datetime
    updated_at: datetime
    row: MemoryRow
    score: float | None = None

    def unmask_value(self) -> Any:
        """Return `value` with its names and contact data unmasked."""
        return _unmask_json(self.value, self.name_originals)


class KeyValueStore:
    """The items of one scope: that of `store` if it is a view, or else `scope`.

    Threads and processes can share them.
    """

    def __init__(self, store: MemoryApi, scope: str) -> None:
        self._workspace = store._workspace
        self._storage = store._storage
        self._scope = store._access_scope.scope or validate_field("scope", scope)
        self._access_scope = AccessScope(self._storage, self._scope, store._access_scope.groups)
        self._key_fingerprint = self._hash_path([])[:4]
        self._migrate_lookup_fields()

    def get_item(self, namespace: Sequence[str], key: str) -> KeyValueItem | None:
        """Return the item under `namespace` and `key`, or None."""
        rows = self._select_rows(MemoryTable.get_items, self._build_key_filter(namespace, key))
        items = self._decode_items(rows[:1])
        return replace(items[0], namespace=tuple(namespace), key=key) if items else None

    def put_item(
        self,
        namespace: Sequence[str],
        key: str,
        value: Mapping[str, Any],
        *,
        searchable: bool = True,
        ttl_seconds: float | None = None,
    ) -> None:
        """Mask and store `value`, which expires after `ttl_seconds` if given. A replaced value stays in the history."""
        storage = self._storage
        read_filter = self._build_key_filter(namespace, key)
        draft = self._build_draft([*namespace, key], value, searchable)
        draft.content = structs.replace(draft.content, ttl=None if ttl_seconds is None else to_seconds(ttl_seconds))
        flags = apply_quarantine(0, draft.content)

        def write_item() -> Change[bytes]:
            with storage.write_transaction() as (writer, reader):
                if rows := self._select_rows(MemoryTable.get_items, read_filter):
                    state = reader.get_state(rows[0].id)
                    assert state.visible_version is not None
                    draft.content = structs.replace(draft.content, at=rows[0].at)
                    version = write_next_version(
                        self._workspace, writer, state, state.visible_version.event, draft, flags
                    )
                else:
                    version = write_version(self._workspace, writer, storage.environment.random(16), draft, flags=flags)
            return Change(version.memory, writer.affected_memories)

        short_id = run_operation(self._workspace, write_item).hex()[:SHORT_ID_LENGTH]
        if flags:
            warnings.warn(f"memory {short_id} is quarantined as a prompt injection; see `helix review`", stacklevel=2)

    def renew_items(self, items: Iterable[KeyValueItem]) -> None:
        """Restart the ttl of `items`, unless a retention rule applies, which a renewal would also restart."""
        now = self._storage.log.get_time_microseconds()
        due_rows = [item.row for item in items if _is_renewal_due(item.row, now)]
        if not due_rows or self._storage.is_revoked:
            return
        if self._workspace.policy.keep_for(due_rows[0].content.scope, _ITEM_TYPE) is not None:
            return

        def write_renewals() -> Change[None]:
            with self._storage.write_transaction() as (writer, reader):
                for row in due_rows:
                    update_version_fields(self._workspace, writer, reader, row, {})
            return Change(None, writer.affected_memories)

        run_operation(self._workspace, write_renewals)

    def delete_item(self, namespace: Sequence[str], key: str) -> None:
        """Forget the item under `namespace` and `key`. It is erased after 7 days, but the key is free immediately."""
        if rows := self._select_rows(MemoryTable.get_items, self._build_key_filter(namespace, key)):
            memory_ids = [row.id.hex() for row in rows]
            write_filter = self._access_scope.build_write_filter()
            run_operation(self._workspace, partial(forget_memories, self._storage, memory_ids, "user", write_filter))

    def iter_latest_items(self, prefix: Sequence[str]) -> Iterator[KeyValueItem]:
        """Yield the items whose namespace starts with `prefix`, the most recently written first."""
        read_filter = self._build_prefix_filter(prefix)
        seen_threads: set[str | None] = set()
        cursor: MemoryRow | None = None
        while rows := self._select_rows(
            MemoryTable.get_items, read_filter, cursor, max(_INITIAL_PAGE_SIZE, len(seen_threads))
        ):
            yield from self._decode_items(_deduplicate_rows(rows, seen_threads))
            cursor = rows[-1]

    def search_items(self, prefix: Sequence[str], query: str) -> Iterator[KeyValueItem]:
        """Yield the searchable items under `prefix`, best match for `query` first. `k` grows as the caller iterates."""
        read_filter = self._build_prefix_filter(prefix)
        read_filter = replace(read_filter, tags=(*read_filter.tags, (_SEARCHABLE_TAG,)))
        seen_threads: set[str | None] = set()
        k = _INITIAL_PAGE_SIZE
        while True:
            results = run_query(self._workspace, partial(search_memories, self._workspace, query, read_filter, k))
            scores = {result.row.row_number: result.score for result in results}
            yield from self._decode_items(_deduplicate_rows([result.row for result in results], seen_threads), scores)
            if len(results) < k or k == MAX_K:
                return
            k = min(8 * k, MAX_K)

    def list_namespaces(self) -> set[tuple[str, ...]]:
        """Return every namespace that contains an item."""
        rows = self._select_rows(MemoryTable.get_one_item_per_tag_set, self._build_prefix_filter(()))
        return {item.namespace for item in self._decode_items(rows)}

    def _hash_path(self, path: Sequence[str]) -> str:
        return compute_keyed_hash(self._storage.log.hashing_key, "path", json.dumps(list(path)), 8).hex()

    def _build_thread_name(self, path: Sequence[str]) -> str:
        return f"{_ITEM_TYPE} {self._key_fingerprint} {self._hash_path(path)}"

    def _build_prefix_filter(self, prefix: Sequence[str]) -> ReadFilter:
        tags = ((self._hash_path(prefix),),) if prefix else ()
        return replace(self._build_read_filter(), type=_ITEM_TYPE, tags=tags)

    def _build_key_filter(self, namespace: Sequence[str], key: str) -> ReadFilter:
        return replace(self._build_read_filter(), threads=(self._build_thread_name([*namespace, key]),))

    def _build_read_filter(self) -> ReadFilter:
        return self._access_scope.build_read_filter(excluded=expire_before_read(self._workspace))

    def _select_rows(
        self, query: Callable[..., list[MemoryRow]], read_filter: ReadFilter, *arguments: object
    ) -> list[MemoryRow]:
        """Run one of `MemoryTable`'s item queries on this scope alone, without `global`.

        Rows are ordered latest first: two devices that put the same new key create two memories, and the later wins.
        """
        scope_filter = replace(read_filter, scopes=self._access_scope.build_write_filter().scopes)

        def read_rows() -> list[MemoryRow]:
            with self._storage.read_transaction():
                return query(self._storage.index.memories, scope_filter, *arguments)

        return run_query(self._workspace, read_rows)

    def _build_draft(self, path: list[str], value: Mapping[str, Any], searchable: bool) -> VersionDraft:
        """Validate, mask and screen `value` and `path`, and return them as a draft."""
        json_value = to_json_value(value)
        if not isinstance(json_value, dict):
            raise InvalidInput(f"value must be a dict, not {type(value).__name__}; wrap it in a dict")
        validate_field("a namespace with its key", _encode_json(path))
        validate_text(_encode_json(json_value))
        check_embedder(self._workspace.models.get_embedder())
        guard = _RecordingGuard(self._workspace)
        # Mask the path first: the guard records only the first spelling of each name.
        source = _encode_json([guard.mask(label) for label in path])
        stripped_value = map_leaves(
            json_value, lambda leaf, _: strip_invisible_characters(leaf) if isinstance(leaf, str) else leaf
        )
        text = _encode_json(guard.mask(stripped_value))
        [draft] = mask_contents(Masker(self._workspace), [Content(_ITEM_TYPE, scope=self._scope, type=_ITEM_TYPE)])
        content = structs.replace(
            draft.content,
            text=text,
            source=source,
            flagged=tuple(sorted(guard.flagged)),
            **self._build_lookup_fields(path, searchable),
        )
        raw_text = "\n".join(str(leaf) for leaf, _ in list_leaves(json_value))
        return VersionDraft(screen_content(content, raw_text), draft.originals | guard.originals)

    def _build_lookup_fields(self, path: Sequence[str], searchable: bool) -> dict[str, Any]:
        """Return the `thread` and `tags` by which reads find the item at `path`."""
        prefix_hashes = [self._hash_path(path[:length]) for length in range(1, len(path))]
        return {"thread": self._build_thread_name(path), "tags": (*prefix_hashes, *[_SEARCHABLE_TAG] * searchable)}

    def _decode_items(self, rows: Iterable[MemoryRow], scores: Mapping[int, float] | None = None) -> list[KeyValueItem]:
        """Return the items of the `rows` that are still visible. `scores` is keyed by row number."""
        items = []
        with self._storage.read_transaction() as reader:
            for row in rows:
                if (version := reader.get_state(row.id).visible_version) is None:
                    continue
                name_originals = reader.get_originals(version.body_events[-1])
                *namespace, key = self._unmask_path(row.content.source or "", name_originals)
                value = _try_decode_json(row.content.text, dict)
                item = KeyValueItem(
                    namespace=tuple(namespace),
                    key=key,
                    value={"text": row.content.text} if value is None else value,
                    name_originals=name_originals,
                    created_at=to_datetime(row.at),
                    updated_at=to_datetime(row.written_at),
                    row=row,
                    score=(scores and scores[row.row_number]) or None,
                )
                items.append(item)
        return items

    def _unmask_path(self, source: str, name_originals: dict[str, str]) -> Any:
        """Return the list of path labels that is stored, masked, in `source`."""
        # An application's random id is masked as a secret, but the application needs it back to address the item.
        secrets = [name for name in find_placeholders(source) if get_placeholder_kind(name) == "SECRET"]
        originals = name_originals | (get_originals(self._storage, secrets, include_vault=True) if secrets else {})
        return _unmask_json(_try_decode_json(source, list) or [source], originals)

    def _migrate_lookup_fields(self) -> None:
        """Rehash the paths of items that were hashed with another store's key, as before a join."""
        thread_prefix = f"{_ITEM_TYPE} {self._key_fingerprint} "
        outdated_rows = self._select_rows(
            MemoryTable.get_items_outside_thread_prefix, self._build_prefix_filter(()), thread_prefix
        )
        if outdated_rows and not self._storage.is_revoked:
            run_operation(self._workspace, partial(self._write_lookup_fields, outdated_rows))

    def _write_lookup_fields(self, outdated_rows: list[MemoryRow]) -> Change[None]:
        with self._storage.write_transaction() as (writer, reader):
            for row in reversed(outdated_rows):
                state = reader.get_state(row.id)
                if state.visible_version and state.visible_version.event.id == row.version:
                    [item] = self._decode_items([row])
                    fields = self._build_lookup_fields([*item.namespace, item.key], _SEARCHABLE_TAG in row.content.tags)
                    draft = VersionDraft.from_version(reader, state.visible_version)
                    draft.content = structs.replace(draft.content, at=row.at, **fields)
                    write_next_version(self._workspace, writer, state, state.visible_version.event, draft, 0)
        return Change(None, writer.affected_memories)


class _RecordingGuard(StoreGuard):
    """A guard for the store boundary that records in `originals` the value behind each placeholder."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace, "store")
        self.originals: dict[str, str] = {}

    def placeholder(self, kind: str, value: str) -> str:
        placeholder = super().placeholder(kind, value)
        self.originals.setdefault(placeholder, value)
        return placeholder


def _is_renewal_due(row: MemoryRow, now_microseconds: int) -> bool:
    ttl_seconds = row.content.ttl
    return bool(ttl_seconds and now_microseconds - row.written_at > _RENEWAL_TTL_FRACTION * ttl_seconds * 1e6)


def _deduplicate_rows(rows: Iterable[MemoryRow], seen_threads: set[str | None]) -> Iterator[MemoryRow]:
    """Yield the first row of each thread that is not in `seen_threads`, and add the thread to it."""
    for row in rows:
        if row.content.thread not in seen_threads:
            seen_threads.add(row.content.thread)
            yield row


def _unmask_json(value: Any, originals: dict[str, str]) -> Any:
    return map_leaves(value, lambda leaf, _: unmask_text(leaf, originals) if isinstance(leaf, str) else leaf)


def _encode_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _try_decode_json(text: str, expected_type: type) -> Any:
    """Return `text` decoded, or None if it is not JSON of `expected_type`: a person can edit any memory."""
    with suppress(ValueError):
        if isinstance(value := json.loads(text), expected_type):
            return value
    return None
