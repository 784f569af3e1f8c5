"""Helix and an independent verifier written from docs/format.md must both produce each frozen vector's result."""

import ast
import base64
import json
from pathlib import Path

import pytest
import second_verifier
from audit_copies import write_folder

from helix.audit import Audit
from helix.audit.findings import FAULTS, NOTICES

ROOT = Path(__file__).parents[3]
VECTOR_DATA = json.loads((ROOT / "tests" / "vectors" / "vectors.json").read_text("utf-8"))
parametrize_vectors = pytest.mark.parametrize("vector", VECTOR_DATA["vectors"], ids=lambda vector: vector["name"])


def decode_copy(vector):
    """Return the bytes of the vector's .dna file, or its folder's files by name."""
    if "dna" in vector:
        return base64.b64decode(VECTOR_DATA["files"][vector["dna"]])
    return {name: base64.b64decode(VECTOR_DATA["files"][label]) for name, label in vector["folder"].items()}


@parametrize_vectors
def test_helix_matches_vector(vector, tmp_path):
    target = tmp_path / "copy"
    target.write_bytes(decode_copy(vector)) if "dna" in vector else write_folder(target, decode_copy(vector))
    with Audit(target, checkpoint=vector.get("checkpoint"), expect_store=vector.get("expect_store")) as audit:
        result = audit.verify()
    assert sorted(result.counts) == sorted(vector["faults"] + vector["notices"])
    assert result.outcome == next((fault for fault in FAULTS if fault in vector["faults"]), "ok")
    assert result.ok == (result.exit_code == 0) == (not vector["faults"])
    if result.ok:
        with Audit(target) as audit:
            assert audit.replay().digest == vector["digest"]


@parametrize_vectors
def test_second_verifier_matches_vector(vector):
    result = second_verifier.verify_copy(decode_copy(vector), vector.get("checkpoint"), vector.get("expect_store"))
    assert (sorted(result.faults), sorted(result.notices)) == (vector["faults"], vector["notices"])
    assert vector["faults"] or result.digest == vector["digest"]


def test_second_verifier_decrypts_content_with_recovery_key():
    texts = second_verifier.read_texts(decode_copy(VECTOR_DATA["vectors"][0]), VECTOR_DATA["sealing"]["recovery_key"])
    assert texts == VECTOR_DATA["sealing"]["texts"]
    assert "The cache is Redis." in texts.values()


def test_second_verifier_does_not_import_helix():
    nodes = list(ast.walk(ast.parse(Path(second_verifier.__file__).read_text("utf-8"))))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    expected_modules = {"base64", "json", "re", "zlib", "collections", "hashlib", "cryptography", "nacl"}
    assert {module.split(".")[0] for module in modules} == expected_modules


def test_every_cause_has_a_vector_and_is_documented():
    assert {cause for vector in VECTOR_DATA["vectors"] for cause in vector["faults"] + vector["notices"]} == {
        *FAULTS,
        *NOTICES,
    }
    manual, specification = ((ROOT / "docs" / page).read_text("utf-8") for page in ("audit.md", "format.md"))
    assert all(f"| {code} | `{cause}` |" in manual for cause, (code, _) in FAULTS.items())
    assert all(f"| `{cause}` |" in specification for cause in (*FAULTS, *NOTICES))
