"""Editing of JSON with comments and trailing commas that preserves every byte outside the edit."""

import json
import re
from typing import Any, NamedTuple

PathSegment = str | int

_STRING_REGEX = r'"(?:[^"\\]|\\.)*+"'
_COMMENT_PATTERN = re.compile(rf"({_STRING_REGEX})|\A\ufeff|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA_PATTERN = re.compile(rf"({_STRING_REGEX})|,(?=\s*[\]}}])")
_SEPARATOR_PATTERN = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _JsonChild(NamedTuple):
    """An object member or array element: its key or index, and its offsets in the text."""

    segment: PathSegment
    start: int
    value_start: int
    end: int


class JsonDocument:
    """The `text` of a JSON object and its parsed `data`. Each edit updates both."""

    def __init__(self, text: str) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._load_text(
            text
            if _replace_with_spaces(_COMMENT_PATTERN, text).strip()
            else f"{text}{self._newline * bool(text)}{{}}{self._newline}"
        )
        indent = re.search(r'^([ \t]+)"', self._strict_json, re.MULTILINE)
        self._indent = indent[1] if indent else "  "

    def set_value(self, path: tuple[PathSegment, ...], value: Any) -> None:
        """Set `value` at `path`, creating missing containers. An index past the end of an array appends."""
        open_offset = len(self._strict_json) - len(self._strict_json.lstrip())
        for depth, segment in enumerate(path):
            children, close_offset = self._parse_children(open_offset)
            if not (child := _find_child(children, segment)):
                for child_segment in reversed(path[depth + 1 :]):
                    value = [value] if isinstance(child_segment, int) else {child_segment: value}
                self._append_child(open_offset, children, close_offset, segment, value)
                return
            open_offset = child.value_start
        assert child
        self._load_text(
            self.text[: child.value_start]
            + self._render_value(value, self._get_line_indent(child.start))
            + self.text[child.end :]
        )

    def remove_value(self, path: tuple[PathSegment, ...]) -> None:
        """Remove the value at `path`, and then each ancestor that is left with neither values nor comments."""
        open_offset = parent_offset = len(self._strict_json) - len(self._strict_json.lstrip())
        for segment in path:
            children, close_offset = self._parse_children(open_offset)
            child = _find_child(children, segment)
            assert child
            parent_offset, open_offset = open_offset, child.value_start
        assert child
        text, index = self.text, children.index(child)
        next_offset = children[index + 1].start if index + 1 < len(children) else close_offset
        comma_offset = self._uncommented_text.find(",", child.end, next_offset)
        if comma_offset < 0 and index:
            comma_offset = self._uncommented_text.find(",", children[index - 1].end, child.start)
        start = len(text[: child.start].rstrip())
        if not re.match(r",?[ \t]*\r?\n", text[child.end :]) and "\n" in text[start : child.start]:
            start = child.start  # keep the newline, or the following text could join a line comment
        for cut_start, end in sorted(
            [(start, child.end), *[(comma_offset, comma_offset + 1)] * (comma_offset >= 0)], reverse=True
        ):
            text = text[:cut_start] + text[end:]
            close_offset -= end - cut_start
        is_empty = not text[parent_offset + 1 : close_offset].strip()
        self._load_text(text[: parent_offset + 1] + text[close_offset:] if is_empty else text)
        if is_empty and len(path) > 1:
            self.remove_value(path[:-1])

    def _load_text(self, text: str) -> None:
        # Comments and trailing commas become spaces, so that offsets in the strict JSON equal those in the text.
        self.text, self._uncommented_text = text, _replace_with_spaces(_COMMENT_PATTERN, text)
        self._strict_json = _replace_with_spaces(_TRAILING_COMMA_PATTERN, self._uncommented_text)
        self.data = json.loads(self._strict_json)

    def _parse_children(self, open_offset: int) -> tuple[list[_JsonChild], int]:
        """Return the children of the container that starts at `open_offset`, and the offset of its closing bracket."""
        children: list[_JsonChild] = []
        offset = self._skip_separators(open_offset + 1)
        while self._strict_json[offset] not in "]}":
            segment, value_start = len(children), offset
            if self._strict_json[open_offset] == "{":
                segment, end = _DECODER.raw_decode(self._strict_json, offset)
                value_start = self._skip_separators(end)
            end = _DECODER.raw_decode(self._strict_json, value_start)[1]
            children.append(_JsonChild(segment, offset, value_start, end))
            offset = self._skip_separators(end)
        return children, offset

    def _append_child(
        self, open_offset: int, children: list[_JsonChild], close_offset: int, segment: PathSegment, value: Any
    ) -> None:
        """Append `value` to the container, matching its indentation and its use of trailing commas."""
        text, outer_indent = self.text, self._get_line_indent(open_offset)
        key = f"{json.dumps(segment)}: " if isinstance(segment, str) else ""
        end = len(text[:close_offset].rstrip())  # after any comment on the last entry
        if children and "\n" not in text[open_offset:close_offset]:
            entry = f" {key}{json.dumps(value, ensure_ascii=False)}"
        else:
            line_indent = self._get_line_indent(children[-1].start) if children else outer_indent + self._indent
            entry = f"{self._newline}{line_indent}{key}{self._render_value(value, line_indent)}"
        suffix = (
            text[end:]
            if children or "\n" in text[end:close_offset]
            else self._newline + outer_indent + text[close_offset:]
        )
        last_end = children[-1].end if children else end
        if "," in self._uncommented_text[last_end:close_offset]:
            self._load_text(f"{text[:end]}{entry},{suffix}")
        else:
            self._load_text(f"{text[:last_end]}{',' * bool(children)}{text[last_end:end]}{entry}{suffix}")

    def _render_value(self, value: Any, line_indent: str) -> str:
        return json.dumps(value, indent=self._indent, ensure_ascii=False).replace("\n", self._newline + line_indent)

    def _get_line_indent(self, offset: int) -> str:
        line = self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _skip_separators(self, offset: int) -> int:
        separators = _SEPARATOR_PATTERN.match(self._strict_json, offset)
        assert separators
        return separators.end()


def _find_child(children: list[_JsonChild], segment: PathSegment) -> _JsonChild | None:
    """Return the child with the key or index `segment`. The last duplicate key wins, as it does in the clients."""
    return next((child for child in reversed(children) if child.segment == segment), None)


def _replace_with_spaces(pattern: re.Pattern[str], text: str) -> str:
    """Replace each match of `pattern` with spaces, except newlines and string literals (group 1)."""
    return pattern.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
