"""Reads and sync continue on a full disk and in a read-only home, and never serve erased or expired text."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from fakes import FAKE_MODELS
from processes import run_in_mount_namespace, run_in_subprocess
from stores import FakeClock, open_fake_store, run_helix

from helix import Helix, Note, NotFound, StorageError


def mount_small_disk(root):
    (disk := Path(root, "disk")).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=True)
    return disk


def fill_disk(disk, free_bytes):
    (filler := disk / "filler").write_bytes(b"0" * (shutil.disk_usage(disk).free - free_bytes))
    return filler


def mount_read_only(directory, target=None):
    subprocess.run(["mount", "--bind", "-o", "ro", directory, target or directory], check=True)


def add_notes(store):
    return store.remember_many(Note(f"note{index} " + "alpha beta " * 15) for index in range(1500))


def erase_on_nearly_full_disk(root):
    disk, folder = mount_small_disk(root), Path(root, "folder")
    with open_fake_store(disk / "home") as store:
        first = add_notes(store)[0]
        store.link(folder)
        peer = Helix.join(Path(root, "peer"), folder, store.recovery_key(), models=FAKE_MODELS)
    filler = fill_disk(disk, 1 << 20)
    with open_fake_store(disk / "home") as store:
        assert not store.erase(first.id).scrubbed
    with open_fake_store(disk / "home") as store:
        assert len(list(store.memories())) == 1499
        assert store.recall("note7", k=1)[0].text.startswith("note7 ")
        assert "MB free" in store.sync().warnings[0]
        peer.sync()
        assert len(list(peer.memories())) == 1499
        assert [member.pending_erasures for member in peer.devices()] == [1, 0]
    assert "MB free on the disk" in run_helix("--home", disk / "home", "status").stdout
    filler.unlink()
    with open_fake_store(disk / "home") as store:
        assert store.status().scrub is None
        store.sync()
    peer.sync()
    assert [member.pending_erasures for member in peer.devices()] == [0, 0]


def test_scrub_stays_pending_on_nearly_full_disk(tmp_path):
    run_in_mount_namespace(erase_on_nearly_full_disk, tmp_path)


def sync_without_space_to_pull(root):
    disk, folder = mount_small_disk(root), Path(root, "folder")
    with open_fake_store(disk / "home") as store:
        memory = store.remember("erase me")
        store.link(folder)
        with Helix.join(Path(root, "peer"), folder, store.recovery_key(), models=FAKE_MODELS) as peer:
            add_notes(peer)
            peer.sync()
    fill_disk(disk, 1 << 20)
    with open_fake_store(disk / "home") as store:
        store.erase(memory.id)
        with pytest.raises(StorageError, match="full"):
            store.sync()
        with store.audit(folder) as audit:
            assert audit.verify().destroyed == 2


def test_tombstone_is_published_when_pull_does_not_fit(tmp_path):
    run_in_mount_namespace(sync_without_space_to_pull, tmp_path)


def erase_with_varying_free_space(root):
    disk, template = mount_small_disk(root), Path(root, "template")
    with open_fake_store(template) as store:
        first = add_notes(store)[0]
    outcomes = set()
    for free_bytes in range(0, 400_000, 16_384):
        home = shutil.copytree(template, disk / "home")
        filler = fill_disk(disk, free_bytes)
        with open_fake_store(home) as store:
            try:
                assert not store.erase(first.id).scrubbed
                is_erased = True
            except StorageError as error:
                assert "space" in str(error)
                is_erased = False
            outcomes.add((is_erased, store._storage.index.db.in_memory))
        with open_fake_store(home) as store:
            assert len(list(store.memories())) == 1500 - is_erased
            assert (store.recall("note0", k=1)[0].id != first.id) == is_erased
            assert bool(store.status().scrub) == is_erased
        filler.unlink()
        with open_fake_store(home) as store:
            assert (store.status().scrub, store.status().memories["active"]) == (None, 1500 - is_erased)
        shutil.rmtree(home)
    assert outcomes >= {(False, False), (True, True), (True, False)}


def test_erasure_is_all_or_nothing_with_any_free_space(tmp_path):
    run_in_mount_namespace(erase_with_varying_free_space, tmp_path)


def scrub_despite_wrong_free_space(root):
    disk = mount_small_disk(root)
    with open_fake_store(disk / "home") as store:
        first = add_notes(store)[0]
    filler = fill_disk(disk, 1 << 20)
    get_usage = shutil.disk_usage
    shutil.disk_usage = lambda path: get_usage(path)._replace(free=1 << 40)  # as under a quota
    with open_fake_store(disk / "home") as store:
        assert not store.erase(first.id).scrubbed
        assert len(list(store.memories())) == 1499
        assert get_usage(disk).free > 1 << 18
        filler.unlink()
        store.remember("any write")
        assert (store.status().scrub, store._storage.index.db.in_memory) == (None, False)


def test_scrub_that_runs_out_of_space_is_retried(tmp_path):
    run_in_mount_namespace(scrub_despite_wrong_free_space, tmp_path)


def create_home(root, file_state):
    """Write a home with an erased memory and an expired one. `file_state` is how its files are left."""
    home = Path(root, "home")
    with open_fake_store(home, FakeClock(1_700_000_000)) as store:
        store.link(Path(root, "folder"))
        erased = store.remember("the erased cache")
    shutil.copy(home / "index.db", Path(root, "old-index.db"))
    store = open_fake_store(home, FakeClock(1_700_000_100))
    store.erase(erased.id)
    expired, current = store.remember("the expired cache", ttl="1d"), store.remember("the current cache")
    print(expired.id, store.summarize([expired.id, current.id]).id, flush=True)
    if file_state.startswith("killed"):
        os._exit(0)
    store.close()


def read_home(root, *hidden_ids):
    home = Path(root, "home")
    files_before = {path.name: (path.stat().st_mtime_ns, path.stat().st_mode) for path in home.iterdir()}
    with open_fake_store(home) as store:
        assert [memory.text for memory in store.memories()] == ["the current cache"]
        assert [hit.text for hit in store.recall("cache")] == ["the current cache"]
        assert "current" in store.context("the current cache") and "expired" not in store.context("the expired cache")
        for hidden_id in hidden_ids:
            with pytest.raises(NotFound):
                store.get(hidden_id)
        assert len(store.status().folders) == 1 and store.verify().ok
        assert store.export(Path(root, "export.jsonl")).count == 1
        for write in (lambda: store.remember("new"), store.sync):
            with pytest.raises(StorageError, match=r"(?i)read-only|permission"):
                write()
    assert "the current cache" in run_helix("--home", home, "list").stdout
    assert {path.name: (path.stat().st_mtime_ns, path.stat().st_mode) for path in home.iterdir()} == files_before


def read_from_read_only_mount(root, *hidden_ids):
    mount_read_only(Path(root, "home"))
    read_home(root, *hidden_ids)


def read_without_write_permission(root, *hidden_ids):
    subprocess.run(["chmod", "-R", "a-w", Path(root, "home")], check=True)
    try:
        run_in_subprocess(read_home, root, *hidden_ids, prefix=["setpriv", "--bounding-set=-dac_override"])
    finally:
        subprocess.run(["chmod", "-R", "u+w", Path(root, "home")], check=True)


@pytest.mark.parametrize("read", [read_from_read_only_mount, read_without_write_permission])
@pytest.mark.parametrize("file_state", ["closed", "killed", "killed, no shm", "old index", "damaged index", "log only"])
def test_read_only_home_is_readable(tmp_path, read, file_state):
    hidden_ids = run_in_subprocess(create_home, tmp_path, file_state).split()
    home = tmp_path / "home"
    for pattern in {"killed, no shm": ["*-shm"], "log only": ["index.db", "sync.db"]}.get(file_state, []):
        for path in home.glob(pattern):
            path.unlink()
    if file_state == "old index":
        shutil.copy(tmp_path / "old-index.db", home / "index.db")
    if file_state == "damaged index":
        (home / "index.db").write_bytes(b"x" * 16384)
    run_in_mount_namespace(read, tmp_path, *hidden_ids)


def erase_beside_read_only_mount(root):
    with open_fake_store(home := Path(root, "home")) as store:
        memory = store.remember("erased later")
    (mount_point := Path(root, "mounted")).mkdir()
    mount_read_only(home, mount_point)
    with open_fake_store(mount_point) as reader:
        assert reader.get(memory.id).text == "erased later"
        run_helix("--home", home, "erase", memory.id, "--yes")
        with pytest.raises(StorageError, match="open the store again"):
            reader.get(memory.id)


def test_read_only_handle_serves_nothing_erased_elsewhere(tmp_path):
    run_in_mount_namespace(erase_beside_read_only_mount, tmp_path)
