import pytest
from audit_copies import build_folder_files, write_folder
from devices import transfer_events, write_revocation

from helix import HelixError, InvalidInput, Revoked, UpgradeNeeded
from helix.audit import Audit, verify
from helix.audit.checkpoints import read_checkpoint


def test_checkpoint_tolerates_bom_crlf_and_extra_whitespace(history, folder, tmp_path):
    reformatted = "\ufeff\r\n" + "".join(
        f"  {line.replace(' ', '  ')} \r\n\r\n" for line in history.checkpoint.splitlines()
    )
    (tmp_path / "checkpoint.txt").write_bytes(reformatted.encode())
    result = verify(folder, checkpoint=tmp_path / "checkpoint.txt")
    assert result.ok and result.checkpoint.signer == history.device_a.device


def test_any_modification_invalidates_checkpoint(history, folder):
    with Audit(folder) as audit:
        unsigned = audit.checkpoint()
    assert verify(folder, checkpoint=unsigned).checkpoint.signer is None
    for text in (history.checkpoint, unsigned):
        lines = text.splitlines(keepends=True)
        changes = [text[:index] + "21"[text[index] == "2"] + text[index + 1 :] for index in range(len(text))]
        for changed in changes + ["".join(lines[:index] + lines[index + 1 :]) for index in range(len(lines))]:
            try:
                is_intact = read_checkpoint(changed).statement.is_intact
            except HelixError:
                is_intact = False
            assert not is_intact


def test_invalid_checkpoint_input_is_rejected(history, tmp_path):
    (tmp_path / "utf16.txt").write_text(history.checkpoint, encoding="utf-16")
    for text_or_path, expected_text in [
        (history.certificate, "not a checkpoint"),
        (tmp_path / "absent", "cannot be read"),
        (tmp_path / "utf16.txt", "UTF-8"),
    ]:
        with pytest.raises(InvalidInput, match=expected_text):
            read_checkpoint(text_or_path)
    with pytest.raises(UpgradeNeeded):
        read_checkpoint(history.checkpoint.replace("checkpoint 1", "checkpoint 2"))


def test_invalid_copy_or_revoked_device_cannot_create_checkpoint(history, first_device, tmp_path):
    with (
        Audit(write_folder(tmp_path / "f", build_folder_files(history.store_id, history.frames[1:]))) as audit,
        pytest.raises(InvalidInput),
    ):
        audit.checkpoint()
    device_a, _, join_device = first_device
    transfer_events(revoked_device := join_device("lost"), device_a)
    write_revocation(device_a, revoked_device, device_a.recovery_key())
    transfer_events(device_a, revoked_device)
    with revoked_device.audit() as audit, pytest.raises(Revoked):
        audit.checkpoint()
