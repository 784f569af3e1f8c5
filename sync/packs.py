"""The pack format: a batch of events in one file. docs/format.md is the specification. This module does no I/O.

Checksums detect and locate accidental corruption. They do not prove authenticity: only signatures do.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from struct import Struct
from typing import NamedTuple
from zlib import crc32

from helix.events.errors import UpgradeNeeded
from helix.events.event import MAX_BODY_BYTES, MAX_HEADER_BYTES, Event

PACK_FORMAT = 1
PACK_MAGIC = b"\x89HLXPAK\n"
MAX_PACK_BYTES = 16 << 20
# A writer starts a new pack at either target. An erasure rewrites whole packs, so they stay well under the limit.
TARGET_PACK_EVENT_COUNT = 4096
TARGET_PACK_BYTES = 4 << 20

_FRAME_MAGIC = b"\x89EVT"
_CHECKSUM_STRUCT = Struct(">I")
_FORMAT_PREFIX_STRUCT = Struct(">8sI")  # magic, format version
_SUMMARY_STRUCT = Struct(">16s16sII")  # store id, pack id, event count, pack size
_FRAME_STRUCT = Struct(">4s32sIII")  # magic, event id, header size, body size, checksum
_SIGNATURE_BYTES = 64
FORMAT_PREFIX_BYTES = _FORMAT_PREFIX_STRUCT.size + _CHECKSUM_STRUCT.size
PREAMBLE_BYTES = FORMAT_PREFIX_BYTES + _SUMMARY_STRUCT.size + _CHECKSUM_STRUCT.size
_PACK_NAME_PATTERN = re.compile(r"(?:\.syncthing\.|~syncthing~)?([0-9a-f]{32})(?![0-9a-f]).*\.pack", re.IGNORECASE)
_TRUNCATION_REASON = "the file is truncated"


class Frame(NamedTuple):
    """One event as a pack stores it. `raw` is the encoded header, and `id` is its hash."""

    id: bytes
    raw: bytes
    signature: bytes
    body: bytes | None

    @classmethod
    def from_event(cls, event: Event) -> Frame:
        """Return the frame of a parsed `event`."""
        return cls(event.id, event.raw, event.signature, event.body)

    @property
    def size(self) -> int:
        """The encoded size in bytes."""
        return _FRAME_STRUCT.size + _SIGNATURE_BYTES + len(self.raw) + len(self.body or b"")


class PackSummary(NamedTuple):
    """The metadata that a pack's preamble declares."""

    store_id: bytes
    id: bytes
    event_count: int
    size: int


class PackDamage(NamedTuple):
    """Corruption at `offset`. `event_id` is set if the frame's id is readable.

    `opaque` means that the bytes cannot be attributed to a valid header, so they could contain any body.
    """

    offset: int
    event_id: bytes | None
    reason: str
    opaque: bool = False


@dataclass
class Pack:
    """The readable content of a file. `summary` is None if the file is not a pack or its preamble is damaged.

    Each frame's header is intact. Signatures and bodies are not verified, and the last body may be truncated.
    """

    summary: PackSummary | None
    frames: list[Frame] = field(default_factory=list)
    damage: list[PackDamage] = field(default_factory=list)


def compute_pack_id(event_ids: Iterable[bytes]) -> bytes:
    """Return the id of the pack of `event_ids`. It does not depend on bodies, so a scrubbed pack keeps its name."""
    return sha256(b"".join(sorted(event_ids))).digest()[:16]


def format_pack_name(pack_id: bytes) -> str:
    """Return the canonical file name for `pack_id`."""
    return f"{pack_id.hex()}.pack"


def parse_pack_id(name: str) -> bytes | None:
    """Return the pack id in the file name `name`, or None. Conflict copies and temporary files match too."""
    match = _PACK_NAME_PATTERN.match(name)
    return bytes.fromhex(match[1]) if match else None


def append_checksum(data: bytes) -> bytes:
    """Return `data` followed by its CRC-32."""
    return data + _CHECKSUM_STRUCT.pack(crc32(data))


def encode_format_prefix(magic: bytes, version: int) -> bytes:
    """Return a file's first bytes. Every format version keeps this layout, so a newer file never appears damaged."""
    return append_checksum(_FORMAT_PREFIX_STRUCT.pack(magic, version))


def read_format_version(data: bytes, magic: bytes) -> int | None:
    """Return the format version of `data`, or None unless it starts with an intact format prefix with `magic`."""
    if len(data) < FORMAT_PREFIX_BYTES:
        return None
    version: int = _FORMAT_PREFIX_STRUCT.unpack_from(data)[1]
    return version if data[:FORMAT_PREFIX_BYTES] == encode_format_prefix(magic, version) else None


def encode_pack(store_id: bytes, frames: Iterable[Frame]) -> bytes:
    """Return the canonical encoding of `frames`, which must have unique ids and fit; see `split_into_packs`."""
    sorted_frames = sorted(frames)
    parts = []
    for event_id, raw, signature, body in sorted_frames:
        prefix = _FRAME_STRUCT.pack(_FRAME_MAGIC, event_id, len(raw), len(body or b""), 0)[: -_CHECKSUM_STRUCT.size]
        parts += [append_checksum(prefix), signature, raw, body or b""]
    size = PREAMBLE_BYTES + sum(map(len, parts))
    assert sorted_frames and size <= MAX_PACK_BYTES
    summary = _SUMMARY_STRUCT.pack(
        store_id, compute_pack_id(frame.id for frame in sorted_frames), len(sorted_frames), size
    )
    return b"".join([encode_format_prefix(PACK_MAGIC, PACK_FORMAT), append_checksum(summary), *parts])


def split_into_packs(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """Yield `frames` in order, in batches that each fit in one pack."""
    batch: list[Frame] = []
    batch_bytes = 0
    for frame in frames:
        if batch and (len(batch) == TARGET_PACK_EVENT_COUNT or batch_bytes + frame.size > TARGET_PACK_BYTES):
            yield batch
            batch, batch_bytes = [], 0
        batch.append(frame)
        batch_bytes += frame.size
    if batch:
        yield batch


def read_pack_summary(data: bytes) -> PackSummary | None:
    """Return the summary of `data`, or None without an intact preamble. Raise `UpgradeNeeded` for a newer format."""
    version = read_format_version(data, PACK_MAGIC)
    if version is not None and version > PACK_FORMAT:
        raise UpgradeNeeded(f"a pack has a newer format ({version}; the supported one is {PACK_FORMAT}); upgrade Helix")
    fields = data[FORMAT_PREFIX_BYTES : FORMAT_PREFIX_BYTES + _SUMMARY_STRUCT.size]
    if (
        version != PACK_FORMAT
        or data[FORMAT_PREFIX_BYTES:PREAMBLE_BYTES] != append_checksum(fields)
        or len(data) < PREAMBLE_BYTES
    ):
        return None
    return PackSummary(*_SUMMARY_STRUCT.unpack(fields))


def decode_pack(data: bytes) -> Pack:
    """Return every intact frame in `data` and all detected damage. The only exception raised is `UpgradeNeeded`."""
    summary = read_pack_summary(data)
    frames, damage = _read_frames(data, PREAMBLE_BYTES if summary else 0)
    if summary is None:
        damage.insert(0, PackDamage(0, None, "the pack preamble is invalid"))
    elif not damage:
        ids = [frame.id for frame in frames]
        if len(data) < summary.size:
            damage.append(PackDamage(len(data), None, _TRUNCATION_REASON))
        elif not ids or ids != sorted(set(ids)) or (compute_pack_id(ids), len(ids), len(data)) != summary[1:]:
            damage.append(PackDamage(PREAMBLE_BYTES, None, "the events do not match the pack preamble"))
    return Pack(summary, frames, damage)


def _read_frames(data: bytes, offset: int) -> tuple[list[Frame], list[PackDamage]]:
    """Return the frames and the damage in `data` from `offset`. After an invalid frame, resume at the next magic."""
    frames, damage, data_size = [], [], len(data)
    is_resynchronizing = False
    while offset + _FRAME_STRUCT.size <= data_size:
        magic, event_id, header_bytes, body_bytes, checksum = _FRAME_STRUCT.unpack_from(data, offset)
        signature_offset = offset + _FRAME_STRUCT.size
        is_intact = magic == _FRAME_MAGIC and checksum == crc32(data[offset : signature_offset - _CHECKSUM_STRUCT.size])
        if not is_intact or header_bytes > MAX_HEADER_BYTES or body_bytes > MAX_BODY_BYTES:
            magic_offset = data.find(_FRAME_MAGIC, offset + 1)
            # Report each invalid range once. A damaged preamble alone is not opaque; the caller reports it.
            if not is_resynchronizing and (offset, magic_offset) != (0, PREAMBLE_BYTES):
                damage.append(PackDamage(offset, None, "some bytes are not part of a valid frame", opaque=True))
            offset, is_resynchronizing = data_size if magic_offset < 0 else magic_offset, True
            continue
        header_offset = signature_offset + _SIGNATURE_BYTES
        body_offset = header_offset + header_bytes
        end_offset = body_offset + body_bytes
        raw = data[header_offset:body_offset]
        if sha256(raw).digest() == event_id:
            signature, body = data[signature_offset:header_offset], data[body_offset:end_offset]
            frames.append(Frame(event_id, raw, signature, body or None))
        elif body_offset <= data_size:
            damage.append(PackDamage(offset, event_id, "an event's header is damaged", opaque=True))
        if end_offset > data_size:
            damage.append(PackDamage(offset, event_id, _TRUNCATION_REASON))
        offset, is_resynchronizing = end_offset, False
    if offset < data_size:
        damage.append(PackDamage(offset, None, _TRUNCATION_REASON))
    return frames, damage
