"""`doctor`, and recovery from damaged databases."""

import json
import os
import random
import shutil

import pytest
from devices import get_memory_texts
from stores import generate_api_key, open_fake_store, run_helix

from helix import Damaged, Helix, KeyMissing, Note, UpgradeNeeded
from helix.events.crypto.keystore import get_key_file_path
from helix.storage.home import Home

PAGE_SIZE_BYTES = 8192


@pytest.fixture
def synced_home(tmp_path):
    """Return the path and the digest of a closed home with 300 memories and a secret, all linked to a folder."""
    with Helix.open(tmp_path / "home") as store:
        store.remember_many(Note(f"service number {number} is healthy") for number in range(300))
        store.remember(f"the token is {generate_api_key(1)}")
        store.link(tmp_path / "folder")
        return store.home, store.digest()


def corrupt_pages(path, *pages):
    """Overwrite 500 bytes in each of `pages` of the database at `path`."""
    with path.open("r+b") as file:
        for page in pages:
            file.seek(page * PAGE_SIZE_BYTES + 100)
            file.write(random.Random(page).randbytes(500))


def get_findings(home, *folders):
    return [(check.name, check.verdict, check.detail) for check in Helix.doctor(home, folders)]


def get_failures(home):
    return {name: detail for name, verdict, detail in get_findings(home) if verdict == "failed"}


@pytest.mark.parametrize("call", ["recall", "remember", "pin", "erase", "import", "export", "status", "guard"])
def test_call_succeeds_whichever_index_page_is_corrupt(tmp_path, call):
    template, home, document = tmp_path / "template", tmp_path / "home", tmp_path / "notes.md"
    document.write_text("# Deploys\n\nDeploys run on Fridays.\n")
    with open_fake_store(template) as store:
        memory_ids = [store.remember(text).id for text in ("the cache is Redis", "the queue is Kafka")]
        store.summarize(memory_ids)
    is_result_correct = {
        "recall": lambda store: any("Redis" in memory.text for memory in store.recall("cache")),
        "remember": lambda store: store.remember("the proxy is nginx").status == "active",
        "pin": lambda store: store.pin(memory_ids[0]).pinned,
        "erase": lambda store: store.erase(memory_ids[0]) and "the cache is Redis" not in get_memory_texts(store),
        "import": lambda store: store.import_files(iter([document])).files == 1 and len(get_memory_texts(store)) == 4,
        "export": lambda store: store.export(home / "export.md").count == 3,
        "status": lambda store: sum(store.status().memories.values()) == 3,
        "guard": lambda store: store.guard("tools").mask("the cache is full") == "the cache is full",
    }[call]
    for page in range((template / "index.db").stat().st_size // PAGE_SIZE_BYTES):
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(template, home)
        corrupt_pages(home / "index.db", page)
        with open_fake_store(home) as store:
            assert is_result_correct(store), page


@pytest.mark.parametrize("damage", ["deleted", "first page", "every other page", "emptied"])
def test_damaged_index_is_rebuilt_automatically(synced_home, damage):
    home, digest = synced_home
    index_file = home / "index.db"
    if damage == "deleted":
        index_file.unlink()
    elif damage == "emptied":
        index_file.write_bytes(b"")
    else:
        corrupt_pages(
            index_file, *([0] if damage == "first page" else range(1, index_file.stat().st_size // PAGE_SIZE_BYTES, 2))
        )
    with Helix.open(home) as store:
        assert "number 17 " in store.recall("service number 17", k=1)[0].text
        store.remember("written after the damage")
        assert len(get_memory_texts(store)) == 302
        store.erase(store.recall("written after the damage", k=1)[0].id)
        assert store.digest() != digest


def test_open_store_detects_index_replaced_by_another_process(store):
    memory = store.remember("the cache holds zebras")
    assert store.recall("zebras")
    run_helix("--home", store.home, "rebuild")
    run_helix("--home", store.home, "erase", "--yes", memory.id)
    assert store.recall("zebras") == []


@pytest.mark.parametrize("damage", ["deleted", "first page", "some pages"])
def test_doctor_repairs_damaged_log_from_folder(synced_home, damage):
    home, digest = synced_home
    log_file = home / "log.db"
    if damage == "deleted":
        log_file.unlink()
    else:
        corrupt_pages(log_file, *([0] if damage == "first page" else [30, 31, 45]))
    damaged_bytes = log_file.read_bytes() if log_file.exists() else None
    with pytest.raises(Damaged, match="helix doctor"), Helix.open(home) as store:
        store.rebuild()
    assert ("log", "mended") in [finding[:2] for finding in get_findings(home)]
    assert not get_failures(home)
    with Helix.open(home) as store:
        assert (store.digest(), store.verify().ok) == (digest, True)
        secret = store.recall("token", k=1)[0]
        assert (generate_api_key(1) in store.reveal(secret.id)) == (damage == "some pages")
        assert damaged_bytes is None or (home / "log.damaged.db").read_bytes() == damaged_bytes
        store.erase(secret.id)
        assert not (home / "log.damaged.db").exists()
        assert store.sync().published


def test_doctor_lists_unsynced_memory_as_lost(synced_home):
    home, _ = synced_home
    with Helix.open(home) as store:
        unsynced = store.remember("only here")
    corrupt_pages(home / "log.db", 0)
    assert any(unsynced.id[:8] in detail for _, _, detail in get_findings(home))


def test_doctor_leaves_unrepairable_log_unchanged(synced_home, tmp_path):
    home, digest = synced_home
    corrupt_pages(home / "log.db", 0)
    damaged_bytes = (home / "log.db").read_bytes()
    (tmp_path / "folder").rename(tmp_path / "moved")
    assert "--from FOLDER" in get_failures(home)["log"]
    assert (home / "log.db").read_bytes() == damaged_bytes
    assert run_helix("--home", home, "doctor", "--from", tmp_path / "moved", check=False).stdout.count("mended") == 1
    with Helix.open(home) as store:
        assert store.digest() == digest


def test_doctor_rejects_home_inside_synced_directory(tmp_path):
    (tmp_path / "sync" / ".stfolder").mkdir(parents=True)
    assert "Syncthing" in get_failures(tmp_path / "sync" / "helix")["home"]
    assert run_helix("--home", tmp_path / "Dropbox" / "helix", "doctor", "--json", check=False).returncode == 1
    assert not get_failures(tmp_path / "elsewhere")
    assert not (tmp_path / "elsewhere").exists()


def test_doctor_reports_missing_folder_key_permissions_and_missing_key(synced_home, tmp_path):
    home, _ = synced_home
    key_file = get_key_file_path(Home(home).read_identity().device.hex())
    (tmp_path / "folder").rename(tmp_path / "moved")
    key_file.chmod(0o644)
    assert get_failures(home).keys() == ({"folder"} if os.name == "nt" else {"folder", "permissions"})
    key_file.unlink()
    assert "helix recover" in get_failures(home)["keys"]
    with pytest.raises(KeyMissing):
        Helix.open(home)


@pytest.mark.parametrize("file_name", ["home.json", "log.db"])
def test_newer_format_is_rejected_without_modification(synced_home, file_name):
    home, _ = synced_home
    if file_name == "home.json":
        (home / file_name).write_text(json.dumps({"format": 2, "anything": "else"}))
    else:
        with Helix.open(home) as store, store._storage.log.db.write_transaction() as connection:
            connection.pragma("user_version", 2)
    initial_files = {path.name: path.read_bytes() for path in home.iterdir()}
    with pytest.raises(UpgradeNeeded, match="upgrade Helix"):
        Helix.open(home)
    assert "upgrade Helix" in "".join(get_failures(home).values())
    assert {path.name: path.read_bytes() for path in home.iterdir()} == initial_files
