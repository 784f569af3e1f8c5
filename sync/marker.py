"""The marker file, which distinguishes a store's folder from another store's folder and from an unmounted share."""

from collections.abc import Iterable
from typing import Annotated

import msgspec

from helix.events.errors import FolderError, UpgradeNeeded

MARKER_FILE_NAME = "helix-folder.json"
FOLDER_FORMAT = 1
MAX_MARKER_BYTES = 4096


class _MarkerFormat(msgspec.Struct):
    format: int


class _FolderMarker(_MarkerFormat):
    store: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$")]


def encode_marker(store_id: bytes) -> bytes:
    """Return the marker for `store_id`. It is deterministic, so devices that link concurrently do not conflict."""
    return msgspec.json.encode(_FolderMarker(FOLDER_FORMAT, store_id.hex())) + b"\n"


def decode_marker(data: bytes) -> bytes:
    """Return the store id in the marker `data`. Raise `FolderError` if it is invalid, or `UpgradeNeeded` if newer."""
    try:
        text = data.decode("utf-8-sig")
        if (version := msgspec.json.decode(text, type=_MarkerFormat).format) > FOLDER_FORMAT:
            raise UpgradeNeeded(
                f"the folder has a newer format ({version}; the supported one is {FOLDER_FORMAT}); upgrade Helix"
            )
        return bytes.fromhex(msgspec.json.decode(text, type=_FolderMarker).store)
    except ValueError, RecursionError:
        raise FolderError(
            f"{MARKER_FILE_NAME} is damaged; wait for its download to finish, or run `helix link` again"
        ) from None


def find_marker_names(names: Iterable[str]) -> list[str]:
    """Return the marker among `names`, followed by its conflict copies, which are the fallback if it is absent."""
    matches = [name for name in names if name.lower().startswith("helix-folder") and name.lower().endswith(".json")]
    return sorted(matches, key=lambda name: (name != MARKER_FILE_NAME, name))
