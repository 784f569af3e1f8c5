"""The audit commands, run without a home on a folder and a .dna file written by real syncs."""

import json
import shutil
from types import SimpleNamespace

import pytest
from audit_copies import create_first_device, flip_bits, write_device_folder
from devices import get_log
from fakes import FAKE_MODELS
from stores import run_helix

from helix import Helix
from helix.events.store.writer import open_event_writer
from helix.sync.packs import decode_pack


@pytest.fixture(scope="module")
def audited_store(tmp_path_factory):
    """A two-device store with one erasure. `before` and `pending` are copies of its folder before and during it."""
    root = tmp_path_factory.mktemp("shared")
    with create_first_device(root) as (device, _, _):
        erased_id, retained_id = (
            device.remember("Billing is on Postgres.").id,
            device.remember("The cache is Redis.").id,
        )
        summary_id = device.summarize([erased_id, retained_id]).id
        device.link(root / "folder")
        with Helix.join(root / "b", root / "folder", device.recovery_key(), models=FAKE_MODELS) as peer:
            device.sync()
            shutil.copytree(root / "folder", root / "before")
            (root / "DSR.txt").write_text(device.certificate(device.erase(erased_id), "DSR-7"))
            device.sync()
            shutil.copytree(root / "folder", root / "pending")
            peer.sync()
            device.sync()
        device.export(root / "all.dna")
        member_environment = {"HELIX_CONFIG": str(root / "config"), "HELIX_HOME": str(device.home)}
        digest = device.digest()
    return SimpleNamespace(
        root=root,
        erased_id=erased_id,
        summary_id=summary_id,
        digest=digest,
        member_environment=member_environment,
        device=device.device,
    )


def run_audit(*arguments, expected_code=0, **environment):
    process = run_helix("audit", *arguments, check=False, **environment)
    assert process.returncode == expected_code, process.stdout + process.stderr
    return process.stdout


def test_verify_detects_changed_header_byte(audited_store, tmp_path):
    text = run_audit("verify", audited_store.root / "all.dna", HELIX_HOME=str(tmp_path / "none"))
    assert text.startswith("OK") and "cut tail cannot be seen" in text and not (tmp_path / "none").exists()
    assert json.loads(run_audit("verify", "--json", **audited_store.member_environment))["ok"]
    assert "wrong-store" in run_audit(
        "verify", audited_store.root / "folder", "--expect-store", "0" * 32, expected_code=10
    )

    pack = next(shutil.copytree(audited_store.root / "folder", tmp_path / "f").glob("*.pack"))
    frame = decode_pack(data := pack.read_bytes()).frames[-1]
    pack.write_bytes(flip_bits(data, data.index(frame.raw) + 60))
    result = json.loads(run_audit("verify", tmp_path / "f", "--json", expected_code=11))
    fault = result["faults"][0]
    assert (result["ok"], fault["event"], fault["file"]) == (False, frame.id.hex(), pack.name)
    assert run_audit("checkpoint", tmp_path / "f", expected_code=11) == ""
    run_audit("log", tmp_path / "f", expected_code=11)


def test_checkpoint_detects_rolled_back_folder(audited_store, tmp_path):
    run_audit(
        "checkpoint", audited_store.root / "folder", "-o", tmp_path / "signed", **audited_store.member_environment
    )
    (tmp_path / "plain").write_text(run_audit("checkpoint", audited_store.root / "folder"))
    assert f"by {audited_store.device}" in run_audit(
        "verify", audited_store.root / "all.dna", "--checkpoint", tmp_path / "signed"
    )
    assert "not signed" in run_audit(
        "verify", audited_store.root / "before", "--checkpoint", tmp_path / "plain", expected_code=14
    )


def test_log_and_replay_report_erased_memory(audited_store):
    text = run_audit("log", audited_store.root / "folder", "--memory", audited_store.erased_id[:8])
    assert "[body destroyed]" in text and f"└─ {audited_store.summary_id[:8]}  active" in text
    assert json.loads(run_audit("replay", audited_store.root / "all.dna", "--json"))["digest"] == audited_store.digest
    text = run_audit("replay", audited_store.root / "before", "--content", **audited_store.member_environment)
    assert "The cache is Redis." in text and "Postgres" not in text


def test_erasure_and_report_check_certificate(audited_store, tmp_path):
    certificate_option = "--certificate", audited_store.root / "DSR.txt"
    assert ": pending" in run_audit("erasure", audited_store.root / "pending", *certificate_option, expected_code=20)
    text = run_audit("erasure", audited_store.root / "folder", *certificate_option)
    assert text.count(": confirmed") == 2 and "DSR-7" in text and "cannot prove" in text
    assert "not complete" in run_audit(
        "report", audited_store.root / "pending", *certificate_option, "-o", tmp_path / "r.html"
    )
    assert "DSR-7" in (tmp_path / "r.html").read_text("utf-8")


def test_invalid_input_prints_one_line_error(audited_store):
    folder = audited_store.root / "folder"
    for arguments, expected_error in [
        (["verify"], "there is no store"),
        (["report", folder, "-o", folder / "r.html"], "never writes"),
        (["replay", folder, "--at", "soon"], "2026-03-14"),
        (["erasure", folder, "--certificate", ""], "cannot be read"),
    ]:
        process = run_helix("audit", *arguments, check=False)
        assert process.returncode == 1 and process.stderr.count("\n") == 1 and expected_error in process.stderr


def test_log_sanitizes_control_characters_in_event_kind(tmp_path):
    with create_first_device(tmp_path) as (device, _, _):
        with open_event_writer(get_log(device)) as writer:
            writer.add_event("\x1b]0;x\x07\nOK")
        text = run_audit("log", write_device_folder(device, tmp_path / "f"))
    assert "\x1b" not in text and "\nOK" not in text


def test_erase_validates_ref_and_certificate_path_first(store, tmp_path):
    memory, file = store.remember("The cache is Redis."), tmp_path / "proof.txt"
    (tmp_path / "taken.txt").write_text("another")
    erase_arguments = "erase", memory.id, "--yes", "--home", store.home
    for options in [
        ("--ref", "maria-lopez", "--certificate", file),
        ("--certificate", tmp_path / "absent" / "proof.txt"),
        ("--certificate", tmp_path / "taken.txt"),
        ("--ref", "DSR-7"),
    ]:
        assert run_helix(*erase_arguments, *options, check=False).returncode == 1
        assert store.get(memory.id) and not file.exists()
    run_helix(*erase_arguments, "--ref", "DSR-7", "--certificate", file)
    assert "DSR-7" in run_audit("erasure", "--certificate", file, "--home", store.home)
