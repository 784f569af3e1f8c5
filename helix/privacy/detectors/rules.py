"""Loading of the rules and word lists in a detector package's `data` directory, and keyword search."""

import re
import sys
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any


def read_toml_table(package: str, file_name: str) -> dict[str, Any]:
    """Parse the TOML file `file_name` in the `data` directory of `package`."""
    return tomllib.loads(_read_data_file(package, file_name))


def read_word_lists(package: str, file_name: str) -> dict[str, frozenset[str]]:
    """Parse a TOML data file in which each value is a whitespace-separated list of words."""
    return {key: frozenset(words.split()) for key, words in read_toml_table(package, file_name).items()}


def read_data_lines(package: str, file_name: str) -> list[str]:
    """Return the lines of a data file, without blank lines and comments."""
    return [line for line in _read_data_file(package, file_name).splitlines() if line and not line.startswith("#")]


def to_lowercase(text: str) -> str:
    """Return `text` in lower case with all offsets preserved.

    Searching the result is several times as fast as searching with `re.IGNORECASE`.
    """
    return text.replace("İ", "i").lower()


def find_alternatives(alternatives: str, text: str) -> Iterator[re.Match[str]]:
    """Yield the matches in `text` of the `|`-separated patterns in `alternatives`.

    Each pattern must start with a letter and must not contain `|`.
    """
    return _compile_alternatives(alternatives, text.isascii()).finditer(text)


@cache
def _compile_alternatives(alternatives: str, ascii_only: bool) -> re.Pattern[str]:
    # `re` tries every top-level alternative at every offset, so grouping them by first character is faster.
    suffixes_by_initial: dict[str, list[str]] = {}
    for alternative in alternatives.split("|"):
        if alternative.isascii() or not ascii_only:
            suffixes_by_initial.setdefault(alternative[0], []).append(alternative[1:])
    return re.compile(
        "|".join(f"{initial}(?:{'|'.join(suffixes)})" for initial, suffixes in suffixes_by_initial.items())
    )


def _read_data_file(package: str, file_name: str) -> str:
    return Path(sys.modules[package].__path__[0], "data", file_name).read_text(encoding="utf-8")
