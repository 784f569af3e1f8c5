"""Tests of atomic file writes."""

import errno
from pathlib import Path
from unittest.mock import Mock

import pytest

from helix.events import filesystem


@pytest.fixture
def create_locked_file(tmp_path, monkeypatch):
    """A factory for a file whose first `failure_count` replacements fail, as on Windows while it is being read."""

    def create_file(failure_count):
        original_replace, errors = Path.replace, [PermissionError()] * failure_count

        def replace_or_fail(source, target):
            if errors:
                raise errors.pop()
            return original_replace(source, target)

        monkeypatch.setattr(filesystem, "_RENAME_RETRY_DELAYS_SECONDS", (0, 0))
        monkeypatch.setattr(Path, "replace", replace_or_fail)
        (path := tmp_path / "file").write_bytes(b"old")
        return path

    return create_file


def test_write_retries_rename_of_locked_file(create_locked_file):
    filesystem.write_file_atomically(path := create_locked_file(2), b"new")
    assert path.read_bytes() == b"new"


def test_failed_write_leaves_only_original_file(create_locked_file):
    with pytest.raises(PermissionError):
        filesystem.write_file_atomically(path := create_locked_file(3), b"new")
    assert [entry.read_bytes() for entry in path.parent.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("full_fsync_error", "expected_fsync_count"), [(None, 0), (OSError(errno.ENOTSUP, "a share"), 2)]
)
def test_macos_uses_full_fsync_and_falls_back_to_fsync(tmp_path, monkeypatch, full_fsync_error, expected_fsync_count):
    fcntl = pytest.importorskip("fcntl")
    monkeypatch.setattr(filesystem, "sys", Mock(platform="darwin"))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", fcntl_mock := Mock(side_effect=full_fsync_error))
    monkeypatch.setattr(filesystem.os, "fsync", fsync_mock := Mock())
    filesystem.write_file_atomically(tmp_path / "file", b"new")
    assert [call.args[1] for call in fcntl_mock.call_args_list] == [51, 51]
    assert fsync_mock.call_count == expected_fsync_count
