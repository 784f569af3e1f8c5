"""One open store serves several project directories."""

import asyncio

import pytest
from stores import generate_card_number

from helix import AsyncHelix, Blocked

TEXT = "write to sales@acme-shop.com"


def test_handle_applies_policy_of_its_directory(store, tmp_path):
    (strict_directory := tmp_path / "strict").mkdir()
    (strict_directory / ".helix.toml").write_text('[store]\nEMAIL = "block"')
    strict_store = store.in_directory(strict_directory)
    for handle in (strict_store, strict_store.view("user:1")):
        with pytest.raises(Blocked):
            handle.remember(TEXT)
    with pytest.raises(Blocked):
        asyncio.run(AsyncHelix(store).in_directory(strict_directory).remember(TEXT))
    memory = store.remember(TEXT)
    assert strict_store.get(memory.id) == memory


def test_import_keeps_no_original_that_project_profile_forbids(store, tmp_path):
    (project_directory := tmp_path / "payments").mkdir()
    (project_directory / ".helix.toml").write_text('profiles = ["pci"]')
    card_number = generate_card_number()
    (project_directory / "notes.md").write_text(f"# Refund\nThe card was {card_number}.\n")
    store.import_files(project_directory)
    [memory] = store.memories()
    assert memory.redactions == {"CARD": 1}
    assert card_number not in store.reveal(memory.id)
