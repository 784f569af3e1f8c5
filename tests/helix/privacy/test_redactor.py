import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from detection import credential_generator, detect_values, generate_credential
from hypothesis import given, settings
from hypothesis import strategies as st

from helix import Redactor
from helix.events.errors import DetectorFailed, InvalidInput, ModelUnavailable
from helix.events.placeholders import find_placeholders, get_placeholder_kind
from helix.privacy.detectors import custom_patterns, patterns
from helix.privacy.detectors.names import detector
from helix.privacy.spans import substitute_spans

TOKEN = generate_credential("ghp_", (credential_generator.B62, 36))
TEXT = f"Maria Lopez (maria@corp.io, +44 20 7946 0958) paid with 4111 1111 1111 1111 and pasted {TOKEN}."


def test_redact_masks_all_values_and_is_idempotent():
    redactor = Redactor()
    text = redactor.redact(TEXT)
    assert list(map(get_placeholder_kind, find_placeholders(text))) == ["PERSON", "EMAIL", "PHONE", "CARD", "SECRET"]
    assert Redactor().redact(text) == text


def test_placeholders_are_equal_across_threads_but_not_redactors():
    redactor = Redactor()
    with ThreadPoolExecutor(4) as pool:
        [text] = set(pool.map(redactor.redact, [TEXT] * 8))
    assert set(find_placeholders(text)).isdisjoint(find_placeholders(Redactor().redact(TEXT)))


def test_scan_applies_policy_and_detect_does_not(tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('[store]\nEMAIL = "off"\n')
    for redactor in (Redactor(policy), Redactor(policy.read_text())):
        assert redactor.scan("maria@corp.io") == []
        assert redactor.detect(["maria@corp.io", ""]) == [[(0, 13, "EMAIL")], []]


def test_allowed_words_do_not_unmask_secrets():
    policy = 'allow = ["Help@Corp.io", "swordfish"]'
    assert detect_values("HELP@corp.io, password=swordfish", policy) == [("PASSWORD", "swordfish")]


@pytest.mark.parametrize("value", ["EMP-12345", "EMP-12\u200b345", "ＥＭＰ-12345", "社員12345"])
def test_custom_pattern_matches_unicode_variants(value):
    assert detect_values(f"ask {value}.", "[patterns]\nSTAFF_ID = '(?:EMP-|社員)\\d{5}'") == [("STAFF_ID", value)]


def test_catastrophic_backtracking_fails_closed(monkeypatch):
    monkeypatch.setattr(custom_patterns, "_BASE_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(DetectorFailed, match="STAFF_ID"):
        detect_values("a" * 60 + "!", "[patterns]\nSTAFF_ID = '(?:a|aa)+$'")


def test_detector_error_has_no_content_or_context(monkeypatch):
    monkeypatch.setattr(patterns, "find_secrets", int)
    with pytest.raises(DetectorFailed) as error:
        Redactor().redact(TEXT)
    assert "Maria" not in str(error.value)
    assert error.value.__context__ is None


def test_missing_model_raises_only_when_detecting_names(monkeypatch):
    def raise_model_unavailable(texts):
        raise ModelUnavailable("no model")

    monkeypatch.setattr(detector, "find_names", raise_model_unavailable)
    with pytest.raises(ModelUnavailable):
        Redactor().scan(TEXT)
    assert len(detect_values(TEXT)) == 4


@pytest.mark.parametrize("value", [b"bytes", None, 7])
def test_scan_rejects_non_strings(value):
    with pytest.raises(InvalidInput):
        Redactor().scan(value)


def test_secret_with_lone_surrogate_is_masked():
    assert get_placeholder_kind(Redactor().redact('password="ab\ud800cd12"')[10:-1]) == "PASSWORD"


def test_detectors_open_no_connection(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    assert len(detect_values(TEXT)) == 4


def test_scanning_plain_text_imports_no_heavy_library():
    program = (
        "import sys, helix; helix.Redactor().scan('We moved to Postgres 17.2.1 on port 54321 on 2025-03-01');"
        "print(*{'presidio_analyzer', 'spacy', 'phonenumbers', 'detect_secrets', 'regex'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""


TEXT_FRAGMENTS = [
    *(
        "password",
        "token",
        " is ",
        "=",
        ": ",
        '"',
        "\n",
        "\\n",
        " ",
        ",",
        "%40",
        "@",
        "://",
        "ssn ",
        "\u200b",
        "中",
        "İ",
    ),
    *("hunter2!", "536-90-4399", "a.b@corp.io", "415-555-2671", "‹SECRET:0123456789›", TOKEN),
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(TEXT_FRAGMENTS) | st.text(max_size=2), max_size=12).map("".join))
def test_spans_are_sorted_and_masked_text_has_no_findings(text):
    [spans] = Redactor().detect([text], names=False)
    assert all(0 <= start < end <= len(text) for start, end, _ in spans)
    assert all(first.end <= second.start for first, second in pairwise(spans))
    assert detect_values(substitute_spans(text, spans, lambda kind, _: f"‹{kind}:0a1b2c3d4e›")) == []
