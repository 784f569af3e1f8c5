"""A string type for a sensitive value that is collected deliberately and must not be disclosed by accident."""

import os
from typing import Any, Self

from helix.events.errors import InvalidInput
from helix.events.placeholders import KIND_PATTERN, make_placeholder

_PROCESS_KEY = os.urandom(32)


def make_ephemeral_placeholder(kind: str, value: str) -> str:
    """Return a placeholder that needs no store. Equal values get equal placeholders within this process."""
    return make_placeholder(_PROCESS_KEY, kind, value.encode(errors="backslashreplace").decode())


class Sensitive(str):
    """A string whose characters are a placeholder, such as `‹EMAIL:4be1a09c77›`. Only `reveal` returns the value.

    Formatters, loggers and encoders therefore have access only to the placeholder.
    """

    __slots__ = ("_value", "kind")
    _value: str
    kind: str

    def __new__(cls, value: str, kind: str = "SECRET") -> Self:
        if not isinstance(value, str) or not isinstance(kind, str) or not KIND_PATTERN.fullmatch(kind):
            raise InvalidInput('Sensitive takes a string and a kind in capitals: write Sensitive(text, "EMAIL")')
        value = value.reveal() if isinstance(value, Sensitive) else value
        self = super().__new__(cls, make_ephemeral_placeholder(kind, value))
        self._value, self.kind = value, kind
        return self

    def reveal(self) -> str:
        """Return the original value."""
        return self._value

    def __reduce_ex__(self, protocol: object) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    def __getstate__(self) -> None:
        return None

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
