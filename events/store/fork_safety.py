"""Disabling inherited database connections in a forked child, which has none of its parent's file locks."""

import os
from pathlib import Path
from typing import Protocol, cast
from weakref import WeakSet

from helix.events.errors import StorageError
from helix.events.open_files import find_connections


class TrackedDatabase(Protocol):
    """The part of `Database` that this module uses."""

    is_inherited: bool

    def close(self) -> None:
        """Close the connection and call `untrack_database`, unless the parent was using it at the fork."""


_open_databases: WeakSet[TrackedDatabase] = WeakSet()


def track_database(database: TrackedDatabase) -> None:
    """Register `database` to be marked as inherited in every forked child."""
    _open_databases.add(database)


def untrack_database(database: TrackedDatabase) -> None:
    """Undo `track_database` once `database` is closed."""
    _open_databases.discard(database)


def close_inherited_databases(path: Path) -> None:
    """Close the inherited connections to `path`, or raise `StorageError` if one was in use at the fork.

    While they are open, SQLite assumes that this process has their file locks.
    """
    for database in cast(list[TrackedDatabase], find_connections(path)):
        if database.is_inherited:
            database.close()
            if database in _open_databases:
                raise StorageError(
                    f"the parent process was using {path} when it forked; start the child with the spawn method"
                )


def _mark_inherited() -> None:
    """Disable every connection in a forked child."""
    for database in list(_open_databases):
        import ctypes

        database.is_inherited = True
        # Never finalized, even at exit: an implicit close would checkpoint a WAL on which the child has no lock.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(database))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_inherited)
