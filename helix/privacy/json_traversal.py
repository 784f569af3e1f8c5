"""Traversal of the strings and numbers in a JSON-like value."""

import json
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from helix.events.errors import InvalidInput, TooLarge
from helix.privacy.records import get_record_fields, replace_record_fields

MAX_NESTING_DEPTH = 100
Leaf = str | int | float
# Keys that qualify their parent key instead of describing the value, as in {"password": {"old": ..., "new": ...}}.
_QUALIFIER_KEYS = frozenset(("value", "new", "old", "current", "previous", "plain", "plaintext", "raw"))
# Keys that describe every value nested under them, as in {"secrets": {"mailer": ...}}.
_SECRET_COLLECTION_KEY = re.compile(r"(?:secrets|passwords|tokens|keys|credentials)\Z", re.IGNORECASE)
# (block type, key) of the model reasoning that a provider has signed or encrypted.
_OPAQUE_REASONING_KEYS = (("thinking", "signature"), ("redacted_thinking", "data"), ("reasoning", "encrypted_content"))
OPAQUE_REASONING_FIELD = "encrypted reasoning"
_PROGRAM_NAME = re.compile(r"[\w./-]{1,80}")


class CommandPrefix(str):
    """The part of a command line that precedes an argument."""


def to_json_value(value: object, depth: int = 0) -> Any:
    """Return a copy of `value` made of JSON types and tuples.

    Records, such as dataclasses, become dicts, and other objects become strings.
    """
    _check_depth(depth)
    if value is None or isinstance(value, Leaf):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        raise InvalidInput("bytes cannot be checked for sensitive values: decode them to text first")
    if isinstance(value, Iterator | Awaitable):
        raise InvalidInput("an iterator or an awaitable cannot be checked in advance: pass its items or its result")
    if hasattr(type(value), "model_dump"):
        value = value.model_dump(exclude_unset=True)  # type: ignore[attr-defined]
    elif (record := get_record_fields(value)) is not None:
        value = record
    if isinstance(value, Mapping):
        return {
            key if isinstance(key, Leaf) else str(key): to_json_value(item, depth + 1) for key, item in value.items()
        }
    if isinstance(value, Sequence | Set | ValuesView):
        items = [to_json_value(item, depth + 1) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return str(value)


def map_leaves(value: Any, transform: Callable[[Leaf, str | None], Leaf], field: str = "", depth: int = 0) -> Any:
    """Return `value` with `transform(leaf, field)` applied to each string, number and path in it.

    `field` is the nearest enclosing key: "" if there is none, and None for a key itself. In a
    `{"name": ..., "value": ...}` object, a list of pairs or a command's arguments, the name counts as the value's key.
    The field of any other command argument is a `CommandPrefix`.
    An unchanged record, and any object that is neither a container nor a record, is returned without copying.
    """
    if isinstance(value, Leaf):
        return value if isinstance(value, bool) else transform(value, field)
    _check_depth(depth)

    def map_child(item: Any, label: str) -> Any:
        return map_leaves(item, transform, label, depth + 1)

    if isinstance(value, Mapping):
        new_mapping = {
            transform(key, None): map_child(item, label) for key, item, label in _iter_labelled_entries(value, field)
        }
        if len(new_mapping) < len(value):
            raise InvalidInput("two keys of an object are variants of one sensitive value: merge them first")
        return value if type(value) is not dict and new_mapping == dict(value) else new_mapping
    if type(value) in (list, tuple, set, frozenset, deque):
        if all(map(_is_pair, value)):
            return type(value)(type(pair)((transform(pair[0], field), map_child(pair[1], pair[0]))) for pair in value)
        return type(value)(
            map_child(item, label or field)
            for item, label in zip(value, _iter_argument_labels(list(value), field), strict=True)
        )
    if isinstance(value, PurePath):
        return type(value)(str(transform(str(value), field)))
    old_fields = get_record_fields(value) or {}
    new_fields = {name: map_child(item, label) for name, item, label in _iter_labelled_entries(old_fields, field)}
    changes = {
        name: item for name, item in new_fields.items() if item is not old_fields[name] and item != old_fields[name]
    }
    return replace_record_fields(value, changes) if changes else value


def _iter_labelled_entries(entries: Mapping[Any, Any], field: str) -> Iterator[tuple[Any, Any, str]]:
    """Yield (key, value, label) for each of `entries`. The label describes the value; `field` is the parent's label."""
    lowercase_entries = {str(key).lower(): item for key, item in entries.items()}
    name = lowercase_entries.get("name") or lowercase_entries.get("key")
    for key, item in entries.items():
        lowercase_key = str(key).lower()
        label = (
            name if lowercase_key == "value" and name else field if lowercase_key in _QUALIFIER_KEYS and field else key
        )
        if (lowercase_entries.get("type"), lowercase_key) in _OPAQUE_REASONING_KEYS:
            label = OPAQUE_REASONING_FIELD
        elif label is key and _SECRET_COLLECTION_KEY.search(field):
            label = f"{field}_{key}"
        yield key, item, str(label)


def _iter_argument_labels(items: list[Any], field: str) -> Iterator[str]:
    """Yield a label for each of `items`: the preceding long option, or else a possibly empty `CommandPrefix`."""
    is_command = (
        all(isinstance(item, str) for item in items)
        and any(item.startswith("-") for item in items[1:])
        and _PROGRAM_NAME.fullmatch(items[0]) is not None
        and not _SECRET_COLLECTION_KEY.search(field)
    )
    option = prefix = ""
    for item in items:
        yield option or CommandPrefix(prefix)
        option = item if isinstance(item, str) and item.startswith("--") and "=" not in item else ""
        prefix = f"{prefix}{item} "[-200:] if is_command else ""


def is_json(text: str) -> bool:
    """Return whether `text` is a JSON object or array, such as the arguments of a tool call."""
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text), dict | list)
    return False


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING_DEPTH:
        raise TooLarge(f"the value is nested over {MAX_NESTING_DEPTH} levels deep, or contains itself: flatten it")


def _is_pair(item: Any) -> bool:
    return type(item) in (list, tuple) and len(item) == 2 and isinstance(item[0], str)


def list_leaves(value: Any) -> list[tuple[Leaf, str | None]]:
    """Return each leaf of `value` that `map_leaves` visits, with its field."""
    leaves: list[tuple[Leaf, str | None]] = []

    def collect_leaf(leaf: Leaf, field: str | None) -> Leaf:
        leaves.append((leaf, field))
        return leaf

    map_leaves(value, collect_leaf)
    return leaves
