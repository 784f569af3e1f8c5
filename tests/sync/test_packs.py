"""The pack, archive and marker formats."""

import io
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helix import Damaged, FolderError, InvalidInput, UpgradeNeeded
from helix.events.event import MAX_BODY_BYTES, MAX_HEADER_BYTES
from helix.sync import packs
from helix.sync.archive import ARCHIVE_MAGIC, ArchiveReader, write_archive
from helix.sync.marker import decode_marker, encode_marker
from helix.sync.packs import (
    Frame,
    compute_pack_id,
    decode_pack,
    encode_format_prefix,
    encode_pack,
    format_pack_name,
    parse_pack_id,
    split_into_packs,
)

STORE_ID = bytes(range(16))


def make_frame(raw, body=None):
    return Frame(sha256(raw).digest(), raw, sha256(raw).digest() * 2, body)


FRAMES = sorted(make_frame(b"header %d" % number, b"body %d" % number if number else None) for number in range(4))
PACK = encode_pack(STORE_ID, FRAMES)


@given(st.dictionaries(st.binary(max_size=40), st.none() | st.binary(min_size=1, max_size=40), min_size=1))
def test_pack_encoding_is_canonical_and_round_trips(bodies_by_header):
    frames = [make_frame(*pair) for pair in bodies_by_header.items()]
    data = encode_pack(STORE_ID, frames)
    assert data == encode_pack(STORE_ID, reversed(frames))
    pack = decode_pack(data)
    assert (pack.frames, pack.damage) == (sorted(frames), [])
    assert pack.summary == (STORE_ID, compute_pack_id(frame.id for frame in frames), len(frames), len(data))


def test_pack_id_is_independent_of_bodies():
    scrubbed_pack = encode_pack(STORE_ID, [frame._replace(body=None) for frame in FRAMES])
    assert decode_pack(scrubbed_pack).summary.id == decode_pack(PACK).summary.id


def test_truncation_is_detected_and_preserves_earlier_frames():
    for size in range(len(PACK)):
        pack = decode_pack(PACK[:size])
        end_offsets = [
            packs.PREAMBLE_BYTES + sum(frame.size for frame in FRAMES[: index + 1]) for index in range(len(FRAMES))
        ]
        complete_count = sum(end <= size for end in end_offsets)
        assert pack.damage
        assert pack.frames[:complete_count] == FRAMES[:complete_count]


def test_bit_flip_loses_at_most_one_frame_and_never_raises_upgrade_needed():
    for offset in range(len(PACK)):
        pack = decode_pack(PACK[:offset] + bytes([PACK[offset] ^ 2]) + PACK[offset + 1 :])
        assert pack.damage or pack.frames != FRAMES  # ingestion detects a changed signature or body
        assert len(set(pack.frames) & set(FRAMES)) >= len(FRAMES) - 1


def test_damaged_header_is_attributed_to_its_event():
    [damage] = decode_pack(PACK.replace(b"header 2", b"header 9")).damage
    assert damage.event_id == sha256(b"header 2").digest()


def test_added_or_removed_frame_is_detected():
    extra_frame = encode_pack(STORE_ID, [make_frame(b"extra")])[packs.PREAMBLE_BYTES :]
    assert decode_pack(PACK + extra_frame).damage
    assert decode_pack(PACK[: -FRAMES[-1].size]).damage


def test_newer_pack_format_raises_upgrade_needed():
    with pytest.raises(UpgradeNeeded):
        decode_pack(encode_format_prefix(packs.PACK_MAGIC, 2) + b"anything")


def test_pack_size_is_bounded_and_largest_event_fits():
    largest_frame = make_frame(bytes(MAX_HEADER_BYTES), bytes(MAX_BODY_BYTES))
    small_frames = [make_frame(b"%d" % number) for number in range(packs.TARGET_PACK_EVENT_COUNT + 1)]
    assert list(map(len, split_into_packs([*small_frames, largest_frame, FRAMES[0]]))) == [
        packs.TARGET_PACK_EVENT_COUNT,
        1,
        1,
        1,
    ]
    assert decode_pack(encode_pack(STORE_ID, [largest_frame])).frames == [largest_frame]


@pytest.mark.parametrize(
    "name_format",
    ["{} (conflicted copy).pack", "{}.sync-conflict-20250101-1-A.pack", "{} 2.pack", ".syncthing.{}.pack.tmp"],
)
def test_pack_id_is_parsed_from_conflict_copy_name(name_format):
    assert (
        parse_pack_id(name_format.format(STORE_ID.hex()))
        == parse_pack_id(format_pack_name(STORE_ID).upper())
        == STORE_ID
    )
    assert parse_pack_id(f"pack-{STORE_ID.hex()}.pack") is None


def build_archive():
    file = io.BytesIO()
    assert write_archive(file, STORE_ID, FRAMES) == len(FRAMES)
    return file.getvalue()


def test_archive_round_trips():
    archive = ArchiveReader(io.BytesIO(build_archive()))
    assert (archive.store_id, list(archive.iter_packs())) == (STORE_ID, [PACK])


def test_archive_detects_truncation_bit_flips_and_trailing_bytes():
    data = build_archive()
    corrupt_variants = [data[:size] for size in range(len(data))] + [data + b"\n"]
    corrupt_variants += [data[:offset] + bytes([data[offset] ^ 2]) + data[offset + 1 :] for offset in range(len(data))]
    for variant in corrupt_variants:
        with pytest.raises((Damaged, InvalidInput)):
            list(ArchiveReader(io.BytesIO(variant)).iter_packs())


def test_newer_archive_format_raises_upgrade_needed():
    with pytest.raises(UpgradeNeeded):
        ArchiveReader(io.BytesIO(encode_format_prefix(ARCHIVE_MAGIC, 2)))


def test_marker_accepts_bom_and_crlf_and_rejects_invalid_content():
    assert decode_marker(b"\xef\xbb\xbf" + encode_marker(STORE_ID).replace(b"\n", b"\r\n")) == STORE_ID
    with pytest.raises(UpgradeNeeded):
        decode_marker(b'{"format": 2}')
    for data in (b"", b"\xff", b"[]", b'{"format": 1, "store": "zz"}', encode_marker(STORE_ID)[:20]):
        with pytest.raises(FolderError):
            decode_marker(data)
