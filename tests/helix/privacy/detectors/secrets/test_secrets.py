import base64
import json
from textwrap import wrap

import pytest
from detection import credential_generator, detect_values, generate_credential, mask_detected_values, read_examples

from helix.events.crypto.keys import RecoveryKey
from helix.privacy.detectors.secrets import plugins
from helix.privacy.detectors.secrets.high_entropy import find_token_runs

B62, B64, HEX = credential_generator.B62, credential_generator.B64, credential_generator.HEX
PASSWORDS = ["Tr0ub4dor&3", "correcthorsebatterystaple", "purple-monkey-dishwasher", "$uperS3cret", "8472910365"]
API_KEYS = [
    generate_credential((HEX, 32)),
    generate_credential((HEX, 40)),
    generate_credential((B62, 20)),
    generate_credential((B64, 40)),
]
KEY_LINES = wrap(generate_credential((B64, 200)), 64)
BEGIN_MARKER, END_MARKER = (f"-----{boundary} RSA PRIVATE KEY-----" for boundary in ("BEGIN", "END"))


def test_generated_secrets_are_readable_before_masking_and_not_after():
    cases = list(credential_generator.generate_cases(700))
    assert all(credential_generator.is_secret_leaked(case.secret, case.text) for case in cases)
    assert [
        case.text
        for case in cases
        if credential_generator.is_secret_leaked(case.secret, mask_detected_values(case.text))
    ] == []


@pytest.mark.parametrize("template", read_examples(__file__, "password_templates.txt"))
def test_passwords_are_masked_in_all_templates(template):
    assert [
        value
        for value in PASSWORDS
        if credential_generator.is_secret_leaked(value, mask_detected_values(template.replace("@@", value, 1)))
    ] == []


@pytest.mark.parametrize("template", read_examples(__file__, "key_templates.txt"))
def test_labelled_keys_are_masked_in_all_templates(template):
    assert [
        value
        for value in API_KEYS
        if credential_generator.is_secret_leaked(value, mask_detected_values(template.replace("@@", value, 1)))
    ] == []


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("postgres://app:p@ss!w0rd@db.internal:5432/shop", "p@ss!w0rd"),
        ("Server=db;Password=a;b!c9;Encrypt=true", "a;b!c9"),
        ('{"password": "say \\"hi\\" 42", "user": "app"}', 'say \\"hi\\" 42'),
        ("The wifi password is correct horse battery staple, by the way.", "correct horse battery staple"),
        ("The password is swordfish and the port is 22.", "swordfish"),
        ("DB_PASSWORD=密码abc123", "密码abc123"),
    ],
)
def test_password_span_excludes_surrounding_text(text, value):
    assert detect_values(text) == [("PASSWORD", value)]


@pytest.mark.parametrize(
    "body", [generate_credential((B62, 20)), generate_credential((B62, 300)), "a" * 36, "NotARealToken" * 3]
)
def test_known_prefix_is_detected_regardless_of_length_or_entropy(body):
    assert detect_values(f"commit ghp_{body}, example") == [("SECRET", f"ghp_{body}")]


@pytest.mark.parametrize(
    "key",
    [
        "\n".join([BEGIN_MARKER, *KEY_LINES, END_MARKER]),
        "\r\n".join([BEGIN_MARKER, "Proc-Type: 4,ENCRYPTED", "", *KEY_LINES, END_MARKER]),
        "\n# ".join([BEGIN_MARKER, *KEY_LINES, END_MARKER]),
        json.dumps("\n".join([BEGIN_MARKER, *KEY_LINES, END_MARKER]))[1:-1],
        "\n".join([BEGIN_MARKER, *KEY_LINES[:2]]),
        "\n".join([*KEY_LINES, END_MARKER]),
    ],
)
def test_complete_escaped_and_truncated_private_keys_are_masked(key):
    assert mask_detected_values(f"Look: {key}\nIs that the right one?") == "Look: ‹PRIVATE_KEY›\nIs that the right one?"


def test_certificates_and_public_keys_are_not_detected():
    assert detect_values("\n".join(["-----BEGIN CERTIFICATE-----", *KEY_LINES, "-----END CERTIFICATE-----"])) == []
    assert detect_values(f"ssh-ed25519 {generate_credential((B64, 68))} laptop") == []


def test_recovery_key_is_detected_as_private_key():
    key_text = RecoveryKey(bytes(range(32))).to_text()
    assert detect_values(f"saved {key_text.lower()} today") == [("PRIVATE_KEY", key_text.lower())]


@pytest.mark.parametrize("encode", [lambda data: base64.b64encode(data).decode(), bytes.hex])
def test_encoded_credentials_are_detected(encode):
    encoded = encode(b"password=hunter2")
    assert detect_values(f"blob {encoded}") == [("SECRET", encoded)]


@pytest.mark.parametrize("kind_first", [True, False])
def test_kubernetes_secret_data_is_detected(kind_first):
    parts = ["kind: Secret\n", "data:\n  db: b3R0ZXI=\n"]
    assert detect_values("".join(parts if kind_first else parts[::-1])) == [("SECRET", "b3R0ZXI=")]


def test_plugins_detect_additional_format_without_changing_global_settings():
    from detect_secrets.settings import get_settings

    original_settings = get_settings().json()
    text = f"use {generate_credential((HEX, 32), '-us14')} now"
    assert [text[start:end] for start, end, _ in plugins.find_with_plugins(text, find_token_runs(text))] == [text[4:-4]]
    assert all(plugins._load_plugin_patterns(plugin) for plugin in plugins._load_prefilters())
    assert get_settings().json() == original_settings
