"""The member devices of a store: listing, revocation, and the report of what a lost device exposes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from helix.domain.timestamps import to_datetime
from helix.events.bodies import EnrollmentBody
from helix.events.crdt.tombstones import is_token_cleanup
from helix.events.crypto.keys import RecoveryKey
from helix.events.errors import HelixError, InvalidInput, NotFound
from helix.events.event import Event, format_device_id
from helix.events.placeholders import SHAREABLE_KINDS, get_placeholder_kind
from helix.events.store.deletion import get_tombstones_by_stage
from helix.events.store.enrollment import check_recovery_key, revoke_device
from helix.events.store.log import EventLog
from helix.projections.reader import MemoryReader
from helix.replication import sync
from helix.storage.workspace import Workspace

_EVENT_BATCH_SIZE = 4096


@dataclass(frozen=True, kw_only=True)
class Member:
    """A member device, according to the local log.

    A sync without changes writes nothing, so the only evidence of another device's activity is its latest event:
    `last_active` is that event's timestamp, by the author's clock, and `last_heard` is its local arrival time.
    `pending_erasures` counts the tombstones that the device has not confirmed. `branches` exceeds 1 if the device was
    restored from a backup or cloned.
    """

    id: str
    name: str
    this: bool
    revoked: bool
    enrolled: datetime
    last_active: datetime
    last_heard: datetime
    pending_erasures: int
    branches: int


@dataclass(frozen=True)
class ExposedValue:
    """A placeholder whose original is in a lost device's vault, and the IDs of the memories that contain it."""

    placeholder: str
    kind: str
    memories: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class RevocationReport:
    """The data that a revoked device still exposes to anyone who unlocks it.

    The device can decrypt `readable` memories, including their names and contact data, and may still store what its
    `pending_erasures` cover. `rotate` lists the secrets and numbers that were first seen on it. `first` is true for the
    device that created the store, which keeps the recovery key until the user confirms having saved it. `unsynced` has
    the error of each folder that did not receive the revocation.
    """

    device: str
    name: str
    readable: int
    pending_erasures: int
    rotate: tuple[ExposedValue, ...]
    first: bool
    unsynced: tuple[str, ...] = ()


def list_members(log: EventLog) -> list[Member]:
    """Return every device that was ever enrolled, oldest first."""
    with log.db.read_transaction():
        chain_tips, gap_authors = log.get_chain_tips(), list(log.get_chain_gaps().values())
        tombstones = (event for stage in ("applied", "settled") for event in get_tombstones_by_stage(log, stage))
        tombstone_ids = {event.id for event in tombstones if not is_token_cleanup(event)}
        confirmed_ids_by_author: dict[bytes, set[bytes]] = {}
        for receipt in filter(log.is_valid, log.get_events_by_kind("receipt")):
            confirmed_ids_by_author.setdefault(receipt.header.author, set()).update(receipt.public.tombstones)
        members = []
        for author, enrollment in sorted(log.members.enrolled.items(), key=lambda pair: pair[1].sort_key):
            tip_events = log.get_events(event_id for _, event_id in chain_tips.get(author, ())) or [enrollment]
            members.append(
                Member(
                    id=format_device_id(author),
                    name=body.name if isinstance(body := log.decrypt_body(enrollment), EnrollmentBody) else "",
                    this=author == log.keys.id,
                    revoked=author in log.members.revoked,
                    enrolled=to_datetime(enrollment.header.time),
                    last_active=to_datetime(max(event.header.time for event in tip_events)),
                    last_heard=to_datetime(max(map(log.get_arrival_time, tip_events)) * 1_000_000),
                    pending_erasures=len(tombstone_ids.difference(confirmed_ids_by_author.get(author, ()))),
                    # Each gap in a chain also adds a tip, which is not a branch.
                    branches=max(1, len(tip_events) - gap_authors.count(author)),
                )
            )
        return members


def find_member(log: EventLog, device: str | Member, *, prefer_revoked: bool) -> tuple[bytes, Member]:
    """Return the author key and the `Member` of `device`, which may be a name, an ID or an ID prefix.

    Among several matches, those whose `revoked` equals `prefer_revoked` take precedence.
    """
    query = (device.id if isinstance(device, Member) else device.strip() if isinstance(device, str) else "").casefold()
    members = list_members(log) if query else []
    matches = [member for member in members if query in (member.id, member.name.casefold())]
    matches = matches or [member for member in members if member.id.startswith(query)]
    matches = [member for member in matches if member.revoked == prefer_revoked] or matches
    if not matches:
        raise NotFound("no device has that name or id; `helix devices` lists them")
    if len(matches) > 1:
        raise InvalidInput(f"several devices match ({', '.join(member.id for member in matches)}); pass the full id")
    return next(author for author in log.members.enrolled if format_device_id(author) == matches[0].id), matches[0]


def find_revoked_author(log: EventLog, device: str | Member) -> bytes:
    """Return the author key of `device`. Raise `InvalidInput` if it is not revoked."""
    author, member = find_member(log, device, prefer_revoked=True)
    if not member.revoked:
        raise InvalidInput(f"device {member.id} is not revoked, so its writes are valid and need no adoption")
    return author


def revoke_member(
    workspace: Workspace, device: str | Member, recovery_key: str, *, sync_first: bool
) -> RevocationReport:
    """Revoke `device`, cutting off all its events that the local log does not contain yet.

    From then on, every member encrypts under a new content key that `device` lacks.
    """
    log, recovery = workspace.storage.log, RecoveryKey.from_text(recovery_key)
    check_recovery_key(log, recovery)
    if sync_first:
        _sync_if_possible(workspace)
    author, member = find_member(log, device, prefer_revoked=False)
    if not member.revoked:
        revoke_device(log, recovery, author)
    sync_errors = _sync_if_possible(workspace)
    return replace(build_revocation_report(log, author, member), unsynced=sync_errors)


def _sync_if_possible(workspace: Workspace) -> tuple[str, ...]:
    """Sync, and return the error messages instead of raising: no sync failure may prevent a revocation."""
    try:
        return tuple(sync.sync_available_folders(workspace, embed=False).failed.values())
    except HelixError as error:
        return (str(error),)


def build_revocation_report(log: EventLog, author: bytes, member: Member) -> RevocationReport:
    """Report what `member`, whose key is `author`, stores or can decrypt from a folder.

    It reads only `log`, so it works even if an unsupported event kind has stopped the index.
    """
    granted_key_ids = {
        key_id
        for key_id, grants in log.content_keys.grants.items()
        if any(recipient == author for grant in grants for recipient, _ in grant.public.wraps)
    }
    readable_ids: set[bytes] = set()
    memory_ids_by_placeholder: dict[str, dict[str, None]] = {}  # each value is an ordered set
    for start in range(0, log.get_end_position().position, _EVENT_BATCH_SIZE):
        with log.db.read_transaction():
            reader = MemoryReader(log)
            for event in log.get_events_after(start, _EVENT_BATCH_SIZE):
                header = event.header
                if event.body and event.memory and header.key in granted_key_ids:
                    readable_ids.add(event.memory)
                if header.kind == "redact" and header.author == author and event.public.counts.keys() - SHAREABLE_KINDS:
                    for placeholder in _iter_new_vault_placeholders(reader, event):
                        memory_ids_by_placeholder.setdefault(placeholder, {})[event.memory.hex()] = None
    first_enrollment = min(log.members.enrolled.values(), key=lambda event: (event.header.seq, event.sort_key))
    return RevocationReport(
        device=member.id,
        name=member.name,
        readable=len(readable_ids),
        pending_erasures=member.pending_erasures,
        rotate=tuple(
            ExposedValue(placeholder, get_placeholder_kind(placeholder), tuple(memory_ids))
            for placeholder, memory_ids in memory_ids_by_placeholder.items()
        ),
        first=first_enrollment.public.device == author,
    )


def _iter_new_vault_placeholders(reader: MemoryReader, redaction: Event) -> Iterator[str]:
    """Yield the vault placeholders in the version that `redaction` masks, except those inherited from other devices."""
    author, version_id = redaction.header.author, redaction.header.sources[0].version
    versions = {version.event.id: version for version in reader.get_state(redaction.memory).versions}
    if (version := versions.get(version_id)) is None:
        return
    predecessors = [versions[replaced_id] for replaced_id in version.event.header.replaces if replaced_id in versions]
    for source in version.event.header.sources:
        predecessors += reader.get_state(source.memory).versions
    inherited = {
        placeholder
        for predecessor in predecessors
        for body_event in predecessor.body_events
        if body_event.header.author != author
        for placeholder in reader.decrypt_content(body_event).list_placeholders()
    }
    for body_event in version.body_events:
        for placeholder in reader.decrypt_content(body_event).list_placeholders():
            if get_placeholder_kind(placeholder) not in SHAREABLE_KINDS and placeholder not in inherited:
                yield placeholder
