"""Sensitive values sent through every entry point, with the network blocked, appear only where originals are stored."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from leak_scenario import API_KEY, EMAIL, PERSON_NAME, PERSONAL_DATA_FRAGMENTS, VAULTED_FRAGMENTS
from msgspec.structs import replace

from helix import Helix
from helix.events.bodies import RedactBody

SUPPORT_DIRECTORY = Path(__file__).parent / "support"
ALL_FRAGMENTS = (*VAULTED_FRAGMENTS, *PERSONAL_DATA_FRAGMENTS)


def find_fragments(data, fragments=ALL_FRAGMENTS):
    """Return the `fragments` that occur in `data` (bytes or str), ignoring case."""
    lowercase_data = (data if isinstance(data, bytes) else data.encode()).lower()
    return {fragment for fragment in fragments if fragment.lower().encode() in lowercase_data}


def find_page_leaks(database, excluded_tables=(), fragments=ALL_FRAGMENTS):
    """Return (table, fragment) for each match in `database`'s decrypted pages. Free pages have the table "free"."""
    with database.read_transaction() as connection:
        data, page_size = connection.serialize("main"), connection.pragma("page_size")
        tables_by_page = dict(connection.execute("SELECT pageno, tbl_name FROM dbstat JOIN sqlite_schema USING (name)"))
    leaks = set()
    for offset in range(0, len(data), page_size):
        table = tables_by_page.get(offset // page_size + 1, "free")
        if table not in excluded_tables:
            leaks.update((table, fragment) for fragment in find_fragments(data[offset : offset + page_size], fragments))
    return leaks


def find_body_leaks(log):
    """Return the fragments in `log`'s decrypted bodies. Only `RedactBody.originals` may contain personal data."""
    bodies = [log.decrypt_body(event) for event in log.get_events_after(0, -1)]
    without_originals = [replace(body, originals={}) if isinstance(body, RedactBody) else body for body in bodies]
    return find_fragments(repr(bodies), VAULTED_FRAGMENTS) | find_fragments(repr(without_originals))


@pytest.fixture
def run_offline(tmp_path):
    """A function that runs Python with the network blocked. Any access attempt creates `tmp_path / "attempts"`."""
    (tmp_path / "temp").mkdir()
    environment = os.environ | dict.fromkeys(("TMPDIR", "TEMP"), str(tmp_path / "temp"))
    environment["NETWORK_ATTEMPTS"] = str(tmp_path / "attempts")
    environment["PYTHONPATH"] = os.pathsep.join(map(str, (SUPPORT_DIRECTORY / "offline", SUPPORT_DIRECTORY)))
    return lambda *arguments: subprocess.run([sys.executable, *arguments], env=environment, capture_output=True)


def test_no_sensitive_value_leaks(run_offline, tmp_path, tmp_path_factory):
    result = run_offline(SUPPORT_DIRECTORY / "leak_scenario.py", tmp_path_factory.mktemp("inputs"), tmp_path)
    assert result.returncode == 0, result.stderr.decode()
    assert not (tmp_path / "attempts").exists()
    assert b"billing" in result.stdout, "the hook printed no context"
    assert find_fragments(result.stdout + result.stderr) == set()

    paths = [*tmp_path.rglob("*"), *Path.cwd().rglob("*")]
    leaks_by_file = {
        path.name: find_fragments(str(path).encode() + path.read_bytes()) for path in paths if path.is_file()
    }
    assert {name: fragments for name, fragments in leaks_by_file.items() if fragments} == {}
    assert {"log.db", "export.dna", "export.md", "app.log", "spans.json", "results.txt"} <= leaks_by_file.keys()

    with Helix.open() as store, Helix.open(tmp_path / "second") as second_device:
        log, index = store._storage.log, store._storage.index
        # Positive control: the search finds exactly the expected values in the vault and the originals table.
        vault_fragments = {fragment for table, fragment in find_page_leaks(log.db) if table == "vault"}
        assert vault_fragments == set(VAULTED_FRAGMENTS)
        assert find_page_leaks(index.db) == {("originals", fragment) for fragment in PERSONAL_DATA_FRAGMENTS}
        assert find_page_leaks(log.db, excluded_tables=("vault", "conversations")) == set()
        assert find_body_leaks(log) == set()
        assert find_page_leaks(second_device._storage.log.db) == set()
        assert find_page_leaks(second_device._storage.index.db, fragments=VAULTED_FRAGMENTS) == set()

        store.erase_subject(PERSON_NAME, EMAIL)
        assert find_page_leaks(log.db) | find_page_leaks(index.db) == set()


def test_leak_search_detects_deliberate_leak(store):
    log = store._storage.log
    log.set_local_value("careless", API_KEY)
    assert ("local", VAULTED_FRAGMENTS[0]) in find_page_leaks(log.db, excluded_tables=("vault",))
    store.set_policy("[store]\nEMAIL = 'off'")
    store.remember(EMAIL)
    assert find_body_leaks(log) == {"wrenfield"}


def test_offline_fixture_blocks_and_records_connections(run_offline, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = run_offline("-c", f"import socket; socket.socket().connect({server.getsockname()})")
    assert b"network access is disabled" in result.stderr
    assert (tmp_path / "attempts").read_text() == "socket.connect\n"
