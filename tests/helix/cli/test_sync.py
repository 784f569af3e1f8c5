"""The sync, device and recovery key commands."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner
from stores import FakeClock, open_store, run_helix
from sync_folders import list_pack_paths, wait_until

from helix import FolderError, InvalidInput, KeyMissing
from helix.cli import helix as root_command
from helix.sync.folder import LocalFolder


def invoke_cli(home, *arguments, input=None):
    """Run a command in this process and assert that it succeeds. Exceptions propagate."""
    result = CliRunner().invoke(
        root_command, ["--home", str(home), *map(str, arguments)], input, catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result


def test_two_devices_from_link_to_revocation(store, tmp_path):
    first_home, second_home = store.home, tmp_path / "b"
    folder, key_file = tmp_path / "shared", tmp_path / "key.txt"
    store.remember("Deploys go out on Tuesdays")
    key = store.recovery_key()
    assert key not in invoke_cli(first_home, "link", folder).output
    assert "only on this device" in invoke_cli(first_home, "status").stdout
    assert not json.loads(invoke_cli(first_home, "link", folder, "--save-key", key_file, "--json").stdout)[
        "holds_recovery_key"
    ]
    assert key_file.read_text() == f"{key}\n"
    assert os.name == "nt" or key_file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(KeyMissing):
        store.recovery_key()

    notepad_text = f"\ufeffMy key:\r\n{key.lower()}\r\n"
    assert "with 1 memory" in invoke_cli(second_home, "join", folder, "--name", "laptop", input=notepad_text).stdout
    (folder / "notes\x1b[2J.txt" if os.name != "nt" else folder / "notes.txt").write_text("mine")
    synced = invoke_cli(first_home, "sync")
    assert ("received" in synced.stdout, "notes" in synced.stderr, "\x1b" in synced.output) == (True, True, False)
    assert invoke_cli(first_home, "sync").output == "Synced 1 folder: nothing new.\n"
    assert json.loads(invoke_cli(first_home, "devices", "--json").stdout)[1]["name"] == "laptop"

    assert (
        "can still read 1 memory"
        in invoke_cli(first_home, "devices", "revoke", "laptop", "--key-file", key_file).stdout
    )
    invoke_cli(second_home, "add", "The cache expires after ten minutes")
    assert "revoked" in invoke_cli(second_home, "sync").stderr
    invoke_cli(first_home, "sync")
    assert "helix devices adopt" in invoke_cli(first_home, "status").stdout
    assert "Adopted 1 memory" in invoke_cli(first_home, "devices", "adopt", "laptop", "--yes").stdout
    assert json.loads(invoke_cli(first_home, "status", "--json").stdout)["memories"] == {"active": 2}
    assert "has its keys" in invoke_cli(first_home, "recover", "--key-file", key_file).stdout
    invoke_cli(first_home, "unlink", folder)
    with pytest.raises(FolderError):
        invoke_cli(first_home, "sync", "--watch")


def test_typing_last_group_confirms_recovery_key(store, tmp_path, monkeypatch):
    monkeypatch.setattr("helix.cli.recovery_key.is_interactive", lambda: True)
    key = store.recovery_key()
    assert key in invoke_cli(store.home, "link", tmp_path / "shared", input="yes\n\n").stderr
    assert store.status().holds_recovery_key
    invoke_cli(store.home, "link", tmp_path / "shared", input=f"{key[-7:].lower()}\n")
    assert not store.status().holds_recovery_key
    assert key not in invoke_cli(tmp_path / "b", "join", tmp_path / "shared", input=f"{key}\n").output


def test_save_key_rejects_exposed_existing_or_unwritable_path(store, tmp_path):
    (tmp_path / "taken").write_text("another key")
    for file in (tmp_path / "shared" / "key", store.home / "key", tmp_path / "taken", tmp_path / "absent" / "key"):
        with pytest.raises(InvalidInput):
            invoke_cli(store.home, "link", tmp_path / "shared", "--save-key", file)
    assert store.status().holds_recovery_key


def test_import_restores_backup_into_new_home(store, tmp_path):
    store.remember("Deploys go out on Tuesdays")
    invoke_cli(store.home, "export", tmp_path / "all.dna", "--save-key", tmp_path / "key")
    with pytest.raises(InvalidInput, match="recovery key is needed"):
        invoke_cli(tmp_path / "b", "import", tmp_path / "all.dna")
    assert (
        "with 1 memory"
        in invoke_cli(tmp_path / "b", "import", tmp_path / "all.dna", "--key-file", tmp_path / "key").stdout
    )
    assert "0 added" in invoke_cli(tmp_path / "b", "import", tmp_path / "all.dna").stdout


def test_recovery_key_argument_is_not_echoed(store, tmp_path):
    store.link(tmp_path / "shared")
    key = store.recovery_key()
    for arguments in ([tmp_path / "shared", "--key-file", key], [tmp_path / "shared", key], [key]):
        result = run_helix("join", *arguments, check=False)
        assert (result.returncode, len(result.stderr.splitlines()), key[-15:] in result.stderr) == (1, 1, False)


@pytest.mark.skipif(os.name == "nt", reason="needs SIGTERM")
def test_watch_pushes_write_from_other_process_and_exits_on_sigterm(store, tmp_path):
    store.link(folder := tmp_path / "shared")
    command = [sys.executable, "-m", "helix", "--home", store.home, "sync", "--watch", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watcher:
        try:
            assert "Watching" in watcher.stderr.readline()
            store.remember("Deploys go out on Tuesdays")
            wait_until(lambda: len(list_pack_paths(folder)) == 2)
        finally:
            watcher.terminate()
        assert json.loads(watcher.stdout.readline())["published"] == 2
    assert watcher.returncode == 0


def test_devices_reports_last_activity_after_restore(tmp_path):
    with open_store(tmp_path / "lost", FakeClock(1_600_000_000.0)) as lost_device:
        lost_device.export(backup := tmp_path / "backup.dna")
        invoke_cli(tmp_path / "new", "join", backup, input=lost_device.recovery_key())
    assert "last active 2020-09-13" in invoke_cli(tmp_path / "new", "devices").stdout


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("dash", ["\u2013", " \u2014 ", "\u00a0", "\u00ad"])
def test_recovery_key_survives_editor_punctuation_and_encoding(store, tmp_path, dash, encoding):
    key = store.recovery_key().replace("-", dash)
    (file := tmp_path / "key.txt").write_text(f"Helix 1 key:\r\n\u201c{key}\u201d\r\n", encoding=encoding)
    assert "has its keys" in invoke_cli(store.home, "recover", "--key-file", file).stdout
    with pytest.raises(InvalidInput, match="a recovery key among them"):
        invoke_cli(store.home, "join", key)


@pytest.mark.parametrize("case", ["other-store", "file", "url", "parent-of-home", "read-only"])
def test_rejected_link_does_not_create_store(store, tmp_path, monkeypatch, case):
    home, shared, file = tmp_path / "new" / "home", tmp_path / "shared", tmp_path / "file"
    store.link(shared)
    file.write_text("mine")

    def raise_permission_error(*_):
        raise PermissionError(13, "Permission denied")

    locations = {"other-store": shared, "file": file, "url": "smb://nas/helix", "parent-of-home": home.parent}
    if case == "read-only":
        monkeypatch.setattr(LocalFolder, "write", raise_permission_error)
    with pytest.raises(FolderError):
        invoke_cli(home, "link", locations.get(case, tmp_path / "locked"))
    assert not home.parent.exists()


def test_rejected_import_and_allow_do_not_create_store(tmp_path):
    (picture := tmp_path / "picture.png").write_bytes(b"\x89PNG\0")
    for command in (("import", picture), ("policy", "allow", " ")):
        with pytest.raises(InvalidInput):
            invoke_cli(tmp_path / "home", *command)
    assert not (tmp_path / "home").exists()
