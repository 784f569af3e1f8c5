"""Word list lookups. The sources and licences of the lists are in `data/WORD_LISTS.md`."""

import re
import tomllib
from bisect import bisect_left
from functools import cache
from pathlib import Path

from helix.events.placeholders import split_normalized_words
from helix.projections.entities import TECHNOLOGIES_PATH

_DATA_DIRECTORY = Path(__file__).parents[1] / "data"
_AFFIX_PATTERNS = (
    re.compile(r"(?:un|re|de|pre|non|sub|mis|auto|multi|over)(.{5,})"),
    re.compile(r"(.{4,}?)(?:s|ed|ers?|ing|able|ish|ness|less|ly|ally|ify|i[sz]ed?)"),
)


def fold_word(word: str) -> str:
    """Return `word` in the form that the lists use: lower case, without accents or punctuation."""
    return word.lower() if word.isascii() and word.isalpha() else "".join(split_normalized_words(word))


def is_common_word(folded_word: str) -> bool:
    """Return whether `folded_word` is a word of everyday English, chat or programming."""
    return _is_in_word_list("ordinary_words.txt", folded_word)


def is_common_word_variant(folded_word: str) -> bool:
    """Return whether `folded_word` is probably a variant of a common word.

    Variants are derived words ("scroller"), compounds ("spritesheet") and typos ("anwser").
    """
    if len(folded_word) < 6 or not folded_word.isascii():
        return False
    if any((match := affix.fullmatch(folded_word)) and is_common_word(match[1]) for affix in _AFFIX_PATTERNS):
        return True
    if any(
        is_common_word(folded_word[:index]) and is_common_word(folded_word[index:])
        for index in range(5, len(folded_word) - 3)
    ):
        return True
    for index in range(1, len(folded_word) - 1):
        head, letter, tail = folded_word[:index], folded_word[index], folded_word[index + 1 :]
        swapped, doubled = head + tail[0] + letter + tail[1:], head + letter + letter + tail
        # Delete a letter only from long words: nearly every short word or name is one edit from a common word.
        if is_common_word(swapped) or is_common_word(doubled) or (len(folded_word) > 7 and is_common_word(head + tail)):
            return True
    return False


def is_first_name(folded_word: str) -> bool:
    """Return whether `folded_word` is a listed first name. It may also be a common word."""
    return _is_in_word_list("given_names.txt", folded_word)


def is_family_name(folded_word: str) -> bool:
    """Return whether `folded_word` is a listed family name and not a first name. It may also be a common word."""
    return _is_in_word_list("family_names.txt", folded_word)


def is_technology(name: str) -> bool:
    """Return whether `name` is the name of a technology or product, ignoring case."""
    return name.lower() in _load_technologies()


@cache
def load_word_groups(file_name: str) -> dict[str, frozenset[str]]:
    """Load a TOML data file of whitespace-separated word lists, in which `_` encodes a space inside a phrase."""
    groups = tomllib.loads((_DATA_DIRECTORY / file_name).read_text(encoding="utf-8"))
    return {name: frozenset(word.replace("_", " ") for word in group.split()) for name, group in groups.items()}


def _is_in_word_list(file_name: str, folded_word: str) -> bool:
    entries = _load_sorted_words(file_name)
    index = bisect_left(entries, folded_word)
    return index < len(entries) and entries[index] == folded_word


@cache
def _load_sorted_words(file_name: str) -> list[str]:
    # The files are sorted for binary search, because building sets would triple the load time.
    return (_DATA_DIRECTORY / file_name).read_text(encoding="utf-8").split()


@cache
def _load_technologies() -> frozenset[str]:
    return frozenset(TECHNOLOGIES_PATH.read_text(encoding="utf-8").lower().splitlines())
