"""Text normalisation for the detectors, with the mapping of offsets back to the original.

Normalisation removes invisible characters and terminal colour codes, folds look-alike characters to ASCII, decodes
escaped letters, inserts `SCRIPT_SEPARATOR` between Latin text and scripts written without spaces, and replaces each
placeholder with one `MASK_CHARACTER`.
"""

import html
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from urllib.parse import unquote

from helix.events.placeholders import PLACEHOLDER_PATTERN
from helix.privacy.detectors.offset_map import RewrittenText, TextEdit
from helix.privacy.spans import Span, subtract_spans

MASK_CHARACTER = "\ufffc"
# A hair space: whitespace to a tokenizer or a Unicode pattern, but part of the value to an ASCII pattern's `\S+`.
SCRIPT_SEPARATOR = "\u200a"

# A non-ASCII character escaped for JSON (once or twice), a URL or HTML.
_NON_ASCII_ESCAPE = re.compile(
    r"\\(?:(?<!\\\\)\\)?u(?!00[0-7])[0-9A-Fa-f]{4}|%[C-Ec-e][0-9A-Fa-f](?:%[89ABab][0-9A-Fa-f]){1,2}"
    r"|&(?:#\d{3,5}|#x[0-9A-Fa-f]{2,4}|[A-Za-z]{1,2}(?:acute|grave|circ|uml|tilde|cedil|ring|slash|caron|lig));"
)
_SPECIAL_SEQUENCE = re.compile(rf"{PLACEHOLDER_PATTERN.pattern}|\x1b\[[0-9;?]{{0,40}}[A-Za-z]|[^\t\n\r -~]")
_SPECIAL_SEQUENCE_OR_ESCAPE = re.compile(f"{_SPECIAL_SEQUENCE.pattern}|{_NON_ASCII_ESCAPE.pattern}")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
# A placeholder of an unknown kind may come from another store. Accept it only if the kind is too word-like to contain a
# sensitive value.
_WORDLIKE_KIND = re.compile(r"[A-Z]{1,12}(?:_[A-Z]{1,12})*")
_LOOK_ALIKES = {
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\ufe63", "-"),
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("\u201c\u201d\u201e", '"'),
    **dict.fromkeys("\x0b\x0c\x85\u2028\u2029", "\n"),
    **dict.fromkeys("\u034f\u115f\u1160\u17b4\u17b5\u20e3\u2800\u3164\uffa0", ""),
    # NFKC would turn these into letters, digits or full stops that merge with the adjacent token.
    **{symbol: symbol for symbol in "™℠…¹²³½¼¾"},
}


class NormalizedText(RewrittenText):
    """The normalised form of `original`, in `text`. `kinds` are the placeholder kinds that are known to be valid."""

    def __init__(self, original: str, kinds: Container[str]) -> None:
        self._placeholder_spans: list[Span] = []
        self._has_escapes = ("\\u" in original or "%" in original or "&" in original) and bool(
            _NON_ASCII_ESCAPE.search(original)
        )
        is_plain_ascii = original.isascii() and not self._has_escapes and not _CONTROL_CHARACTER.search(original)
        super().__init__(original, () if is_plain_ascii else self._iter_edits(original, kinds))

    def to_original_spans(self, spans: Iterable[Span]) -> Iterator[Span]:
        """Map `spans` to offsets in the original, excluding every part that covers a placeholder."""
        return self.exclude_placeholders(super().to_original_spans(spans))

    def exclude_placeholders(self, spans: Iterable[Span]) -> Iterator[Span]:
        """Subtract the placeholders from `spans`, whose offsets refer to the original."""
        return subtract_spans(spans, self._placeholder_spans)

    def _iter_edits(self, original: str, kinds: Container[str]) -> Iterator[TextEdit]:
        """Yield an edit for each segment that normalisation changes and for each script boundary."""
        previous_character = " "
        for start, end, segment in self._iter_segments(original, kinds):
            if segment and _needs_script_separator(previous_character, segment[0]):
                yield start, start, SCRIPT_SEPARATOR
            if segment != original[start:end]:
                yield start, end, segment
            previous_character = segment[-1:] or previous_character

    def _iter_segments(self, original: str, kinds: Container[str]) -> Iterator[TextEdit]:
        """Yield (start, end, normalised text) for consecutive segments of `original`, and record its placeholders."""
        offset = 0
        for match in (_SPECIAL_SEQUENCE_OR_ESCAPE if self._has_escapes else _SPECIAL_SEQUENCE).finditer(original):
            start, end = match.span()
            if offset < start:
                yield offset, start, original[offset:start]
            kind, digest = match.groups()
            if kind is None:
                segment = (
                    _normalize_character(match[0])
                    if end - start == 1
                    else ""
                    if match[0][0] == "\x1b"
                    else _decode_letter_escape(match[0])
                )
            elif kind in kinds or (_WORDLIKE_KIND.fullmatch(kind) and not digest.isdigit()):
                segment = MASK_CHARACTER
                self._placeholder_spans.append(Span(start, end, kind))
            else:
                segment = match[0]
            yield start, end, segment
            offset = end
        yield offset, len(original), original[offset:]


def _decode_letter_escape(escape: str) -> str:
    """Return the letter or combining mark that `escape` encodes. Return any other escape unchanged."""
    character = chr(int(escape[-4:], 16)) if escape[0] == "\\" else html.unescape(unquote(escape))
    is_letter = len(character) == 1 and not character.isascii() and unicodedata.category(character)[0] in "LM"
    return _normalize_character(character) if is_letter else escape


@lru_cache(maxsize=1 << 14)
def _normalize_character(character: str) -> str:
    """Return the normalised form of `character`, which is empty if it is invisible."""
    if character in _LOOK_ALIKES:
        return _LOOK_ALIKES[character]
    category = unicodedata.category(character)
    if category in ("Cf", "Cc") or "VARIATION SELECTOR" in unicodedata.name(character, ""):
        return ""
    if category == "Nd":
        return str(int(character))
    # Only a real placeholder may become `MASK_CHARACTER`, and a lone surrogate cannot be encoded for a tokenizer.
    if category == "Cs" or character == MASK_CHARACTER:
        return "\ufffd"
    return unicodedata.normalize("NFKC", character)


def _needs_script_separator(left: str, right: str) -> bool:
    """Return whether one character is a Latin letter or digit and the other a letter of a script without spaces."""
    low, high = (left, right) if left < right else (right, left)
    is_unspaced_script = "\u0e00" <= high <= "\u17ff" or "\u2e80" <= high <= "\ufaff" or high >= "\U00020000"
    return is_unspaced_script and low < "\u0250" and low.isalnum() and high.isalpha()
