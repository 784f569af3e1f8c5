"""If another store's folder replaces a linked folder during a sync, it receives none of this store's packs."""

import pytest
from fakes import FAKE_MODELS
from stores import open_fake_store

from helix import FolderError, Helix
from helix.sync.folder import LocalFolder


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("stage", ["pull", "write"])
def test_swapped_folder_receives_no_packs(tmp_path, monkeypatch, stage):
    linked_folder, other_folder, unmounted_folder = tmp_path / "ours", tmp_path / "theirs", tmp_path / "unmounted"
    with open_fake_store(tmp_path / "other") as other:
        other.link(other_folder)
    expected_files = read_files(other_folder)

    def swap_folders(*_):
        if other_folder.exists():
            linked_folder.rename(unmounted_folder)
            other_folder.rename(linked_folder)

    with open_fake_store(tmp_path / "a") as store:
        store.link(linked_folder)
        peer = Helix.join(tmp_path / "b", linked_folder, store.recovery_key(), models=FAKE_MODELS)
        store.remember("mine")
        with monkeypatch.context() as patch, pytest.raises(FolderError, match="another store's folder replaced it"):
            if stage == "write":
                original_write = LocalFolder.write
                patch.setattr(LocalFolder, "write", lambda *arguments: swap_folders() or original_write(*arguments))
            store.sync(progress=swap_folders if stage == "pull" else None)
        assert read_files(linked_folder) == expected_files
        linked_folder.rename(other_folder)
        unmounted_folder.rename(linked_folder)
        store.sync()
    with peer:
        peer.sync()
        assert [memory.text for memory in peer.memories()] == ["mine"]
