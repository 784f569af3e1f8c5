"""Rewritten variants of a text, which expose values that the detectors miss in its literal form."""

import html
import re
from collections.abc import Iterator

from helix.privacy.detectors.offset_map import RewrittenText, TextEdit

_ESCAPE = re.compile(
    r"""%(?:25)?[0-7][0-9A-Fa-f]|\\(?:u00[2-7][0-9A-Fa-f]|x[2-7][0-9A-Fa-f]|\\?[nrt/"])|&(?:amp|quot|lt|gt|#\d\d);"""
)
_ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t", "/": "/", '"': '"'}
_SENSITIVE_HEADING = re.compile(
    r"pass|pwd|secret|token|key|ssn|social|birth|dob|phone|mobile|card|account|routing|licen[cs]e|mrn|national|insurance|cvv",
    re.IGNORECASE,
)
_HEADER_ROW = re.compile(
    r"""^\|?(?>(?:[ "*`]*+[A-Za-z][\w ()#'.-]{0,40}+["*` ]*+(?:([,;|\t])|(?=\r?\n))){2,60})\r?\n""", re.MULTILINE
)
# A command written as a list of strings: ["mysql", "-u", "root"].
_ARGUMENT_LIST = re.compile(r"""\[\s{0,40}+(["'])[\w./-]{1,80}+\1(?:,\s{0,40}+\1[^"'\n]{0,256}+\1){1,60}+""")
_ARGUMENT_SEPARATOR = re.compile(r"""["'],\s*["']""")
_ROW = re.compile(r"[^\n]+\n?")


def iter_text_variants(text: str) -> Iterator[RewrittenText]:
    """Yield the variants that apply: escapes decoded, table cells labelled, and argument lists joined."""
    if ("%" in text or "\\" in text or "&" in text) and _ESCAPE.search(text):
        yield RewrittenText(text, ((*escape.span(), _decode_escape(escape[0])) for escape in _ESCAPE.finditer(text)))
    if "\n" in text and (edits := list(_iter_table_cell_edits(text))):
        yield RewrittenText(text, edits)
    if ('"-' in text or "'-" in text) and (edits := list(_iter_argument_edits(text))):
        yield RewrittenText(text, edits)


def _iter_argument_edits(text: str) -> Iterator[TextEdit]:
    """Yield edits that join the items of an argument list with spaces, as on a command line."""
    for command in _ARGUMENT_LIST.finditer(text):
        if command[1] + "-" in command[0]:
            yield from ((*separator.span(), " ") for separator in _ARGUMENT_SEPARATOR.finditer(text, *command.span()))


def _decode_escape(escape: str) -> str:
    if escape[0] == "&":
        return html.unescape(escape)
    if escape[0] == "%" or escape[1] in "ux":
        return chr(int(escape[-2:], 16))
    return _ESCAPED_CHARACTERS[escape[-1]]


def _iter_table_cell_edits(text: str) -> Iterator[TextEdit]:
    """Yield edits that put each cell of a sensitive CSV, TSV or Markdown column on its own line, as `heading: cell`."""
    position = 0
    while header := _HEADER_ROW.search(text, position):
        position, delimiter = header.end(), header[1]
        if not delimiter or not _SENSITIVE_HEADING.search(header[0]):
            continue
        cell_pattern = re.compile(rf"""(?:^|(?<=[{delimiter}]))[ ]*+("[^"\n]*+"|[^{delimiter}\r\n]*+)""", re.MULTILINE)
        headings = [match[1].strip(' "*`') for match in cell_pattern.finditer(header[0].rstrip("\r\n"))]
        while row := _ROW.match(text, position):
            cells = list(cell_pattern.finditer(text, position, position + len(row[0].rstrip("\r\n"))))
            if len(cells) != len(headings):
                break
            for heading, match in zip(headings, cells, strict=True):
                if _SENSITIVE_HEADING.search(heading) and len(heading.split()) <= 4:
                    yield match.start(1), match.start(1), f"\n{heading}: "
                    yield match.end(), match.end(), "\n"
            position = row.end()
