"""Access to one folder during one sync: its listing, its marker checks, and its recorded state."""

import errno
from dataclasses import dataclass

from helix.events.errors import FolderError, UpgradeNeeded
from helix.sync.folder import Entry, Folder
from helix.sync.marker import MARKER_FILE_NAME, MAX_MARKER_BYTES, decode_marker, encode_marker, find_marker_names
from helix.sync.packs import MAX_PACK_BYTES, parse_pack_id, read_pack_summary
from helix.sync.state import FileRecord, FolderState, SyncState

_SYSTEM_FILE_NAMES = ("desktop.ini", "thumbs.db", "icon\r")
_PACK_SAMPLE_COUNT = 3
_PROBE_FILE_NAME = ".helix-probe.tmp"


@dataclass(frozen=True)
class SyncProblem:
    """A problem with one file in a folder. It does not block other files."""

    folder: str
    file: str
    problem: str

    def __str__(self) -> str:
        return f"{self.file} in {self.folder}: {self.problem}"


def describe_os_error(error: OSError) -> str:
    """Return a short description of `error`, without its errno."""
    return error.strerror or str(error) or type(error).__name__


def list_folder(folder: Folder) -> dict[str, Entry]:
    """Return `folder`'s files in name order, omitting hidden, temporary and system files without a pack id."""
    try:
        listing = folder.list()
    except OSError as error:
        raise FolderError(
            f"{folder.location} cannot be listed ({describe_os_error(error)}); mount it or check the path"
        ) from None
    return {
        name: listing[name] for name in sorted(listing) if parse_pack_id(name) or not _is_ignored_name(name.lower())
    }


def _is_ignored_name(name: str) -> bool:
    return name.startswith((".", "~")) or name.endswith(".tmp") or name in _SYSTEM_FILE_NAMES


def read_folder_store_id(folder: Folder, listing: dict[str, Entry]) -> bytes:
    """Return the store id in `folder`'s marker. Raise `FolderError` if it is absent, unreadable or damaged."""
    if not (marker_names := find_marker_names(listing)):
        raise FolderError(
            f"{folder.location} has no {MARKER_FILE_NAME}, so it is unmounted, emptied or still downloading; "
            "mount it, or repopulate it with `helix link` on a device that has the store"
        )
    try:
        return decode_marker(folder.read(marker_names[0]) if listing[marker_names[0]].size <= MAX_MARKER_BYTES else b"")
    except OSError as error:
        raise FolderError(
            f"{MARKER_FILE_NAME} in {folder.location} cannot be read ({describe_os_error(error)}); try again"
        ) from None
    except (FolderError, UpgradeNeeded) as error:
        raise type(error)(f"in {folder.location}, {error}") from None


def _make_foreign_store_error(folder: Folder) -> FolderError:
    return FolderError(
        f"{folder.location} belongs to another store; choose another folder, or join that store with `helix join`"
    )


def claim_folder(folder: Folder, store_id: bytes | None) -> None:
    """Write the marker for `store_id` to `folder`. Raise `FolderError` if it belongs to another store.

    If `store_id` is None, only check that `folder` is unclaimed and writable, for a store that does not exist yet.
    """
    listing = list_folder(folder)
    try:
        owner_ids = {read_folder_store_id(folder, listing)}
    except FolderError:
        owner_ids = _read_pack_store_ids(folder, listing)
    else:
        if owner_ids == {store_id}:
            return
    if owner_ids and store_id not in owner_ids:
        raise _make_foreign_store_error(folder)
    try:
        if store_id is None:
            folder.write(_PROBE_FILE_NAME, b"")
            folder.delete(_PROBE_FILE_NAME)
        else:
            folder.write(MARKER_FILE_NAME, encode_marker(store_id))
    except OSError as error:
        raise FolderError(
            f"{folder.location} cannot be written ({describe_os_error(error)}); check its permissions"
        ) from None


def _read_pack_store_ids(folder: Folder, listing: dict[str, Entry]) -> set[bytes]:
    """Return the store ids of the smallest packs. They identify the folder if they arrive before its marker."""
    packs = sorted((entry.size, name) for name, entry in listing.items() if parse_pack_id(name))
    owner_ids = set()
    for size, name in packs[:_PACK_SAMPLE_COUNT]:
        try:
            if size <= MAX_PACK_BYTES and (summary := read_pack_summary(folder.read(name))):
                owner_ids.add(summary.store_id)
        except OSError as error:
            raise FolderError(
                f"{name} in {folder.location} cannot be read ({describe_os_error(error)}); try again"
            ) from None
    return owner_ids


class SyncSession:
    """One sync of one folder. The constructor raises `FolderError` unless `folder` belongs to this store.

    `listing` contains the folder's files except markers. `problems` and the counters accumulate here, so they remain
    available when a stage raises after partial progress.
    """

    def __init__(self, sync_state: SyncState, folder: Folder) -> None:
        self.log, self.folder = sync_state.log, folder
        self.listing = list_folder(folder)
        self.folder_state = FolderState(sync_state, folder.location)
        self.problems: list[SyncProblem] = []
        self.published_count = self.rewritten_count = self.deleted_count = 0
        marker_names = find_marker_names(self.listing)
        marker_record = self.folder_state.files.get(marker_names[0]) if marker_names else None
        if marker_record is None or marker_record.entry != self.listing[marker_record.name]:
            if read_folder_store_id(folder, self.listing) != self.log.store_id:
                raise _make_foreign_store_error(folder)
            self.folder_state.put_file(FileRecord(marker_names[0], self.listing[marker_names[0]], "marker"))
        self._marker_name = marker_names[0]
        for name in marker_names:
            del self.listing[name]

    def write_file(self, name: str, data: bytes) -> Entry:
        """Write a file. Raise `OSError`, and leave no file, if the location now refers to another store's folder."""
        self._check_marker()
        entry = self.folder.write(name, data)
        self._check_marker(written_name=name)
        return entry

    def delete_file(self, name: str) -> None:
        """Delete a file. Raise `OSError` if the location now refers to another store's folder."""
        self._check_marker()
        self.folder.delete(name)

    def _check_marker(self, written_name: str | None = None) -> None:
        """Reread the marker, because a disk can be swapped or unmounted at any time during a sync.

        If it identifies another store, delete the file `written_name` before raising `OSError`.
        """
        try:
            store_id = decode_marker(self.folder.read(self._marker_name))
        except FileNotFoundError, FolderError, UpgradeNeeded:
            raise OSError(errno.ESTALE, f"its {MARKER_FILE_NAME} changed or disappeared during the sync") from None
        if store_id != self.log.store_id:
            if written_name:
                self.folder.delete(written_name)
            raise OSError(errno.ESTALE, "another store's folder replaced it during the sync")

    def get_files_by_state(self, *states: str) -> list[FileRecord]:
        """Return the records of the files in any of `states`, sorted by name."""
        return [file for _, file in sorted(self.folder_state.files.items()) if file.state in states]
