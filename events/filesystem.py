"""Atomic file writes, path conversions, and the location of the configuration directory."""

import errno
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# Windows cannot replace a file while a sync client, a virus scanner or another Helix is reading it.
_RENAME_RETRY_DELAYS_SECONDS = (0.01, 0.03, 0.1, 0.3, 1.0) if sys.platform == "win32" else ()


def expand_user_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with `~` expanded. As in a shell, `~name` is left unchanged if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser raises on an unknown user)


def escape_surrogates(name: str) -> str:
    """Return `name` as valid Unicode. Bytes that are not UTF-8 become escapes, so distinct names stay distinct."""
    return name.encode(errors="backslashreplace").decode()


def unescape_surrogates(name: str) -> str:
    """Return the path that `escape_surrogates` turned into `name`."""
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), name)


def get_config_directory() -> Path:
    """Return the directory for key files and routes: $HELIX_CONFIG, or the platform's default."""
    if configured_path := os.environ.get("HELIX_CONFIG"):
        return expand_user_path(configured_path)
    from platformdirs import user_config_path

    return user_config_path("helix-store", appauthor=False)


@contextmanager
def open_atomic_writer(path: Path, mode: int = 0o600) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success. A crash leaves either the old file or the new one."""
    # In the target's directory, because a rename cannot cross file systems. Sync clients skip *.tmp.
    temporary_path = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            # The data must be durable before the rename. Some network shares have no fsync.
            _sync_descriptor(file.fileno())
        _rename_with_retries(temporary_path, path)
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        raise
    # The rename is durable once the directory is synced. Windows cannot open a directory, and does not need to.
    with suppress(OSError):
        directory_descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            _sync_descriptor(directory_descriptor)
        finally:
            os.close(directory_descriptor)


def write_file_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace the file at `path` with `data`. A crash leaves either the old file or the new one."""
    with open_atomic_writer(path, mode) as file:
        file.write(data)


def _rename_with_retries(source: Path, target: Path) -> None:
    for delay_seconds in _RENAME_RETRY_DELAYS_SECONDS:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(delay_seconds)
    source.replace(target)


def _sync_descriptor(descriptor: int) -> None:
    """Flush `descriptor` to permanent storage, if its file system supports that."""
    if sys.platform == "darwin":  # its fsync leaves data in the drive's cache, which may reorder writes
        import fcntl

        with suppress(OSError):  # some file systems have only fsync
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
