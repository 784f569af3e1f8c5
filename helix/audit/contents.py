"""Decryption of a copy's bodies for a member. This is the only part of an audit that needs decryption keys."""

from collections.abc import Sequence

from msgspec.structs import replace

from helix.audit.findings import FindingCollector
from helix.audit.ledger import KeylessLedger
from helix.events.bodies import Body, Content, EnrollmentBody, RedactBody
from helix.events.crdt.tombstones import find_covering_tombstone
from helix.events.crypto.content_keys import ContentKeys
from helix.events.crypto.encryption import decrypt_body
from helix.events.errors import WrongKey
from helix.events.event import Event, has_matching_body
from helix.events.store.log import EventLog, LogSnapshot


def decrypt_contents(
    ledger: KeylessLedger, body_events: Sequence[Event], log: EventLog, groups: Sequence[str]
) -> dict[bytes, Content]:
    """Return the content of `body_events` by memory id, omitting what `groups` may not read."""
    from helix.projections.memories import ReadFilter

    read_filter, contents = ReadFilter(groups=tuple(groups)), {}
    bodies = _decrypt_bodies(ledger, body_events, log)
    for body_event in body_events:
        body = bodies.get(body_event.id)
        content = body.content if isinstance(body, RedactBody) else body
        if isinstance(content, Content) and read_filter.matches_scope_and_audience(content):
            contents[body_event.memory] = content
    return contents


def read_device_names(ledger: KeylessLedger, log: EventLog) -> dict[bytes, str]:
    """Return each device's name by its public key."""
    enrolled = ledger.members.enrolled
    bodies = {event.id: log.decrypt_body(event) for event in log.get_events(event.id for event in enrolled.values())}
    return {
        key: body.name for key, event in enrolled.items() if isinstance(body := bodies.get(event.id), EnrollmentBody)
    }


def _decrypt_bodies(ledger: KeylessLedger, events: Sequence[Event], log: EventLog) -> dict[bytes, Body | None]:
    """Return the bodies of `events` by event id, omitting those that a tombstone in `log` covers."""
    source = ledger.event_table.source
    if log.store_id != source.store_id:
        raise WrongKey(
            "this home belongs to another store, so its keys cannot decrypt the copy; pass a member's --home"
        )
    # An old copy can contain bodies that this device has since erased.
    with log.db.read_transaction():
        get_targets = LogSnapshot(log).get_targets
        requested_events = {event.id: event for event in events if not find_covering_tombstone(event, get_targets)}
        local_keys = log.content_keys
    granted_keys = ContentKeys(log.keys)
    for grant in ledger.iter_events_by_kind("key"):
        granted_keys.add_grant(grant)
    bodies: dict[bytes, Body | None] = {}
    for chunk in source.read_chunks(FindingCollector()):
        for frame in chunk.to_pack().frames:
            if (
                frame.body
                and (event := requested_events.get(frame.id))
                and has_matching_body(replace(event, body=frame.body))
            ):
                key = granted_keys.get_key(event.header.key) or local_keys.get_key(event.header.key)
                bodies[frame.id] = decrypt_body(event.header.kind, frame.body, key) if key else None
    return bodies
