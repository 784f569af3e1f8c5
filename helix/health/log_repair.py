"""Replacement of a damaged log with its readable events and the events in its folders."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from helix.events.errors import Damaged, FolderError
from helix.events.event import MEMBERSHIP_KINDS
from helix.events.store.append import append_events
from helix.events.store.database import Database
from helix.events.store.deletion import request_scrub
from helix.events.store.log import EventLog, RuntimeEnvironment
from helix.events.store.recovery import CorruptLogReader
from helix.projections.memories import MemoryTable
from helix.storage.home import Home
from helix.storage.linked_folders import LINK_KEY_PREFIX, LinkedFolders
from helix.sync.factory import FolderLocation, open_folder
from helix.sync.pull import pull_events
from helix.sync.session import SyncSession
from helix.sync.state import SyncState, read_recorded_locations


@dataclass(frozen=True)
class LogRepairResult:
    """The result of a log repair.

    `lost_memory_ids` lists the memories whose visible version was lost. It is None if the old index is unreadable.
    """

    recovered_event_count: int
    pulled_event_count: int
    lost_memory_ids: tuple[str, ...] | None
    is_vault_complete: bool
    folder_errors: tuple[str, ...]


def repair_log(
    home: Home, extra_locations: Iterable[FolderLocation], environment: RuntimeEnvironment
) -> LogRepairResult:
    """Rebuild the log of `home` from the damaged file, the linked folders and those at `extra_locations`.

    Raise `Damaged` and change nothing if the genesis event or this device's enrollment cannot be recovered.
    """
    # The damaged log stays open, which locks out other processes, until just before it is renamed.
    with (
        home.create_replacement_log(environment) as log,
        closing(CorruptLogReader(home.log_file, log.keys)) as damaged_log,
    ):
        damaged_log.copy_local_values(log)
        is_vault_complete = damaged_log.copy_vault(log)
        locations = LinkedFolders(home, log).list_locations()
        with suppress(Damaged):
            locations = locations or read_recorded_locations(home.sync_file, log.keys)
        for events in damaged_log.iter_event_batches():
            append_events(log, [event for event in events if event.header.kind in MEMBERSHIP_KINDS])
        folder_errors = _pull_folders(home, log, [*locations, *extra_locations])

        recovered_count, has_erased_bodies = 0, False
        for events in damaged_log.iter_event_batches():
            recovered_count += len(append_events(log, events).positions)
            has_erased_bodies |= bool(log.get_erased_event_ids(event.id for event in events if event.body))
        if has_erased_bodies:
            request_scrub(log)
        if log.keys.id not in log.members.enrolled or log.members.genesis is None:
            reason = folder_errors[0] if folder_errors else "no folder has this device's events"
            raise Damaged(f"log.db cannot be repaired ({reason}); restore it, or run `helix doctor --from FOLDER`")
        return LogRepairResult(
            recovered_event_count=recovered_count,
            pulled_event_count=log.get_end_position().position - recovered_count,
            lost_memory_ids=_find_lost_memory_ids(home, log),
            is_vault_complete=is_vault_complete,
            folder_errors=tuple(folder_errors),
        )


def _pull_folders(home: Home, log: EventLog, locations: Sequence[FolderLocation]) -> list[str]:
    """Pull the folders at `locations` into `log` and link them. Return the error of each unavailable folder."""
    errors, sessions = [], []
    with ExitStack() as stack:
        temporary_directory = Path(stack.enter_context(TemporaryDirectory(dir=home.path)))
        sync_state = stack.enter_context(closing(SyncState(temporary_directory / "sync.db", log)))
        for folder in {folder.location: folder for folder in map(open_folder, locations)}.values():
            try:
                sessions.append(SyncSession(sync_state, folder))
                log.set_local_value(LINK_KEY_PREFIX + folder.location, 1)
            except FolderError as error:
                errors.append(str(error))
        pull_events(log, sessions)
    return errors


def _find_lost_memory_ids(home: Home, log: EventLog) -> tuple[str, ...] | None:
    """Return the memories whose visible version in the old index is not in `log`, or None if it is unreadable."""
    if not home.index_file.exists():
        return None
    try:
        with (
            closing(Database(home.index_file, log.keys.derive_key("index"), durable=False)) as index,
            index.read_transaction() as connection,
        ):
            version_ids = MemoryTable(connection).get_visible_version_ids()
    except Damaged:
        return None
    positions = log.get_positions(version_ids.values())
    return tuple(memory_id.hex() for memory_id, version_id in version_ids.items() if version_id not in positions)
