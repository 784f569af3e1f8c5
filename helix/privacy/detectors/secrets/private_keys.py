"""Detection of PEM, OpenSSH, PGP and PuTTY private keys: complete, truncated at either end, quoted or JSON-escaped."""

import re
from collections.abc import Iterator

from helix.privacy.spans import Span

_MARKER = re.compile(r"(?:-{2,5} ?)?(BEGIN|END)[A-Z0-9 ]{0,24} (?:PRIVATE KEY|Static key V1)(?: BLOCK)?(?: ?-{2,5})?")
# The separators between the lines of a key in files, strings, comments, diffs and quoted mail.
_LINE_SEPARATOR = r"""(?:\\{1,8}[rn]|[\s"'`,>#*|\\]|[+/-]{1,2}(?=\s)|-(?=\w))"""
_HEADERS = r"(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{0,100}"
_BASE64_CHARACTER = r"[A-Za-z0-9+/=]"
_KEY_BODY = re.compile(rf"(?>(?:(?>{_LINE_SEPARATOR}*)(?:{_HEADERS}|{_BASE64_CHARACTER}{{16,}}+))*)")
# A short last line differs from a word of prose by its padding, a following END marker, or a line end.
_SHORT_FINAL_LINES = re.compile(
    rf"(?:(?>{_LINE_SEPARATOR}*){_BASE64_CHARACTER}{{1,15}}+(?=(?<==)|\.\.\.|…|\\{{1,8}}[rn]|[\"']?\r?(?:\n|\Z)|\s*-----END)){{0,2}}"
)
_SEPARATOR_RUN = re.compile(rf"(?>{_LINE_SEPARATOR}*)")
_REVERSED_KEY_BODY = re.compile(
    rf"(?>(?:\s|[rn]\\)*){_BASE64_CHARACTER}*+(?>(?:(?>(?:\s|[rn]\\|\\)+){_BASE64_CHARACTER}{{16,}}+)+)"
)
_PUTTY_PRIVATE_LINES = re.compile(rf"Private-Lines: \d+((?>(?:\s++{_BASE64_CHARACTER}++(?!-))+))")


def find_private_keys(text: str) -> Iterator[Span]:
    """Yield the span of each key with its markers. Ignore a marker without key material, as in a parser or a manual."""
    if "Private-Lines" in text:
        yield from (Span(*match.span(1), "PRIVATE_KEY") for match in _PUTTY_PRIVATE_LINES.finditer(text))
    if "PRIVATE KEY" not in text and "Static key" not in text:
        return
    offset = 0
    while marker := _MARKER.search(text, offset):
        start, end = marker.span()
        if marker[1] == "BEGIN":
            end = _find_block_end(text, end)
        elif body := _REVERSED_KEY_BODY.match(text[offset:start][::-1]):
            start -= body.end()
        if (start, end) != marker.span():
            yield Span(start, end, "PRIVATE_KEY")
        offset = end


def _find_block_end(text: str, start: int) -> int:
    """Return the end offset of the key whose BEGIN marker ends at `start`, or `start` if no key material follows."""
    end = _skip_pattern(_KEY_BODY, text, start)
    if end == start and not re.compile(rf"(?>{_LINE_SEPARATOR}*)(?:MI|b3Bl|MH|MC4)").match(text, start):
        return start
    end = _skip_pattern(_SHORT_FINAL_LINES, text, end)
    next_marker = _MARKER.match(text, _skip_pattern(_SEPARATOR_RUN, text, end))
    return next_marker.end() if next_marker and next_marker[1] == "END" else end


def _skip_pattern(pattern: re.Pattern[str], text: str, start: int) -> int:
    """Return the offset after the match of `pattern` at `start`, or `start` if it does not match."""
    match = pattern.match(text, start)
    return match.end() if match else start
