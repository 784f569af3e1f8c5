import re

import pytest
from detection import credential_generator, detect_values, generate_credential, mask_detected_values, read_examples

from helix.privacy.detectors import identity
from helix.privacy.detectors.presidio import matches_recognizer


@pytest.mark.parametrize("example", read_examples(__file__, "structured.txt"))
def test_structured_values_are_fully_masked_with_expected_kind(example):
    assert mask_detected_values(re.sub(r"⟦\w+:|⟧", "", example), lambda kind, value: f"⟦{kind}:{value}⟧") == example


@pytest.mark.parametrize("text", read_examples(__file__, "harmless.txt"))
def test_harmless_text_has_no_detections(text):
    assert detect_values(text) == []


@pytest.mark.parametrize(
    ("valid", "mistyped"),
    [
        ("4111 1111 1111 1111", "4111 1111 1111 1112"),
        ("DE89370400440532013000", "DE88370400440532013000"),
        ("12345678Z", "12345678A"),
        ("811228-9874", "811228-9875"),
        ("sin 130692544", "sin 130692545"),
    ],
)
def test_number_without_unambiguous_label_requires_valid_checksum(valid, mistyped):
    assert detect_values(valid)
    assert not detect_values(mistyped)


def test_configured_recognizers_exist_and_reject_plain_word():
    names = {name for number_format in identity._load_number_formats() for name in number_format["recognisers"]}
    assert len(names) > 50
    assert not any(matches_recognizer(name, "word") for name in names)


def test_repeated_labelled_value_is_masked_unless_it_is_plain_word():
    key = generate_credential((credential_generator.HEX, 32))
    assert mask_detected_values(f"API_KEY={key}\nsent {key}") == "API_KEY=‹SECRET›\nsent ‹SECRET›"
    assert mask_detected_values("PGPASSWORD=postgres psql postgres") == "PGPASSWORD=‹PASSWORD› psql postgres"


def test_only_sensitive_table_columns_are_masked():
    table = "site,password,note\nwiki,swordfish,old\nmail,marmalade,new\n"
    assert mask_detected_values(table) == "site,password,note\nwiki,‹PASSWORD›,old\nmail,‹PASSWORD›,new\n"


def test_value_at_end_of_long_text_is_detected():
    assert detect_values("All is well here. " * 60_000 + "ssn 536-90-4399") == [("SSN", "536-90-4399")]
