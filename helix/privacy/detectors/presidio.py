"""Validation of candidate values with Presidio's recognisers.

Importing Presidio takes over a second, so the import waits until a cheaper pattern has produced a candidate. Only
pattern recognisers are used: they need no language model and open no network connection.
"""

from functools import cache
from typing import Any


def matches_recognizer(name: str, value: str) -> bool:
    """Return whether all of `value` matches a pattern of the recogniser `name` and passes its validation."""
    import regex

    recognizer = _load_recognizer(name)
    matches_format = any(regex.fullmatch(pattern.regex, value, regex.IGNORECASE) for pattern in recognizer.patterns)
    return matches_format and is_valid_for_recognizer(name, value)


def is_valid_for_recognizer(name: str, value: str) -> bool:
    """Return whether `value` passes the checksum and other validation of the recogniser `name`."""
    recognizer = _load_recognizer(name)
    return recognizer.validate_result(value) is not False and not recognizer.invalidate_result(value)


@cache
def _load_recognizer(name: str) -> Any:
    from presidio_analyzer import predefined_recognizers

    return getattr(predefined_recognizers, f"{name}Recognizer")()
