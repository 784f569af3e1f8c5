"""Selection of the `Folder` implementation for a path or a URL."""

import os
import re
from pathlib import Path

from helix.events.errors import FolderError, InvalidInput
from helix.events.filesystem import escape_surrogates, expand_user_path
from helix.sync.folder import Folder, LocalFolder
from helix.sync.timeout import TimeoutFolder

FolderLocation = str | os.PathLike[str] | Folder


def open_folder(location: FolderLocation, *, create: bool = False) -> Folder:
    """Return the folder at `location`: a path, `s3://bucket/prefix`, or a `Folder`, which is returned unchanged.

    With `create`, create a local directory that does not exist.
    """
    if not isinstance(location, str | os.PathLike):
        if not isinstance(location, Folder):
            raise InvalidInput(f"a folder must be a path, an s3:// URL or a `Folder`, not {type(location).__name__}")
        return location
    path_or_url = os.fspath(location)
    if path_or_url.lower().startswith("s3://"):
        from helix.sync.s3 import S3Folder

        return S3Folder(path_or_url)
    if escape_surrogates(path_or_url) != path_or_url:
        raise FolderError("the folder's path is not valid UTF-8; rename the folder")
    if not path_or_url.strip() or re.search(r"^[a-z][a-z0-9+.-]+://|\0", path_or_url, re.IGNORECASE):
        raise FolderError("the folder location is neither a path nor an s3:// URL; mount the share and pass its path")
    # Symlinks are not resolved: that would access a mount that may hang.
    path = Path(os.path.normpath(expand_user_path(path_or_url).absolute()))
    if create:
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FolderError(f"the folder {path} cannot be created ({error.strerror}); check the path") from None
    return TimeoutFolder(LocalFolder(path))
