"""The first durable step of an erasure: apply tombstones, delete the bodies that they cover, and request a scrub."""

from collections.abc import Iterable

import apsw

from helix.events.crdt.tombstones import find_covering_tombstone, get_tombstone_targets, is_remask
from helix.events.event import Event
from helix.events.store.conversations import clear_erased_values
from helix.events.store.log import EventLog, LogSnapshot

# Keys of the `local` table, which are part of the stored format.
_REQUESTED_GENERATION_KEY = "scrub.owed"
_COMPLETED_GENERATION_KEY = "scrub.paid"


def record_changes(connection: apsw.Connection, positions: Iterable[int]) -> None:
    """Record that the events at `positions` changed after insertion, so that projections and sync revisit them."""
    connection.executemany("INSERT INTO changes (pos) VALUES (?)", zip(positions))


def get_tombstones_by_stage(log: EventLog, stage: str) -> list[Event]:
    """Return the tombstones in `stage`, in insertion order.

    The stages are "waiting" (not yet valid or decryptable), "applied" (the receipt is pending) and "settled" (done).
    """
    return log.select_events("WHERE pos IN (SELECT pos FROM tombstones WHERE stage = ?) ORDER BY pos", (stage,))


def set_tombstone_stage(log: EventLog, tombstones: Iterable[Event], stage: str) -> None:
    """Set the stage of `tombstones` to `stage`."""
    with log.db.write_transaction() as connection:
        query = "UPDATE tombstones SET stage = ? WHERE pos = (SELECT pos FROM events WHERE id = ?)"
        connection.executemany(query, ((stage, tombstone.id) for tombstone in tombstones))


def apply_tombstones(log: EventLog) -> None:
    """Apply each waiting tombstone that is valid and, if it is a re-mask, can be decrypted."""
    with log.db.write_transaction() as connection:
        if not (waiting_tombstones := get_tombstones_by_stage(log, "waiting")):
            return
        snapshot = LogSnapshot(log)
        ready_tombstones = [
            event
            for event in waiting_tombstones
            if snapshot.is_valid(event) and (not is_remask(event) or snapshot.is_readable(event))
        ]
        target_rows = [
            (memory, part, tombstone.id)
            for tombstone in ready_tombstones
            for memory, part in get_tombstone_targets(tombstone)
        ]
        connection.executemany("INSERT OR IGNORE INTO graves VALUES (?, ?, ?)", target_rows)
        covered_events = find_newly_covered_events(
            log, {memory for memory, _, _ in target_rows}, [part for memory, part, _ in target_rows if not memory]
        )
        if clear_erased_values(log, ready_tombstones, covered_events):
            request_scrub(log)
        positions = log.get_positions(event.id for event in covered_events)
        connection.executemany("UPDATE events SET body = NULL, dead = 1 WHERE pos = ?", zip(positions.values()))
        record_changes(
            connection,
            sorted([*positions.values(), *log.get_positions(event.id for event in ready_tombstones).values()]),
        )
        if any(event.body is not None for event in covered_events):
            request_scrub(log)
        # A re-mask erased before it could be decrypted counts as applied: the bodies it replaces were erased too.
        get_targets = LogSnapshot(log).get_targets
        erased_remasks = [
            event
            for event in waiting_tombstones
            if is_remask(event) and snapshot.is_valid(event) and find_covering_tombstone(event, get_targets)
        ]
        set_tombstone_stage(log, ready_tombstones + erased_remasks, "applied")


def find_newly_covered_events(log: EventLog, memory_ids: set[bytes], event_ids: list[bytes]) -> list[Event]:
    """Return the events that a tombstone covers but that are not yet marked as erased.

    The candidates are the events of `memory_ids`, the events that depend on those memories, and `event_ids`.
    """
    get_targets = LogSnapshot(log).get_targets
    related_events = {
        event.id: event
        for event in (
            *log.get_events_by_memory(memory_ids),
            *log.get_events_by_memory(memory_ids, "uses"),
            *log.get_events(event_ids),
        )
    }
    erased_ids = log.get_erased_event_ids(related_events)
    return [
        event
        for event in related_events.values()
        if event.header.key and event.id not in erased_ids and find_covering_tombstone(event, get_targets)
    ]


def request_scrub(log: EventLog) -> None:
    """Record that database pages may contain erased data.

    Each request increments the scrub generation, so a scrub completes only the requests made before it started.
    """
    log.set_local_value(_REQUESTED_GENERATION_KEY, (log.get_local_value(_REQUESTED_GENERATION_KEY) or 0) + 1)


def get_pending_scrub_generation(log: EventLog) -> int | None:
    """Return the pending scrub generation, or None if no scrub is pending."""
    generation: int | None = log.get_local_value(_REQUESTED_GENERATION_KEY)
    return generation if generation and generation > (log.get_local_value(_COMPLETED_GENERATION_KEY) or 0) else None


def mark_scrub_completed(log: EventLog, generation: int) -> None:
    """Record that a scrub has completed every request up to the generation that was pending when it started."""
    with log.db.write_transaction():
        log.set_local_value(
            _COMPLETED_GENERATION_KEY, max(generation, log.get_local_value(_COMPLETED_GENERATION_KEY) or 0)
        )
