"""Import of files whose names are not valid UTF-8."""

import json
import os
import sys

import pytest
from stores import run_helix

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other file systems reject such names")


@pytest.fixture
def files(tmp_path):
    (directory := tmp_path / os.fsdecode(b"not\xe9s")).mkdir()
    paths = [directory / os.fsdecode(name) for name in (b"caf\xe9.md", b"caf\xe8.md", b"caf?.md")]
    for path, topic in zip(paths, ("cache", "queue", "index"), strict=True):
        path.write_text(f"# Status\nthe {topic} is warm\n")
    return paths


def list_topics(store):
    return sorted(memory.text.split()[2] for memory in store.memories())


def test_similar_file_names_get_distinct_identities(store, files):
    assert store.import_files(files[0].parent).added == 3
    report = store.import_files(files[0].parent, again=True)
    assert (report.added, report.changed, list_topics(store)) == (0, 0, ["cache", "index", "queue"])


def test_erase_source_selects_one_file(store, files):
    store.import_files(files[0].parent)
    assert len(store.erase_source(files[0]).erased) == 1
    store.import_files(files[0].parent, again=True)
    assert list_topics(store) == ["index", "queue"]


def test_copy_is_not_mistaken_for_rename(store, files):
    store.import_files(files[0])
    (copy := files[0].with_name("copy.md")).write_bytes(files[0].read_bytes())
    assert store.import_files(copy).moved == 0


def test_json_report_names_unreadable_file(files):
    files[0].write_bytes(b"\0")
    report = json.loads(run_helix("import", files[0].parent, "--json").stdout)
    assert (report["added"], len(report["problems"])) == (2, 1)
