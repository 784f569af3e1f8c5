"""Finding new occurrences of previously masked values, without scanning the text once per value.

Each value is indexed by an anchor: a token or a pair of tokens that every text containing the value also contains.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

from helix.events.placeholders import (
    NUMERIC_KINDS,
    SHAREABLE_KINDS,
    UNSPACED_SCRIPT_RANGES,
    get_placeholder_kind,
    split_normalized_words,
)

# Splits between Latin and other scripts. In scripts without word spacing, each character is a token.
_TOKEN_PATTERN = re.compile(f"[a-z0-9]+|[{UNSPACED_SCRIPT_RANGES}]|[^ a-z0-9{UNSPACED_SCRIPT_RANGES}]+")
# Too long to be a first name or a part of another word: three Han or Hangul characters, or six of the other scripts.
_UNSPACED_FULL_NAME_PATTERN = re.compile(f"[\u3400-\u9fff\uac00-\ud7af]{{3,}}|[{UNSPACED_SCRIPT_RANGES}]{{6,}}")
_GROUPED_DIGITS_PATTERN = re.compile(r"\d(?:[ .\-/()]{0,2}\d){5,40}")
_DIGIT_SEPARATOR_REGEX = r"[ .\-/()]{0,2}"
_WORD_CHARACTER_PATTERN = re.compile("[0-9A-Za-zÀ-ɏ]")


def _split_tokens(text: str) -> list[str]:
    words = split_normalized_words(text)
    if text.isascii() or (joined_words := " ".join(words)).isascii():
        return words
    return _TOKEN_PATTERN.findall(unicodedata.normalize("NFC", joined_words))


def compute_anchor(placeholder: str, value: str) -> str | None:
    """Return the anchor of `value`: its digits, its only token or its longest token pair. None if it has no tokens."""
    tokens = _split_tokens(value)
    if get_placeholder_kind(placeholder) in NUMERIC_KINDS and "".join(tokens).isdigit():
        return "".join(tokens)
    if len(tokens) < 2:
        return tokens[0][:64] if tokens else None
    return max((f"{left} {right}"[:64] for left, right in pairwise(tokens)), key=len)


def extract_anchors(text: str) -> set[str]:
    """Return the anchors of all values that `text` could contain."""
    tokens = _split_tokens(text)
    anchors = {token[:64] for token in tokens}
    anchors.update(f"{left} {right}"[:64] for left, right in pairwise(tokens))
    for digit_run in _GROUPED_DIGITS_PATTERN.findall(text):
        groups = re.findall(r"\d+", digit_run)
        anchors.update("".join(groups[start:end]) for end in range(1, len(groups) + 1) for start in range(end))
    return anchors


def is_distinctive_value(placeholder: str, value: str) -> bool:
    """Return whether `value` is sensitive in any context, unlike a first name, a date or the password `postgres`."""
    kind = get_placeholder_kind(placeholder)
    if kind == "PERSON":
        return len(split_normalized_words(value)) > 1 or bool(_UNSPACED_FULL_NAME_PATTERN.fullmatch(value))
    if kind in NUMERIC_KINDS:
        return kind != "BIRTH_DATE" and sum(map(str.isalnum, value)) >= 7
    if kind in SHAREABLE_KINDS:
        return True
    is_plain_words = re.fullmatch(r"(?:[A-Z]?[a-z]+|[A-Z]+)(?:[ _-][A-Za-z]+)?", value) and len(value) < 20
    return len(value) >= 8 and not is_plain_words


def find_value_spans(placeholder: str, value: str, text: str) -> Iterator[tuple[int, int]]:
    """Iterate over the spans of `value` in `text`, in any spelling that produces the same placeholder."""
    kind = get_placeholder_kind(placeholder)
    if kind in NUMERIC_KINDS:
        pattern = _DIGIT_SEPARATOR_REGEX.join(filter(str.isalnum, value))
    elif kind in SHAREABLE_KINDS:
        pattern = r"\s+".join(map(re.escape, value.split()))
    else:
        return (match.span() for match in re.finditer(re.escape(value), text))
    # Word boundaries are checked separately: including them makes each pattern ten times slower to compile.
    spans = (match.span() for match in re.finditer(pattern, text, re.IGNORECASE))
    return (
        (start, end)
        for start, end in spans
        if not ((start and _WORD_CHARACTER_PATTERN.match(text, start - 1)) or _WORD_CHARACTER_PATTERN.match(text, end))
    )
