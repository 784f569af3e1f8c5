"""Continuous sync with `Helix.watching`."""

import shutil

from devices import get_memory_texts
from stores import open_store
from sync_folders import find_files_with_bodies, get_encrypted_bodies, wait_until

# Long enough that no periodic scan repeats during a test.
LONG_INTERVAL_SECONDS = 3600


def test_writes_and_erasures_sync_without_periodic_scan(device_a, device_b, folder, clock):
    with (
        device_a.watching(interval=LONG_INTERVAL_SECONDS),
        device_b.watching(interval=LONG_INTERVAL_SECONDS),
        open_store(device_a.home, clock) as other_process,
    ):
        for count in range(1, 4):
            memory = other_process.remember(f"Fact number {count}")
            wait_until(lambda count=count: len(get_memory_texts(device_b)) == count)
        erased_bodies = get_encrypted_bodies(device_b, memory)
        device_b.erase(memory.id)
        wait_until(lambda: not any(device.pending_erasures for device in device_b.devices()))
    assert len(get_memory_texts(device_a)) == 2
    assert not find_files_with_bodies(folder, erased_bodies)


def test_periodic_scan_detects_changes_without_notifications(device_a, device_b, monkeypatch):
    monkeypatch.setattr("helix.sync.watcher.DirectoryWatcher._watch_directory", lambda *_: None)
    reports = []
    with device_b.watching(interval=0.1, listener=reports.append):
        wait_until(lambda: len(reports) > 2)
        device_a.remember("Deploys go out on Tuesdays")
        device_a.sync()
        wait_until(lambda: get_memory_texts(device_b))


def test_watcher_includes_later_link_and_recovers_from_unmounted_folder(store, folder, join_device, tmp_path):
    reports = []
    with store.watching(interval=0.2, listener=reports.append):
        store.link(folder)
        device_b = join_device("b")
        shutil.move(folder, tmp_path / "away")
        store.remember("Deploys go out on Tuesdays")
        wait_until(lambda: any(report.failed for report in reports))
        shutil.move(tmp_path / "away", folder)
        wait_until(lambda: device_b.sync() and get_memory_texts(device_b))
