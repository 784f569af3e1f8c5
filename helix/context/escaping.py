"""Prevents recalled text from opening or closing its enclosing element, in any spelling of the tag."""

import re
import unicodedata

MEMORY_TAG = "helix-memory"

_OPENING_BRACKETS, _CLOSING_BRACKETS = "<‹«˂ᐸ〈〈《⟨❬❮❰⧼﹤＜≺", ">›»˃ᐳ〉〉》⟩❭❯❱⧽﹥＞≻"
_ESCAPED_BRACKET_REGEX = r"&(?:amp;)*(?:lt|#0*60|#x0*3c);?|%3c|\\(?:u00|x)3c"
_TAG_PATTERN = re.compile(
    rf"(?:[{_OPENING_BRACKETS}]|{_ESCAPED_BRACKET_REGEX})((?:(?!{_ESCAPED_BRACKET_REGEX})[^{_OPENING_BRACKETS}{_CLOSING_BRACKETS}])*+)[{_CLOSING_BRACKETS}]?",
    re.I,
)
_ESCAPED_CHARACTER_PATTERN = re.compile(
    r"&#x0*([0-9a-f]{2});?|%([0-9a-f]{2})|\\(?:u00|x)([0-9a-f]{2})|&#0*(\d{1,3});?|&\w+;"
)
_HOMOGLYPHS = {
    "d": "ԁᴅ",
    "e": "еεҽᴇ3",
    "h": "һнηհʜ",
    "i": "l1|!іιӏıɩɪʟ",
    "m": "мμᴍ",
    "n": "пνոɴ",
    "o": "0оοօᴏ",
    "r": "гʀ",
    "s": "ѕꜱ5",
    "t": "тτᴛ",
    "x": "хχ×",
    "y": "уυγүʏ",
}
_HOMOGLYPH_TRANSLATION = {
    ord(homoglyph): letter for letter, homoglyphs in _HOMOGLYPHS.items() for homoglyph in homoglyphs
}


def remove_reserved_tags(text: str) -> str:
    """Replace each tag in `text` that resembles `MEMORY_TAG` or Claude Code's wrapper for hook output."""
    return _TAG_PATTERN.sub(
        lambda tag: "[tag removed]" if _normalize_tag_name(tag[1]).startswith(_RESERVED_TAG_NAMES) else tag[0], text
    )


def _normalize_tag_name(name: str) -> str:
    """Reduce `name` to lower-case ASCII letters: decode escapes, map homoglyphs, and drop accents and separators."""

    def decode_escape(match: re.Match[str]) -> str:
        return "" if match.lastindex is None else chr(int(match[match.lastindex], 10 if match.lastindex == 4 else 16))

    decoded = unicodedata.normalize("NFKD", _ESCAPED_CHARACTER_PATTERN.sub(decode_escape, name.lower())).casefold()
    return re.sub("[^a-z]+", "", decoded.translate(_HOMOGLYPH_TRANSLATION))


_RESERVED_TAG_NAMES = (_normalize_tag_name(MEMORY_TAG), _normalize_tag_name("system-reminder"))
