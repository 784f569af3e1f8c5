"""The .dna archive format: a store's packs, concatenated in one file that is read and written as a stream."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import BinaryIO

from helix.events.errors import Damaged, InvalidInput, UpgradeNeeded
from helix.sync.packs import (
    FORMAT_PREFIX_BYTES,
    MAX_PACK_BYTES,
    PREAMBLE_BYTES,
    Frame,
    append_checksum,
    encode_format_prefix,
    encode_pack,
    read_format_version,
    read_pack_summary,
    split_into_packs,
)

ARCHIVE_FORMAT = 1
ARCHIVE_MAGIC = b"\x89HLXDNA\n"
_TRAILER_MAGIC = b"\x89HLXEND\n"
_STORE_ID_BYTES = 16
_ARCHIVE_HEADER_BYTES = FORMAT_PREFIX_BYTES + len(append_checksum(bytes(_STORE_ID_BYTES)))


def write_archive(file: BinaryIO, store_id: bytes, frames: Iterable[Frame]) -> int:
    """Write `frames` to `file` and return the frame count. All membership events must come first in `frames`."""
    hasher, frame_count = sha256(), 0

    def write_and_hash(data: bytes) -> None:
        hasher.update(data)
        file.write(data)

    write_and_hash(encode_format_prefix(ARCHIVE_MAGIC, ARCHIVE_FORMAT) + append_checksum(store_id))
    for batch in split_into_packs(frames):
        write_and_hash(encode_pack(store_id, batch))
        frame_count += len(batch)
    file.write(_TRAILER_MAGIC + hasher.digest())
    return frame_count


class ArchiveReader:
    """A reader for a .dna `file` that is positioned at offset 0. `store_id` identifies the archived store."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._header = file.read(_ARCHIVE_HEADER_BYTES)
        version = read_format_version(self._header, ARCHIVE_MAGIC)
        if not self._header.startswith(ARCHIVE_MAGIC):
            raise InvalidInput("the input is not a .dna file; pass a file written by `helix export FILE.dna`")
        if version is not None and version > ARCHIVE_FORMAT:
            raise UpgradeNeeded(
                f"the .dna file has a newer format ({version}; the supported one is {ARCHIVE_FORMAT}); upgrade Helix"
            )
        self.store_id = self._header[FORMAT_PREFIX_BYTES : FORMAT_PREFIX_BYTES + _STORE_ID_BYTES]
        if version != ARCHIVE_FORMAT or self._header[FORMAT_PREFIX_BYTES:] != append_checksum(self.store_id):
            raise _make_corruption_error(0)

    def iter_packs(self) -> Iterator[bytes]:
        """Yield each encoded pack.

        Raise `Damaged` at an invalid pack preamble, or after the last pack if the archive's checksum does not match.
        """
        hasher, offset = sha256(self._header), _ARCHIVE_HEADER_BYTES
        while not (prefix := self._file.read(PREAMBLE_BYTES)).startswith(_TRAILER_MAGIC):
            summary = read_pack_summary(prefix)
            if (
                summary is None
                or summary.store_id != self.store_id
                or not PREAMBLE_BYTES < summary.size <= MAX_PACK_BYTES
            ):
                raise _make_corruption_error(offset)
            data = prefix + self._file.read(summary.size - PREAMBLE_BYTES)
            hasher.update(data)
            offset += len(data)
            yield data
        if prefix != _TRAILER_MAGIC + hasher.digest():
            raise Damaged("the .dna file does not match its checksum; copy or export it again")


def _make_corruption_error(offset: int) -> Damaged:
    return Damaged(f"the .dna file is damaged or cut short at byte {offset:,}; copy or export it again")
