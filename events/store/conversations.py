"""The placeholders that outbound gates have issued, stored so that another process can continue a conversation.

The table is part of log.db: encrypted, and never synced. For a row without a value, the original is looked up in the
memories that contain it. Erasure clears the row's value, so it then resolves only while such a memory exists.
"""

from collections.abc import Iterable, Mapping

from helix.events.bodies import Content, RedactBody
from helix.events.event import Event
from helix.events.store.log import EventLog

CONVERSATION_TTL_MICROSECONDS = 7 * 86_400_000_000
_REFRESH_INTERVAL_MICROSECONDS = 3_600_000_000


def get_issued_placeholders(log: EventLog, thread: bytes) -> dict[str, str | None]:
    """Return the unexpired placeholders of `thread`, each with its value, or None if the row has no value."""
    with log.db.read_transaction() as connection:
        query = "SELECT placeholder, value FROM conversations WHERE thread = ? AND used > ?"
        return dict(connection.execute(query, (thread, log.get_time_microseconds() - CONVERSATION_TTL_MICROSECONDS)))


def record_issued_placeholders(log: EventLog, thread: bytes, values: Mapping[str, str | None]) -> None:
    """Add the placeholders in `values` to `thread` and renew its ttl. A value that is already stored is unchanged."""
    now = log.get_time_microseconds()
    with log.db.write_transaction() as connection:
        delete_expired_conversations(log)
        connection.execute(
            "UPDATE conversations SET used = ? WHERE thread = ? AND used < ?",
            (now, thread, now - _REFRESH_INTERVAL_MICROSECONDS),
        )
        connection.executemany(
            "INSERT INTO conversations VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET value = excluded.value WHERE value IS NULL AND excluded.value IS NOT NULL",
            ((thread, placeholder, value, now) for placeholder, value in values.items()),
        )


def delete_conversation(log: EventLog, thread: bytes) -> None:
    """Delete all rows of `thread`."""
    with log.db.write_transaction() as connection:
        connection.execute("DELETE FROM conversations WHERE thread = ?", (thread,))


def has_expired_conversations(log: EventLog) -> bool:
    """Return whether any conversation has been idle for longer than its ttl."""
    with log.db.read_transaction() as connection:
        cutoff = log.get_time_microseconds() - CONVERSATION_TTL_MICROSECONDS
        return bool(connection.execute("SELECT 1 FROM conversations WHERE used <= ? LIMIT 1", (cutoff,)).get)


def delete_expired_conversations(log: EventLog) -> None:
    """Delete the conversations that have been idle for longer than their ttl. Take no write lock if there are none."""
    if has_expired_conversations(log):
        with log.db.write_transaction() as connection:
            cutoff = log.get_time_microseconds() - CONVERSATION_TTL_MICROSECONDS
            connection.execute("DELETE FROM conversations WHERE used <= ?", (cutoff,))


def clear_erased_values(log: EventLog, tombstones: Iterable[Event], covered_events: Iterable[Event]) -> bool:
    """Clear the values that occur in `covered_events`. Return whether any was cleared, which requires a scrub.

    Call this before their bodies are deleted. A subject may appear in a conversation but in no memory, so all values
    are cleared if one of the `tombstones` erases a subject.
    """
    with log.db.write_transaction() as connection:
        query = "SELECT placeholder FROM conversations WHERE value IS NOT NULL"
        placeholders = {placeholder for (placeholder,) in connection.execute(query)}
        if placeholders and not any(event.header.kind == "erase" and event.header.key for event in tombstones):
            bodies = (
                body.content if isinstance(body, RedactBody) else body for body in map(log.decrypt_body, covered_events)
            )
            placeholders &= {
                placeholder for body in bodies if isinstance(body, Content) for placeholder in body.list_placeholders()
            }
        return clear_conversation_values(log, placeholders)


def clear_conversation_values(log: EventLog, placeholders: Iterable[str]) -> bool:
    """Clear the values of `placeholders` in every thread. Return whether any was cleared."""
    requested = set(placeholders)
    with log.db.write_transaction() as connection:
        query = "SELECT thread, placeholder FROM conversations WHERE value IS NOT NULL"
        rows = [row for row in connection.execute(query) if row[1] in requested] if requested else []
        if rows:
            connection.executemany("UPDATE conversations SET value = NULL WHERE thread = ? AND placeholder = ?", rows)
        return bool(rows)
