"""No operation may open a database of an open home as input, because closing it would release SQLite's locks."""

import os
import sys
from contextlib import suppress

import pytest
from processes import run_in_subprocess
from stores import open_fake_store

from helix import Helix, HelixError, Note, Policy

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="only POSIX locks are released this way")


def write_from_other_process(home):
    with open_fake_store(home) as store:
        store.remember("from the other process")


def erase_from_other_process(home):
    with open_fake_store(home) as store:
        store.erase(next(store.memories()).id)


def print_lock_states(*paths):
    import fcntl

    for path in paths:
        try:
            fcntl.lockf(os.open(path, os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
            print("free")
        except OSError:
            print("locked")


@pytest.mark.parametrize(
    ("concurrent_command", "count_change"), [(write_from_other_process, 1), (erase_from_other_process, -1)]
)
def test_import_of_directory_containing_home_loses_no_write(tmp_path, concurrent_command, count_change):
    home = tmp_path / ".helix"
    (tmp_path / "notes").mkdir()
    for file_index in range(4):
        sections = (f"# part {file_index} {index}\nthe cache {file_index} {index} is warm\n" for index in range(260))
        (tmp_path / f"notes/{file_index}.md").write_text("".join(sections))
    calls = []

    def run_concurrent_command(*_):
        calls.append(None)
        if len(calls) == 3:
            run_in_subprocess(concurrent_command, home)

    with open_fake_store(home) as store:
        store.remember_many(Note(f"old {index}", at=index) for index in range(200))
        report = store.import_files(tmp_path, progress=run_concurrent_command)
    assert (report.added, report.problems, len(calls) > 3) == (1040, [], True)
    with open_fake_store(home) as store:
        assert len(list(store.memories())) == 1240 + count_change
        assert store.verify().ok


def verify_parent_directory(store, path):
    with store.audit(path.parent) as audit:
        audit.verify()


OPERATIONS = {
    "import file": ("notes.md", lambda store, path: store.import_files(path)),
    "import directory": ("notes.md", lambda store, path: store.import_files(path.parent)),
    "ignore file": (".gitignore", lambda store, path: store.import_files(path.parent)),
    "git pointer": (".git", lambda store, path: store.import_files(path.parent)),
    "project policy": (".helix.toml", lambda store, path: Policy().for_directory(path.parent)),
    "policy": ("policy.toml", lambda store, path: Policy.load(path)),
    "import archive": ("backup.dna", lambda store, path: store.import_archive(path)),
    "export archive": ("backup.dna", lambda store, path: store.export(path)),
    "export text": ("backup.jsonl", lambda store, path: store.export(path)),
    "audit archive": ("backup.dna", lambda store, path: store.audit(path)),
    "audit folder": (f"{'0' * 32}.pack", verify_parent_directory),
    "checkpoint": ("checkpoint.txt", lambda store, path: store.verify(checkpoint=path)),
    "sync": (f"{'0' * 32}.pack", lambda store, path: store.sync()),
    "doctor": (f"{'0' * 32}.pack", lambda store, path: Helix.doctor(store.home)),
}


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
def test_no_operation_releases_database_locks(tmp_path, create_link):
    with open_fake_store(tmp_path / "home") as store:
        store.remember("before")
        store.link(sync_folder := tmp_path / "folder")
        databases = [store.home / f"{name}.db{suffix}" for name in ("log", "index", "sync") for suffix in ("", "-shm")]
        for operation_name, (file_name, operation) in OPERATIONS.items():
            for database in databases:
                create_link(database, path := sync_folder / file_name)
                with suppress(HelixError):
                    operation(store, path)
                assert path.samefile(database), operation_name
                path.unlink()
            assert run_in_subprocess(print_lock_states, *databases).split() == ["locked"] * 6, operation_name


def test_import_of_database_names_cause(tmp_path):
    with open_fake_store(tmp_path / "home") as store:
        [problem] = store.import_files(store.home / "log.db").problems
    assert "a database of an open Helix home" in problem.cause


def test_write_raises_after_caller_released_locks(tmp_path):
    with open_fake_store(home := tmp_path / "home") as store:
        store.remember("before")
        for path in home.iterdir():
            path.read_bytes()
        run_in_subprocess(write_from_other_process, home)
        with pytest.raises(HelixError, match="open the store again"):
            store.remember("after")
    with open_fake_store(home) as store:
        assert [memory.text for memory in store.memories()] == ["before", "from the other process"]
