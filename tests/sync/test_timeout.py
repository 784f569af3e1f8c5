"""Timeouts on folder calls."""

import threading

import pytest
from sync_folders import InstrumentedFolder

from helix.sync.timeout import TimeoutFolder


def test_blocked_read_repeats_one_error_with_location_and_timeout(tmp_path):
    (tmp_path / "a.pack").touch()
    release_event = threading.Event()
    folder = TimeoutFolder(InstrumentedFolder(tmp_path, lambda *_: release_event.wait(60)), timeout_seconds=0.1)
    try:
        for _ in range(2):
            with pytest.raises(TimeoutError) as error_info:
                folder.read("a.pack")
            assert error_info.value.strerror == f"read on {tmp_path} timed out after 0.1 s"
    finally:
        release_event.set()
