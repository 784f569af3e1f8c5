"""File change notifications."""

import threading

from helix.sync.watcher import DirectoryWatcher


def test_non_unicode_path_does_not_crash_watcher_thread(tmp_path, monkeypatch):
    thread_errors = []
    monkeypatch.setattr(threading, "excepthook", thread_errors.append)
    watcher = DirectoryWatcher(tmp_path / "not \udcff Unicode", threading.Event(), restart_interval_seconds=0.05)
    watcher._thread.join(0.5)
    watcher.close()
    assert not thread_errors
