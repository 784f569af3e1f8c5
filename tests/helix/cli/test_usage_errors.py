"""A new user's mistakes, which must not lose or leak data."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from stores import open_store, run_helix

from helix import FolderError, Helix, InvalidInput
from helix.config.routes import add_route


def test_home_inside_shared_folder_is_rejected(store, tmp_path):
    with pytest.raises(FolderError, match="home"):
        store.link(store.home.parent)
    store.link(shared := tmp_path / "shared")
    original_paths = sorted(shared.iterdir())
    for home in (shared, shared / "home"):
        with pytest.raises(FolderError, match="home"):
            Helix.join(home, shared, store.recovery_key())
    assert (sorted(shared.iterdir()), store.folders()) == (original_paths, [str(shared)])


@pytest.mark.parametrize("name", ["notes.md", "notes.jsonl", "notes.dna"])
def test_export_overwrites_only_previous_export(store, tmp_path, name):
    store.remember("The cache is Redis")
    (file := tmp_path / name).write_text("My own notes")
    with pytest.raises(InvalidInput, match="exists"):
        store.export(file)
    assert file.read_text() == "My own notes"
    file.unlink()
    assert store.export(file) == store.export(file)


def test_export_rejects_other_stores_backup_and_shared_folder(store, tmp_path):
    with open_store(tmp_path / "other") as other:
        backup = other.export(tmp_path / "backup.dna").path
    with pytest.raises(InvalidInput, match="exists"):
        store.export(backup)
    store.link(tmp_path / "shared")
    with pytest.raises(InvalidInput, match="shared folder"):
        store.export(tmp_path / "shared" / "all.md")


def test_api_accepts_lists_and_paths(store):
    first, second, third = (store.remember(f"Fact {index}", source=Path(f"{index}.md")).id for index in range(3))
    assert store.forget([first, second]) == [first, second]
    assert store.erase([first], second).erased == (first, second)
    assert store.erase_source(Path("2.md")).erased == (third,)


def test_invalid_arguments_print_one_line_and_change_nothing(tmp_path):
    with open_store(os.environ["HELIX_HOME"]) as store:
        pending_id = store.remember("The cache is Redis").id
        store.forget(pending_id, origin="agent")
    (user_file := tmp_path / "own.txt").write_text("My own notes")
    for arguments in (
        ("--home", str(tmp_path / "mistyped"), "erase", "--subject", "Maria Lopez", "--yes"),
        ("erase", "--scope", "mistyped", "--yes", "--certificate", str(tmp_path / "proof.txt")),
        ("review", "reject", pending_id, "mistyped"),
        ("audit", "verify", "~mistyped/shared"),
        ("audit", "report", "-o", "."),
        ("audit", "checkpoint", "-o", str(user_file)),
    ):
        result = run_helix(*arguments, check=False)
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert pending_id in run_helix("review", "--json").stdout
    assert not (tmp_path / "mistyped").exists()


def test_purge_lists_commands_for_other_devices_and_homes(store, tmp_path):
    store.link(tmp_path / "shared")
    Helix.join(os.environ["HELIX_HOME"], tmp_path / "shared", store.recovery_key()).close()
    add_route(tmp_path, store.home)
    output = run_helix("secrets", "purge", input="tulip7-marmot").stdout
    assert f"({store.device}): helix secrets purge" in output
    assert f"helix --home {store.home} secrets purge" in output
    assert "no secret was given" in run_helix("secrets", "purge", input="", check=False).stderr


def test_invalid_key_file_is_rejected_before_link_or_export(tmp_path):
    (work_directory := tmp_path / "work").mkdir()
    (user_file := work_directory / "own.txt").write_text("My own notes")
    shared, backup = work_directory / "shared", work_directory / "backup.dna"
    with open_store(os.environ["HELIX_HOME"]) as store:
        for arguments in (
            ("link", shared, "--save-key", user_file),
            ("link", shared, "--save-key", shared / "key.txt"),
            ("link", work_directory, "--save-key", work_directory / "key.txt"),
            ("link", shared, "--save-key", work_directory / "missing" / "key.txt"),
            ("--home", work_directory / "new", "link", shared, "--save-key", user_file),
            ("--home", work_directory / "new", "add", "A fact", "--ttl", "soon"),
            ("export", backup, "--save-key", user_file),
            ("export", backup, "--save-key", backup),
            ("export", backup, "--save-key", store.home / "key.txt"),
            ("export", work_directory / "all.md", "--save-key", work_directory / "key.txt"),
        ):
            result = run_helix(*arguments, check=False)
            assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
            assert (list(work_directory.iterdir()), store.folders()) == ([user_file], [])
    for _ in range(2):  # once the key is saved, the same command succeeds although the file exists
        run_helix("link", shared, "--save-key", work_directory / "key.txt")


@pytest.mark.parametrize(
    "command",
    ["recall cache", "list", "context", "about Redis", "review", "secrets", "status", "rescan", "consolidate"],
)
def test_missing_store_returns_empty_result(store, tmp_path, command):
    result = run_helix("--home", tmp_path / "mistyped", *command.split(), "--json")
    assert f"no store in {tmp_path / 'mistyped'}" in result.stderr
    assert not (tmp_path / "mistyped").exists()
    actual = json.loads(result.stdout)
    expected = json.loads(run_helix("--home", store.home, *command.split(), "--json").stdout)
    assert actual.items() >= {"store": None, "memories": {}}.items() if command == "status" else actual == expected


@pytest.mark.parametrize(
    "command", ["show ab", "history ab", "reveal ab", "pin ab", "edit ab text", "review approve ab"]
)
def test_id_lookup_reports_missing_store(tmp_path, command):
    result = run_helix("--home", tmp_path / "mistyped", *command.split(), check=False)
    assert (result.returncode, "no store in" in result.stderr, (tmp_path / "mistyped").exists()) == (1, True, False)


def test_text_with_leading_dash_is_not_echoed():
    message = run_helix("add", "--- quokka notes", check=False).stderr
    assert "Put -- before" in message
    assert "quokka" not in message


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_disk_on_stdout_prints_one_line_error():
    open_store(os.environ["HELIX_HOME"]).close()
    with Path("/dev/full").open("w") as full_device:
        command = [sys.executable, "-m", "helix", "list", "--json"]
        result = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True, check=False)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
