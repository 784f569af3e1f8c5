"""Fault tests: killed processes, disk errors, and concurrent processes on one home."""

import shutil
import subprocess
import sys
import textwrap
from functools import cache, partial
from itertools import count

import apsw
import pytest
from devices import dump_decrypted_bodies, get_log, get_memory_texts
from kill_trials import check_no_early_receipt, run_kill_trials
from stores import dump_decrypted_pages

from helix import Helix, Note, StorageError
from helix.events.store.deletion import mark_scrub_completed
from helix.maintenance import tasks
from helix.models.hub import fetch_default_models

BASE_VFS_NAME = "win32" if sys.platform == "win32" else "unix"


def start_python(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_acknowledged_operations_survive_random_kills(tmp_path):
    fetch_default_models()
    assert run_kill_trials(tmp_path, 24)["erase"] == 4


EXIT_AT_COMMIT_SCRIPT = """
    import apsw, itertools, os, sys
    from helix import Helix
    commits = itertools.count()
    apsw.connection_hooks.append(
        lambda connection: connection.set_commit_hook(lambda: next(commits) == int(sys.argv[3]) and os._exit(9))
    )
    Helix.open(sys.argv[1]).erase(sys.argv[2])
"""


def test_erasure_killed_at_any_commit_completes_on_next_open(tmp_path):
    with Helix.open(tmp_path / "start") as store:
        target, survivor = store.remember_many([Note("the cache holds zebras"), Note("the queue holds otters")])
        summary = store.summarize([target.id, survivor.id])
    pending_scrub_count = 0
    for commit_index in count():
        home = shutil.copytree(tmp_path / "start", tmp_path / str(commit_index))
        with start_python(EXIT_AT_COMMIT_SCRIPT, home, target.id, commit_index) as process:
            assert process.wait() in (0, 9), process.stderr.read()
        pending_scrub_count += check_no_early_receipt(home, {target.id: "zebras"})
        with Helix.open(home) as store:
            log = get_log(store)
            if tombstones := log.get_events_by_kind("erase"):
                assert b"zebra" not in dump_decrypted_pages(store)
                assert log.get_confirming_devices(tombstones[0].id) == {log.keys.id}
                assert store.get(summary.id).sources == (survivor.id,)
            else:
                assert len(get_memory_texts(store)) == 3
        if process.returncode == 0:
            break
    assert pending_scrub_count >= 3


def test_receipt_check_detects_receipt_signed_before_scrub(store, monkeypatch):
    monkeypatch.setattr(tasks, "scrub_databases", lambda storage: mark_scrub_completed(storage.log, 10**6) or True)
    memory = store.remember("the cache holds zebras")
    store.erase(memory.id)
    with pytest.raises(AssertionError, match="before the scrub"):
        check_no_early_receipt(store.home, {memory.id: "zebra"})


def test_no_receipt_is_signed_while_reader_blocks_scrub(store, monkeypatch):
    monkeypatch.setattr("helix.events.store.database._CHECKPOINT_TIMEOUT_SECONDS", 0.05)
    memory = store.remember("the cache holds zebras")
    with Helix.open(store.home) as other_store, other_store._storage.read_transaction():
        assert not store.erase(memory.id).scrubbed
        assert (get_memory_texts(store), get_log(store).get_events_by_kind("receipt")) == ([], [])
    store.remember("the next write finishes it")
    assert len(get_log(store).get_events_by_kind("receipt")) == 1


class FailingVFS(apsw.VFS):
    """A VFS whose writes and syncs raise `error` after `remaining_writes` of them. None disables the failure."""

    def __init__(self):
        super().__init__("failing", base=BASE_VFS_NAME)
        self.error = self.remaining_writes = None

    def xOpen(self, name, flags):
        return FailingFile(self, name, flags)

    def record_write(self):
        if self.remaining_writes is not None:
            self.remaining_writes -= 1
            if self.remaining_writes < 0:
                raise self.error


# The cipher's VFS keeps a pointer to this instance until the process exits, so it must never be freed.
get_failing_vfs = cache(FailingVFS)


class FailingFile(apsw.VFSFile):
    def __init__(self, vfs, name, flags):
        super().__init__(BASE_VFS_NAME, name, flags)
        self.vfs = vfs

    def xWrite(self, data, offset):
        self.vfs.record_write()
        super().xWrite(data, offset)

    def xSync(self, flags):
        self.vfs.record_write()
        super().xSync(flags)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("error", "expected_message"), [(apsw.FullError, "is full"), (apsw.IOError, "check the disk")])
def test_disk_errors_preserve_acknowledged_writes_and_erasures(tmp_path, monkeypatch, error, expected_message):
    vfs = get_failing_vfs()
    vfs.error = error
    monkeypatch.setattr(apsw, "Connection", partial(apsw.Connection, vfs="multipleciphers-failing"))
    acknowledged_texts, erased_texts, error_messages = set(), set(), []
    with Helix.open(tmp_path) as store:
        for write_limit in (*range(28), *range(28, 500, 7)):
            target = store.remember(f"doomed{write_limit}q")
            vfs.remaining_writes = write_limit
            try:
                acknowledged_texts.add(store.remember(f"kept{write_limit}q").text)
                store.erase(target.id)
                erased_texts.add(target.text)
            except StorageError as failure:
                error_messages.append(str(failure))
            vfs.remaining_writes = None
            assert acknowledged_texts <= set(get_memory_texts(store))
    with Helix.open(tmp_path) as store:
        assert acknowledged_texts <= set(get_memory_texts(store))
        bodies, pages = dump_decrypted_bodies(store), dump_decrypted_pages(store)
        assert not [text for text in erased_texts if text in bodies or text.encode() in pages]
        assert store.verify().ok
        digest = store.digest()
        store.rebuild()
        assert store.digest() == digest
    assert len(error_messages) > 20 < len(acknowledged_texts)
    assert erased_texts
    assert all(expected_message in failure for failure in error_messages)


CONCURRENT_WRITER_SCRIPT = """
    import sys
    from helix import Helix, Note
    with Helix.open(sys.argv[1]) as store:
        store.link(sys.argv[2])
        for step in range(12):
            word = f"p{sys.argv[3]}s{step}q"
            memory = store.remember(f"the job {word} is done")
            assert memory.id in [hit.id for hit in store.recall(word, k=3)]
            if step % 4 == 0:
                store.erase(memory.id)
                assert memory.id not in [hit.id for hit in store.recall(word)]
            else:
                print(memory.text)
            if step % 3 == 0:
                store.sync()
"""


def test_eight_processes_create_and_use_one_home_concurrently(tmp_path):
    processes = [
        start_python(CONCURRENT_WRITER_SCRIPT, tmp_path / "home", tmp_path / "folder", index) for index in range(8)
    ]
    outputs = [process.communicate() for process in processes]
    assert [stderr for _, stderr in outputs] == [""] * 8
    with Helix.open(tmp_path / "home") as store:
        assert get_memory_texts(store) == sorted(line for stdout, _ in outputs for line in stdout.splitlines())
        assert len(get_memory_texts(store)) == 8 * 9
        assert (store.status().forks, len(store.devices()), store.verify().ok) == ((), 1, True)
        store.sync()
        with Helix.join(tmp_path / "other", tmp_path / "folder", store.recovery_key()) as other_store:
            assert other_store.digest() == store.digest()
