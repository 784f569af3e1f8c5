"""The schema and the queries of log.db, which stores this device's copy of the events. append.py inserts them."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from helix.events.bodies import Body
from helix.events.crdt.membership import Membership
from helix.events.crypto.content_keys import ContentKeys
from helix.events.crypto.encryption import RandomSource, decrypt_body, unwrap_secret
from helix.events.crypto.keys import KeySet
from helix.events.errors import UpgradeNeeded
from helix.events.event import EVENT_KINDS, Event, parse_event
from helix.events.store.database import Database

LOG_FORMAT = 1
# SQLite uses the partial index on kinds only for a query that repeats its condition.
_RARE_KINDS_CONDITION = "kind NOT IN ('ingest', 'redact')"
_EVENT_COLUMNS = "events.header, events.signature, events.body"
_SCHEMA = f"""
CREATE TABLE events (
    pos INTEGER PRIMARY KEY,      -- local insertion order; differs between devices
    id BLOB NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    author INTEGER NOT NULL,      -- the first four bytes of the author's public key
    arrived INTEGER NOT NULL,     -- insertion time in seconds, by this device's system clock
    dead INTEGER NOT NULL,        -- 1 if the body is erased: a tombstone covers it
    header BLOB NOT NULL,
    signature BLOB NOT NULL,
    body BLOB
);
CREATE INDEX rare_kinds ON events (kind) WHERE {_RARE_KINDS_CONDITION};
-- The events of each memory.
CREATE TABLE about (memory BLOB, pos INTEGER, PRIMARY KEY (memory, pos)) WITHOUT ROWID;
-- The other events that depend on each memory, which they list in `sources`, `asked` or `memories`.
CREATE TABLE uses (memory BLOB, pos INTEGER, PRIMARY KEY (memory, pos)) WITHOUT ROWID;
-- Events whose body, validity or effect changed after insertion.
CREATE TABLE changes (seq INTEGER PRIMARY KEY, pos INTEGER NOT NULL);
-- Stored events that are not the `prev` of any stored event.
CREATE TABLE tips (id BLOB PRIMARY KEY, author BLOB NOT NULL, seq INTEGER NOT NULL) WITHOUT ROWID;
-- Missing events that are the `prev` of a stored event.
CREATE TABLE gaps (id BLOB, author BLOB, PRIMARY KEY (id, author)) WITHOUT ROWID;
-- Events that a revocation invalidates.
CREATE TABLE cut_off (id BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE must_understand (pos INTEGER PRIMARY KEY);
CREATE TABLE tombstones (pos INTEGER PRIMARY KEY, stage TEXT NOT NULL);  -- waiting, applied, settled
CREATE INDEX tombstone_stages ON tombstones (stage);
-- The targets of applied tombstones. See crdt/tombstones.py.
CREATE TABLE graves (memory BLOB, part BLOB, tombstone BLOB NOT NULL, PRIMARY KEY (memory, part)) WITHOUT ROWID;
CREATE TABLE receipts (tombstone BLOB, pos INTEGER, PRIMARY KEY (tombstone, pos)) WITHOUT ROWID;
-- Settings and state of this device, which are never synced.
CREATE TABLE local (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE vault (placeholder TEXT PRIMARY KEY, value TEXT NOT NULL, anchor TEXT, seen INTEGER NOT NULL);
CREATE INDEX vault_anchors ON vault (anchor);
CREATE TABLE conversations (
    thread BLOB, placeholder TEXT, value TEXT, used INTEGER NOT NULL, PRIMARY KEY (thread, placeholder)
) WITHOUT ROWID;
CREATE INDEX conversations_by_use ON conversations (used);
PRAGMA user_version = {LOG_FORMAT};
"""


def read_uptime() -> float:
    """Return the seconds since boot, including the time spent suspended."""
    if sys.platform == "win32":
        return time.monotonic()
    return time.clock_gettime(time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC)


def _read_system_clock() -> float:
    return time.time()


@dataclass(frozen=True)
class RuntimeEnvironment:
    """The system clock in Unix seconds, the source of random bytes, and the uptime. A simulator passes its own."""

    clock: Callable[[], float] = _read_system_clock
    random: RandomSource = os.urandom
    uptime: Callable[[], float] = read_uptime


class LogPosition(NamedTuple):
    """A point in the log's history: the position and id of the last event, and the last change's sequence number."""

    position: int = 0
    event_id: bytes = b""
    change_sequence: int = 0


def compute_author_prefix(author: bytes) -> int:
    """Return the first four bytes of the public key `author` as an integer. It is not unique."""
    return int.from_bytes(author[:4], signed=True)


class EventLog:
    """The connection to log.db, which contains only events with a verified signature and an authorized author.

    Each method reads one snapshot, or joins the caller's transaction.
    """

    def __init__(self, path: Path, store: bytes, keys: KeySet, environment: RuntimeEnvironment) -> None:
        self.store_id, self.keys, self.environment = store, keys, environment
        self.db = Database(path, keys.derive_key("log"), durable=True)
        self.db.rollback_callbacks.append(self._reset_caches)
        self._reset_caches()
        try:
            self._check_format()
        except BaseException:
            self.db.close()
            raise

    def _check_format(self) -> None:
        """Create the schema in an empty file. Raise `UpgradeNeeded` if the file's format is newer than `LOG_FORMAT`."""
        with self.db.read_transaction() as connection:
            stored_format = connection.pragma("user_version")
        if stored_format > LOG_FORMAT:
            raise UpgradeNeeded(
                f"this home was written by a newer Helix (log format {stored_format}; supported: {LOG_FORMAT}); "
                "upgrade Helix"
            )
        if stored_format == 0:
            with self.db.write_transaction() as connection:
                if connection.pragma("user_version") == 0:
                    connection.execute(_SCHEMA)

    def _reset_caches(self) -> None:
        self._members = Membership(self.store_id)
        self._content_keys = ContentKeys(self.keys)
        self._loaded_position = 0
        self._hashing_key: bytes | None = None

    def _refresh_caches(self) -> None:
        """Load the membership and key events that any process has appended since the last call."""
        with self.db.read_transaction() as connection:
            last_position = connection.execute("SELECT coalesce(max(pos), 0) FROM events").get
            if last_position != self._loaded_position:
                for event in self.get_events_by_kind("genesis", "enrol", "revoke", "key", after=self._loaded_position):
                    if event.header.kind == "key":
                        self._content_keys.add_grant(event)
                    else:
                        self._members.add_event(event)
                self._loaded_position = last_position

    @property
    def members(self) -> Membership:
        """The store's current membership."""
        self._refresh_caches()
        return self._members

    @property
    def content_keys(self) -> ContentKeys:
        """The store's current content keys."""
        self._refresh_caches()
        return self._content_keys

    @property
    def hashing_key(self) -> bytes:
        """The store-wide key for import ids, word tokens and the placeholders of shareable kinds."""
        if self._hashing_key is None:
            self._hashing_key = unwrap_secret(
                self.members.enrolled[self.keys.id].public.hashing_key, self.keys.box_private_key
            )
            assert self._hashing_key is not None
        return self._hashing_key

    def get_time_microseconds(self) -> int:
        """Return the system time in microseconds since 1970."""
        return max(0, int(self.environment.clock() * 1_000_000))

    def select_events(self, clauses: str, bindings: Sequence[Any] = ()) -> list[Event]:
        """Return the result of `SELECT ... FROM events` followed by the SQL `clauses`. Use only inside events/store."""
        with self.db.read_transaction() as connection:
            return [
                parse_event(*row)
                for row in connection.execute(f"SELECT {_EVENT_COLUMNS} FROM events {clauses}", bindings)
            ]

    def get_events(self, ids: Iterable[bytes]) -> list[Event]:
        """Return the stored events among `ids`."""
        with self.db.read_transaction() as connection:
            rows = connection.executemany(f"SELECT {_EVENT_COLUMNS} FROM events WHERE id = ?", zip(ids))
            return [parse_event(*row) for row in rows]

    def get_events_by_position(self, positions: Iterable[int]) -> list[Event]:
        """Return the events at `positions`."""
        with self.db.read_transaction() as connection:
            rows = connection.executemany(f"SELECT {_EVENT_COLUMNS} FROM events WHERE pos = ?", zip(positions))
            return [parse_event(*row) for row in rows]

    def get_positions(self, ids: Iterable[bytes]) -> dict[bytes, int]:
        """Return the position of each stored event among `ids`, by id."""
        with self.db.read_transaction() as connection:
            return dict(connection.executemany("SELECT id, pos FROM events WHERE id = ?", zip(ids)))

    def get_signatures(self, ids: Iterable[bytes]) -> dict[bytes, tuple[int, bytes, bool]]:
        """Return (position, signature, whether the body is missing but not erased) for the stored `ids`, by id."""
        query = "SELECT id, pos, signature, body IS NULL AND NOT dead FROM events WHERE id = ?"
        with self.db.read_transaction() as connection:
            return {row[0]: row[1:] for row in connection.executemany(query, zip(ids))}

    def get_body_states(self, positions: Iterable[int]) -> list[tuple[int, bool, bool]]:
        """Return (position, whether the body is present, whether it is erased) for each of `positions`."""
        with self.db.read_transaction() as connection:
            return list(
                connection.executemany("SELECT pos, body IS NOT NULL, dead FROM events WHERE pos = ?", zip(positions))
            )

    def get_raw_events(self, positions: Iterable[int]) -> list[tuple[bytes, bytes, bytes, bytes | None]]:
        """Return the unparsed (id, header, signature, body) of the events at `positions`."""
        with self.db.read_transaction() as connection:
            return list(
                connection.executemany(f"SELECT id, {_EVENT_COLUMNS} FROM events WHERE pos = ?", zip(positions))
            )

    def has_tombstone_targets(self) -> bool:
        """Return whether any tombstone has been applied."""
        with self.db.read_transaction() as connection:
            return bool(connection.execute("SELECT 1 FROM graves LIMIT 1").get)

    def get_events_after(self, pos: int, limit: int) -> list[Event]:
        """Return up to `limit` events after position `pos`. Positions are consecutive and start at 1."""
        return self.select_events("WHERE pos > ? ORDER BY pos LIMIT ?", (pos, limit))

    def get_body_events(self, after_position: int, last_position: int) -> list[Event]:
        """Return the versions and re-masks in a range of positions that still have a body, in order."""
        return self.select_events(
            "WHERE pos > ? AND pos <= ? AND body IS NOT NULL AND (kind IN ('ingest', 'derive') "
            "OR (kind = 'redact' AND EXISTS (SELECT 1 FROM tombstones WHERE tombstones.pos = events.pos))) "
            "ORDER BY pos",
            (after_position, last_position),
        )

    def iter_raw_events(self) -> Iterator[tuple[bytes, bytes, bytes, bytes | None]]:
        """Yield the unparsed (id, header, signature, body) of every event, so that an audit can validate them."""
        with self.db.read_transaction() as connection:
            yield from connection.execute(f"SELECT id, {_EVENT_COLUMNS} FROM events ORDER BY pos")

    def get_changes(self, after: int, limit: int = -1) -> list[tuple[int, int]]:
        """Return (sequence number, event position) for up to `limit` changes with a sequence number above `after`.

        A change is recorded when an event's body arrives or is erased, or when its validity or effect changes.
        """
        with self.db.read_transaction() as connection:
            return list(
                connection.execute("SELECT seq, pos FROM changes WHERE seq > ? ORDER BY seq LIMIT ?", (after, limit))
            )

    def get_events_by_kind(self, *kinds: str, after: int = 0) -> list[Event]:
        """Return the events of `kinds` past position `after`, valid or not, in order. Not for `ingest` or `redact`."""
        parameters = ", ".join("?" * len(kinds))
        clauses = (
            f"INDEXED BY rare_kinds WHERE {_RARE_KINDS_CONDITION} AND kind IN ({parameters}) AND pos > ? ORDER BY pos"
        )
        return self.select_events(clauses, (*kinds, after))

    def get_events_by_memory(self, memories: Iterable[bytes], table: str = "about") -> list[Event]:
        """Return the events of `memories` or, if `table` is "uses", the events that depend on them."""
        query = f"SELECT {_EVENT_COLUMNS} FROM {table} JOIN events USING (pos) WHERE memory = ?"
        with self.db.read_transaction() as connection:
            return [parse_event(*row) for row in connection.executemany(query, zip(memories))]

    def get_dependent_memories(self, memories: Iterable[bytes]) -> set[bytes]:
        """Return the ids of the memories that have a version with one of `memories` in its `sources` or `asked`."""
        with self.db.read_transaction() as connection:
            if not connection.execute("SELECT 1 FROM uses LIMIT 1").get:
                return set()
            positions = {
                position
                for (position,) in connection.executemany("SELECT pos FROM uses WHERE memory = ?", zip(memories))
            }
            return {event.memory for event in self.get_events_by_position(positions)} - {b""}

    def get_summary_ids(self) -> list[bytes]:
        """Return the ids of the memories that have a `derive` event."""
        subquery = f"SELECT pos FROM events INDEXED BY rare_kinds WHERE {_RARE_KINDS_CONDITION} AND kind = 'derive'"
        with self.db.read_transaction() as connection:
            if not connection.execute(f"{subquery} LIMIT 1").get:
                return []
            return [
                memory
                for (memory,) in connection.execute(f"SELECT DISTINCT memory FROM about WHERE pos IN ({subquery})")
            ]

    def get_memory_ids(self, first_id: bytes = b"", limit: int = -1) -> list[bytes]:
        """Return up to `limit` memory ids in ascending order, starting at `first_id` inclusive."""
        with self.db.read_transaction() as connection:
            query = "SELECT DISTINCT memory FROM about WHERE memory >= ? ORDER BY memory LIMIT ?"
            return [memory for (memory,) in connection.execute(query, (first_id, limit))]

    def get_arrival_time(self, event: Event) -> int:
        """Return the system time in seconds at which this device first stored `event`."""
        with self.db.read_transaction() as connection:
            return int(connection.execute("SELECT arrived FROM events WHERE id = ?", (event.id,)).get)

    def get_last_arrival(self) -> int:
        """Return the system time in seconds at which the latest event was stored, or 0 if the log is empty."""
        with self.db.read_transaction() as connection:
            return int(connection.execute("SELECT arrived FROM events ORDER BY pos DESC LIMIT 1").get or 0)

    def get_end_position(self) -> LogPosition:
        """Return the current end of the log."""
        with self.db.read_transaction() as connection:
            last_row = connection.execute("SELECT pos, id FROM events ORDER BY pos DESC LIMIT 1").get or (0, b"")
            return LogPosition(
                last_row[0], last_row[1], connection.execute("SELECT coalesce(max(seq), 0) FROM changes").get
            )

    def contains_position(self, log_position: LogPosition) -> bool:
        """Return whether `log_position` is in this log's history. A restore of log.db can remove it."""
        with self.db.read_transaction() as connection:
            stored_id = connection.execute("SELECT id FROM events WHERE pos = ?", (log_position.position,)).get or b""
            return (
                stored_id == log_position.event_id
                and log_position.change_sequence <= self.get_end_position().change_sequence
            )

    def get_chain_tips(self) -> dict[bytes, list[tuple[int, bytes]]]:
        """Return the (seq, id) of the events that have no stored successor, by author, in ascending order."""
        tips: dict[bytes, list[tuple[int, bytes]]] = {}
        with self.db.read_transaction() as connection:
            for author, seq, event_id in connection.execute("SELECT author, seq, id FROM tips ORDER BY seq, id"):
                tips.setdefault(author, []).append((seq, event_id))
        return tips

    def get_chain_gaps(self) -> dict[bytes, bytes]:
        """Return the author of each missing event that a stored event has as its `prev`, by event id."""
        with self.db.read_transaction() as connection:
            return dict(connection.execute("SELECT id, author FROM gaps"))

    def get_cut_off_events(self) -> list[Event]:
        """Return the events that a revocation invalidates, in insertion order."""
        return self.select_events("WHERE id IN (SELECT id FROM cut_off) ORDER BY pos")

    def is_valid(self, event: Event) -> bool:
        """Return whether no revocation invalidates `event` (merge rule 1)."""
        with self.db.read_transaction() as connection:
            return not connection.execute("SELECT 1 FROM cut_off WHERE id = ?", (event.id,)).get

    def get_erased_event_ids(self, ids: Iterable[bytes]) -> set[bytes]:
        """Return the `ids` of the events whose body a tombstone covers."""
        with self.db.read_transaction() as connection:
            return {
                event_id
                for (event_id,) in connection.executemany("SELECT id FROM events WHERE id = ? AND dead", zip(ids))
            }

    def iter_events_by_author(self, author: bytes) -> Iterator[Event]:
        """Yield every event of `author`, without its body. This scans the whole log."""
        with self.db.read_transaction() as connection:
            for row in connection.execute(
                "SELECT header, signature FROM events WHERE author = ?", (compute_author_prefix(author),)
            ):
                if (event := parse_event(*row)).header.author == author:
                    yield event

    def get_receipts(self, tombstone: bytes) -> list[Event]:
        """Return the receipts, valid or not, that list the id `tombstone`."""
        return self.select_events("JOIN receipts USING (pos) WHERE tombstone = ?", (tombstone,))

    def get_confirming_devices(self, tombstone: bytes) -> set[bytes]:
        """Return the ids of the devices that have a valid receipt for `tombstone`."""
        return {receipt.header.author for receipt in self.get_receipts(tombstone) if self.is_valid(receipt)}

    def check_kinds_supported(self) -> None:
        """Raise `UpgradeNeeded` if a valid event of an unknown kind has the `MUST_UNDERSTAND` flag."""
        for event in self.select_events("WHERE pos IN (SELECT pos FROM must_understand)"):
            if event.header.kind not in EVENT_KINDS and self.is_valid(event):
                raise UpgradeNeeded(
                    "another device wrote an event kind that this version does not support; upgrade Helix"
                )

    def decrypt_body(self, event: Event) -> Body | None:
        """Return the decrypted body of `event`, or None if it is missing or cannot be decrypted."""
        key = self.content_keys.get_key(event.header.key)
        return decrypt_body(event.header.kind, event.body, key) if key and event.body else None

    def get_local_value(self, name: str) -> Any:
        """Return the device-local value `name`, or None. Local values are never synced."""
        with self.db.read_transaction() as connection:
            return connection.execute("SELECT value FROM local WHERE name = ?", (name,)).get

    def get_local_values(self, prefix: str) -> dict[str, Any]:
        """Return the device-local values whose name starts with `prefix`, by name."""
        with self.db.read_transaction() as connection:
            query = "SELECT name, value FROM local WHERE name >= ? AND name < ?"
            return dict(connection.execute(query, (prefix, prefix + "\U0010ffff")))

    def set_local_value(self, name: str, value: str | bytes | float | None) -> None:
        """Set the device-local value `name`, or delete it if `value` is None.

        Erasure does not cover local values, so `value` must contain no erasable content.
        """
        with self.db.write_transaction() as connection:
            if value is None:
                connection.execute("DELETE FROM local WHERE name = ?", (name,))
            else:
                connection.execute("INSERT OR REPLACE INTO local VALUES (?, ?)", (name, value))


class LogSnapshot:
    """A `Ledger` over the log that caches events, targets and decrypted bodies. Valid within one transaction only."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._connection = log.db.connection
        self._content_keys = log.content_keys
        self._revoked_devices = log.members.revoked
        self._event_cache: dict[bytes, list[Event]] = {}
        self._target_cache: dict[bytes, dict[bytes, bytes]] = {}
        self._has_no_targets = not self._connection.execute("SELECT 1 FROM graves LIMIT 1").get
        self._body_cache: dict[bytes, Body | None] = {}

    def prefetch_memories(self, memories: Iterable[bytes]) -> None:
        """Load the events of `memories` into the cache in one batch, which is faster than one at a time."""
        uncached_ids = [memory for memory in memories if memory not in self._event_cache]
        self._event_cache.update((memory, []) for memory in uncached_ids)
        for event in self._log.get_events_by_memory(uncached_ids):
            self._event_cache[event.memory].append(event)

    def get_events(self, memory: bytes) -> list[Event]:
        if memory not in self._event_cache:
            self.prefetch_memories([memory])
        return self._event_cache[memory]

    def get_targets(self, memory: bytes) -> dict[bytes, bytes]:
        if self._has_no_targets:
            return {}
        if memory not in self._target_cache:
            rows = self._connection.execute("SELECT part, tombstone FROM graves WHERE memory = ?", (memory,))
            self._target_cache[memory] = dict(rows)
        return self._target_cache[memory]

    def is_valid(self, event: Event) -> bool:
        return event.header.author not in self._revoked_devices or self._log.is_valid(event)

    def is_readable(self, event: Event) -> bool:
        body = self.decrypt_body(event)
        return body is not None and not (event.header.replaces and getattr(body, "content", body) is None)

    def decrypt_body(self, event: Event) -> Body | None:
        """Return the decrypted body of `event`, or None if it is missing or cannot be decrypted."""
        if event.id not in self._body_cache:
            key = self._content_keys.get_key(event.header.key)
            self._body_cache[event.id] = (
                decrypt_body(event.header.kind, event.body, key) if key and event.body else None
            )
        return self._body_cache[event.id]
