"""Translating SQLite's errors into Helix errors. SQLite's messages can quote a query, so they are never included."""

from pathlib import Path

import apsw

from helix.events.errors import Damaged, HelixError, StorageError, Unwritable

_ACCESS_ERRORS = (apsw.IOError, apsw.CantOpenError, apsw.PermissionsError)


class DatabaseBusy(StorageError):
    """Another process kept the database locked for longer than the busy timeout."""


def translate_sqlite_error(error: apsw.Error, path: Path, corruption_error: type[Damaged]) -> Exception:
    """Return the Helix error for `error` on the database at `path`, or `error` itself if there is no equivalent."""
    file_name = path.name
    if isinstance(error, apsw.CorruptError | apsw.NotADBError):
        return corruption_error(f"{file_name} is damaged or belongs to another home; run `helix doctor`")
    if isinstance(error, apsw.FullError):
        return Unwritable(f"the disk that contains {file_name} is full; free some space and try again")
    if isinstance(error, apsw.BusyError):
        return DatabaseBusy(f"timed out waiting for another process to unlock {file_name}; stop it and try again")
    if isinstance(error, apsw.ConnectionClosedError):
        return HelixError("this store is closed; open it again with Helix.open")
    if isinstance(error, apsw.ReadOnlyError):
        return Unwritable(f"{path} is read-only; check its permissions and how its disk is mounted")
    if isinstance(error, _ACCESS_ERRORS):
        return Unwritable(f"{path} cannot be read or written; check the disk, its space and its permissions")
    return error
