"""Editing of TOML that preserves its comments and layout."""

import tomllib
from copy import deepcopy
from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from helix.clients.jsonc import PathSegment


class TomlDocument:
    """The `text` of a TOML file and its parsed `data`. An edit that would change any other value raises ValueError."""

    def __init__(self, text: str) -> None:
        self._byte_order_mark = "\ufeff" if text.startswith("\ufeff") else ""
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._normalized_text = text.removeprefix(self._byte_order_mark).replace("\r\n", "\n")
        self.data = tomllib.loads(self._normalized_text)

    @property
    def text(self) -> str:
        """The file's content, with its original byte order mark and line endings."""
        return self._byte_order_mark + self._normalized_text.replace("\n", self._newline)

    def set_value(self, path: tuple[PathSegment, ...], value: Any) -> None:
        """Set `value` at `path`, creating missing tables."""
        expected, document = deepcopy(self.data), tomlkit.parse(self._normalized_text)
        _set_nested_value(expected, path, value)
        if _can_append_table(document, path if isinstance(value, dict) else path[:-1]):
            # tomlkit would insert the table beside its siblings, where it can separate a comment from the next table
            # or capture the top-level keys that follow a dotted key.
            addition: dict[str, Any] = {}
            _set_nested_value(addition, path, value)
            text = "\n".join(filter(None, (self._normalized_text, tomlkit.dumps(addition))))
        else:
            _set_nested_value(document, path, value)
            text = document.as_string()
        self._apply_edit(text, expected)

    def remove_value(self, path: tuple[PathSegment, ...]) -> None:
        """Remove the value at `path`."""
        expected, document = deepcopy(self.data), tomlkit.parse(self._normalized_text)
        for table in (expected, document):
            parent: Any = table
            for segment in path[:-1]:
                parent = parent[segment]
            del parent[path[-1]]
        text = _restore_comments(self._normalized_text, document.as_string())
        self._apply_edit(text[:-1] if text.endswith("\n\n") else text, expected)

    def _apply_edit(self, text: str, expected: dict[str, Any]) -> None:
        """Replace the content with `text`. Raise ValueError unless it parses to `expected`."""
        data = tomllib.loads(text)
        if _prune_empty_tables(data) != _prune_empty_tables(expected):
            raise ValueError("the edit would change other values")
        self._normalized_text, self.data = text, data


def _can_append_table(table: Any, path: tuple[PathSegment, ...]) -> bool:
    """Return whether the table at `path` is absent and not inside an inline table, so that it can have a header."""
    for segment in path:
        if segment not in table:
            return not isinstance(table, InlineTable)
        table = table[segment]
    return False


def _set_nested_value(table: Any, path: tuple[PathSegment, ...], value: Any) -> None:
    for segment in path[:-1]:
        if segment not in table:
            table[segment] = {}
        table = table[segment]
    table[path[-1]] = value


def _prune_empty_tables(data: Any) -> Any:
    """Return `data` without empty tables. A table without a header disappears with its last entry."""
    if not isinstance(data, dict):
        return data
    return {key: pruned for key, value in data.items() if (pruned := _prune_empty_tables(value)) != {}}


def _restore_comments(old_text: str, new_text: str) -> str:
    """Return `new_text` with the comment lines that were removed from `old_text` restored.

    tomlkit deletes the comments that precede the next table together with the removed table.
    """
    old_lines, new_lines = old_text.splitlines(keepends=True), new_text.splitlines(keepends=True)
    lines: list[str] = []
    for _, old_start, old_end, new_start, new_end in SequenceMatcher(
        None, old_lines, new_lines, autojunk=False
    ).get_opcodes():
        lines += new_lines[new_start:new_end]
        if new_start == new_end:
            lines += [line for line in old_lines[old_start:old_end] if line.lstrip().startswith("#")]
    return "".join(lines)
