"""Device revocation, and adoption of a revoked device's writes."""

import shutil

import pytest
from devices import dump_decrypted_bodies, get_memory_texts
from stores import generate_api_key, generate_card_number
from sync_folders import sync_until_converged

from helix import InvalidInput, Note, NotFound, Revoked, WrongKey
from helix.events.crypto.keys import RecoveryKey

DEPLOY_TEXT, CACHE_TEXT = "Deploys go out on Tuesdays", "The cache expires after ten minutes"


def test_revocation_keeps_synced_writes_rotates_keys_and_lists_exposed_secrets(device_a, device_b):
    a_memory = device_a.remember(f"Our token is {generate_api_key()}")
    sync_until_converged(device_a, device_b)
    b_memory = device_b.remember(
        f"Maria Lopez pays with the card {generate_card_number()} and the token {generate_api_key()}"
    )
    device_b.edit(a_memory.id, f"{a_memory.text}, still")
    device_b.summarize([a_memory.id, b_memory.id])
    device_b.sync()

    report = device_a.revoke("B", device_a.recovery_key())
    assert (report.device, report.name, report.readable, report.first, report.unsynced) == (
        device_b.device,
        "b",
        3,
        False,
        (),
    )
    assert sorted(exposed.kind for exposed in report.rotate) == ["CARD", "SECRET"]
    assert all(exposed.placeholder in b_memory.text and b_memory.id in exposed.memories for exposed in report.rotate)
    assert device_a.get(b_memory.id)

    device_a.remember(DEPLOY_TEXT)
    device_a.sync()
    device_b.sync()
    assert "Tuesdays" not in dump_decrypted_bodies(device_b)
    with pytest.raises(Revoked):
        device_b.remember(CACHE_TEXT)
    assert [device.revoked for device in device_a.devices()] == [False, True]
    assert device_a.revoke(device_b.device[:6], device_a.recovery_key()).readable == 3


def test_revoke_succeeds_when_folder_is_unavailable(device_a, device_b, folder):
    shutil.rmtree(folder)
    assert "mount it" in device_a.revoke("b", device_a.recovery_key()).unsynced[0]
    assert device_a.devices()[1].revoked


def test_revoke_without_sync_first_cuts_off_unsynced_erasure(device_a, device_b):
    memory = device_a.remember(DEPLOY_TEXT)
    sync_until_converged(device_a, device_b)
    device_b.erase(memory.id)
    device_b.sync()
    device_a.revoke("b", device_a.recovery_key(), sync_first=False)
    sync_until_converged(device_a)
    assert get_memory_texts(device_a) == [DEPLOY_TEXT]


def test_revoke_and_adopt_reject_invalid_key_or_device(device_a, device_b, join_device):
    join_device("c", name="b")
    with pytest.raises(WrongKey):
        device_a.revoke(device_b.device, RecoveryKey(bytes(32)).to_text())
    for error, name in ((NotFound, "nobody"), (NotFound, ""), (InvalidInput, "b")):
        with pytest.raises(error):
            device_a.revoke(name, device_a.recovery_key())
    with pytest.raises(InvalidInput, match="not revoked"):
        device_a.adopt(device_b.device)
    assert not any(device.revoked for device in device_a.devices())


def test_adopt_is_idempotent_and_applies_removals_only_on_request(device_a, device_b, join_device):
    edited, erased, forgotten, erased_by_a = (device_a.remember(f"The old fact number {number}") for number in range(4))
    imported = Note("An imported item", identity="item")
    c = join_device("c")
    sync_until_converged(device_a, device_b, c)
    device_a.revoke("b", device_a.recovery_key())
    device_a.erase(erased_by_a.id)
    device_a.forget(device_a.remember_many([imported])[0].id)

    original_text = "Maria Lopez deploys on Tuesdays"
    new_memory = device_b.edit(device_b.remember("Maria Lopez deploys on Mondays", tags=["ops"]).id, original_text)
    device_b.pin(new_memory.id)
    device_b.edit(edited.id, CACHE_TEXT)
    derived = device_b.derive("We ship weekly", [new_memory.id, edited.id])
    device_b.edit(erased_by_a.id, "An edit of what was erased")
    device_b.remember_many([imported])
    device_b.forget(device_b.remember("Withdrawn at once").id, forgotten.id)
    device_b.erase(erased.id)
    device_b.sync()
    device_a.sync()
    assert len(get_memory_texts(device_a)) == 3

    preview = device_a.adopt("b", dry_run=True)
    assert (set(preview.adopted), set(preview.left)) == (
        {new_memory.id, edited.id, derived.id},
        {erased.id, forgotten.id},
    )
    assert len(get_memory_texts(device_a)) == 3
    assert device_a.adopt("b") == preview
    sync_until_converged(device_a, c)
    assert (c.reveal(new_memory.id), c.get(new_memory.id).tags, c.get(new_memory.id).pinned) == (
        original_text,
        ("ops",),
        True,
    )
    assert get_memory_texts(c) == sorted([new_memory.text, CACHE_TEXT, "We ship weekly", erased.text, forgotten.text])
    assert c.review() == []
    assert c.adopt("b").adopted == ()

    assert set(c.adopt("b", removals=True).removed) == {erased.id, forgotten.id}
    assert len(get_memory_texts(c)) == 3
    assert c.restore(forgotten.id)
