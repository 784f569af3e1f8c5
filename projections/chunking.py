"""Splitting of a long text into passages at headings, paragraphs, lines, sentences and words."""

import re
from collections.abc import Iterator

from helix.events.placeholders import PLACEHOLDER_PATTERN

MAX_PASSAGE_CHARACTERS = 1000  # about 250 tokens, which one vector can still represent
_MIN_PASSAGE_CHARACTERS = 200

_CODE_FENCE_PATTERN = re.compile(r"^ {0,3}(```|~~~).*?(?:^ {0,3}\1|\Z)", re.MULTILINE | re.DOTALL)
_HEADING_PATTERN = re.compile(r"^#{1,6} +(\S.*)", re.MULTILINE)
# In order of preference: the end of a paragraph, a line, a sentence, a word.
_BOUNDARY_PATTERNS = tuple(re.compile(regex) for regex in (r"\n[ \t\r]*\n", r"\n", r"[.!?]\s|[。！？]", r"\s"))


def iter_passage_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end offset of each passage. The spans cover `text`, and none splits a placeholder."""
    outline = _build_outline(text) if len(text) > MAX_PASSAGE_CHARACTERS else text
    start = 0
    while len(text) - start > MAX_PASSAGE_CHARACTERS:
        # Leave the minimum length for the last passage.
        max_end = min(start + MAX_PASSAGE_CHARACTERS, len(text) - _MIN_PASSAGE_CHARACTERS)
        end = _find_split_offset(outline, start + _MIN_PASSAGE_CHARACTERS, max_end)
        yield start, end
        start = end
    yield start, len(text)


def _build_outline(text: str) -> str:
    """Return `text` with the same offsets, but without heading markers or paragraph breaks inside code blocks."""
    return _CODE_FENCE_PATTERN.sub(lambda code_block: re.sub(r"#|\n(?=[ \t\r]*\n)", " ", code_block[0]), text)


def _find_split_offset(outline: str, min_offset: int, max_offset: int) -> int:
    """Return the last boundary of the most preferred kind between `min_offset` and `max_offset`."""
    if starts := [heading.start() for heading in _HEADING_PATTERN.finditer(outline, min_offset, max_offset)]:
        return starts[-1]
    for pattern in _BOUNDARY_PATTERNS:
        if ends := [match.end() for match in pattern.finditer(outline, min_offset, max_offset)]:
            return ends[-1]
    for placeholder in PLACEHOLDER_PATTERN.finditer(outline, max_offset - 50, max_offset + 50):
        if placeholder.start() < max_offset < placeholder.end():
            return placeholder.start()
    return max_offset
