"""Compaction: merging small packs, and deleting redundant and damaged ones."""

import os
import shutil

from devices import get_all_events, get_log, get_memory_texts
from sync_folders import (
    InstrumentedFolder,
    is_pack_intact,
    list_pack_paths,
    publish_memories,
    read_folder_files,
    sync_until_converged,
)

from helix.events.store.writer import open_event_writer
from helix.sync.packs import decode_pack


def read_event_ids(folder):
    return {frame.id for pack in list_pack_paths(folder) for frame in decode_pack(pack.read_bytes()).frames}


def test_conflict_copies_are_deleted_without_ever_losing_an_event(device_a, device_b, folder):
    _, pack = publish_memories(device_a, folder, "Deploys go out on Tuesdays")
    sync_until_converged(device_a, device_b)
    expected_files, expected_ids = read_folder_files(folder), read_event_ids(folder)
    for number in range(50):
        name_format = ("{} (conflicted copy {}).pack", "{}.sync-conflict-2025-{}.pack", "{} {}.pack")[number % 3]
        shutil.copy(pack, folder / name_format.format(pack.stem, number))

    def assert_all_events_present(operation, name):
        assert read_event_ids(folder) == expected_ids

    for store in (device_a, device_b):
        store.link(InstrumentedFolder(folder, assert_all_events_present))
    assert len(read_folder_files(folder)) == len(expected_files) + 50  # the first observation deletes nothing
    sync_until_converged(device_a, device_b)
    assert read_folder_files(folder) == expected_files


def test_redundant_copy_is_retained_when_original_pack_is_deleted(device_a, folder):
    _, pack = publish_memories(device_a, folder, "Deploys go out on Tuesdays")
    copy = shutil.copy(pack, folder / f"{pack.stem} 2.pack")
    device_a.sync()
    device_a.sync()
    pack.unlink()
    sync_until_converged(device_a)
    assert copy.exists()
    assert not pack.exists()


def test_small_packs_from_two_devices_are_merged_without_loss(device_a, device_b, folder, join_device):
    device_a.remember("Deploys go out on Tuesdays")
    for number in range(300):
        store = (device_a, device_b, device_a)[number % 3]
        with open_event_writer(get_log(store)) as writer:
            writer.add_event("future")
        store.sync()
        assert len(list_pack_paths(folder)) < 60
    sync_until_converged(device_a, device_b)
    assert len(list_pack_paths(folder)) < 32
    assert read_event_ids(folder) == {event.id for event in get_all_events(device_a)}
    assert get_memory_texts(join_device("c")) == ["Deploys go out on Tuesdays"]


def test_damaged_pack_is_replaced_by_its_intact_events_after_grace_period(device_a, device_b, folder, clock):
    _, pack = publish_memories(device_a, folder, "Deploys go out on Tuesdays", "The cache expires after ten minutes")
    pack.write_bytes(pack.read_bytes()[:-500])
    (folder / f"{pack.name}.0a1b2c3d.tmp").write_bytes(os.urandom(100))
    (folder / "notes.txt").write_text("mine")
    intact_ids = read_event_ids(folder)
    sync_until_converged(device_b)
    assert pack.exists()
    clock.advance(1)
    sync_until_converged(device_b)
    assert {path.name for path in folder.iterdir() if not is_pack_intact(path)} == {"helix-folder.json", "notes.txt"}
    assert read_event_ids(folder) >= intact_ids
    sync_until_converged(device_a, device_b)
    assert len(get_memory_texts(device_b)) == 2
