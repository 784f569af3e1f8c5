from urllib.parse import quote

import pytest
from devices import (
    capture_written_events,
    dump_decrypted_bodies,
    exchange_until_converged,
    get_log,
    join_new_device,
    transfer_events,
)
from msgspec.structs import replace
from stores import dump_decrypted_pages, generate_api_key, open_fake_store

from helix import InvalidInput, Note


def is_purged(store, *fragments):
    """Return whether none of `fragments` occurs in a decrypted body or database page of `store`."""
    stored_bytes = dump_decrypted_bodies(store).lower().encode() + dump_decrypted_pages(store)
    return not any(fragment.lower().encode() in stored_bytes for fragment in fragments)


def test_secrets_are_listed_without_values_and_purged_from_the_vault(store):
    key, other_key = generate_api_key(1), generate_api_key(2)
    first = store.remember(f"deploy with {key}", source="/notes/deploy.md")
    second = store.remember(f"CI uses {key} and {other_key}")
    secrets = store.secrets()
    assert [(secret.kind, secret.sources, secret.memories, secret.in_vault) for secret in secrets] == [
        ("SECRET", ("/notes/deploy.md",), (first.id, second.id), True),
        ("SECRET", (), (second.id,), True),
    ]
    assert key not in repr(secrets)
    assert store.purge_secret(key, dry_run=True).originals == 1
    assert not is_purged(store, key)

    report = store.purge_secret(f"{key}\n")
    assert (report.memories, report.remasked, report.scrubbed) == ((first.id, second.id), (), True)
    assert "Rotate" in report.advice
    assert is_purged(store, key)
    assert store.reveal(second.id).endswith(f"› and {other_key}")
    store.remember(f"once more: {key}")
    assert is_purged(store, key)
    assert [secret.in_vault for secret in store.secrets()] == [False, True]


def test_undetected_secret_is_purged_from_every_version_field_and_device(tmp_path, clock):
    value = "tulip 7/marmot"
    with open_fake_store(tmp_path / "a", clock) as device_a, join_new_device(device_a, tmp_path / "b") as device_b:
        edited = device_a.remember(f"NameA FamilyB logs in with {value}.")
        device_a.edit(edited.id, "NameA FamilyB logs in with a token")
        note = Note(f"é{value}, twice {value}", tags=[value], source=f"db://u:{quote(value, safe='')}@h", identity="x")
        [imported] = device_a.remember_many([note])
        summary = device_a.summarize([edited.id, imported.id])
        exchange_until_converged(device_a, device_b)
        report = device_a.purge_secret(value)
        assert set(report.remasked) == {edited.id, imported.id}
        assert (report.recomputed, report.pending) == ((summary.id,), (device_b.device,))
        exchange_until_converged(device_a, device_b)
        assert device_b.reveal(edited.id) == "NameA FamilyB logs in with a token"
        assert device_b.with_names(device_b.history(edited.id)[0].text).startswith(
            "NameA FamilyB logs in with ‹SECRET:"
        )

        end_position = get_log(device_a).get_end_position()
        device_a.remember_many([note])
        assert not device_a.purge_secret(value).remasked
        assert get_log(device_a).get_end_position() == end_position
        assert device_a.remember(f"naïve {value} again").redactions == {"SECRET": 1}
        assert is_purged(device_a, "marmot")
        assert is_purged(device_b, "marmot")


def test_partially_masked_secret_is_purged_with_all_fragments(tmp_path, clock):
    with open_fake_store(tmp_path / "a", clock) as device_a, join_new_device(device_a, tmp_path / "b") as device_b:
        local_memory = device_a.remember("use marmot!key_quince77!otter now")
        remote_memory = device_b.remember("there marmot!key_quince77!otter too")
        enclosing_memory = device_a.remember("and key_walrus_tulip77_heron")
        exchange_until_converged(device_a, device_b)
        device_a.purge_secret("marmot!key_quince77!otter")
        device_a.purge_secret("tulip77")
        exchange_until_converged(device_a, device_b)
        placeholder = device_a.get(local_memory.id).text.split()[1]
        assert (device_a.reveal(local_memory.id), device_b.reveal(remote_memory.id)) == (
            f"use {placeholder} now",
            f"there {placeholder} too",
        )
        assert "walrus" not in device_a.get(enclosing_memory.id).text
        assert device_a.reveal(enclosing_memory.id).startswith("and key_walrus_‹SECRET:")
        for store in (device_a, device_b):
            assert is_purged(store, "marmot", "quince", "otter", "tulip77")


@pytest.mark.parametrize("bodies_are_late", [False, True])
def test_secret_from_offline_device_is_purged_on_arrival(tmp_path, clock, bodies_are_late):
    with open_fake_store(tmp_path / "a", clock) as device_a, join_new_device(device_a, tmp_path / "b") as device_b:
        exchange_until_converged(device_a, device_b)
        notes = [Note("log in with tulip7-marmot"), Note("the admin", tags=["tulip7-marmot"]), Note("nothing here")]
        events, [login, *_] = capture_written_events(device_b, lambda: device_b.remember_many(notes))
        purge_events, report = capture_written_events(device_a, lambda: device_a.purge_secret("tulip7-marmot"))
        assert (purge_events, report.repeat_on) == ([], (device_b.device,))
        if bodies_are_late:
            transfer_events(device_b, device_a, selected_events=[replace(event, body=None) for event in events])
        exchange_until_converged(device_a, device_b)
        assert device_b.reveal(login.id).startswith("log in with ‹SECRET:")
        assert is_purged(device_a, "marmot")
        assert is_purged(device_b, "marmot")


@pytest.mark.parametrize("value", ["", "abc", "‹SECRET:0123456789›", "x" * 70_000, None])
def test_purge_rejects_invalid_value(tmp_path, value):
    with open_fake_store(tmp_path / "a") as store, pytest.raises(InvalidInput):
        store.purge_secret(value)
