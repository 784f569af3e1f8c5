"""The sync folders that a device is linked to. log.db stores their locations, and sync.db their observed contents."""

import os
from functools import cached_property
from pathlib import Path

from helix.events.errors import FolderError
from helix.events.store.log import EventLog
from helix.storage.home import Home
from helix.sync.factory import open_folder
from helix.sync.folder import Folder
from helix.sync.state import SyncState

LINK_KEY_PREFIX = "folder/"


def is_inside_folder(path: Path, location: str) -> bool:
    """Return whether `path` is the folder at `location` or is inside it. `location` is not accessed: it may hang."""
    absolute_paths = (Path(os.path.normpath(path.absolute())), path.resolve())
    return any(absolute_path.is_relative_to(location) for absolute_path in absolute_paths)


def check_home_outside_folder(home: Home, folder: Folder) -> None:
    """Raise `FolderError` if `folder` is or contains `home`: a sync client corrupts open databases."""
    if is_inside_folder(home.path, folder.location):
        raise FolderError("that folder is or contains this device's home, which must never be synced; choose another")


class LinkedFolders:
    """The linked folders of one home. Each folder and sync.db are opened on first use, and stay open."""

    def __init__(self, home: Home, log: EventLog) -> None:
        self._home, self._log = home, log
        self._folders: dict[str, Folder] = {}

    @cached_property
    def sync_state(self) -> SyncState:
        """The open sync.db."""
        return SyncState(self._home.sync_file, self._log)

    def list_locations(self) -> list[str]:
        """Return the location of every linked folder."""
        return [key.removeprefix(LINK_KEY_PREFIX) for key in self._log.get_local_values(LINK_KEY_PREFIX)]

    def get_folder(self, location: str) -> Folder:
        """Return the folder at `location`, opening it on first use."""
        if location not in self._folders:
            self._folders[location] = open_folder(location)
        return self._folders[location]

    def cache_folder(self, folder: Folder) -> None:
        """Make `get_folder` return `folder` for its location."""
        self._folders[folder.location] = folder

    def add_folder(self, folder: Folder) -> None:
        """Link `folder`, which must already have this store's marker."""
        self.cache_folder(folder)
        self.save_location(folder.location)

    def save_location(self, location: str) -> None:
        """Record `location` as linked, without opening it."""
        self._log.set_local_value(LINK_KEY_PREFIX + location, 1)

    def remove_folder(self, location: str) -> None:
        """Unlink the folder at `location`, without deleting its files. Raise `FolderError` if it is not linked."""
        if location not in self.list_locations():
            raise FolderError(f"{location} is not linked; `helix status` lists the folders that are")
        self._log.set_local_value(LINK_KEY_PREFIX + location, None)
        self._folders.pop(location, None)
        self.sync_state.clear_folder_state(location)

    def close(self) -> None:
        """Close sync.db if it was opened."""
        if "sync_state" in vars(self):
            self.sync_state.close()
