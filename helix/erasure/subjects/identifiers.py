"""A person's identifiers as keyed tokens, which a subject tombstone transmits to other devices.

Each identifier is a tuple of its form and then its tokens. This is part of the stored format.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from helix.domain.validation import validate_field
from helix.events.errors import InvalidInput, TooLarge
from helix.events.placeholders import UNSPACED_SCRIPT_RANGES, compute_word_token
from helix.privacy.detectors.names.lexicon import load_word_groups
from helix.projections.memories import ReadFilter

MAX_IDENTIFIER_COUNT = 256
MIN_DIGIT_COUNT = 7

# Each form, and the values that its tokens are computed from.
NAME_FORM = "name"  # each word of a name
INITIALS_FORM = "initials"  # the first letter of each word of a name
HANDLE_FORM = "handle"  # a name joined into one word
EMAIL_FORM = "email"  # the whole address
NUMBER_FORM = "number"  # all digits, then the digits after the country code
WORDS_FORM = "words"  # each word of any other identifier
SCOPES_FORM = "scopes"  # the scopes of the view that requested the erasure
GROUPS_FORM = "groups"  # the groups of that view

SubjectIdentifier = tuple[str, ...]

WORD_PATTERN = re.compile(rf"[^\W\d_{UNSPACED_SCRIPT_RANGES}]+|\d+|[{UNSPACED_SCRIPT_RANGES}]")
EMAIL_ADDRESS_PATTERN = re.compile(
    r"(?<![\w.+%-])([\w.%-]{1,64})(?:\+[\w.-]{1,64})?(?:@|%40| ?[\[(]at[\])] ?)([\w-]++(?:\.[\w-]++)+)"
)
_NAME_PATTERN = re.compile(rf"(?:[^\W\d_{UNSPACED_SCRIPT_RANGES}]|[ .,'’-])+")
_NUMBER_PATTERN = re.compile(r"(?:tel:)?([+(]*\d[\d\s()./-]*?)\s*(?:(?:x|ext\.?)\s*\d+)?")
_COUNTRY_CODE_PATTERN = re.compile(r"^(?:[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|\d{3})0*")
_ASCII_FOLDING_TABLE = str.maketrans("øØłŁđĐıæÆ‐‑‒–−", "oOlLdDiaA-----")
_UMLAUT_EXPANSION_TABLE = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe", "æ": "ae"})


def normalize_characters(text: str) -> str:
    """Return `text` without accents, invisible characters or compatibility forms. Letter case is preserved."""
    if text.isascii():
        return text
    base_characters = (
        character
        for character in unicodedata.normalize("NFKD", text)
        if unicodedata.category(character) not in ("Mn", "Cf")
    )
    return unicodedata.normalize("NFC", "".join(base_characters)).translate(_ASCII_FOLDING_TABLE)


def get_name_titles() -> frozenset[str]:
    """Return the titles and suffixes that accompany a name without being part of it."""
    return load_word_groups("name_cues.toml")["titles"] | {"jr", "sr", "phd"}


def get_number_variants(number: str) -> list[str]:
    """Return the digits of `number` without leading zeros and, if it has a country code, its national digits."""
    digits = re.sub(r"\D", "", number.replace("(0)", "")).lstrip("0")
    has_country_code = number.lstrip("(").startswith(("+", "00")) or (len(digits) == 11 and digits[0] == "1")
    national_digits = _COUNTRY_CODE_PATTERN.sub("", digits, count=1) if has_country_code else ""
    return [digits, national_digits] if len(national_digits) >= MIN_DIGIT_COUNT else [digits]


def validate_identifiers(identifiers: Iterable[str], min_characters: int = 2) -> list[str]:
    """Return the validated `identifiers`. There must be at least one, each with `min_characters` letters or digits."""
    values = [validate_field("an identifier", identifier) for identifier in identifiers]
    if len(values) > MAX_IDENTIFIER_COUNT:
        raise TooLarge(
            f"got {len(values):,} identifiers; the limit is {MAX_IDENTIFIER_COUNT}, so pass one person at a time"
        )
    if not values or any(sum(map(str.isalnum, value)) < min_characters for value in values):
        raise InvalidInput(
            f"an identifier must have {min_characters} or more letters or digits; "
            "pass a name, an email address or a phone number"
        )
    return values


def hash_identifiers(key: bytes, identifiers: Iterable[str], read_filter: ReadFilter) -> tuple[SubjectIdentifier, ...]:
    """Return the tokens with which any device can find `identifiers` in the scopes and groups of `read_filter`."""
    forms = [form for identifier in identifiers for form in _iter_identifier_forms(identifier)]
    if read_filter.scopes is not None:
        forms.append((SCOPES_FORM, *read_filter.scopes))
    if read_filter.groups is not None:
        forms.append((GROUPS_FORM, *read_filter.groups))
    return tuple(dict.fromkeys((form, *(compute_word_token(key, part) for part in parts)) for form, *parts in forms))


def _iter_identifier_forms(identifier: str) -> Iterator[SubjectIdentifier]:
    """Classify `identifier` and yield its forms, not yet hashed."""
    text = normalize_characters(identifier).casefold()
    if address := EMAIL_ADDRESS_PATTERN.search(text):
        yield EMAIL_FORM, f"{address[1]}@{address[2]}"
        display_name = text[: address.start()].strip(' "<')  # as in the mail header "Name <address>"
        if _NAME_PATTERN.fullmatch(display_name):
            yield from _iter_identifier_forms(display_name)
    elif (number := _NUMBER_PATTERN.fullmatch(text)) and len(get_number_variants(number[1])[0]) >= MIN_DIGIT_COUNT:
        yield NUMBER_FORM, *get_number_variants(number[1])
    elif _NAME_PATTERN.fullmatch(text):
        expanded_text = unicodedata.normalize("NFC", identifier).casefold().translate(_UMLAUT_EXPANSION_TABLE)
        for spelling in (text, normalize_characters(expanded_text)):
            yield from _iter_name_forms(spelling)
    else:
        yield WORDS_FORM, *WORD_PATTERN.findall(text)


def _iter_name_forms(text: str) -> Iterator[SubjectIdentifier]:
    """Yield the forms of a name written as "first last" or as "last, first"."""
    family_name, comma, first_names = text.partition(",")
    parts = WORD_PATTERN.findall(f"{first_names} {family_name}" if comma else text)
    if not (name_words := [part for part in parts if len(part) > 1 and part not in get_name_titles()]):
        yield WORDS_FORM, *parts
        return
    yield NAME_FORM, *name_words
    yield INITIALS_FORM, *(part[0] for part in parts if part not in get_name_titles())
    if len(name_words) > 1:
        yield HANDLE_FORM, "".join(parts), name_words[0] + name_words[-1], name_words[-1] + name_words[0]
