"""A command that changes something finishes its work even if nothing reads its output."""

import os
import subprocess
import sys

import pytest

from helix import Helix

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX pipes and a POSIX shell")


def run_without_reader(arguments, redirections="", **options):
    """Run a command whose stdout is a closed pipe, with further shell `redirections`."""
    reader, writer = os.pipe()
    os.close(reader)
    command = ["sh", "-c", f'exec "$@" {redirections}', "sh", sys.executable, "-m", "helix", *map(str, arguments)]
    try:
        return subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=120, check=False, **options)
    finally:
        os.close(writer)


@pytest.mark.parametrize(
    ("options", "redirections"), [(["--json"], ""), ([], ""), ([], "2>&1"), ([], ">&- 2>&-"), (["--json"], "2>&1")]
)
def test_erase_syncs_and_writes_certificate(tmp_path, options, redirections):
    with Helix.open() as store:
        memory = store.remember("erase me")
        store.link(tmp_path / "folder")
    certificate = tmp_path / "certificate.txt"
    result = run_without_reader(["erase", memory.id, "--yes", "--certificate", certificate, *options], redirections)
    assert b"Traceback" not in result.stderr
    with Helix.open() as store, store.audit(tmp_path / "folder") as audit:
        assert (list(store.memories()), certificate.exists(), audit.verify().destroyed) == ([], True, 2)


def test_review_decision_is_synced(tmp_path):
    with Helix.open() as store:
        [memory_id] = store.forget(store.remember("forgotten by an agent").id, origin="agent")
        store.link(tmp_path / "folder")
    run_without_reader(["review", "reject", memory_id], "2>&1")
    with Helix.open() as store:
        assert (store.get(memory_id).status, store.status().folders[0].unsent) == ("active", 0)


def test_link_saves_recovery_key(tmp_path):
    run_without_reader(["link", tmp_path / "folder", "--save-key", tmp_path / "key.txt"], "2>&1")
    with Helix.open() as store:
        assert ((tmp_path / "key.txt").exists(), store.status().holds_recovery_key) == (True, False)


def test_redact_stops_while_input_is_still_open():
    reader, writer = os.pipe()
    try:
        os.write(writer, b"a line\n" * 1000)
        assert run_without_reader(["redact"], stdin=reader).returncode == 1
    finally:
        os.close(reader)
        os.close(writer)
