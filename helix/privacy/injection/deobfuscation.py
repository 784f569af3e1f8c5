"""Normalization and decoding of text that is obfuscated to evade a filter while remaining readable to a model."""

import base64
import html
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

_HOMOGLYPHS = dict(
    zip("авекмнорстухѕіјԁԛԝһӏαβεικνορτυχηɡı’‘“”«»「」。", 'abekmhopctyxsijdqwhlabeikvoptuxngi\'\'"""""".', strict=True)
)
_STYLED_LETTER = re.compile(r"(?:LATIN (?:\w+ )?LETTER(?: SMALL CAPITAL)?|INDICATOR SYMBOL LETTER) ([A-Z])(?: WITH|$)")
_NON_ASCII_CHARACTER = re.compile(r"[^\x00-\x7f]")
# "1" can represent both i and l, so the skeleton does not distinguish them.
_LEETSPEAK_TRANSLATION = str.maketrans("013456789@$!|l", "oieasgtbgasiii")
_SEPARATORS = re.compile(r"[\W_]+")
_BACKSLASH_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2}))")
_ANY_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}|&#[0-9xX]|\\[ux][0-9a-fA-F]{2}")
_INTRAWORD_SEPARATOR = r"""(?<=[a-z])(?:-|\*{1,2}|["'] ?\+ ?["'])(?=[a-z ])"""
# Matches emphasis inside a word, string concatenation, several hyphenated words, or a sentence in camel case.
SPLIT_WORD_PATTERN = re.compile(
    r"""\*(?<=[a-z]\*)\*?[a-z]|\+ ?["'][a-z]|-[a-z]+ (?:\w+ )?[a-z]+-[a-z]|[A-Z](?:[a-z]{1,12}[A-Z]){4}"""
)
_OVERLONG_HTML_ENTITY = re.compile(r"&#[0-9]{9,}")


def _decode_base64(text: str) -> bytes:
    digits = "".join(text.split())
    return base64.urlsafe_b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")


_DECODERS: tuple[tuple[re.Pattern[str], Callable[[str], bytes]], ...] = (
    (re.compile(r"[A-Za-z0-9+/_-]{16,}(?:\r?\n[A-Za-z0-9+/_-]{16,})*"), _decode_base64),
    (re.compile(r"[A-Z2-7]{24,}"), lambda text: base64.b32decode(text + "=" * (-len(text) % 8))),
    (re.compile(r"(?:[2-7][0-9a-fA-F][ :]?){12,}"), lambda text: bytes.fromhex(text.replace(":", ""))),
    (re.compile(r"(?:0[01]{7} ?){12,}"), lambda text: bytes(int(bits, 2) for bits in re.findall("[01]{8}", text))),
    (re.compile(r"\b(?:[0-9]{2,3}[ ,]{1,2}){12,}[0-9]{2,3}"), lambda text: bytes(map(int, re.findall("[0-9]+", text)))),
)


def fold_text(text: str) -> str:
    """Return `text` in lowercase, without accents, and with homoglyphs and styled letters as plain Latin letters."""
    return (text if text.isascii() else _NON_ASCII_CHARACTER.sub(lambda match: _fold_character(match[0]), text)).lower()


def to_skeleton(folded_text: str) -> str:
    """Return the letters of `folded_text` without separators, mapping leetspeak digits and symbols to letters."""
    return _SEPARATORS.sub("", folded_text.translate(_LEETSPEAK_TRANSLATION))


def join_split_words(text: str) -> str:
    """Return `text` with separators inside words removed, and camel case split into words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(_INTRAWORD_SEPARATOR, "", text))


def iter_decoded_texts(text: str) -> Iterator[str]:
    """Yield the lines of `text` that unescaping changes, then each encoded run that decodes to valid UTF-8."""
    if _ANY_ESCAPE.search(text):
        unescaped = _BACKSLASH_ESCAPE.sub(
            lambda match: chr(int(match[1] or match[2], 16)), _OVERLONG_HTML_ENTITY.sub("", text)
        )
        original_lines = set(text.split("\n"))
        yield "\n".join(line for line in unquote(html.unescape(unescaped)).split("\n") if line not in original_lines)
    for pattern, decode in _DECODERS:
        for run in pattern.findall(text):
            with suppress(ValueError):
                yield decode(run).decode()


@lru_cache(maxsize=1 << 14)
def _fold_character(character: str) -> str:
    if "\u3040" <= character <= "\ud7ff":  # decomposing would split kana and Hangul
        return character
    letters = []
    for part in unicodedata.normalize("NFKD", character).casefold():
        styled_letter = _STYLED_LETTER.search(unicodedata.name(part, ""))
        if not unicodedata.category(part).startswith("M"):
            letters.append(styled_letter[1] if styled_letter else _HOMOGLYPHS.get(part, part))
    return "".join(letters)
