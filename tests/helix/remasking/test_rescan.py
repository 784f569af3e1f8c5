import pytest
from devices import dump_decrypted_bodies, exchange_until_converged, get_log, get_memory_texts, join_new_device
from stores import dump_decrypted_pages, generate_api_key, open_fake_store, open_store

from helix import NotFound

TICKET_POLICY = "[patterns]\nTICKET = 'ZX-[0-9]{6}'\n"


def test_rescan_masks_every_version_and_preserves_edits_and_forgets(tmp_path, clock):
    keys = [generate_api_key(seed) for seed in range(3)]
    with open_fake_store(tmp_path / "a", clock) as store:
        edited = store.remember(f"Maria Lopez deploys with {keys[0]}")
        store.edit(edited.id, "Maria Lopez deploys with a new key")
        forgotten = store.remember(f"the old key is {keys[1]}")
        store.forget(forgotten.id)
        tagged = store.remember("The cache is Redis", source=f"https://example.com/?token={keys[2]}")
        plain = store.remember("The queue is NATS")
        summary = store.summarize([edited.id, plain.id])

    with open_store(tmp_path / "a", clock) as store:
        end_position = get_log(store).get_end_position()
        preview = store.rescan(dry_run=True)
        assert get_log(store).get_end_position() == end_position
        progress_calls = []
        report = store.rescan(progress=lambda *arguments: progress_calls.append(arguments))
        assert set(report.changed) == set(preview.changed) == {edited.id, forgotten.id, tagged.id}
        assert (report.masked, report.recomputed) == ({"SECRET": 3, "PERSON": 2}, (summary.id,))
        assert progress_calls[-1] == (5, 5)
        assert not any(key in dump_decrypted_bodies(store) for key in keys)
        assert store.reveal(edited.id) == "Maria Lopez deploys with a new key"
        assert "Maria" not in store.get(summary.id).text
        assert store.recall("maria", k=1)[0].id in (edited.id, summary.id)
        with pytest.raises(NotFound):
            store.get(forgotten.id)
        assert store.reveal(store.restore(forgotten.id).id) == f"the old key is {keys[1]}"

        end_position = get_log(store).get_end_position()
        assert not store.rescan().changed
        assert get_log(store).get_end_position() == end_position


def test_value_detected_once_is_masked_where_it_has_no_context(tmp_path, monkeypatch):
    monkeypatch.setattr("helix.remasking.rewrite._MEMORY_BATCH_SIZE", 1)
    with open_fake_store(tmp_path / "a") as store:
        for number in range(6):
            store.remember(f"note {number}: try tulip7-marmot there")
        store.remember("password = 'tulip7-marmot'")
    with open_store(tmp_path / "a") as store:
        assert len(store.rescan().changed) == 7
        assert "marmot" not in dump_decrypted_bodies(store)


def test_rescan_unmasks_allowlisted_name_and_masks_blocked_kind(store):
    name_memory, ticket_memory = store.remember("Maria Lopez is our mascot"), store.remember("see ZX-123456")
    store.set_policy(store.policy().parse(TICKET_POLICY + "[store]\nTICKET = 'block'\n").allowing("Maria Lopez"))
    report = store.rescan()
    assert (report.masked, report.unmasked) == ({"TICKET": 1}, {"PERSON": 1})
    assert store.get(name_memory.id).text == "Maria Lopez is our mascot"
    assert "ZX" not in store.get(ticket_memory.id).text


def test_concurrent_remasks_converge_to_their_union(tmp_path, clock):
    with open_fake_store(tmp_path / "a", clock) as device_a, join_new_device(device_a, tmp_path / "b") as device_b:
        memory = device_a.remember("first tulip7-marmot then otter9-quince and done")
        exchange_until_converged(device_a, device_b)
        device_a.purge_secret("tulip7-marmot")
        device_b.purge_secret("otter9-quince")
        exchange_until_converged(device_a, device_b)
        assert device_a.get(memory.id).redactions == {"SECRET": 2}
        assert get_memory_texts(device_a)[0].endswith("› and done")
        for store in (device_a, device_b):
            assert not any(
                word in dump_decrypted_bodies(store) + dump_decrypted_pages(store).decode("latin-1")
                for word in ("marmot", "quince")
            )


def test_concurrent_rescans_converge_and_preserve_an_edit(tmp_path, clock):
    key = generate_api_key(4)
    with open_fake_store(tmp_path / "a", clock) as device_a, join_new_device(device_a, tmp_path / "b") as device_b:
        unedited, edited = device_a.remember(f"Maria Lopez has {key}"), device_a.remember(f"rotate {key}")
        exchange_until_converged(device_a, device_b)
    with open_store(tmp_path / "a", clock) as device_a, open_store(tmp_path / "b", clock) as device_b:
        device_a.edit(edited.id, "rotated")
        device_a.rescan()
        device_b.rescan()
        exchange_until_converged(device_a, device_b)
        assert (device_a.get(edited.id).text, device_a.review()) == ("rotated", [])
        assert key not in dump_decrypted_bodies(device_a) + dump_decrypted_bodies(device_b)
        assert device_b.reveal(unedited.id) == f"Maria Lopez has {key}"
