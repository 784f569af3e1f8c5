"""Removal of characters that a model reads but that are invisible to a person."""

import re
from functools import cache

_TERMINAL_ESCAPE = r"\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]|\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"
_CONTROL_CHARACTERS = r"\x00-\x08\x0e-\x1f\x7f"
_NONSTANDARD_LINE_BREAK = r"\r(?!\n)|[\x0b\x0c\x85]"
_INVISIBLE_CHARACTERS = (
    r"\x80-\x84\x86-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    r"\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_EMOJI_CHARACTERS = r"\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff"
# Arabic, Syriac, the Indic scripts, Myanmar and Khmer, where a joiner changes how letters are drawn.
_JOINING_SCRIPT_CHARACTERS = r"\u0620-\u074f\u0750-\u077f\u08a0-\u0dff\u1000-\u109f\u1780-\u17b3\u17b6-\u17ff"
_FLAG_TAG_SEQUENCES = "|".join(
    "".join(chr(0xE0000 + ord(letter)) for letter in flag) for flag in ("gbeng", "gbsct", "gbwls")
)
# Each preserves at most one invisible character per visible one, which is too few to encode a hidden message.
_PRESERVED_SEQUENCES = (
    rf"(?<=\U0001f3f4)(?:{_FLAG_TAG_SEQUENCES})\U000e007f",
    rf"(?<=[{_EMOJI_CHARACTERS}])(?:\ufe0f?\u200d(?=[{_EMOJI_CHARACTERS}])|[\ufe0e\ufe0f])",
    r"(?<=[0-9#*])\ufe0f(?=\u20e3)",
    rf"(?<=[{_JOINING_SCRIPT_CHARACTERS}])[\u200c\u200d]",
    r"(?<=[\u1820-\u18aa])[\u180b-\u180f]",
    r"(?<=[\u3400-\u9fff])[\ufe00-\ufe02\U000e0100-\U000e011f]",
)


def strip_invisible_characters(text: str) -> str:
    """Return `text` without invisible characters and terminal escape sequences.

    Tabs, line endings, emoji sequences and the joiners of Persian and Indic scripts are preserved. A lone carriage
    return, which would overwrite a line in a terminal, becomes a newline.
    """
    if text.isascii() and text.replace("\n", "").replace("\t", "").isprintable():
        return text
    return _compile_invisible_pattern().sub(lambda match: match["keep"] or ("\n" if match["break"] else ""), text)


@cache
def _compile_invisible_pattern() -> re.Pattern[str]:
    character_class = rf"[{_CONTROL_CHARACTERS}{_INVISIBLE_CHARACTERS}\r\x0b\x0c\x85]"
    return re.compile(
        rf"(?={character_class})(?:(?P<keep>{'|'.join(_PRESERVED_SEQUENCES)})|(?P<break>{_NONSTANDARD_LINE_BREAK})|{_TERMINAL_ESCAPE}|[^\r])"
    )
