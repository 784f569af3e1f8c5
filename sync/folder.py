"""The `Folder` protocol that sync uses for shared storage, and its implementation for a local directory."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from helix.events.filesystem import escape_surrogates, write_file_atomically
from helix.events.open_files import open_file
from helix.sync.packs import MAX_PACK_BYTES


class Entry(NamedTuple):
    """A file's `size` in bytes, and a `stamp` that changes with its content. Sync rereads it only if either changes."""

    size: int
    stamp: str


@runtime_checkable
class Folder(Protocol):
    """A flat set of files. Every method raises `OSError` if the operation is currently impossible."""

    @property
    def location(self) -> str:
        """The path or URL that identifies the folder among a device's linked folders."""

    def list(self) -> dict[str, Entry]:
        """Return the entry of every file by name, excluding subdirectories."""

    def read(self, name: str) -> bytes:
        """Return the content of the file `name`."""

    def write(self, name: str, data: bytes) -> Entry:
        """Create or replace the file `name` atomically, and return the entry that `list` will report for it."""

    def delete(self, name: str) -> None:
        """Delete the file `name` if it exists."""


class LocalFolder:
    """A local directory: one that a sync client mirrors, a network share or a USB drive.

    This class never creates the directory, so it does not write into the mount point of an unmounted share.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.location = str(path)
        self._undecodable_names: dict[str, str] = {}  # escaped name, as listed -> real name that is not valid Unicode

    def list(self) -> dict[str, Entry]:
        entries = {}
        with os.scandir(self.path) as directory_entries:
            for file in directory_entries:
                with suppress(OSError):  # deleted during the scan
                    if not file.is_dir():
                        if (name := escape_surrogates(file.name)) != file.name:
                            self._undecodable_names[name] = file.name
                        entries[name] = _make_entry(file.stat(follow_symlinks=False))
        return entries

    def _get_file_path(self, name: str) -> Path:
        return self.path / self._undecodable_names.get(name, name)

    def read(self, name: str) -> bytes:
        path = self._get_file_path(name)
        # A symlink could point outside the folder, and reading a pipe or a device file could block forever.
        if not stat.S_ISREG(path.lstat().st_mode):
            raise OSError(errno.EINVAL, "not a regular file")
        with open_file(path) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, MAX_PACK_BYTES + 1))

    def write(self, name: str, data: bytes) -> Entry:
        # The umask sets the permissions: a sync client may run as another user, and the file contains no plaintext.
        write_file_atomically(self._get_file_path(name), data, mode=0o666)
        # If another device has already replaced the file, reporting the written size makes the next listing differ.
        return _make_entry(self._get_file_path(name).stat())._replace(size=len(data))

    def delete(self, name: str) -> None:
        self._get_file_path(name).unlink(missing_ok=True)


def _make_entry(stat_result: os.stat_result) -> Entry:
    # A sync client can set a file's mtime to any value, but not its ctime.
    return Entry(stat_result.st_size, f"{stat_result.st_mtime_ns}:{stat_result.st_ctime_ns}")
