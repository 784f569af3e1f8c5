"""Backward compatibility: stores written by released versions open with all their content."""

import json
import shutil
from pathlib import Path

import pytest
from devices import get_all_events
from frozen_store import FROZEN_TIME_SECONDS, PASSWORD, capture_visible_state
from stores import FakeClock

from helix import Helix, Note
from helix.audit import verify
from helix.events.event import EVENT_KINDS
from helix.events.store.log import RuntimeEnvironment

FROZEN_DIRECTORIES = sorted((Path(__file__).parent / "data" / "frozen").iterdir())


@pytest.mark.parametrize("source", ["home", "folder", "store.dna"])
@pytest.mark.parametrize("frozen_directory", FROZEN_DIRECTORIES, ids=lambda path: path.name)
def test_frozen_store_opens_with_expected_state(frozen_directory, source, tmp_path, monkeypatch):
    working_copy = shutil.copytree(frozen_directory, tmp_path / "copy")
    monkeypatch.setenv("HELIX_CONFIG", str(working_copy / "config"))
    expected = json.loads((working_copy / "expected.json").read_text(encoding="utf-8"))
    recovery_key = expected.pop("recovery_key")
    secret_memory_id = expected.pop("secret")
    environment = RuntimeEnvironment(FakeClock(FROZEN_TIME_SECONDS + 60))
    assert source == "home" or verify(working_copy / source).ok
    if source == "home":
        store = Helix.open(working_copy / source, environment=environment)
    else:
        store = Helix.join("new", working_copy / source, recovery_key, environment=environment)
    with store:
        assert {event.header.kind for event in get_all_events(store)} == EVENT_KINDS
        assert capture_visible_state(store) == expected
        assert store.verify().ok
        assert (PASSWORD in store.reveal(secret_memory_id)) == (source == "home")
        assert store.with_names(store.recall("maria", k=1)[0].text).count("Maria Lopez") == 1
        # Keyed hashes are stable: an existing topic and import identity still match, and a name keeps its placeholder.
        assert store.view(scope="project:kept").consolidate() == []
        assert store.remember_many([Note("the manual says tabs", identity="manual#1")])[0].id in expected["memories"]
        assert store.remember("ask Maria Lopez").text.removeprefix("ask ") in json.dumps(expected, ensure_ascii=False)
