"""The status of this device: its memories, pending work, linked folders and the other members."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from helix.erasure.scrub import describe_pending_scrub
from helix.events.crdt.tombstones import find_covering_tombstone
from helix.events.errors import UpgradeNeeded
from helix.projections.reader import MemoryReader
from helix.replication.devices import Member, list_members
from helix.storage.storage import Storage
from helix.sync.state import FolderState


@dataclass(frozen=True, kw_only=True)
class FolderStatus:
    """A linked folder as of the last sync. `waiting` counts its events that cannot be ingested yet."""

    location: str
    last_sync: datetime | None
    error: str | None
    packs: int
    bytes: int
    waiting: int
    unsent: int  # the number of events written or received since the last sync
    problems: Mapping[str, str]  # by file name


@dataclass(frozen=True, kw_only=True)
class Status:
    """The status of this device.

    `memories` counts memories by status, and `waiting` those that lack a key, a body or a source. `missing_events`
    counts absent events that stored events refer to. `unopenable` counts stored bodies that cannot be decrypted;
    `recover` may supply their key. `upgrade` is the reason why reads and writes have stopped, and `scrub` describes
    what a pending scrub needs; each is None if it does not apply.
    """

    store: str
    device: str
    home: Path
    revoked: bool
    holds_recovery_key: bool
    events: int
    memories: Mapping[str, int]
    to_review: int
    waiting: int
    missing_events: int
    unopenable: int
    folders: tuple[FolderStatus, ...]
    devices: tuple[Member, ...]
    upgrade: str | None
    scrub: str | None

    @property
    def forks(self) -> tuple[str, ...]:
        """The IDs of the devices that were restored from a backup or cloned. Both branches are kept."""
        return tuple(member.id for member in self.devices if member.branches > 1)


def get_status(storage: Storage) -> Status:
    """Return the status from the local databases, without accessing any folder."""
    log, upgrade_message = storage.log, None
    memory_counts: dict[str, int] = {}
    waiting_count = review_count = undecryptable_count = 0
    try:
        with storage.read_transaction() as reader:
            states = storage.index.states
            memory_counts = states.count_by_status()
            review_count = len(states.get_ids_with_due_task("review"))
            waiting_ids = states.get_ids_with_due_task("waiting")
            waiting_count = len(waiting_ids)
            undecryptable_count = sum(_count_undecryptable_bodies(reader, memory_id) for memory_id in waiting_ids)
    except UpgradeNeeded as error:
        upgrade_message = str(error)
    return Status(
        store=log.store_id.hex(),
        device=storage.device_id,
        home=storage.home.path,
        revoked=storage.is_revoked,
        holds_recovery_key=storage.home.read_secrets().recovery is not None,
        events=log.get_end_position().position,
        memories=memory_counts,
        to_review=review_count,
        waiting=waiting_count,
        missing_events=len(log.get_chain_gaps()),
        unopenable=undecryptable_count,
        folders=tuple(_get_folder_status(storage, location) for location in storage.links.list_locations()),
        devices=tuple(list_members(log)),
        upgrade=upgrade_message,
        scrub=describe_pending_scrub(storage),
    )


def _count_undecryptable_bodies(reader: MemoryReader, memory_id: bytes) -> int:
    """Count the memory's stored bodies that cannot be decrypted and that no tombstone covers."""
    snapshot = reader.snapshot
    return sum(
        bool(event.body)
        and snapshot.decrypt_body(event) is None
        and not find_covering_tombstone(event, snapshot.get_targets)
        for event in snapshot.get_events(memory_id)
    )


def _get_folder_status(storage: Storage, location: str) -> FolderStatus:
    folder_state = FolderState(storage.links.sync_state, location)
    packs = [file for file in folder_state.files.values() if file.state in ("intact", "damaged")]
    last_sync_time = folder_state.last_sync_time
    return FolderStatus(
        location=location,
        last_sync=None if last_sync_time is None else datetime.fromtimestamp(last_sync_time, UTC),
        error=folder_state.last_error,
        packs=len(packs),
        bytes=sum(file.entry.size for file in packs),
        waiting=sum(file.pending_event_count for file in packs),
        unsent=max(0, storage.log.get_end_position().position - folder_state.position),
        problems={name: file.problem for name, file in sorted(folder_state.files.items()) if file.problem},
    )
