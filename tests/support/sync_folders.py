"""Fixtures for devices that share a local sync folder, and helpers that inspect and corrupt its files."""

import time
from contextlib import ExitStack

import pytest
from devices import get_log

from helix import Helix
from helix.events.store.log import RuntimeEnvironment
from helix.sync.folder import LocalFolder
from helix.sync.packs import decode_pack


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "shared"


@pytest.fixture
def device_a(store, folder):
    """The first device, linked to `folder`."""
    store.link(folder)
    return store


@pytest.fixture
def join_device(store, folder, tmp_path, clock):
    """A function that joins a new device named `home` to `store`. The device is closed at teardown."""
    with ExitStack() as stack:

        def join_device(home, source=folder, **options):
            options = {"name": home, "environment": RuntimeEnvironment(clock, uptime=clock)} | options
            return stack.enter_context(Helix.join(tmp_path / home, source, store.recovery_key(), **options))

        yield join_device


@pytest.fixture
def device_b(device_a, join_device):
    """A second device, whose enrollment `a` has already pulled."""
    second_device = join_device("b")
    device_a.sync()
    return second_device


def sync_until_converged(*stores):
    """Sync `stores` until three consecutive rounds change nothing, then assert that their digests are equal."""
    idle_round_count = 0
    for _ in range(20):
        reports = [store.sync() for store in stores]
        idle_round_count = 0 if any(report.wrote or report.received for report in reports) else idle_round_count + 1
        if idle_round_count == 3:
            assert len({store.digest() for store in stores}) == 1
            return
    raise AssertionError("the devices did not converge in 20 sync rounds")


def list_pack_paths(folder):
    return sorted(folder.glob("*.pack"))


def read_folder_files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def publish_memories(store, folder, *texts):
    """Remember `texts` and sync. Return the memories and the path of the single new pack in `folder`."""
    existing_packs = set(list_pack_paths(folder))
    memories = [store.remember(text) for text in texts]
    store.sync()
    [pack] = set(list_pack_paths(folder)) - existing_packs
    return memories, pack


def get_encrypted_bodies(store, memory):
    bodies = [event.body for event in get_log(store).get_events_by_memory([bytes.fromhex(memory.id)]) if event.body]
    assert bodies
    return bodies


def find_files_with_bodies(folder, bodies):
    """Return the names of the files in `folder` that contain the first 32 bytes of any of `bodies`."""
    return [name for name, data in read_folder_files(folder).items() if any(body[:32] in data for body in bodies)]


def is_pack_intact(pack):
    return not decode_pack(pack.read_bytes()).damage


def flip_file_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def wait_until(condition, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.02)


class InstrumentedFolder(LocalFolder):
    """A LocalFolder that records each operation in `calls` and calls `before(operation, name)` before running it."""

    def __init__(self, path, before_operation=lambda operation, name: None):
        super().__init__(path)
        self.before_operation, self.calls = before_operation, []

    def _record_call(self, operation, name):
        self.calls.append((operation, name))
        self.before_operation(operation, name)

    def list(self):
        self._record_call("list", "")
        return super().list()

    def read(self, name):
        self._record_call("read", name)
        return super().read(name)

    def write(self, name, data):
        self._record_call("write", name)
        return super().write(name, data)

    def delete(self, name):
        self._record_call("delete", name)
        return super().delete(name)
