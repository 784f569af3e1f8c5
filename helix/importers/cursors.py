"""Cursors, which record how far this device has read each file.

A cursor only saves time: import identities are what prevent duplicates. The scrub does not cover cursors, so they
contain no path and no text, only sizes, IDs and keyed hashes.
"""

from collections.abc import Iterator, Mapping

import msgspec

from helix.events.placeholders import compute_keyed_hash
from helix.importers.formats import InputFile
from helix.importers.items import TranscriptCheckpoint
from helix.storage.storage import Storage

_CURSOR_KEY_PREFIX = "import/"


class SectionState(msgspec.Struct, array_like=True):
    """A document section as of the last import. See `helix.importers.revisions`. Serialized by field position."""

    memory_id: bytes
    length: int  # in characters, without the heading
    generation: int = 0  # incremented whenever the section returns too late to be restored
    is_auto_forgotten: bool = False  # forgotten by an import, because it was missing from the file
    is_excluded: bool = False  # not imported, because it has the length of a section that the user removed


class ImportCursor(msgspec.Struct, omit_defaults=True):
    """The import state of one file. log.db stores the fields by name, so they cannot be renamed."""

    stamp: tuple[int, int] | None = None  # the file's size and mtime, set once it has been read to its end
    notes: int = 0  # the number of notes read
    mark: TranscriptCheckpoint = TranscriptCheckpoint()  # the latest checkpoint
    notes_before_mark: int = 0
    check: bytes = b""  # see `compute_resume_checksum`
    sections: dict[bytes, SectionState] = {}
    inode: int = 0  # set for documents only


def load_cursor(storage: Storage, source: str) -> ImportCursor | None:
    """Return the cursor of the file at `source`, or None if this device has not read it."""
    encoded_cursor = storage.log.get_local_value(compute_cursor_key(storage, source))
    return msgspec.msgpack.decode(encoded_cursor, type=ImportCursor) if encoded_cursor else None


def iter_cursors(storage: Storage) -> Iterator[ImportCursor]:
    """Return an iterator over the cursors of all files."""
    return (
        msgspec.msgpack.decode(encoded_cursor, type=ImportCursor)
        for encoded_cursor in storage.log.get_local_values(_CURSOR_KEY_PREFIX).values()
    )


def move_cursor(storage: Storage, source: str, target: str) -> ImportCursor | None:
    """Move the section states from path `source` to `target`, which remains unread. Return the old cursor, if any."""
    if (old_cursor := load_cursor(storage, source)) is None:
        return None
    with storage.log.db.write_transaction():
        save_cursors(storage, {compute_cursor_key(storage, target): ImportCursor(sections=old_cursor.sections)})
        storage.log.set_local_value(compute_cursor_key(storage, source), None)
    return old_cursor


def save_cursors(storage: Storage, cursors: Mapping[str, ImportCursor]) -> None:
    """Save `cursors`, whose keys come from `compute_cursor_key`, in one transaction."""
    with storage.log.db.write_transaction():
        for key, cursor in cursors.items():
            storage.log.set_local_value(key, msgspec.msgpack.encode(cursor))


def compute_cursor_key(storage: Storage, source: str) -> str:
    """Return the key in the log's `local` table for the cursor of the file at `source`."""
    return f"{_CURSOR_KEY_PREFIX}{compute_keyed_hash(storage.log.hashing_key, 'cursor', ascii(source)).hex()}"


def compute_resume_checksum(storage: Storage, file: InputFile, checkpoint: TranscriptCheckpoint) -> bytes:
    """Return a keyed hash of the bytes just before `checkpoint`.

    Its two bytes suffice to detect a rewritten file, and are too few to confirm a guess of the file's text.
    """
    return compute_keyed_hash(storage.log.hashing_key, "cursor", file.read_bytes_before(checkpoint.offset).hex(), 2)


def can_resume(storage: Storage, file: InputFile, cursor: ImportCursor) -> bool:
    """Return whether `file` has only been appended to, so that reading can resume at the checkpoint of `cursor`."""
    has_grown = file.size > (cursor.stamp[0] if cursor.stamp else cursor.mark.offset)
    return file.is_resumable and has_grown and compute_resume_checksum(storage, file, cursor.mark) == cursor.check
