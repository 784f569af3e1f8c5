"""Pushing: republishing lost events, scrubbing erased bodies, and repairing packs."""

import errno
import shutil
import sys

import pytest
from devices import get_log, get_memory_texts
from stores import open_store
from sync_folders import (
    InstrumentedFolder,
    find_files_with_bodies,
    flip_file_bit,
    get_encrypted_bodies,
    is_pack_intact,
    list_pack_paths,
    publish_memories,
    read_folder_files,
    sync_until_converged,
)

from helix import FolderError
from helix.sync import packs, push
from helix.sync.packs import decode_pack, encode_format_prefix, encode_pack

TEXTS = "The launch is on the ninth", "Deploys go out on Tuesdays"


def test_truncated_pack_is_repaired_without_erased_body(device_a, device_b, folder):
    (erased_memory, _), pack = publish_memories(device_a, folder, *TEXTS)
    erased_bodies, event_count = (
        get_encrypted_bodies(device_a, erased_memory),
        len(decode_pack(pack.read_bytes()).frames),
    )
    pack.write_bytes(pack.read_bytes()[:-300])
    device_a.erase(erased_memory.id)
    device_a.sync()
    assert is_pack_intact(pack)
    assert len(decode_pack(pack.read_bytes()).frames) == event_count
    assert not find_files_with_bodies(folder, erased_bodies)
    sync_until_converged(device_a, device_b)
    assert get_memory_texts(device_b) == [TEXTS[1]]


def test_one_sync_scrubs_copies_temporary_files_and_damaged_packs(device_a, folder):
    (erased_memory, _), pack = publish_memories(device_a, folder, *TEXTS)
    erased_bodies, data = get_encrypted_bodies(device_a, erased_memory), pack.read_bytes()
    mid_body_offset = min(data.index(body) for body in erased_bodies) + 40
    for name, content in {
        f"{pack.stem} (conflicted copy).pack": data,
        "renamed.bak": data,
        f"{pack.name}.0a1b2c3d.tmp": data,
        f".syncthing.{pack.name}.tmp": data[:mid_body_offset],
        f"{pack.stem} 2.pack": data[:mid_body_offset],
        f"{pack.stem} 3.pack": bytes(200) + data[200:],
    }.items():
        (folder / name).write_bytes(content)
    device_a.erase(erased_memory.id)
    device_a.sync()
    assert not find_files_with_bodies(folder, erased_bodies)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
def test_copy_with_non_unicode_name_is_scrubbed(device_a, folder):
    (erased_memory, _), pack = publish_memories(device_a, folder, *TEXTS)
    erased_bodies = get_encrypted_bodies(device_a, erased_memory)
    shutil.copy(pack, folder / f"{pack.stem} (Ren\udce9's copy).pack")
    device_a.erase(erased_memory.id)
    device_a.sync()
    assert not find_files_with_bodies(folder, erased_bodies)


def test_damaged_pack_with_unknown_event_list_is_scrubbed(device_a, folder):
    (erased_memory, _), pack = publish_memories(device_a, folder, *TEXTS)
    erased_bodies = get_encrypted_bodies(device_a, erased_memory)
    [version] = get_log(device_a).get_events([bytes.fromhex(erased_memory.version)])
    flip_file_bit(pack, pack.read_bytes().index(version.raw) + 3)
    device_a.erase(erased_memory.id)
    device_a.sync(full=True)
    sync_until_converged(device_a)
    assert not find_files_with_bodies(folder, erased_bodies)
    assert all(map(is_pack_intact, list_pack_paths(folder)))
    assert device_a.status().folders[0].problems == {}


def test_restored_old_pack_is_scrubbed_again(device_a, device_b, folder):
    (erased_memory, _), pack = publish_memories(device_a, folder, *TEXTS)
    erased_bodies, unscrubbed_data = get_encrypted_bodies(device_a, erased_memory), pack.read_bytes()
    device_a.erase(erased_memory.id)
    sync_until_converged(device_a, device_b)
    pack.write_bytes(unscrubbed_data)
    assert device_b.sync().rewritten == 1
    assert not find_files_with_bodies(folder, erased_bodies)
    assert get_memory_texts(device_b) == [TEXTS[1]]


def strip_bodies(store, pack):
    frames = [frame._replace(body=None) for frame in decode_pack(pack.read_bytes()).frames]
    pack.write_bytes(encode_pack(get_log(store).store_id, frames))


def test_missing_body_is_restored_to_pack(device_a, folder):
    _, pack = publish_memories(device_a, folder, *TEXTS)
    original_data = pack.read_bytes()
    strip_bodies(device_a, pack)
    device_a.sync()
    assert pack.read_bytes() == original_data


def test_missing_bodies_over_pack_size_limit_are_published_separately(device_a, device_b, folder, monkeypatch):
    _, pack = publish_memories(device_a, folder, *TEXTS)
    strip_bodies(device_a, pack)
    monkeypatch.setattr(push, "MAX_PACK_BYTES", pack.stat().st_size)
    monkeypatch.setattr(packs, "TARGET_PACK_EVENT_COUNT", 2)
    sync_until_converged(device_a, device_b)
    assert len(get_memory_texts(device_b)) == 2


def test_any_device_republishes_deleted_pack(device_a, device_b, folder, join_device):
    _, pack = publish_memories(device_a, folder, *TEXTS)
    device_b.sync()
    pack.unlink()
    assert device_b.sync().published == 4
    assert len(get_memory_texts(join_device("c"))) == 2


def test_newer_format_pack_with_same_name_is_not_overwritten(device_a, device_b, folder):
    _, pack = publish_memories(device_a, folder, *TEXTS)
    pack.write_bytes(newer_data := encode_format_prefix(packs.PACK_MAGIC, 2))
    sync_until_converged(device_a, device_b)
    assert pack.read_bytes() == newer_data
    assert len(get_memory_texts(device_b)) == 2


def test_failed_writes_lose_nothing_and_do_not_block_other_files(device_a, device_b, folder):
    [first_memory], unwritable_pack = publish_memories(device_a, folder, TEXTS[0])
    [second_memory], _ = publish_memories(device_a, folder, TEXTS[1])
    erased_bodies = get_encrypted_bodies(device_a, first_memory) + get_encrypted_bodies(device_a, second_memory)
    device_a.link(instrumented_folder := InstrumentedFolder(folder))
    device_a.erase(first_memory.id, second_memory.id)
    device_a.remember("The cache expires after ten minutes")

    def assert_sync_fails(failing_name):
        """Sync while writes to the file `failing_name` fail, or to all files if it is None."""

        def fail_write(operation, name):
            if operation == "write" and failing_name in (None, name):
                raise OSError(errno.ENOSPC, "No space left on device")

        instrumented_folder.before_operation = fail_write
        with pytest.raises(FolderError, match="No space left"):
            device_a.sync()

    assert_sync_fails(None)
    assert "No space left" in device_a.status().folders[0].error
    assert_sync_fails(unwritable_pack.name)
    assert find_files_with_bodies(folder, erased_bodies) == [unwritable_pack.name]
    instrumented_folder.before_operation = lambda *_: None
    sync_until_converged(device_a, device_b)
    assert not find_files_with_bodies(folder, erased_bodies)
    assert get_memory_texts(device_b) == ["The cache expires after ten minutes"]


def test_revoked_device_does_not_remove_bodies_from_folder(device_a, device_b, folder):
    [memory], pack = publish_memories(device_a, folder, TEXTS[0])
    device_b.sync()
    device_b.erase(memory.id)
    device_a.revoke("b", device_a.recovery_key())
    for _ in range(3):
        device_b.sync()
        device_a.sync()
    assert "revoked" in device_b.sync().warnings[0]
    assert find_files_with_bodies(folder, get_encrypted_bodies(device_a, memory)) == [pack.name]


def test_idle_sync_only_lists_and_one_memory_requires_one_write(device_a, device_b, folder):
    publish_memories(device_a, folder, *TEXTS)
    device_a.link(instrumented_folder := InstrumentedFolder(folder))
    instrumented_folder.calls.clear()
    device_a.sync()
    assert instrumented_folder.calls == [("list", "")]
    _, pack = publish_memories(device_a, folder, "The cache expires after ten minutes")
    marker_check = ("read", "helix-folder.json")
    assert instrumented_folder.calls[1:] == [("list", ""), marker_check, ("write", pack.name), marker_check]


@pytest.mark.parametrize("content", [None, b"not a database" * 1000], ids=["deleted", "corrupt"])
def test_deleted_or_corrupt_sync_db_is_rebuilt(device_a, folder, clock, content):
    publish_memories(device_a, folder, *TEXTS)
    device_a.close()
    (device_a.home / "sync.db").unlink()
    if content:
        (device_a.home / "sync.db").write_bytes(content)
    expected_files = read_folder_files(folder)
    with open_store(device_a.home, clock) as reopened:
        sync_until_converged(reopened)
    assert read_folder_files(folder) == expected_files


def test_rolled_back_log_with_newer_sync_db_recovers_from_folder(device_a, folder, clock, tmp_path):
    device_a.close()
    shutil.copy(device_a.home / "log.db", tmp_path / "backup")
    with open_store(device_a.home, clock) as reopened:
        publish_memories(reopened, folder, *TEXTS)
    shutil.copy(tmp_path / "backup", device_a.home / "log.db")
    with open_store(device_a.home, clock) as restored:
        for number in range(3):
            restored.remember(f"Written after the restore, number {number}")
        sync_until_converged(restored)
        assert len(get_memory_texts(restored)) == 5
        assert restored.audit(folder).verify().ok
