import pytest
from detection import credential_generator, detect_values, generate_credential

TOKEN = generate_credential("ghp_", (credential_generator.B62, 36))


def to_full_width(text):
    return "".join(chr(ord(character) + 0xFEE0) for character in text)


@pytest.mark.parametrize(("kind", "value"), [("SECRET", TOKEN), ("EMAIL", "li@corp.cn"), ("SSN", "536-90-4399")])
@pytest.mark.parametrize("obfuscate", [str, to_full_width, "\u200b".join, "\u00ad".join, "\x00".join, "\x1b[0m".join])
@pytest.mark.parametrize("template", ["see {} now", "请看{}谢谢", "ﬁ İ 🙂 {}"])
def test_obfuscated_values_are_detected_at_original_offsets(kind, value, obfuscate, template):
    assert detect_values(template.format(obfuscate(value))) == [(kind, obfuscate(value))]


def test_card_number_in_arabic_indic_digits_is_detected():
    card = "4111111111111111".translate(str.maketrans("14", "١٤"))
    assert detect_values(card) == [("CARD", card)]


def test_placeholder_with_numeric_hash_is_not_detected():
    assert detect_values("phone: ‹PHONE:4155552671›, password=‹PASSWORD:0123456789› and ‹STAFF_ID:0a1b2c3d4e›") == []


def test_secrets_in_fake_placeholders_or_after_real_ones_are_detected():
    key = generate_credential("AKIA", (credential_generator.B32, 16))
    assert detect_values(f"‹{key}:0a1b2c3d4e›")[0][1].startswith(key)
    assert detect_values(f"‹SECRET:{TOKEN}›")[0][1].startswith(TOKEN)
    assert detect_values("password=‹PASSWORD:0a1b2c3d4e›hunter2") == [("PASSWORD", "hunter2")]
