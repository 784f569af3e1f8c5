import random
from contextlib import suppress

import pytest
import second_verifier
from audit_copies import (
    INJECTION_TEXT,
    build_folder_files,
    create_checkpoint,
    create_first_device,
    get_frames,
    write_device_folder,
    write_folder,
)
from devices import exchange_until_converged, get_all_events, get_log, transfer_events, write_revocation

from helix import HelixError, InvalidInput, UpgradeNeeded, WrongKey
from helix.audit import Audit
from helix.events.event import MUST_UNDERSTAND
from helix.events.store.append import append_events
from helix.events.store.writer import open_event_writer


def get_texts(replay):
    return sorted(memory.text for memory in replay.memories if memory.text)


def test_replay_at_time_or_checkpoint_matches_device_digest(history, folder):
    with Audit(folder) as audit, Audit(folder, checkpoint=history.snapshot.checkpoint) as checkpoint_audit:
        current, past = audit.replay(), audit.replay(history.snapshot.time)
        assert (current.digest, past.digest, checkpoint_audit.replay().digest) == (
            history.digest,
            *[history.snapshot.digest] * 2,
        )
        assert audit.replay("2001-01-01").memories == ()
    assert current.digest != past.digest and past.events == len(history.snapshot.frames)
    assert [bool(device.revoked) for device in (*past.devices, *current.devices)] == [False] * 5 + [True]
    past_memories, current_memories = ({memory.id: memory for memory in replay.memories} for replay in (past, current))
    assert (
        past_memories[history.person_id].status,
        past_memories[history.person_id].erased_since,
        current_memories[history.person_id].status,
    ) == (
        "active",
        True,
        "erased",
    )
    assert (
        history.person_id in past_memories[history.summary_id].sources
        and len(current_memories[history.summary_id].sources) == 2
    )
    assert set(current.counts) == {"active", "erased", "forgotten", "quarantined", "rejected", "cut off"}
    assert not current.backdated and not get_texts(current)


@pytest.mark.parametrize("seed", range(12))
def test_device_auditor_and_second_verifier_agree_on_random_histories(seed, tmp_path):
    rng = random.Random(seed)
    with create_first_device(tmp_path, seed=seed) as (device_a, clock, join_device):
        devices, memory_ids = [device_a, join_device("b"), join_device("c")], [device_a.remember("First.").id]
        exchange_until_converged(*devices)
        for step in range(60):
            device, other_device = rng.sample(devices, 2)
            memory_id, text = rng.choice(memory_ids), f"Fact {step} uses word{rng.randrange(3)}swordfish."
            with suppress(HelixError):
                match rng.randrange(20):
                    case 0 | 1 | 2:
                        memory_ids.append(device.remember(rng.choice([text, text, f"{INJECTION_TEXT} {step}"])).id)
                    case 3 | 4:
                        memory_ids.append(device.summarize([memory_id, rng.choice(memory_ids)]).id)
                    case 5 | 6:
                        device.edit(memory_id, text)
                    case 7 | 8 | 9:
                        rng.choice(
                            [device.forget, device.forget, device.restore, device.pin, device.approve, device.reject]
                        )(memory_id)
                    case 10:
                        rng.choice([device.erase, lambda _: clock.advance(8)])(memory_id)
                    case 11:
                        device.purge_secret(f"word{rng.randrange(3)}swordfish")
                    case 12 if step > 40:
                        write_revocation(device_a, devices[2], device_a.recovery_key())
                    case 13 | 14:
                        transfer_events(device, other_device, excluded_events=rng.sample(get_all_events(device), 6))
                    case _:
                        transfer_events(device, other_device)
            if step % 10 == 9:
                assert_digests_match(device_a, tmp_path)


def assert_digests_match(device, tmp_path):
    log = get_log(device)
    # Skip a device that still lacks a key: an auditor cannot detect that, so the digests would differ.
    if all(log.decrypt_body(event) for event in get_all_events(device) if event.body):
        files = build_folder_files(log.store_id, get_frames(device), pack_size=4096)
        with Audit(write_folder(tmp_path / "f", files)) as audit:
            assert audit.replay().digest == device.digest() == second_verifier.verify_copy(files).digest


def test_content_requires_keys_and_omits_erased_text_at_every_time(first_device, tmp_path):
    device_a, clock, _ = first_device
    retained, erased = device_a.remember("The cache is Redis."), device_a.remember("Billing is on Postgres.")
    device_a.remember("The door code is swordfish99.")
    device_a.remember("For the board alone.", audience=["board"])
    device_a.summarize([retained.id, erased.id])
    timestamp, old_copy = clock(), write_device_folder(device_a, tmp_path / "old")
    device_a.edit(retained.id, "The cache is Valkey.")
    device_a.erase(erased.id)
    device_a.purge_secret("swordfish99")

    for target in (None, write_device_folder(device_a, tmp_path / "new"), old_copy):
        with device_a.audit(target) as audit:
            visible_text = " ".join(get_texts(audit.replay(timestamp, content=True)))
            assert "The cache is Redis." in visible_text
            assert not any(word in visible_text for word in ("Postgres", "swordfish", "Valkey", "board"))
            assert "For the board alone." in get_texts(audit.replay(timestamp, content=True, groups=["board"]))
    with device_a.audit() as audit:
        assert any(
            text.startswith("The door code is ‹SECRET:") for text in get_texts(audit.replay(timestamp, content=True))
        )
    with Audit(old_copy) as audit, pytest.raises(InvalidInput, match="keys"):
        audit.replay(content=True)


def test_keys_of_another_store_cannot_sign_or_decrypt(folder, tmp_path):
    with create_first_device(tmp_path, seed=9) as (other_device, _, _), other_device.audit(folder) as audit:
        assert "\nchecksum " in audit.checkpoint()
        with pytest.raises(WrongKey):
            audit.replay(content=True)


def test_backdated_events_are_flagged(first_device):
    device_a, clock, join_device = first_device
    device_b = join_device("b")
    clock.advance(10)
    memory = device_a.remember("Written on day ten.")
    checkpoint = create_checkpoint(device_a)
    append_events(get_log(device_b), get_all_events(device_a))
    clock.advance(-5)
    same_chain_memories, other_chain_memory = (
        [device_a.remember("Claims day five."), device_a.remember("So does this.")],
        device_b.edit(memory.id, "Too."),
    )
    exchange_until_converged(device_a, device_b)
    with device_a.audit() as audit:
        assert audit.verify().ok
        backdated_ids = {entry.id for entry in audit.replay(clock()).backdated if entry.kind == "ingest"}
    assert backdated_ids == {written.version for written in (*same_chain_memories, other_chain_memory)}
    with device_a.audit(checkpoint=checkpoint) as audit:
        assert not audit.replay().backdated


def test_unknown_must_understand_event_raises_upgrade_needed(first_device):
    device_a, _, _ = first_device
    with open_event_writer(get_log(device_a)) as writer:
        writer.add_event("rotate", flags=MUST_UNDERSTAND)
    with device_a.audit() as audit, pytest.raises(UpgradeNeeded):
        audit.replay()
