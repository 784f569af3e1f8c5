"""The placeholder grammar, the kinds of masked value, and the keyed hashes that identify values.

All of this is stored format: changing `normalize_value` or a hash would give an existing value a new placeholder.
"""

import re
import unicodedata
from hashlib import blake2b

KINDS_BY_CLASS: dict[str, tuple[str, ...]] = {
    "secret": ("SECRET", "PASSWORD", "PRIVATE_KEY"),
    "financial": ("CARD", "IBAN", "BANK_ACCOUNT", "ROUTING_NUMBER", "CRYPTO_WALLET"),
    "identity": ("SSN", "PASSPORT", "DRIVING_LICENCE", "NATIONAL_ID", "MEDICAL_RECORD", "INSURANCE_ID", "BIRTH_DATE"),
    "contact": ("EMAIL", "PHONE", "IP", "ADDRESS"),
    "name": ("PERSON",),
    "entity": ("ORG", "PLACE"),
}
SECRET_KINDS = frozenset(KINDS_BY_CLASS["secret"])
ALWAYS_MASKED_KINDS = frozenset(KINDS_BY_CLASS["secret"] + KINDS_BY_CLASS["financial"] + KINDS_BY_CLASS["identity"])
# Originals of these kinds are stored encrypted in events. All others, including custom kinds, stay in the vault.
SHAREABLE_KINDS = frozenset(KINDS_BY_CLASS["contact"] + KINDS_BY_CLASS["name"] + KINDS_BY_CLASS["entity"])
BUILT_IN_KINDS = ALWAYS_MASKED_KINDS | SHAREABLE_KINDS

KIND_PATTERN = re.compile(r"[A-Z][A-Z0-9_]{0,31}")
PLACEHOLDER_PATTERN = re.compile(rf"‹({KIND_PATTERN.pattern}):([0-9a-f]{{10}})›")

NUMERIC_KINDS = frozenset((*KINDS_BY_CLASS["financial"], *KINDS_BY_CLASS["identity"], "PHONE")) - {"CRYPTO_WALLET"}
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: scripts in which spaces do not delimit words.
UNSPACED_SCRIPT_RANGES = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
)
_NON_ASCII_PATTERN = re.compile(r"[^\x00-\x7f]+")
_WORD_PATTERN = re.compile(r"[^\W_]+")


def get_placeholder_kind(placeholder: str) -> str:
    """Return the kind of `placeholder`, such as "EMAIL"."""
    return placeholder[1:-12]


def find_placeholders(text: str) -> list[str]:
    """Return every placeholder in `text`, in order, including duplicates."""
    return [match[0] for match in PLACEHOLDER_PATTERN.finditer(text)] if "‹" in text else []


def unmask_text(text: str, originals: dict[str, str]) -> str:
    """Return `text` with each placeholder that is a key of `originals` replaced by its original value."""
    return PLACEHOLDER_PATTERN.sub(lambda match: originals.get(match[0], match[0]), text)


def split_normalized_words(text: str) -> list[str]:
    """Return the runs of letters and digits in `text`, case-folded and without accents or invisible characters."""
    return _WORD_PATTERN.findall(strip_accents(text).casefold())


def strip_accents(text: str) -> str:
    """Return `text` in NFKD form, without accents or invisible characters."""
    return text if text.isascii() else _NON_ASCII_PATTERN.sub(_strip_match_accents, text)


def _strip_match_accents(match: re.Match[str]) -> str:
    return "".join(
        character
        for character in unicodedata.normalize("NFKD", match[0])
        if unicodedata.category(character) not in ("Mn", "Cf")
    )


def normalize_value(kind: str, value: str) -> str:
    """Return the canonical spelling of `value`. Only numeric and shareable kinds are normalized; secrets are not."""
    if kind in NUMERIC_KINDS:
        return "".join(split_normalized_words(value))
    if kind in SHAREABLE_KINDS:
        visible_text = "".join(
            character for character in unicodedata.normalize("NFKC", value) if unicodedata.category(character) != "Cf"
        )
        return " ".join(visible_text.casefold().split())
    return value


def compute_keyed_hash(key: bytes, purpose: str, text: str, size: int = 16) -> bytes:
    """Return the `size`-byte BLAKE2b hash of `text` under `key`, with `purpose` for domain separation."""
    return blake2b(text.encode(), digest_size=size, key=key, person=purpose.encode()).digest()


def make_placeholder(key: bytes, kind: str, value: str) -> str:
    """Return the placeholder for `value`: its `kind`, and a keyed hash of its normalized form."""
    return f"‹{kind}:{compute_keyed_hash(key, 'placeholder', normalize_value(kind, value), 5).hex()}›"


def compute_word_token(key: bytes, word: str) -> str:
    """Return the search token for `word`, which is one of the `split_normalized_words` of a masked value."""
    return compute_keyed_hash(key, "word", word, 6).hex()
