"""Appending local and remote events to the log. Tombstones are applied in the same transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import apsw

from helix.events.crdt.membership import find_confirmed_tombstones, find_cut_off_events
from helix.events.crdt.tombstones import find_covering_tombstone, is_tombstone
from helix.events.event import MEMBERSHIP_KINDS, MUST_UNDERSTAND, Event
from helix.events.store.clock import record_arrivals
from helix.events.store.deletion import apply_tombstones, record_changes
from helix.events.store.log import EventLog, LogSnapshot, compute_author_prefix


@dataclass
class AppendResult:
    """The result of `append_events`. `rejected_events` belong to another store, or their author is not enrolled yet."""

    positions: dict[bytes, int] = field(default_factory=dict)
    added_count: int = 0
    restored_body_count: int = 0
    rejected_events: list[Event] = field(default_factory=list)


def append_events(log: EventLog, events: Sequence[Event]) -> AppendResult:
    """Store the new `events`, and any missing bodies that are not erased. Any order and duplicates are allowed.

    The caller must have verified each signature, and dropped each body that does not match its header.
    """
    result = AppendResult()
    with log.db.write_transaction() as connection:
        members = log.members
        for event in events:
            if event.header.kind in MEMBERSHIP_KINDS:
                members.add_event(event)
        authorized_events: dict[bytes, Event] = {}
        for event in events:
            if not members.is_authorized(event):
                result.rejected_events.append(event)
            elif event.body is not None or event.id not in authorized_events:
                authorized_events[event.id] = event

        new_events, restored_bodies = dict(authorized_events), []
        query = "SELECT id, pos, body IS NULL AND NOT dead FROM events WHERE id = ?"
        for event_id, position, is_body_missing in connection.executemany(query, zip(authorized_events)):
            result.positions[event_id] = position
            if (body := new_events.pop(event_id).body) is not None and is_body_missing:
                restored_bodies.append((body, position))
        connection.executemany("UPDATE events SET body = ? WHERE pos = ?", restored_bodies)
        record_changes(connection, (position for _, position in restored_bodies))
        if new_events:
            record_arrivals(log, new_events.values())
            result.positions.update(_insert_events(log, connection, list(new_events.values())))
            _update_tips_and_gaps(log, connection, new_events)
            if members.revoked:
                _update_cut_off_events(log, connection, list(new_events.values()))
        if new_events or restored_bodies:
            apply_tombstones(log)
        result.added_count, result.restored_body_count = len(new_events), len(restored_bodies)
    return result


def _insert_events(log: EventLog, connection: apsw.Connection, events: list[Event]) -> dict[bytes, int]:
    """Insert `events` and their rows in the lookup tables. Return their positions by id."""
    get_targets, arrival_seconds = LogSnapshot(log).get_targets, int(log.environment.clock())
    first_position = log.get_end_position().position + 1
    event_rows, about_rows, uses_rows = [], [], set()
    for position, event in enumerate(events, first_position):
        header = event.header
        is_erased = header.key is not None and find_covering_tombstone(event, get_targets) is not None
        body = None if is_erased else event.body
        event_rows.append((position, event.id, header.kind, compute_author_prefix(header.author), arrival_seconds,
                           is_erased, event.raw, event.signature, body))  # fmt: skip
        if own_memory := event.memory:
            about_rows.append((own_memory, position))
        if header.sources:
            uses_rows.update([(source.memory, position) for source in header.sources if source.memory != own_memory])
        if header.kind == "ingest" or (header.kind == "redact" and not header.replaces):
            continue
        if is_tombstone(event):
            connection.execute("INSERT INTO tombstones VALUES (?, 'waiting')", (position,))
        elif header.kind == "receipt":
            connection.executemany(
                "INSERT OR IGNORE INTO receipts VALUES (?, ?)",
                ((tombstone_id, position) for tombstone_id in event.public.tombstones),
            )
        else:
            requested_ids = event.public.asked if header.kind == "derive" else ()
            uses_rows.update(
                (memory, position) for memory in (*requested_ids, *header.memories) if memory != own_memory
            )
        if header.flags & MUST_UNDERSTAND:
            connection.execute("INSERT INTO must_understand VALUES (?)", (position,))
    connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", event_rows)
    connection.executemany("INSERT INTO about VALUES (?, ?)", sorted(about_rows))
    connection.executemany("INSERT INTO uses VALUES (?, ?)", sorted(uses_rows))
    return {event.id: position for position, event in enumerate(events, first_position)}


def _update_tips_and_gaps(log: EventLog, connection: apsw.Connection, new_events: dict[bytes, Event]) -> None:
    """Update the `tips` (events without a successor) and `gaps` (missing predecessors) of each author's chain."""
    # The sets contain (id, author) pairs: a `prev` that points to another author's event must not affect that chain.
    inserted = {(event.id, event.header.author) for event in new_events.values()}
    predecessors = {(event.header.prev, event.header.author) for event in new_events.values() if event.header.prev}
    gaps = set(connection.execute("SELECT id, author FROM gaps"))
    external_predecessors = predecessors - inserted
    stored_positions = log.get_positions(event_id for event_id, _ in external_predecessors)
    connection.executemany("DELETE FROM tips WHERE id = ? AND author = ?", external_predecessors)
    connection.executemany(
        "DELETE FROM gaps WHERE id = ?", ((event_id,) for event_id, _ in gaps if event_id in new_events)
    )
    connection.executemany(
        "INSERT OR IGNORE INTO gaps VALUES (?, ?)",
        (pair for pair in external_predecessors if pair[0] not in stored_positions),
    )
    tips = ((event_id, author, new_events[event_id].header.seq) for event_id, author in inserted - predecessors - gaps)
    connection.executemany("INSERT INTO tips VALUES (?, ?, ?)", tips)


def _update_cut_off_events(log: EventLog, connection: apsw.Connection, new_events: list[Event]) -> None:
    """Update the `cut_off` table for `new_events`, according to merge rule 1."""
    revoked = log.members.revoked
    affected_devices = revoked.keys() & {
        event.public.device if event.header.kind == "revoke" else event.header.author for event in new_events
    }
    if not affected_devices and not any(event.header.kind == "receipt" for event in new_events):
        return
    previous_ids = {event_id for (event_id,) in connection.execute("SELECT id FROM cut_off")}
    invalid_ids = set(previous_ids)
    for device in affected_devices:
        prev_by_id = {event.id: event.header.prev for event in log.iter_events_by_author(device)}
        invalid_ids = (invalid_ids - prev_by_id.keys()) | find_cut_off_events(revoked[device], prev_by_id)
    # A locally applied tombstone stays valid: its targets are already erased, and this device's receipt confirms it.
    stages: dict[bytes, str] = dict(connection.execute("SELECT id, stage FROM tombstones JOIN events USING (pos)"))
    invalid_ids -= {
        event_id
        for event_id in invalid_ids & stages.keys()
        if stages[event_id] != "waiting"
        or event_id in find_confirmed_tombstones(log.get_receipts(event_id), invalid_ids)
    }
    connection.executemany("DELETE FROM cut_off WHERE id = ?", zip(previous_ids - invalid_ids))
    connection.executemany("INSERT INTO cut_off VALUES (?)", zip(invalid_ids - previous_ids))
    record_changes(connection, sorted(log.get_positions(previous_ids ^ invalid_ids).values()))
