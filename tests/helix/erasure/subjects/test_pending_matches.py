import pytest
from devices import (
    dump_decrypted_bodies,
    exchange_until_converged,
    get_log,
    get_memory_texts,
    join_new_device,
    transfer_events,
    write_revocation,
)
from stores import dump_decrypted_pages, open_fake_store

from helix import Helix
from helix.erasure.subjects.pending_matches import has_unprocessed_tombstones


@pytest.fixture
def device_pair(tmp_path, clock):
    with open_fake_store(tmp_path / "a", clock) as device_a, join_new_device(device_a, tmp_path / "b") as device_b:
        exchange_until_converged(device_a, device_b)
        yield device_a, device_b


def has_confirmed(store, report):
    return get_log(store).keys.id in get_log(store).get_confirming_devices(bytes.fromhex(report.tombstones[0]))


def test_offline_device_hides_its_matches_and_confirms_after_review(device_pair):
    device_a, device_b = device_pair
    device_a.remember("Maria Lopez moved billing")
    excluded = device_b.remember("Maria Lopez signed the contract")
    exchange_until_converged(device_a, device_b)
    late_match, first_name_match = device_b.remember("mail maria@acme.example"), device_b.remember("Maria is on leave")
    device_b.remember("Nothing about her")
    report = device_a.erase_subject("Maria Lopez", "maria@acme.example", exclude=[excluded.id])
    assert report.pending == (device_b.device,)
    assert "acme" not in dump_decrypted_bodies(device_a)

    exchange_until_converged(device_a, device_b)
    assert get_memory_texts(device_a) == ["Maria Lopez signed the contract", "Nothing about her"]
    assert {(pending.id, pending.kind) for pending in device_b.review()} == {
        (late_match.id, "subject"),
        (first_name_match.id, "subject"),
    }
    assert not has_unprocessed_tombstones(device_b._storage)
    device_b.approve(late_match.id)
    assert not has_confirmed(device_b, report)
    device_a.reject(first_name_match.id)
    written_after_erasure = device_b.remember("Maria Lopez came back")
    exchange_until_converged(device_a, device_b)
    assert has_confirmed(device_b, report)
    assert {first_name_match.id, written_after_erasure.id} <= {memory.id for memory in device_a.memories()}
    for store in device_pair:
        assert not store.review()
        assert "SubjectBody(" not in dump_decrypted_bodies(store)
        assert b"acme" not in dump_decrypted_pages(store)
        assert not get_log(store).get_local_values("subject.")


def test_tokens_are_retained_until_every_active_device_confirms(device_pair, tmp_path):
    device_a, device_b = device_pair
    with join_new_device(device_a, tmp_path / "c") as device_c:
        exchange_until_converged(device_a, device_b, device_c)
        late_match = device_c.remember("Maria Lopez called")
        device_a.erase_subject("Maria Lopez")
        exchange_until_converged(device_a, device_b)
        assert "SubjectBody(" in dump_decrypted_bodies(device_a)
        transfer_events(device_b, device_c)
        assert [pending.id for pending in device_c.review()] == [late_match.id]


def test_matches_of_revoked_device_are_hidden_by_another_device(device_pair, tmp_path):
    device_a, device_b = device_pair
    with join_new_device(device_a, tmp_path / "lost") as lost_device:
        excluded = lost_device.remember("Maria Lopez signed the contract")
        exchange_until_converged(device_a, device_b, lost_device)
        late_match = lost_device.remember("Maria Lopez is on sick leave")
        lost_device.remember("Nothing about her")
        transfer_events(lost_device, device_b)
        device_a.erase_subject("Maria Lopez", exclude=[excluded.id])
        exchange_until_converged(device_a, device_b)
        device_a.remember("Maria Lopez came back")
        write_revocation(device_a, lost_device, device_a.recovery_key())
    exchange_until_converged(device_a, device_b)
    for store in device_pair:
        assert [(pending.id, pending.kind) for pending in store.review()] == [(late_match.id, "subject")]
        assert get_memory_texts(store) == [
            "Maria Lopez came back",
            "Maria Lopez signed the contract",
            "Nothing about her",
        ]
        assert "SubjectBody(" not in dump_decrypted_bodies(store)


def test_device_that_joined_since_last_pull_receives_the_tokens(tmp_path):
    with open_fake_store(tmp_path / "a") as device_a:
        (folder := tmp_path / "folder").mkdir()
        device_a.link(folder)
        with Helix.join(
            tmp_path / "b", folder, device_a.recovery_key(), models=device_a._workspace.models.overrides
        ) as device_b:
            late_match = device_b.remember("Maria Lopez called")
            assert device_a.erase_subject("Maria Lopez").pending == ()
            device_a.sync()
            assert "1 further match in `helix review`" in device_b.sync().warnings[0]
            assert [pending.id for pending in device_b.review()] == [late_match.id]
            device_b.approve(late_match.id)
            for store in (device_b, device_a, device_b):
                assert not store.sync().warnings
            assert "SubjectBody(" not in dump_decrypted_bodies(device_a) + dump_decrypted_bodies(device_b)


def test_view_tombstone_applies_only_to_its_scope(device_pair):
    device_a, device_b = device_pair
    in_scope = device_b.remember("Maria Lopez called", scope="user:1")
    device_b.remember("Maria Lopez called", scope="user:2")
    device_a.view("user:1").erase_subject("Maria Lopez")
    exchange_until_converged(device_a, device_b)
    assert [pending.id for pending in device_b.review()] == [in_scope.id]
