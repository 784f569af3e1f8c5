import pytest
from audit_copies import (
    build_folder_files,
    build_pack_file,
    create_first_device,
    get_frames,
    write_device_folder,
    write_folder,
)
from devices import (
    dump_decrypted_bodies,
    exchange_until_converged,
    get_all_events,
    get_log,
    transfer_events,
    write_revocation,
)

from helix import InvalidInput
from helix.audit import Audit
from helix.audit.statements import serialize_statement


@pytest.fixture
def check_erasure(tmp_path):
    """Return a function that writes a device's events to a folder and audits its erasures without keys."""

    def audit_device(device, certificate=None):
        with Audit(write_device_folder(device, tmp_path / "f")) as audit:
            return audit.erasure(certificate)

    return audit_device


def get_device_statuses(check):
    return [device.status for device in check.erasures[0].devices]


def test_erasure_is_pending_until_every_device_confirms(first_device, check_erasure):
    device_a, _, join_device = first_device
    device_b = join_device("b")
    first_id, second_id = (
        device_a.remember("NameAnn FamilyAsh runs billing.").id,
        device_a.remember("The cache is Redis.").id,
    )
    summary_id, single_source_id = device_a.summarize([first_id, second_id]).id, device_a.summarize([first_id]).id
    exchange_until_converged(device_a, device_b)
    report = device_a.erase(first_id)
    certificate = device_a.certificate(report, " DSR-1042 ")
    assert "Ann" not in certificate and "‹" not in certificate

    check = check_erasure(device_a, certificate)
    assert (check.outcome, check.exit_code, get_device_statuses(check)) == ("pending", 20, ["confirmed", "pending"])
    (erasure,) = check.erasures
    assert (erasure.ref, erasure.erased, erasure.destroyed, erasure.remaining) == (
        "DSR-1042",
        (first_id,),
        report.destroyed,
        0,
    )
    assert (
        erasure.summaries == {summary_id: "recomputed", single_source_id: "dropped"}
        and erasure.cascade == report.cascade
    )

    concurrent_summary_id = device_b.summarize([first_id, second_id]).id
    exchange_until_converged(device_a, device_b)
    check = check_erasure(device_a, certificate)
    assert (
        check.ok
        and get_device_statuses(check) == ["confirmed", "confirmed"]
        and check.certificate.signer == device_a.device
    )
    assert check.erasures[0].summaries[concurrent_summary_id] == "recomputed"
    assert "right memories" in check.cannot_prove[0] and "copies outside" in check.cannot_prove[1]


def test_summary_is_pending_until_recomputed(first_device, tmp_path):
    device_a, _, _ = first_device
    first_id, second_id = device_a.remember("Billing is on Postgres.").id, device_a.remember("The cache is Redis.").id
    summary_id = device_a.summarize([first_id, second_id]).id
    device_a.erase(first_id)
    assert [event.header.kind for event in get_all_events(device_a)[-3:]] == ["receipt", "derive", "redact"]
    with Audit(
        write_folder(tmp_path / "f", build_folder_files(get_log(device_a).store_id, get_frames(device_a)[:-2]))
    ) as audit:
        assert (audit.erasure().outcome, audit.erasure().erasures[0].summaries) == ("pending", {summary_id: "pending"})


def test_revoked_device_is_unconfirmed_only_if_it_had_the_key(first_device, check_erasure):
    device_a, _, join_device = first_device
    exchange_until_converged(device_a, revoked_device := join_device("lost"))
    old_key_memory = device_a.remember("Written while it was a member.")
    write_revocation(device_a, revoked_device, device_a.recovery_key())
    new_key_memory = device_a.remember("Written under a new key.")
    first_certificate, second_certificate = (
        device_a.certificate(device_a.erase(memory.id)) for memory in (old_key_memory, new_key_memory)
    )
    assert (
        check_erasure(device_a, first_certificate).outcome,
        get_device_statuses(check_erasure(device_a, first_certificate))[1],
    ) == ("unconfirmed", "revoked and unconfirmed")
    assert (
        check_erasure(device_a, second_certificate).outcome,
        get_device_statuses(check_erasure(device_a, second_certificate))[1],
    ) == ("ok", "never had the key")
    assert [erasure.outcome for erasure in check_erasure(device_a).erasures] == ["unconfirmed", "ok"]


def test_hidden_late_match_keeps_erasure_pending(first_device, check_erasure, tmp_path):
    device_a, _, join_device = first_device
    exchange_until_converged(device_a, device_b := join_device("b"))
    device_a.remember("NameAnn FamilyAsh runs billing.")
    late_match = device_b.remember("NameAnn FamilyAsh is on leave.")
    device_b.summarize([late_match.id])
    certificate = device_a.certificate(device_a.erase_subject("NameAnn FamilyAsh"))
    exchange_until_converged(device_a, device_b)
    check = check_erasure(device_a, certificate)
    assert (check.outcome, check.erasures[0].reason, check.erasures[0].hidden) == (
        "pending",
        "person",
        (late_match.id,),
    )
    device_b.approve(late_match.id)
    check = check_erasure(device_b, certificate)
    # device_a still stores the match.
    assert (check.outcome, get_device_statuses(check)) == ("pending", ["pending", "confirmed"])
    exchange_until_converged(device_a, device_b)
    check = check_erasure(device_a, certificate)
    assert check.ok and (check.erasures[0].erased_later, check.erasures[0].destroyed) == ((late_match.id,), 6)
    with Audit(write_device_folder(device_a, tmp_path / "g")) as audit:
        assert "1 memory about one person, and 1 more found later" in audit.report(certificate).html
    assert [erasure.reason for erasure in check_erasure(device_a).erasures] == ["person", "request"]


def test_rejected_match_is_excluded_from_erasure(first_device, check_erasure):
    device_a, _, join_device = first_device
    exchange_until_converged(device_a, device_b := join_device("b"))
    namesake = device_b.remember("NameAnn FamilyAsh is on leave.")
    certificate = device_a.certificate(device_a.erase_subject("NameAnn FamilyAsh"))
    exchange_until_converged(device_a, device_b)
    device_b.reject(namesake.id)
    exchange_until_converged(device_a, device_b)
    device_b.erase(namesake.id)
    assert check_erasure(device_b, certificate).ok


def test_subject_erasure_completes_when_last_device_confirms(first_device, tmp_path):
    device_a, _, join_device = first_device
    device_a.remember("NameAnn FamilyAsh runs billing.")
    exchange_until_converged(device_a, device_b := join_device("b"))
    certificate = device_a.certificate(device_a.erase_subject("NameAnn FamilyAsh"))
    transfer_events(device_a, device_b)
    device_b.remember("Anything, so that it destroys the tokens.")
    assert "SubjectBody(" not in dump_decrypted_bodies(device_b)
    assert [member.pending_erasures for member in device_b.devices()] == [0, 0]
    with Audit(write_device_folder(device_b, tmp_path / "f")) as audit:
        assert audit.erasure().ok and audit.report(certificate).verdict.endswith("every erasure is complete.")


def test_consecutive_tombstones_form_one_erasure(first_device, check_erasure, monkeypatch):
    device_a, _, _ = first_device
    monkeypatch.setattr("helix.erasure.erase.MAX_EVENT_ID_COUNT", 2)
    report = device_a.erase(*(device_a.remember(f"Fact {index}.").id for index in range(5)))
    (erasure,) = check_erasure(device_a).erasures
    assert erasure.tombstones == report.tombstones and len(report.tombstones) == 3 and erasure.destroyed == 10


def test_remaining_body_fails_only_its_own_erasure(first_device, tmp_path):
    device_a, _, _ = first_device
    first_memory, second_memory = device_a.remember("Billing is on Postgres."), device_a.remember("The cache is Redis.")
    old_frame = next(frame for frame in get_frames(device_a) if frame.id.hex() == first_memory.version)
    first_certificate, second_certificate = (
        device_a.certificate(device_a.erase(memory.id)) for memory in (first_memory, second_memory)
    )
    folder = write_device_folder(device_a, tmp_path / "f")
    (folder / "old copy").write_bytes(build_pack_file(get_log(device_a).store_id, [old_frame])[1])
    with Audit(folder) as audit:
        check = audit.erasure(first_certificate)
        assert (check.outcome, check.erasures[0].remaining, check.faults[0].file) == ("body-not-erased", 1, "old copy")
        assert audit.erasure(second_certificate).ok


def test_modified_false_or_unsynced_certificate_fails(first_device, check_erasure, tmp_path):
    device_a, _, join_device = first_device
    device_b = join_device("b")
    first_id, second_id = device_a.remember("Billing is on Postgres.").id, device_a.remember("The cache is Redis.").id
    exchange_until_converged(device_a, device_b)
    report = device_a.erase(first_id)
    certificate = device_a.certificate(report, "DSR-1042")
    assert check_erasure(device_b, certificate).outcome == "gap"
    transfer_events(device_a, device_b)
    assert check_erasure(device_b, certificate).ok
    assert check_erasure(device_b, certificate.replace("1042", "1043")).outcome == "tampering"

    def sign_certificate(signer, *fields):
        return serialize_statement("certificate", get_log(device_a).store_id, 0, fields, get_log(signer).keys)

    tombstone = "tombstone", report.tombstones[0]
    assert check_erasure(device_b, sign_certificate(device_a, tombstone, ("erased", first_id))).ok
    for false_certificate, expected_text in [
        (sign_certificate(device_b, tombstone, ("erased", first_id)), "signer"),
        (sign_certificate(device_a, tombstone, ("erased", first_id), ("erased", second_id)), "memories"),
        (
            sign_certificate(device_a, tombstone, ("erased", first_id), ("derived", f"{first_id} {second_id}")),
            "cascade",
        ),
        (
            sign_certificate(device_a, ("tombstone", device_a.get(second_id).version), ("erased", second_id)),
            "no valid tombstone",
        ),
    ]:
        check = check_erasure(device_b, false_certificate)
        assert not check.ok and not check.erasures and expected_text in check.faults[0].detail
    with create_first_device(tmp_path / "other", seed=9) as (other_device, _, _):
        assert check_erasure(other_device, certificate).outcome == "wrong-store"


def test_ticket_with_personal_data_is_rejected(store):
    memory = store.remember("Maria Lopez moved billing to Postgres 17.")
    for ticket in ("DSR-2026-0142", "#4411", "REQ/2026/000123", "ticket 7"):
        store.check_ticket(ticket)
    for ticket in ("maria-lopez", "DSR John Smith", "maria@example.com", "415-555-0123", "", "x" * 65, "a\x1b[2J"):
        with pytest.raises(InvalidInput, match="ticket") as error:
            store.check_ticket(ticket)
        assert not ticket or ticket not in str(error.value)
    store.check_ticket("EMP-2041", "emp 7")
    with pytest.raises(InvalidInput, match="ticket"):
        store.check_ticket("DSR-EMP-2041", "emp 2041")
    with pytest.raises(InvalidInput, match="preview"):
        store.certificate(store.erase(memory.id, dry_run=True))
