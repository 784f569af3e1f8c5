"""Streaming readers for zip and Zstandard files, with limits against decompression bombs."""

import io
import zipfile
from collections.abc import Iterator
from compression import zstd
from typing import IO, Any

from helix.events.errors import InvalidInput, TooLarge

ZIP_MAGIC = b"PK\x03\x04"
ZSTANDARD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_ZIP_MEMBER_COUNT = 200_000
MAX_EXPANSION_RATIO = 500  # chat exports have a ratio of about 5
UNCHECKED_EXPANSION_BYTES = 256 << 20  # below this size, any ratio is harmless


def iter_zip_members(stream: IO[bytes], compressed_size: int) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Yield (name, content) for each file in a zip, sorted by name. `content` is None unless the file is JSON.

    Checking the declared sizes is sufficient, because zipfile never returns more bytes than a member declares.
    """
    with zipfile.ZipFile(stream) as archive:
        members = [
            member
            for member in archive.infolist()
            if member.filename[-1:] not in "/" and "__MACOSX/" not in member.filename
        ]
        if len(members) > MAX_ZIP_MEMBER_COUNT:
            raise TooLarge(
                f"the zip has {len(members):,} files and the limit is {MAX_ZIP_MEMBER_COUNT:,}; "
                "unpack it and import the directory"
            )
        json_members = {member for member in members if member.filename.lower().endswith((".json", ".jsonl"))}
        _check_expansion(sum(member.file_size for member in json_members), compressed_size)
        # Flag bit 0 marks encryption. zipfile decompresses the other methods without a memory limit.
        if any(
            member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            for member in json_members
        ):
            raise InvalidInput("the zip is encrypted or not deflated; unpack it and import the directory")
        for member in sorted(members, key=lambda member: member.filename):
            if member in json_members:
                with archive.open(member) as content:
                    yield member.filename, content
            else:
                yield member.filename, None


class _BoundedZstandardReader(io.RawIOBase):
    """A decompressing stream that enforces the expansion limit relative to `compressed_size`, in bytes."""

    def __init__(self, stream: IO[bytes], compressed_size: int) -> None:
        self._file, self._compressed_size = zstd.ZstdFile(stream), compressed_size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            byte_count = self._file.readinto1(buffer)
        except zstd.ZstdError, EOFError:
            raise InvalidInput("the Zstandard data is damaged or truncated") from None
        _check_expansion(self._file.tell(), self._compressed_size)
        return byte_count


def open_zstandard_stream(stream: IO[bytes], compressed_size: int) -> IO[bytes]:
    """Return a buffered stream of the decompressed content of `stream`, which has `compressed_size` bytes."""
    return io.BufferedReader(_BoundedZstandardReader(stream, compressed_size), 1 << 16)


def _check_expansion(expanded_size: int, compressed_size: int) -> None:
    """Raise `TooLarge` if `expanded_size` exceeds both the unchecked size and the maximum ratio."""
    if expanded_size > max(UNCHECKED_EXPANSION_BYTES, compressed_size * MAX_EXPANSION_RATIO):
        raise TooLarge(
            f"the file expands to over {MAX_EXPANSION_RATIO} times its size of {compressed_size:,} bytes; "
            "if you trust it, unpack it first"
        )
