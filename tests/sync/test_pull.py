"""Pulling foreign, forged, damaged, oversized and delayed files."""

import errno
import os
import shutil

import msgspec
import pytest
from devices import get_all_events, get_log, get_memory_texts, join_new_device
from stores import open_store
from sync_folders import (
    InstrumentedFolder,
    find_files_with_bodies,
    flip_file_bit,
    get_encrypted_bodies,
    list_pack_paths,
    publish_memories,
    read_folder_files,
    sync_until_converged,
)

from helix.events.crypto.keys import KeySet
from helix.events.event import MUST_UNDERSTAND, parse_event
from helix.events.store.writer import open_event_writer
from helix.sync import packs, pull
from helix.sync.packs import Frame, compute_pack_id, decode_pack, encode_format_prefix, encode_pack, format_pack_name


def write_pack_file(folder, store, frames):
    """Write `frames` to `folder` as a pack of `store`, bypassing sync, and return its path."""
    path = folder / format_pack_name(compute_pack_id(frame.id for frame in frames))
    path.write_bytes(encode_pack(get_log(store).store_id, frames))
    return path


def make_signed_frame(event, keys, **changes):
    """Return the frame of `event` with `changes` applied to its header, signed by `keys`."""
    raw = msgspec.msgpack.encode(msgspec.structs.replace(event.header, **changes))
    return Frame(packs.sha256(raw).digest(), raw, keys.sign_message(raw), event.body)


def test_invalid_files_are_reported_once_and_change_nothing(device_a, folder, tmp_path):
    device_a.remember("The cache expires after ten minutes")
    device_a.sync()
    with open_store(tmp_path / "other") as other:
        other.link(tmp_path / "others")
    unenrolled_keys, template_event = KeySet(bytes(32)), get_all_events(device_a)[-2]
    device_a.export(folder / "backup.dna")
    (folder / "notes.txt").write_text("mine")
    (folder / f"{'1' * 32}.pack").write_bytes(os.urandom(500))
    (folder / f"{'2' * 32}.pack").write_bytes(b"")
    (folder / f"{'3' * 32}.pack").write_bytes(encode_format_prefix(packs.PACK_MAGIC, 2) + b"the future")
    with (folder / f"{'4' * 32}.pack").open("wb") as file:
        file.truncate(packs.MAX_PACK_BYTES + 1)
    expected_problems = {
        "backup.dna": "not a pack",
        "notes.txt": "not a pack",
        f"{'1' * 32}.pack": "damaged",
        f"{'2' * 32}.pack": "damaged",
        f"{'3' * 32}.pack": "upgrade Helix",
        f"{'4' * 32}.pack": "larger",
        os.path.basename(shutil.copy(list_pack_paths(tmp_path / "others")[0], folder)): "another store",  # noqa: PTH119
        write_pack_file(folder, device_a, [make_signed_frame(template_event, unenrolled_keys, time=1)]).name: "forged",
        write_pack_file(
            folder, device_a, [make_signed_frame(template_event, unenrolled_keys, author=unenrolled_keys.id)]
        ).name: "not enrolled",
        write_pack_file(
            folder, device_a, [make_signed_frame(template_event, get_log(device_a).keys, format=2)]
        ).name: "upgrade Helix",
    }
    for name in (".DS_Store", "desktop.ini", ".x.pack.icloud", "download.tmp"):
        (folder / name).write_text("theirs")
    (folder / ".stversions").mkdir()
    expected_state = device_a.digest(), get_log(device_a).get_end_position(), read_folder_files(folder)

    actual_problems = {problem.file: problem.problem for problem in device_a.sync().problems}
    assert actual_problems.keys() == expected_problems.keys()
    assert all(expected_problems[name] in problem for name, problem in actual_problems.items())
    assert not any(device_a.sync().problems for _ in range(4))
    assert device_a.status().folders[0].problems == actual_problems
    assert (device_a.digest(), get_log(device_a).get_end_position(), read_folder_files(folder)) == expected_state


def test_device_cannot_enrol_itself(device_a, folder):
    unenrolled_keys = KeySet(bytes(32))
    [enrolment] = get_log(device_a).get_events_by_kind("enrol")
    public = msgspec.Raw(msgspec.msgpack.encode(msgspec.structs.replace(enrolment.public, device=unenrolled_keys.id)))
    write_pack_file(
        folder, device_a, [make_signed_frame(enrolment, unenrolled_keys, author=unenrolled_keys.id, public=public)]
    )
    assert device_a.sync().received == 0
    assert len(device_a.devices()) == 1


def test_corrupt_signature_of_stored_event_is_repaired(device_a, device_b, folder):
    _, pack = publish_memories(device_a, folder, "Deploys go out on Tuesdays")
    original_data = pack.read_bytes()
    flip_file_bit(pack, original_data.index(decode_pack(original_data).frames[0].signature))
    assert "signature" in device_a.sync().problems[0].problem
    assert pack.read_bytes() == original_data


def test_corrupt_body_affects_one_memory_and_is_restored_later(device_a, device_b, folder):
    (damaged_memory, _), pack = publish_memories(
        device_a, folder, "Deploys go out on Tuesdays", "The cache expires after ten minutes"
    )
    flip_file_bit(pack, pack.read_bytes().index(get_encrypted_bodies(device_a, damaged_memory)[0]) + 40)
    device_b.sync()
    assert get_memory_texts(device_b) == ["The cache expires after ten minutes"]
    assert device_b.status().waiting == 1
    sync_until_converged(device_a, device_b)
    assert len(get_memory_texts(device_b)) == 2


def test_events_pending_enrolment_are_retained_without_erased_bodies(device_a, folder, tmp_path):
    erased_memory = device_a.remember("The old password policy")
    with join_new_device(device_a, tmp_path / "c") as c:
        initial_count = len(get_all_events(c))
        c.edit(erased_memory.id, "The new password policy")
        c.remember("Deploys go out on Tuesdays")
        enrolment_events, later_events = get_all_events(c)[:initial_count], get_all_events(c)[initial_count:]
        erased_bodies = get_encrypted_bodies(c, erased_memory)
    pack = write_pack_file(folder, device_a, list(map(Frame.from_event, later_events)))
    assert "not enrolled" in device_a.sync().problems[0].problem
    assert device_a.status().folders[0].waiting == len(later_events)

    device_a.erase(erased_memory.id)
    assert not any(device_a.sync().problems for _ in range(5))
    assert not find_files_with_bodies(folder, erased_bodies)
    assert len(decode_pack(pack.read_bytes()).frames) == len(later_events)

    write_pack_file(folder, device_a, list(map(Frame.from_event, enrolment_events)))
    device_a.sync()
    assert get_memory_texts(device_a) == ["Deploys go out on Tuesdays"]
    assert device_a.status().folders[0].problems == {}


def test_pending_events_survive_in_damaged_file_with_known_pack_name(device_a, folder, clock):
    _, pack = publish_memories(device_a, folder, "Deploys go out on Tuesdays")
    unenrolled_keys = KeySet(bytes(32))
    pending_frame = make_signed_frame(get_all_events(device_a)[-1], unenrolled_keys, author=unenrolled_keys.id)
    pack.write_bytes(encode_pack(get_log(device_a).store_id, [pending_frame])[packs.PREAMBLE_BYTES :])
    device_a.sync()
    clock.advance(1)
    sync_until_converged(device_a)
    assert [
        frame.id
        for frame in decode_pack((folder / format_pack_name(compute_pack_id([pending_frame.id]))).read_bytes()).frames
    ] == [pending_frame.id]
    assert list(device_a.status().folders[0].problems) == [format_pack_name(compute_pack_id([pending_frame.id]))]


def test_unreadable_file_is_reported_once_and_retried(device_a, device_b, folder):
    _, pack = publish_memories(device_a, folder, "Deploys go out on Tuesdays")
    publish_memories(device_a, folder, "The cache expires after ten minutes")

    def fail_pack_access(operation, name):
        if name == pack.name:
            raise OSError(errno.EIO, "Input/output error")

    instrumented_folder = InstrumentedFolder(folder, fail_pack_access)
    assert [problem.file for problem in device_b.link(instrumented_folder).problems] == [pack.name]
    assert not device_b.sync().problems
    assert get_memory_texts(device_b) == ["The cache expires after ten minutes"]
    instrumented_folder.before_operation = lambda *_: None
    device_b.sync()
    assert len(get_memory_texts(device_b)) == 2


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_and_symlink_are_not_read(device_a, folder, tmp_path):
    os.mkfifo(folder / f"{'1' * 32}.pack")
    (tmp_path / "private").write_text("mine")
    (folder / f"{'2' * 32}.pack").symlink_to(tmp_path / "private")
    assert ["not a regular file" in problem.problem for problem in device_a.sync().problems] == [True, True]


@pytest.mark.parametrize("max_cached_bytes", [0, 1 << 20])
def test_erasure_by_revoked_device_is_ignored_in_any_read_order(
    device_a, device_b, folder, join_device, monkeypatch, max_cached_bytes
):
    monkeypatch.setattr(pull, "MAX_BATCH_EVENT_COUNT", 1)
    monkeypatch.setattr(pull, "_MAX_CACHED_BYTES", max_cached_bytes)
    [memory], _ = publish_memories(device_a, folder, "Deploys go out on Tuesdays")
    device_b.sync()
    device_a.revoke("b", device_a.recovery_key())
    event_count = get_log(device_b).get_end_position().position
    device_b.erase(memory.id)
    write_pack_file(folder, device_a, list(map(Frame.from_event, get_all_events(device_b)[event_count:]))).rename(
        folder / "0 read first"
    )
    assert get_memory_texts(join_device("c")) == ["Deploys go out on Tuesdays"]


def test_parallel_verification_rejects_forged_signature(device_a, device_b, folder):
    with open_event_writer(get_log(device_a)) as writer:
        events = [writer.add_event("future") for _ in range(600)]
    frames = list(map(Frame.from_event, events))
    frames[301] = frames[301]._replace(signature=frames[0].signature)
    write_pack_file(folder, device_a, frames)
    assert device_b.sync().received == 599
    assert not get_log(device_b).get_events([parse_event(*frames[301][1:]).id])


def test_unknown_must_understand_event_blocks_neither_relay_nor_revocation(device_a, device_b, folder, tmp_path):
    device_b.link(tmp_path / "stick")
    with open_event_writer(get_log(device_a)) as writer:
        unknown_event = writer.add_event("future", flags=MUST_UNDERSTAND)
    device_a.sync()
    assert "upgrade Helix" in device_b.sync().warnings[0]
    assert any(unknown_event.raw in data for data in read_folder_files(tmp_path / "stick").values())
    assert "upgrade Helix" in device_b.status().upgrade
    assert device_b.revoke(device_a.device, device_a.recovery_key()).unsynced == ()
    device_a.sync()
    assert device_a.status().revoked
