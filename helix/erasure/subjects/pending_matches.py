"""Processing of subject tombstones: hide the matches written before one arrived, and confirm it after their review.

If a device is revoked before it confirms, the device that erases the tombstone's tokens hides its matches instead.
One local value per tombstone stores the hidden memory ids. It is deleted together with the tombstone's body.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import batched

from helix.erasure.retention import write_version_tombstones
from helix.events.bodies import SubjectBody
from helix.events.crdt.merge import UNDO_WINDOW_SECONDS
from helix.events.errors import UpgradeNeeded
from helix.events.event import Event, ForgetPayload, Source
from helix.events.store.clock import get_steady_arrival, read_steady_clock
from helix.events.store.deletion import get_tombstones_by_stage
from helix.events.store.writer import EventWriter
from helix.memories.writer import write_forget
from helix.projections.reader import MemoryReader, get_forgets_to_review
from helix.storage.storage import Storage

_HIDDEN_IDS_KEY_PREFIX = "subject."
# The log position up to which this device's events were migrated from the store that it used before joining.
MIGRATED_POSITION_KEY = "carried"


def hide_late_matches(storage: Storage) -> None:
    """Forget, once per subject tombstone, the matches that this device wrote before it received the tombstone."""
    log = storage.log
    for tombstone in filter(_is_subject_tombstone, get_tombstones_by_stage(log, "applied")):
        if _read_hidden_ids(storage, tombstone) is not None:
            continue
        if not isinstance(subject := log.decrypt_body(tombstone), SubjectBody):
            continue
        matches = [] if tombstone.header.author == log.keys.id else _find_late_matches(storage, tombstone, subject)
        with storage.write_transaction() as (writer, reader):
            if _read_hidden_ids(storage, tombstone) is None:  # another process may have hidden them during the scan
                hidden_ids = _hide_matches(writer, reader, matches, tombstone)
                log.set_local_value(_get_hidden_ids_key(tombstone), b"".join(hidden_ids))


def _hide_matches(writer: EventWriter, reader: MemoryReader, matches: Iterable[Event], tombstone: Event) -> list[bytes]:
    """Forget the memories of `matches` that still have a body, citing `tombstone`, and return their ids."""
    states = map(reader.get_state, dict.fromkeys(version.memory for version in matches))
    states_with_body = [state for state in states if any(version.body_events for version in state.versions)]
    for state in states_with_body:
        write_forget(writer, state, ForgetPayload(tombstone=tombstone.id))
    return [state.memory for state in states_with_body]


def _find_matches_by_author(storage: Storage, subject: SubjectBody, authors: Collection[bytes]) -> list[Event]:
    """Return the versions written by `authors` that match `subject`, except its excluded memories."""
    from helix.erasure.subjects.matching import SubjectMatcher
    from helix.memories.scan import VersionScanner

    matches = SubjectMatcher(storage, subject.identifiers).scan_versions(VersionScanner(storage)).get_matches()
    excluded_ids = set(subject.excluded)
    # Most of the context that would disambiguate a first name was just erased, so uncertain matches are reviewed too.
    return [
        version
        for memory, versions in (matches.certain | matches.uncertain).items()
        if memory not in excluded_ids
        for version in versions
        if version.header.author in authors
    ]


def _find_late_matches(storage: Storage, tombstone: Event, subject: SubjectBody) -> list[Event]:
    """Return the matches that this device wrote before it received `tombstone`, or migrated when it joined."""
    log = storage.log
    local_matches = _find_matches_by_author(storage, subject, {log.keys.id})
    positions = log.get_positions([tombstone.id, *(version.id for version in local_matches)])
    cutoff_position = max(positions[tombstone.id], log.get_local_value(MIGRATED_POSITION_KEY) or 0)
    return [version for version in local_matches if positions[version.id] <= cutoff_position]


def _find_orphaned_matches(storage: Storage, tombstone: Event) -> list[Event]:
    """Return the matches of devices revoked before confirming `tombstone`, except those already hidden for review."""
    log = storage.log
    revoked_ids = log.members.revoked.keys() - log.get_confirming_devices(tombstone.id)
    if not revoked_ids or not isinstance(subject := log.decrypt_body(tombstone), SubjectBody):
        return []
    matches = [version for version in _find_matches_by_author(storage, subject, revoked_ids) if log.is_valid(version)]
    events = log.get_events_by_memory({version.memory for version in matches})
    forgets = (event for event in events if event.header.kind == "forget")
    hidden_ids = {forget.memory for forget in filter(log.is_valid, forgets) if forget.public.tombstone == tombstone.id}
    return [version for version in matches if version.memory not in hidden_ids]


def count_pending_matches(storage: Storage) -> int:
    """Return the number of hidden matches that await review."""
    with storage.read_transaction() as reader:
        states = map(reader.get_state, storage.index.states.get_ids_with_due_task("review"))
        return sum(any(forget.event.public.tombstone for forget in get_forgets_to_review(state)) for state in states)


def get_confirmable_tombstones(storage: Storage) -> list[Event]:
    """Return the applied tombstones that await neither a review nor the arrival of their body."""
    return [
        tombstone
        for tombstone in get_tombstones_by_stage(storage.log, "applied")
        if not _is_confirmation_blocked(storage, tombstone)
    ]


def has_unprocessed_tombstones(storage: Storage) -> bool:
    """Return whether maintenance has work for an applied tombstone. One that only awaits review does not count."""
    applied = get_tombstones_by_stage(storage.log, "applied")
    return any(
        _read_hidden_ids(storage, tombstone) is None or not _is_confirmation_blocked(storage, tombstone)
        for tombstone in applied
    )


def _is_confirmation_blocked(storage: Storage, tombstone: Event) -> bool:
    """Return whether the receipt for `tombstone` must wait for its body, for the search, or for a review."""
    log = storage.log
    if not _is_subject_tombstone(tombstone) or storage.is_revoked:
        return False
    if (packed_ids := _read_hidden_ids(storage, tombstone)) is None:
        is_recent = read_steady_clock(log) < get_steady_arrival(log, tombstone) + UNDO_WINDOW_SECONDS
        can_body_arrive = is_recent and not log.get_erased_event_ids([tombstone.id])
        return can_body_arrive or log.decrypt_body(tombstone) is not None
    if not packed_ids:
        return False
    with suppress(UpgradeNeeded), storage.read_transaction() as reader:
        states = (reader.get_state(bytes(memory)) for memory in batched(packed_ids, 16, strict=False))
        forgets = (forget for state in states for forget in get_forgets_to_review(state))
        return any(forget.event.public.tombstone == tombstone.id for forget in forgets)
    return True


def has_subject_tokens(storage: Storage) -> bool:
    """Return whether this device tracks any subject tombstone whose tokens have yet to be erased."""
    return bool(storage.log.get_local_values(_HIDDEN_IDS_KEY_PREFIX))


def erase_obsolete_subject_tokens(storage: Storage, *, is_after_pull: bool) -> None:
    """Erase the body of each subject tombstone that no active device still needs.

    A device that joined through a sync folder is unknown until a pull, so a linked store requires `is_after_pull`.
    """
    log = storage.log

    def find_obsolete_tombstones() -> list[Event]:
        tracked_tombstones = log.get_events(
            bytes.fromhex(key.removeprefix(_HIDDEN_IDS_KEY_PREFIX))
            for key in log.get_local_values(_HIDDEN_IDS_KEY_PREFIX)
        )
        other_device_ids = log.members.get_active_devices().keys() - {log.keys.id} if tracked_tombstones else set()
        return [
            tombstone
            for tombstone in tracked_tombstones
            if not _is_confirmation_blocked(storage, tombstone)
            and (tombstone.body is None or other_device_ids <= log.get_confirming_devices(tombstone.id))
        ]

    if (candidates := find_obsolete_tombstones()) and (is_after_pull or not storage.links.list_locations()):
        orphaned_matches = {tombstone.id: _find_orphaned_matches(storage, tombstone) for tombstone in candidates}
        with storage.write_transaction() as (writer, reader):
            tombstones = [tombstone for tombstone in find_obsolete_tombstones() if tombstone.id in orphaned_matches]
            for tombstone in tombstones:
                _hide_matches(writer, reader, orphaned_matches[tombstone.id], tombstone)
            write_version_tombstones(writer, [Source(b"", tombstone.id) for tombstone in tombstones if tombstone.body])
            for tombstone in tombstones:
                log.set_local_value(_get_hidden_ids_key(tombstone), None)


def _is_subject_tombstone(tombstone: Event) -> bool:
    return tombstone.header.kind == "erase" and tombstone.header.key is not None


def _get_hidden_ids_key(tombstone: Event) -> str:
    return _HIDDEN_IDS_KEY_PREFIX + tombstone.id.hex()


def _read_hidden_ids(storage: Storage, tombstone: Event) -> bytes | None:
    """Return the concatenated 16-byte ids hidden for `tombstone`, or None if no search for it is recorded."""
    packed_ids: bytes | None = storage.log.get_local_value(_get_hidden_ids_key(tombstone))
    return packed_ids
