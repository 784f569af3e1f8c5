"""Verification reports every modification of an event with its cause, and accepts harmless differences."""

import io
import subprocess
import sys

import pytest
import second_verifier
from audit_copies import (
    build_folder_files,
    build_pack_file,
    decode_frame_header,
    flip_bits,
    replace_header_fields,
    replace_raw_header,
    write_device_folder,
    write_folder,
)
from devices import exchange_until_converged, get_log, transfer_events, write_revocation
from hypothesis import given, settings
from hypothesis import strategies as st

from helix import FolderError, HelixError, InvalidInput
from helix.audit import Audit, verify, workers
from helix.audit.findings import MAX_FINDINGS_PER_CAUSE
from helix.events.crypto.keys import KeySet
from helix.sync.archive import write_archive
from helix.sync.packs import PREAMBLE_BYTES, decode_pack

UNENROLLED_KEYS = KeySet(bytes(32))
HEADER_FIELD_STRATEGIES = {
    "store": st.binary(min_size=16, max_size=16),
    "seq": st.integers(1, 99),
    "time": st.integers(0, 10**15),
    "kind": st.sampled_from(["ingest", "erase", "reveal", "other"]),
    "flags": st.integers(0, 15),
    "memories": st.lists(st.binary(min_size=16, max_size=16), max_size=2).map(tuple),
    "replaces": st.lists(st.binary(min_size=32, max_size=32), max_size=2).map(tuple),
    "sources": st.just(()),
    "prev": st.binary(min_size=32, max_size=32),
    "key": st.binary(min_size=16, max_size=16),
    "body_hash": st.binary(min_size=32, max_size=32),
}


@pytest.fixture
def verify_with_replacement(history, tmp_path):
    """Return a function that verifies `history` with one frame replaced. The second verifier must agree."""

    def verify_copy(old_frame, *new_frames):
        other_frames = [frame for frame in history.frames if frame != old_frame]
        files = build_folder_files(history.store_id, other_frames, pack_size=16) | dict(
            [build_pack_file(history.store_id, new_frames)] if new_frames else []
        )
        result = verify(write_folder(tmp_path / "f", files), checkpoint=history.checkpoint)
        assert second_verifier.verify_copy(files, history.checkpoint).faults == {fault.cause for fault in result.faults}
        return result

    return verify_copy


def has_fault(result, cause, event_id, file_name=None):
    return any(
        (fault.cause, fault.event) == (cause, event_id.hex()) and file_name in (None, fault.file)
        for fault in result.faults
    )


def draw_bit_flip(data, value):
    return flip_bits(value, data.draw(st.integers(0, len(value) - 1)), data.draw(st.integers(1, 255)))


@settings(max_examples=150)
@given(st.data())
def test_change_without_author_key_is_tampering(history, verify_with_replacement, data):
    frame, other_frame = data.draw(st.permutations(history.frames))[:2]
    field = data.draw(st.sampled_from(sorted(HEADER_FIELD_STRATEGIES)))
    other_member_keys = history.keys[
        data.draw(st.sampled_from(sorted(history.keys.keys() - {decode_frame_header(frame).author})))
    ]
    changes = [
        frame._replace(raw=draw_bit_flip(data, frame.raw)),
        replace_raw_header(frame, draw_bit_flip(data, frame.raw)),
        replace_header_fields(frame, **{field: data.draw(HEADER_FIELD_STRATEGIES[field])}),
        frame._replace(signature=draw_bit_flip(data, frame.signature)),
        frame._replace(signature=other_frame.signature),
        replace_raw_header(frame, frame.raw, other_member_keys),
        replace_raw_header(frame, frame.raw, UNENROLLED_KEYS),
        frame._replace(body=draw_bit_flip(data, frame.body or b"\0")),
        frame._replace(body=(frame.body or b"ab")[:-1]),
        frame._replace(body=other_frame.body or frame.body),
    ]
    changed = data.draw(st.sampled_from([change for change in changes if change != frame]))
    result = verify_with_replacement(frame, changed)
    assert result.outcome == "tampering"
    assert has_fault(result, "tampering", changed.id, build_pack_file(history.store_id, [changed])[0])


def test_dropped_or_re_signed_event_is_reported(history, verify_with_replacement):
    for frame in history.frames:
        header = decode_frame_header(frame)
        is_head = frame.id.hex() in history.checkpoint
        forged = replace_header_fields(frame, UNENROLLED_KEYS, author=UNENROLLED_KEYS.id)
        rewritten = replace_header_fields(frame, history.keys[header.author], time=header.time + 1)
        assert has_fault(verify_with_replacement(frame, forged), "unauthorised", forged.id)
        for result in (verify_with_replacement(frame), verify_with_replacement(frame, rewritten)):
            if frame.id in history.cut_off_ids and not is_head:
                assert result.ok  # a cut-off event has no effect
            else:
                assert has_fault(result, "rollback" if is_head else "gap", frame.id)
                assert "tampering" not in result.counts


def test_removed_or_restored_body_is_reported(history, verify_with_replacement):
    earlier_frames = {frame.id: frame for frame in history.snapshot.frames if frame.body}
    removed_count = restored_count = 0
    for frame in history.frames:
        if frame.body and frame.id not in history.cut_off_ids:
            result, removed_count = verify_with_replacement(frame, frame._replace(body=None)), removed_count + 1
            assert result.outcome == "body-missing" and has_fault(result, "body-missing", frame.id)
        elif not frame.body and frame.id in earlier_frames:
            result, restored_count = verify_with_replacement(frame, earlier_frames[frame.id]), restored_count + 1
            assert result.outcome == "body-not-erased"
            assert has_fault(result, "body-not-erased", frame.id, build_pack_file(history.store_id, [frame])[0])
    assert removed_count > 20 and restored_count >= 8


@settings(max_examples=25)
@given(st.data())
def test_event_order_duplicates_and_file_names_do_not_affect_result(history, tmp_path, data):
    files = build_folder_files(
        history.store_id, data.draw(st.permutations(history.frames)), data.draw(st.integers(1, 90))
    )
    duplicate_frames = data.draw(st.lists(st.sampled_from(history.frames), min_size=1, unique=True))
    files["x.sync-conflict-20260101.bin"] = build_pack_file(
        history.store_id, [frame._replace(body=None) for frame in duplicate_frames]
    )[1]
    with Audit(write_folder(tmp_path / "f", files), checkpoint=history.checkpoint) as audit:
        assert audit.verify().ok and audit.verify().events == len(history.frames)
        assert audit.replay().digest == history.digest


@settings(max_examples=150)
@given(st.data())
def test_modified_pack_or_dna_file_fails_verification(history, tmp_path, data):
    files = build_folder_files(history.store_id, history.frames, pack_size=30)
    name = data.draw(st.sampled_from(sorted(name for name in files if name.endswith(".pack"))))
    truncated = files[name][: data.draw(st.integers(0, len(files[name]) - 1))]
    assert not verify(write_folder(tmp_path / "f", files | {name: draw_bit_flip(data, files[name])}))
    assert verify(write_folder(tmp_path / "f", files | {name: truncated})).outcome == "damaged"

    write_archive(archive := io.BytesIO(), history.store_id, history.frames)
    (tmp_path / "x.dna").write_bytes(archive.getvalue()[:36] + draw_bit_flip(data, archive.getvalue()[36:]))
    assert not verify(tmp_path / "x.dna")


def test_unsorted_frames_are_reported_as_damaged(history, tmp_path):
    files = build_folder_files(history.store_id, history.frames, pack_size=4096)
    name, data = list(files.items())[-1]
    second_frame_offset = PREAMBLE_BYTES + decode_pack(data).frames[0].size
    files[name] = data[:PREAMBLE_BYTES] + data[second_frame_offset:] + data[PREAMBLE_BYTES:second_frame_offset]
    assert verify(write_folder(tmp_path / "f", files)).outcome == "damaged"


def test_result_without_checkpoint_has_truncation_caveat(history, tmp_path):
    result = verify(write_folder(tmp_path / "f", build_folder_files(history.store_id, history.frames[:-2])))
    assert result.ok and "cut tail cannot be seen" in result.limits[0]


def test_erasure_by_revoked_device_is_valid_only_after_member_receipt(first_device, tmp_path):
    device_a, _, join_device = first_device
    device_b, device_c = join_device("b"), join_device("c")
    memory = device_a.remember("The cache is Redis.")
    exchange_until_converged(device_a, device_b, device_c)
    device_c.erase(memory.id)
    transfer_events(device_c, device_b)
    write_revocation(device_a, device_c, device_a.recovery_key())
    transfer_events(device_c, device_a)
    transfer_events(device_a, device_c)
    with Audit(write_device_folder(device_a, tmp_path / "f")) as audit:
        assert audit.verify().ok and audit.replay().counts == {"active": 1}
    assert device_c.verify().ok  # it erased the bodies before it received its revocation
    transfer_events(device_b, device_a)
    with Audit(write_device_folder(device_a, tmp_path / "f")) as audit:
        assert (
            audit.verify().ok and audit.replay().digest == device_a.digest() and audit.replay().counts == {"erased": 1}
        )


@pytest.mark.parametrize(
    ("statement", "outcome"),
    [
        ("UPDATE events SET signature = zeroblob(64) WHERE pos = 5", "tampering"),
        ("UPDATE events SET header = x'00' WHERE pos = 5", "tampering"),
        ("UPDATE events SET body = NULL WHERE pos = 5", "body-missing"),
        ("DELETE FROM events WHERE pos = 4", "gap"),
    ],
)
def test_corruption_of_home_log_is_reported(first_device, statement, outcome):
    device_a, _, _ = first_device
    device_a.remember("The cache is Redis.")
    assert device_a.verify().ok
    with get_log(device_a).db.write_transaction() as connection:
        connection.execute(statement)
    assert device_a.verify().outcome == outcome


def test_listed_findings_are_limited_per_cause(history, tmp_path):
    frames = [replace_header_fields(history.frames[-1], time=time) for time in range(MAX_FINDINGS_PER_CAUSE + 50)]
    result = verify(
        write_folder(tmp_path / "f", build_folder_files(history.store_id, history.frames + frames, pack_size=100))
    )
    assert result.counts["tampering"] == len(frames) and len(result.faults) == MAX_FINDINGS_PER_CAUSE


def test_subdirectory_is_a_notice_and_undownloaded_pack_is_damaged(folder):
    (folder / ".stversions").mkdir()
    (folder / ".DS_Store").write_bytes(b"")
    assert [notice.file for notice in verify(folder).notices if notice.cause == "not-checked"] == [".stversions"]
    (folder / f".{'0' * 32}.pack.icloud").write_bytes(b"bplist")
    assert verify(folder).outcome == "damaged"


def test_invalid_targets_are_rejected(first_device, folder, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.dna").write_text("hello")
    for target, error, expected_text in [
        (tmp_path / "absent", InvalidInput, "cannot be read"),
        (tmp_path / "empty", FolderError, "helix-folder.json"),
        (tmp_path / "notes.dna", InvalidInput, "not a .dna file"),
        (first_device[0].home, InvalidInput, "--home"),
        ("", HelixError, "path"),
    ]:
        with pytest.raises(error, match=expected_text):
            verify(target)
    with pytest.raises(HelixError, match="path"):
        first_device[0].audit("")
    with pytest.raises(InvalidInput, match="32 hex digits"):
        verify(folder, expect_store="abc")


def test_parallel_result_matches_serial_result_even_if_workers_crash(history, tmp_path, monkeypatch):
    frames = [*history.frames[:-1], replace_header_fields(history.frames[-1], time=1)]
    folder = write_folder(tmp_path / "f", build_folder_files(history.store_id, frames))
    serial_result = verify(folder)
    monkeypatch.setattr(workers, "PARALLEL_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(workers.os, "process_cpu_count", lambda: 2)
    with monkeypatch.context() as patch:
        patch.setattr(workers, "check_chunk", lambda chunk: pytest.fail("a chunk was checked in the parent process"))
        assert verify(folder) == serial_result and serial_result.outcome == "tampering"
    monkeypatch.setenv("PYTHONHOME", str(tmp_path / "absent"))
    assert verify(folder) == serial_result


def test_script_needs_no_main_guard_home_or_model(folder, tmp_path):
    script = tmp_path / "check.py"
    script.write_text(
        "import sys\nfrom helix.audit import verify, workers\nworkers.PARALLEL_THRESHOLD_BYTES = 0\n"
        "print(verify(sys.argv[1]).ok, [name for name in sys.modules if name.startswith(('onnx', 'helix.models'))])"
    )
    modification_times = {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())}
    process = subprocess.run([sys.executable, script, folder], capture_output=True, text=True, check=True)
    assert process.stdout == "True []\n"
    assert modification_times == {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())}
