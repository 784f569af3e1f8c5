"""A client's JSON or TOML settings file, with its unsaved edits."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tomllib import TOMLDecodeError
from typing import Any

from helix.clients.jsonc import JsonDocument, PathSegment
from helix.clients.toml_document import TomlDocument
from helix.config.user_files import replace_file
from helix.events.errors import InvalidInput, StorageError
from helix.events.open_files import check_not_database


class SettingsFile:
    """A settings file. `changes` describes each edit, and includes only values that Helix writes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.changes: list[str] = []
        try:
            check_not_database(path)
            text = path.read_bytes().decode() if path.exists() else ""
            self._document = TomlDocument(text) if path.suffix == ".toml" else JsonDocument(text)
        except OSError as error:
            raise StorageError(f"cannot read {path}: {error.strerror}; check its permissions") from None
        except UnicodeDecodeError:
            raise InvalidInput(f"{path} is not UTF-8; save it as UTF-8 and try again") from None
        except (ValueError, RecursionError) as error:
            # The parser's own message is not used, because it can quote the file.
            line = f" line {error.lineno}" if isinstance(error, json.JSONDecodeError | TOMLDecodeError) else ""
            raise InvalidInput(f"{path}{line} has a syntax error; fix it and try again") from None
        self.get_container((), dict)

    def get_container(self, path: tuple[str, ...], expected_type: type[dict[str, Any]] | type[list[Any]]) -> Any:
        """Return the `expected_type` container at `path`, or an empty one if it is absent.

        Raise `InvalidInput` if the value has another type.
        """
        value = self._document.data
        for key in path:
            if isinstance(value, dict):
                if key not in value:
                    return expected_type()
                value = value[key]
            else:
                value = None
        if not isinstance(value, expected_type):
            location = ".".join(path) or "the top level"
            raise InvalidInput(f"in {self.path}, {location} has the wrong type; fix it and try again")
        return value

    def set_value(self, path: tuple[PathSegment, ...], value: Any, *, display_value: Any = None) -> None:
        """Set `value` at `path`. If it includes the user's data, pass a `display_value` without it for `changes`."""
        with self._translate_edit_errors():
            self._document.set_value(path, value)
        value_text = json.dumps(value if display_value is None else display_value, ensure_ascii=False)
        self.changes.append(f"+ {_format_key_path(path)} = {value_text}")

    def remove_value(self, path: tuple[PathSegment, ...]) -> None:
        """Remove the value at `path`."""
        with self._translate_edit_errors():
            self._document.remove_value(path)
        self.changes.append(f"- {_format_key_path(path)}")

    def check_writable(self) -> None:
        """Raise `StorageError` if an edited file is read-only, which an atomic replacement would ignore."""
        if self.changes and self.path.exists() and not os.access(self.path, os.W_OK):
            raise StorageError(f"{self.path} is read-only; make it writable, or apply the --dry-run output manually")

    def save_changes(self) -> None:
        """Write the edits, if there are any."""
        if self.changes:
            replace_file(self.path, self._document.text.encode())

    @contextmanager
    def _translate_edit_errors(self) -> Iterator[None]:
        try:
            yield
        except ValueError:
            raise InvalidInput(f"cannot edit {self.path} without changing other settings; edit it manually") from None


def _format_key_path(path: tuple[PathSegment, ...]) -> str:
    return "".join(f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in path).removeprefix(".")
