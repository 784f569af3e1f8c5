"""A write through a handle that was inherited by a fork, or whose home was restored, is durable or raises."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from processes import run_in_subprocess
from stores import open_fake_store

from helix import HelixError, Note, StorageError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork, and cannot replace an open file")


def list_texts(home):
    with open_fake_store(home) as store:
        assert store.verify().ok
        return [memory.text for memory in store.memories()]


def print_error(function):
    try:
        function()
    except StorageError as error:
        print(error, flush=True)


def fork_and_write(home):
    store = open_fake_store(home)
    store.remember("before")
    (opened_reader, opened_writer), (closed_reader, closed_writer) = os.pipe(), os.pipe()
    if (child_pid := os.fork()) == 0:
        try:
            print_error(lambda: store.remember("through the inherited handle"))
            print_error(lambda: store.recall("before"))
            child_store = open_fake_store(home)
            os.write(opened_writer, b"x")
            os.read(closed_reader, 1)
            child_store.remember("through the child's handle")
        finally:
            os._exit(0)  # exit without cleanup, like a multiprocessing worker
    os.close(opened_writer)
    os.read(opened_reader, 1)
    store.close()
    os.write(closed_writer, b"x")
    os.waitpid(child_pid, 0)


def test_forked_child_must_open_its_own_handle(tmp_path):
    errors = run_in_subprocess(fork_and_write, tmp_path / "home").splitlines()
    assert errors == ["this store was opened before a fork; call Helix.open in the child process"] * 2
    assert list_texts(tmp_path / "home") == ["before", "through the child's handle"]


def fork_during_transaction(home):
    store, started, forked = open_fake_store(home), threading.Event(), threading.Event()

    def hold_transaction():
        with store._storage.write_transaction():
            started.set()
            forked.wait()

    (thread := threading.Thread(target=hold_transaction)).start()
    started.wait()
    if (child_pid := os.fork()) == 0:
        print_error(lambda: store.remember("through the inherited handle"))
        print_error(lambda: open_fake_store(home))
        store.close()
        sys.exit()
    os.waitpid(child_pid, 0)
    forked.set()
    thread.join()
    store.remember("after")
    store.close()


def test_fork_during_transaction_raises_without_hanging(tmp_path):
    first, second = run_in_subprocess(fork_during_transaction, tmp_path / "home").splitlines()
    assert "before a fork" in first and "spawn" in second
    assert list_texts(tmp_path / "home") == ["after"]


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda home: home.rename(home.with_name("old"))])
def test_handle_raises_after_home_is_replaced(tmp_path, remove):
    home, backup = tmp_path / "home", tmp_path / "backup"
    open_fake_store(home).close()
    shutil.copytree(home, backup)
    with open_fake_store(home) as server:
        server.remember("only in the replaced home")
        remove(home)
        shutil.copytree(backup, home)
        run_in_subprocess(write_without_closing, home)
        for call in (lambda: server.remember("acknowledged"), lambda: server.recall("replaced"), server.rebuild):
            with pytest.raises(StorageError, match="was replaced"):
                call()
    assert list_texts(home) == ["in the restored WAL"]


def write_without_closing(home):
    open_fake_store(home).remember("in the restored WAL")
    os._exit(0)


def test_write_raises_if_home_is_replaced_during_transaction(tmp_path):
    home = tmp_path / "home"
    with (
        open_fake_store(home) as store,
        pytest.raises(StorageError, match="was replaced"),
        store._storage.write_transaction(),
    ):
        home.rename(tmp_path / "old")


@pytest.mark.parametrize("note_count", [0, 50, 9000])
def test_write_after_backup_is_copied_over_home_is_durable_or_raises(tmp_path, note_count):
    home, backup = tmp_path / "home", tmp_path / "backup"
    open_fake_store(home).close()
    shutil.copytree(home, backup)
    acknowledged = False
    with open_fake_store(home) as server:
        server.remember_many(Note(f"note {index} " + "alpha beta " * 50) for index in range(note_count))
        subprocess.run(["cp", "-R", f"{backup}/.", home], check=True)
        with suppress(HelixError):
            acknowledged = server.remember("acknowledged")
    assert "acknowledged" in list_texts(home) if acknowledged else note_count == 9000
