import pytest
from audit_copies import build_folder_files, create_first_device, create_store_with_history, write_folder


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    """The frames, keys and ids of a store that has every event kind. Its devices are closed."""
    with create_store_with_history(tmp_path_factory.mktemp("history")) as history:
        return history


@pytest.fixture
def folder(history, tmp_path):
    """A sync folder with all events of `history`."""
    return write_folder(tmp_path / "folder", build_folder_files(history.store_id, history.frames))


@pytest.fixture
def first_device(tmp_path):
    """The (device, clock, join_device) of a new store."""
    with create_first_device(tmp_path) as first_device:
        yield first_device
