"""Checks that a command makes before it opens or creates a store. None of them creates one."""

from pathlib import Path
from typing import TYPE_CHECKING

from helix.storage.home import Home, PathLike

if TYPE_CHECKING:
    from helix.sync.factory import FolderLocation


def resolve_home_path(home: PathLike | None) -> Path:
    """Return the absolute path of `home`, or of the default home if it is None."""
    return Home(home).path


def has_store(home: PathLike | None) -> bool:
    """Return whether a store was ever created in `home`."""
    return Home(home).has_store()


def has_recovery_key(home: PathLike | None) -> bool:
    """Return whether the device of an existing `home` still has its copy of the recovery key."""
    return Home(home).read_secrets().recovery is not None


def check_first_link(home: PathLike | None, folder: FolderLocation) -> None:
    """Raise the error that `Helix.link` would raise for `folder` once `home` has a new store."""
    from helix.replication import sync

    sync.check_first_link(Home(home), folder)


def read_store_id(source: FolderLocation) -> str:
    """Return the id of the store in a sync folder or a .dna file."""
    from helix.replication.join import read_source_store_id, resolve_join_source

    return read_source_store_id(resolve_join_source(source)).hex()
