"""Exports, and restoration from a .dna file."""

import json

import pytest
from devices import dump_decrypted_bodies, get_log, get_memory_texts
from stores import generate_api_key, open_store
from sync_folders import flip_file_bit, get_encrypted_bodies

from helix import Blocked, Damaged, InvalidInput, StorageError
from helix.audit import verify
from helix.replication import archives
from helix.storage.home import Home

DEPLOY_TEXT = "Deploys go out on Tuesdays"


def test_archive_restores_store_on_new_device(store, join_device, tmp_path):
    key = generate_api_key()
    memory = store.remember(f"Maria Lopez has the token {key}")
    store.summarize([memory.id, store.remember(DEPLOY_TEXT).id])
    file = store.export(tmp_path / "backup.DNA").path
    assert not any(word.encode() in file.read_bytes() for word in ("Maria", "Tuesdays", key))
    assert verify(file).ok
    restored = join_device("b", file)
    assert (restored.digest(), restored.folders()) == (store.digest(), [])
    assert restored.reveal(memory.id).startswith("Maria Lopez has the token ‹")

    restored.remember("Written on the new machine")
    assert store.import_archive(restored.export(file).path).added == 1
    assert store.digest() == restored.digest()


def test_archive_import_does_not_restore_erased_memory(store, join_device, tmp_path):
    memory = store.remember(DEPLOY_TEXT)
    store.summarize([memory.id])
    erased_bodies = get_encrypted_bodies(store, memory)
    old_archive = store.export(tmp_path / "old.dna").path
    store.erase(memory.id)
    assert store.import_archive(old_archive) == archives.ArchiveImportResult(0, 0, 0)
    assert "Tuesdays" not in dump_decrypted_bodies(store)
    new_archive = store.export(tmp_path / "new.dna").path
    assert not any(body in new_archive.read_bytes() for body in erased_bodies)
    restored = join_device("b", old_archive)
    restored.import_archive(new_archive)
    assert "Tuesdays" not in dump_decrypted_bodies(restored)


def test_archive_includes_erasure_concurrent_with_export(store, tmp_path, monkeypatch):
    memory = store.remember(DEPLOY_TEXT)
    erased_bodies, original_write = get_encrypted_bodies(store, memory), archives.write_archive

    def write_then_erase(*arguments):
        monkeypatch.setattr(archives, "write_archive", original_write)
        count = original_write(*arguments)
        store.erase(memory.id)
        return count

    monkeypatch.setattr(archives, "write_archive", write_then_erase)
    file = store.export(tmp_path / "backup.dna").path
    assert verify(file).ok
    assert not any(body in file.read_bytes() for body in erased_bodies)


def test_corrupt_foreign_or_missing_archive_changes_nothing(store, join_device, tmp_path):
    device_b = join_device("b", store.export(tmp_path / "backup.dna").path)
    store.remember(DEPLOY_TEXT)
    flip_file_bit(store.export(tmp_path / "backup.dna").path, -100)
    with open_store(tmp_path / "other") as other:
        other.export(tmp_path / "other.dna")
    initial_position = get_log(device_b).get_end_position()
    for error, file_name in ((Damaged, "backup.dna"), (InvalidInput, "other.dna"), (InvalidInput, "absent.dna")):
        with pytest.raises(error):
            device_b.import_archive(tmp_path / file_name)
    assert get_log(device_b).get_end_position() == initial_position
    with pytest.raises(Damaged):
        join_device("c", tmp_path / "backup.dna")
    assert not Home(tmp_path / "c").has_store()


def test_text_exports_are_masked_complete_and_importable(store, tmp_path):
    key = generate_api_key()
    first = store.remember(f"Maria Lopez has the token {key}", scope="project:shop", tags=["ops"], ttl="30d")
    store.pin(first.id)
    store.summarize([store.remember("# A heading\n```\nopen fence", origin="user").id])
    store.remember(DEPLOY_TEXT, audience=["board"])
    store.forget(store.remember("The office is closed").id)
    json_lines, markdown = (store.export(tmp_path / name) for name in ("all.jsonl", "all.md"))
    assert json_lines.count == markdown.count == 4
    for result in (json_lines, markdown):
        text = result.path.read_text(encoding="utf-8")
        assert first.text in text
        assert DEPLOY_TEXT in text
        assert not any(word in text for word in ("Maria", key, "office"))
    assert "\n> # A heading\n> ```\n" in text
    record = json.loads(json_lines.path.read_bytes().splitlines()[0])
    assert (record["id"], record["scope"], record["pinned"], record["ttl"]) == (first.id, first.scope, True, 2592000)

    store.import_files(json_lines.path)
    assert len(get_memory_texts(store)) == 3
    with open_store(tmp_path / "other") as other:
        assert other.import_files(json_lines.path).added == 3


def test_text_export_applies_export_boundary_policy(store, tmp_path):
    store.set_policy('[store]\nEMAIL = "off"\n[export]\nEMAIL = "redact"')
    assert "@" in store.remember("Write to ops@acme-shop.com").text
    assert "@" not in store.export(tmp_path / "all.md").path.read_text(encoding="utf-8")
    store.set_policy('[store]\nEMAIL = "off"\n[export]\nEMAIL = "block"')
    with pytest.raises(Blocked):
        store.export(tmp_path / "blocked.md")
    assert not list(tmp_path.glob("blocked*"))


def test_export_rejects_unknown_extension_and_missing_directory(store, tmp_path):
    with pytest.raises(InvalidInput, match="must end in"):
        store.export(tmp_path / "all.csv")
    with pytest.raises(StorageError):
        store.export(tmp_path / "absent" / "all.md")
