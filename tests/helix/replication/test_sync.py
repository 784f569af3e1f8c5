"""Linking and sync_future, including failures that users of other tools reported."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from devices import get_log, get_memory_texts
from stores import DAY_SECONDS, FakeClock, generate_api_key, open_store
from sync_folders import (
    InstrumentedFolder,
    find_files_with_bodies,
    get_encrypted_bodies,
    list_pack_paths,
    publish_memories,
    read_folder_files,
    sync_until_converged,
)

from helix import FolderError, Helix, InvalidInput, Note, NotFound
from helix.events.bodies import Content
from helix.events.store import writer as writer_module
from helix.events.store.log import RuntimeEnvironment
from helix.sync.timeout import TimeoutFolder

DEPLOY_TEXT, CACHE_TEXT = "Deploys go out on Tuesdays", "The cache expires after ten minutes"


def test_sync_shares_names_but_not_secrets_and_writes_no_plaintext(device_a, folder, join_device):
    key = generate_api_key()
    memory = device_a.remember(f"Maria Lopez moved billing to Postgres with the token {key}")
    device_a.sync()
    device_b = join_device("b")
    assert device_b.digest() == device_a.digest()
    assert device_b.recall("which database does billing use?")[0].id == memory.id
    assert "Maria Lopez" in device_b.reveal(memory.id)
    assert key not in device_b.reveal(memory.id)
    for directory in (folder, device_a.home, device_b.home):
        assert not any(
            word in data
            for data in read_folder_files(directory).values()
            for word in (b"Maria", b"Postgres", b"shared")
        )


def test_erasure_propagates_to_other_device_summary_and_folder(device_a, device_b, folder):
    facts = [device_a.remember(text) for text in ("The launch is on the ninth", DEPLOY_TEXT, CACHE_TEXT)]
    summary = device_a.summarize(fact.id for fact in facts)
    erased_bodies = get_encrypted_bodies(device_a, facts[0]) + get_encrypted_bodies(device_a, summary)
    sync_until_converged(device_a, device_b)
    device_b.erase(facts[0].id)
    device_b.sync()
    assert not find_files_with_bodies(folder, erased_bodies)
    assert [device.pending_erasures for device in device_b.devices()] == [1, 0]
    sync_until_converged(device_a, device_b)
    assert [device.pending_erasures for device in device_b.devices()] == [0, 0]
    assert [word in device_a.get(summary.id).text for word in ("ninth", "Tuesdays", "cache")] == [False, True, True]


def test_erase_forget_and_expiry_all_sync(device_a, device_b, clock):
    """Cover the failure reported in engram issue 1288."""
    erased, forgotten = device_a.remember(DEPLOY_TEXT), device_a.remember(CACHE_TEXT)
    expiring = device_a.remember("The office is closed today", ttl="1d")
    sync_until_converged(device_a, device_b)
    device_b.erase(erased.id)
    device_b.forget(forgotten.id)
    clock.advance(2)
    sync_until_converged(device_a, device_b)
    assert get_memory_texts(device_a) == get_memory_texts(device_b) == []
    clock.advance(8)
    sync_until_converged(device_a, device_b)
    for memory in (erased, forgotten, expiring):
        with pytest.raises(NotFound, match="erased"):
            device_a.get(memory.id)


def test_backdated_memory_syncs(device_a, device_b, clock):
    """Cover the failure reported in engram issue 615."""
    clock.advance(-400)
    device_a.remember(DEPLOY_TEXT, at="1999-01-01")
    sync_until_converged(device_a, device_b)
    assert get_memory_texts(device_b) == [DEPLOY_TEXT]


def test_sync_writes_nothing_after_convergence(device_a, device_b, folder):
    """Cover the failure reported in engram issue 773."""
    device_a.erase(device_a.remember(DEPLOY_TEXT).id)
    device_b.summarize([device_b.remember(CACHE_TEXT).id])
    sync_until_converged(device_a, device_b)

    def read_state():
        return {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())}, get_log(
            device_a
        ).get_end_position()

    initial_state = read_state()
    sync_until_converged(device_a, device_b)
    assert read_state() == initial_state


def test_missing_source_does_not_block_other_events(device_a, device_b, folder):
    """Cover the failure reported in engram issue 701."""
    [source], pack = publish_memories(device_a, folder, DEPLOY_TEXT)
    device_a.summarize([source.id])
    publish_memories(device_a, folder, CACHE_TEXT)
    pack.unlink()
    device_b.sync()
    assert get_memory_texts(device_b) == [CACHE_TEXT]
    assert (device_b.status().waiting, device_b.status().missing_events) == (1, 1)
    assert device_b.status().forks == ()
    sync_until_converged(device_a, device_b)
    assert len(get_memory_texts(device_b)) == 3


def test_import_on_second_device_neither_duplicates_nor_restores(device_a, device_b):
    """Cover the failure reported in engram issue 531."""
    notes = [Note(DEPLOY_TEXT, identity="one"), Note(CACHE_TEXT, identity="two")]
    device_a.erase(device_a.remember_many(notes)[0].id)
    device_b.remember_many(notes)
    sync_until_converged(device_a, device_b)
    assert get_memory_texts(device_b) == [CACHE_TEXT]


@pytest.mark.parametrize("unmounted", [True, False])
def test_empty_or_unmounted_folder_deletes_nothing_and_link_refills_it(device_a, folder, join_device, unmounted):
    """Cover the failure reported in joplin issue 961."""
    publish_memories(device_a, folder, DEPLOY_TEXT)
    shutil.rmtree(folder)
    if not unmounted:
        folder.mkdir()
    with pytest.raises(FolderError, match="mount it"):
        device_a.sync()
    assert device_a.try_sync().failed
    assert not folder.exists() if unmounted else read_folder_files(folder) == {}
    assert get_memory_texts(device_a) == [DEPLOY_TEXT]
    device_a.link(folder)
    assert get_memory_texts(join_device("c")) == [DEPLOY_TEXT]


def test_outdated_device_does_not_restore_erased_memory(device_a, device_b, folder, join_device):
    """Cover the failure reported in syncthing issue 1075."""
    [memory], _ = publish_memories(device_a, folder, DEPLOY_TEXT)
    erased_bodies = get_encrypted_bodies(device_a, memory)
    device_b.sync()
    device_a.erase(memory.id)
    device_a.sync()
    shutil.rmtree(folder)
    device_b.link(folder)
    sync_until_converged(device_a, device_b)
    assert get_memory_texts(device_b) == get_memory_texts(join_device("c")) == []
    assert not find_files_with_bodies(folder, erased_bodies)


def test_restored_backup_that_writes_before_sync_loses_nothing(device_a, device_b, folder, clock, tmp_path):
    """Cover the failure reported in manyverse issue 111."""
    device_a.close()
    shutil.copytree(device_a.home, tmp_path / "backup")
    with open_store(device_a.home, clock) as original:
        publish_memories(original, folder, DEPLOY_TEXT)
    with open_store(tmp_path / "backup", clock) as restored:
        restored.remember(CACHE_TEXT)
        sync_until_converged(restored, device_b)
    assert get_memory_texts(device_b) == [DEPLOY_TEXT, CACHE_TEXT]
    assert device_b.status().forks == (device_a.device,)


@pytest.mark.parametrize("years", [-30, 30])
def test_clock_skew_does_not_affect_edit_order(device_a, join_device, clock, years):
    """Cover the failure reported in actual issue 3786."""
    skewed = join_device("wrong", environment=RuntimeEnvironment(FakeClock(clock.now + years * 365 * DAY_SECONDS)))
    memory = skewed.remember(DEPLOY_TEXT)
    sync_until_converged(device_a, skewed)
    device_a.edit(memory.id, "Deploys go out on Mondays")
    sync_until_converged(device_a, skewed)
    skewed.edit(memory.id, "Deploys go out on Fridays")
    sync_until_converged(device_a, skewed)
    assert get_memory_texts(device_a) == ["Deploys go out on Fridays"]


def test_file_read_timeout_does_not_block_other_files(device_a, device_b, folder):
    """Cover the failure reported in qmd issue 252."""
    _, pack = publish_memories(device_a, folder, DEPLOY_TEXT)
    publish_memories(device_a, folder, CACHE_TEXT)
    release = threading.Event()
    instrumented_folder = InstrumentedFolder(folder, lambda _, name: name == pack.name and release.wait(60))
    try:
        [problem] = device_b.link(TimeoutFolder(instrumented_folder, 0.5)).problems
        device_b.sync()
        assert (problem.file, get_memory_texts(device_b)) == (pack.name, [CACHE_TEXT])
        assert instrumented_folder.calls.count(("read", pack.name)) == 1
    finally:
        release.set()
    sync_until_converged(device_a, device_b)
    assert len(get_memory_texts(device_b)) == 2


def test_undecryptable_body_does_not_block_other_events(device_a, device_b, monkeypatch):
    """Cover the failure reported in atuin issue 1199."""
    original_encrypt = writer_module.encrypt_body
    with monkeypatch.context() as patch, writer_module.open_event_writer(get_log(device_a)) as writer:
        patch.setattr(
            writer_module, "encrypt_body", lambda body, _, random: original_encrypt(body, os.urandom(32), random)
        )
        writer.add_event("ingest", body=Content(DEPLOY_TEXT), memories=[os.urandom(16)])
    device_a.remember(CACHE_TEXT)
    sync_until_converged(device_a, device_b)
    assert get_memory_texts(device_b) == [CACHE_TEXT]
    assert device_b.status().unopenable == 1


@pytest.mark.parametrize("blocked_operation", ["list", "read", "write"])
def test_blocked_sync_does_not_block_reads_or_writes(device_a, device_b, folder, blocked_operation):
    publish_memories(device_b, folder, DEPLOY_TEXT)
    entered, release = threading.Event(), threading.Event()
    device_a._storage.links.cache_folder(
        InstrumentedFolder(
            folder, lambda operation, _: operation == blocked_operation and (entered.set(), release.wait(60))
        )
    )
    device_a.remember(CACHE_TEXT)
    with ThreadPoolExecutor(1) as pool:
        sync_future = pool.submit(device_a.sync)
        try:
            assert entered.wait(30)
            device_a.erase(device_a.remember("The office is closed today").id)
            assert device_a.recall("cache")[0].text == CACHE_TEXT
            assert device_a.status().folders
            assert not sync_future.done()
        finally:
            release.set()
        sync_future.result()


def test_device_relays_between_folders_and_skips_unavailable_folder(device_a, device_b, folder, join_device, tmp_path):
    usb_folder = tmp_path / "stick"
    device_b.link(usb_folder)
    c = join_device("c", usb_folder)
    memory = c.remember(DEPLOY_TEXT)
    erased_bodies = get_encrypted_bodies(c, memory)
    sync_until_converged(device_a, device_b, c)
    assert get_memory_texts(device_a) == [DEPLOY_TEXT]

    usb_folder.rename(tmp_path / "away")
    device_a.erase(memory.id)
    device_a.sync()
    report = device_b.sync()
    assert (report.folders, list(report.failed), get_memory_texts(device_b)) == ([str(folder)], [str(usb_folder)], [])
    (tmp_path / "away").rename(usb_folder)
    sync_until_converged(device_a, device_b, c)
    assert (
        find_files_with_bodies(usb_folder, erased_bodies)
        == find_files_with_bodies(folder, erased_bodies)
        == get_memory_texts(c)
        == []
    )

    device_b.unlink(usb_folder)
    assert device_b.folders() == [str(folder)]
    with pytest.raises(FolderError, match="not linked"):
        device_b.unlink(usb_folder)


def test_folder_of_another_store_is_rejected_with_or_without_marker(device_a, folder, tmp_path):
    with open_store(tmp_path / "other") as other:
        for _ in range(2):
            initial_files = read_folder_files(folder)
            with pytest.raises(FolderError, match="another store"):
                other.link(folder)
            assert (other.folders(), read_folder_files(folder)) == ([], initial_files)
            (folder / "helix-folder.json").unlink(missing_ok=True)
        shutil.rmtree(folder)
        other.link(folder)
    initial_files = read_folder_files(folder)
    with pytest.raises(FolderError, match="another store"):
        device_a.sync()
    assert read_folder_files(folder) == initial_files


def test_renamed_marker_is_accepted_and_link_repairs_corrupt_marker(device_a, folder):
    marker = (folder / "helix-folder.json").rename(folder / "helix-folder (conflicted copy).json")
    assert not device_a.sync().problems
    marker.write_text("{")
    with pytest.raises(FolderError, match="damaged"):
        device_a.sync()
    device_a.link(folder)
    marker.write_bytes(b"")
    (folder / "helix-folder.json").write_bytes(msgspec.json.encode({"format": 2}))
    with pytest.raises(FolderError, match="upgrade Helix"):
        device_a.sync()


def test_link_rejects_home_and_regular_file(store, tmp_path):
    (tmp_path / "file").write_text("")
    for location in (store.home, tmp_path / "file"):
        with pytest.raises(FolderError):
            store.link(location)
    with pytest.raises(FolderError, match="no folder is linked"):
        store.sync()
    assert not list_pack_paths(store.home)


def test_open_rejects_home_inside_shared_folder(store, tmp_path):
    store.link(folder := tmp_path / "shared")
    initial_files = set(folder.iterdir())
    for home in (folder, folder / "second"):
        with pytest.raises(InvalidInput, match="shared folder"):
            Helix.open(home)
    assert set(folder.iterdir()) == initial_files
