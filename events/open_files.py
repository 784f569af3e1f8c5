"""The registry of this process's open database files, and the function that opens every other file for reading.

Closing any descriptor of a file releases all of the process's POSIX locks on it. If Helix read one of its own databases
as input, other processes would treat that database as unused and delete its WAL, with the commits in it.
"""

import errno
import os
from io import TextIOWrapper
from pathlib import Path
from typing import BinaryIO
from weakref import WeakKeyDictionary

type FileId = tuple[int, int]

DATABASE_SUFFIXES = ("", "-wal", "-shm")
_files_by_connection: WeakKeyDictionary[object, frozenset[FileId]] = WeakKeyDictionary()


def get_file_id(path: str | os.PathLike[str]) -> FileId | None:
    """Return the device and inode that all links to `path` share, or None if the file is absent or has no inode."""
    try:
        status = os.stat(path)  # noqa: PTH116  (called on every read, at half the cost of Path.stat)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else None


def register_database(connection: object, path: Path) -> None:
    """Make `open_file` refuse the database at `path`, its WAL and its WAL index."""
    file_ids = (get_file_id(f"{path}{suffix}") for suffix in DATABASE_SUFFIXES)
    _files_by_connection[connection] = frozenset(filter(None, file_ids))


def unregister_database(connection: object) -> None:
    """Undo `register_database` once `connection` is closed."""
    _files_by_connection.pop(connection, None)


def find_connections(path: Path) -> list[object]:
    """Return the registered connections that use the file at `path`, under any of its names."""
    file_id = get_file_id(path)
    connections = (reference() for reference in _files_by_connection.keyrefs())  # a copy: other threads register too
    return [
        connection for connection in connections if connection and file_id in _files_by_connection.get(connection, ())
    ]


def check_not_database(path: Path) -> None:
    """Raise `OSError` if `path` is, or links to, a database file that this process has open."""
    if find_connections(path):
        raise OSError(errno.EBUSY, "it is a database of an open Helix home")


def open_file(path: Path) -> BinaryIO:
    """Open a file for reading. Use this for every path that comes from a user or from a directory listing."""
    check_not_database(path)
    return path.open("rb")


def read_text_file(path: Path, max_characters: int = -1, errors: str = "strict") -> str:
    """Read a UTF-8 file, with or without a BOM, under the same check as `open_file`."""
    with TextIOWrapper(open_file(path), "utf-8-sig", errors) as file:
        return file.read(max_characters)
