"""Two devices in watch mode, whose separate folders are mirrored by two real Syncthing instances."""

from contextlib import suppress

import pytest
from devices import get_memory_texts
from servers import SyncthingInstance, find_free_ports
from sync_folders import find_files_with_bodies, get_encrypted_bodies, read_folder_files, wait_until

from helix.audit import verify

pytestmark = pytest.mark.programs
TIMEOUT_SECONDS = 120


def test_concurrent_writes_and_erasures_converge_after_partition(store, join_device, tmp_path):
    left, right = (
        SyncthingInstance(tmp_path / f"syncthing-{side}", tmp_path / side, port)
        for side, port in zip(("left", "right"), find_free_ports(2), strict=True)
    )
    left.configure_peer(right)
    right.configure_peer(left)
    device_a = store
    facts = [
        device_a.remember(text) for text in ("The launch is on the ninth", "Deploys go out on Tuesdays", "We use tabs")
    ]
    summary = device_a.summarize(fact.id for fact in facts)
    erased_bodies = (
        get_encrypted_bodies(device_a, facts[0])
        + get_encrypted_bodies(device_a, facts[2])
        + get_encrypted_bodies(device_a, summary)
    )
    device_a.link(left.folder)

    def is_mirrored():
        try:
            # Syncthing keeps the temporary files of its unfinished pulls for a day.
            left_files, right_files = (
                {(name, data) for name, data in read_folder_files(instance.folder).items() if name[0] != "."}
                for instance in (left, right)
            )
        except FileNotFoundError:
            return False
        return left_files == right_files

    def is_erasure_scrubbed():
        with suppress(FileNotFoundError):
            return not find_files_with_bodies(left.folder, erased_bodies) and not find_files_with_bodies(
                right.folder, erased_bodies
            )

    def has_converged():
        has_pending_erasures = any(
            device.pending_erasures for peer in (device_a, device_b) for device in peer.devices()
        )
        return device_a.digest() == device_b.digest() and not has_pending_erasures and is_mirrored()

    with left.run_server(), device_a.watching(interval=0.5):
        with right.run_server():
            wait_until(is_mirrored, TIMEOUT_SECONDS)
            device_b = join_device("b", right.folder)
            device_b.remember("The cache expires after ten minutes")
            device_b.sync()
            wait_until(lambda: device_a.digest() == device_b.digest() and is_mirrored(), TIMEOUT_SECONDS)

        with device_b.watching(interval=0.5):
            # While partitioned, they erase different sources, so both rewrite one pack and recompute one summary.
            device_a.erase(facts[0].id)
            device_b.erase(facts[2].id)
            for number in range(20):
                (device_a, device_b)[number % 2].remember(f"Note {number} of the partition")
            wait_until(lambda: not any(peer.status().folders[0].unsent for peer in (device_a, device_b)))
            assert device_a.digest() != device_b.digest()

            with right.run_server():
                wait_until(lambda: has_converged() and is_erasure_scrubbed(), TIMEOUT_SECONDS)

    assert len(get_memory_texts(device_b)) == 23
    assert "Tuesdays" in device_b.get(summary.id).text
    assert not any(word in text for text in get_memory_texts(device_a) for word in ("ninth", "tabs"))
    assert verify(right.folder).ok
