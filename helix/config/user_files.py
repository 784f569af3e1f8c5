"""Creation and replacement of files that belong to the user rather than to a store."""

import os
from pathlib import Path
from stat import S_IMODE

from helix.events.errors import InvalidInput, StorageError
from helix.events.filesystem import open_atomic_writer


def check_new_file(path: Path, content_description: str) -> None:
    """Raise `InvalidInput` unless `path` can be created. Call this before an irreversible step.

    `content_description` tells the user what an existing file may be, such as "another key".
    """
    try:
        path.touch(exist_ok=False)
        path.unlink()
    except FileExistsError:
        raise InvalidInput(f"{path} exists, and may be {content_description}; choose a new name") from None
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written ({error.strerror}), so nothing was done; fix the path") from None


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, preserving its permissions and any symlink. A new file is owner-only."""
    target = Path(os.path.realpath(path))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic_writer(target) as file:
            file.write(content)
            if target.exists():
                Path(file.name).chmod(S_IMODE(target.stat().st_mode))
    except OSError as error:
        raise StorageError(f"{path} cannot be written ({error.strerror}); check its directory and retry") from None
