"""Conversion of text to search terms: stems, identifiers and their parts, and bigrams for scripts without spaces.

A term contains only letters and digits, so no text can inject FTS5 syntax.
"""

import re
import threading
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import apsw

from helix.events.placeholders import UNSPACED_SCRIPT_RANGES, strip_accents

_UNSPACED_RUN_PATTERN = re.compile(f"([{UNSPACED_SCRIPT_RANGES}]+)")
_COMPOUND_PATTERN = re.compile(r"[^\W_]+(?:[-_.:/\\]{1,2}[^\W_]+)*(?:\+\+|(?<=[CFcf])#)?")
_SEPARATOR_PATTERNS = (re.compile(r"[/\\:]+"), re.compile(r"\.+"), re.compile(r"[-_]+"))
_CAMEL_CASE_BOUNDARY_PATTERN = re.compile(
    r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[A-Za-z])(?=\d)|(?<=\d)(?=[A-Za-z])"
)
_PUNCTUATION_TRANSLATION = str.maketrans({"+": "p", "#": "sharp"} | dict.fromkeys("-_.:/\\"))
_CAPITALIZED_WORD_PATTERN = re.compile(r"(?<=[\w,] )[A-Z][A-Za-z]+")
_MAX_TERM_CHARACTERS = 64
_MAX_CAMEL_CASE_PART_COUNT = 8  # more parts indicate a hash or encoded data, whose parts are meaningless
_stemmer_lock = threading.Lock()


def tokenize_text(text: str) -> list[str]:
    """Return the words of `text`, without case or accents.

    An identifier gives itself and its parts: `getUserById` gives "getuserbyid", "get", "user", "by" and "id".
    """
    if text.isascii():
        return _tokenize_spaced_text(text)
    words = []
    for index, run in enumerate(_UNSPACED_RUN_PATTERN.split(unicodedata.normalize("NFC", strip_accents(text)))):
        if index % 2:
            words += [
                gram for i in range(len(run)) for gram in dict.fromkeys((run[i], run[i : i + 2])) if gram.isalnum()
            ]
        else:
            words += _tokenize_spaced_text(run)
    return words


def get_stems(words: list[str]) -> list[str]:
    """Return the stem of each of `words`, which must come from `tokenize_text`."""
    base_words = _load_irregular_forms()
    text = " ".join([base_words.get(word, word) for word in words]).encode()
    with _stemmer_lock:
        stems = _get_porter_stemmer()(
            text, apsw.FTS5_TOKENIZE_DOCUMENT, None, include_offsets=False, include_colocated=False
        )
    return [str(stem) for stem in stems]


def get_stop_words(text: str) -> frozenset[str]:
    """Return the stop words for `text`, except those that it capitalizes mid-sentence, such as "Will" and "IT"."""
    return load_word_list("stop_words").difference(map(str.lower, _CAPITALIZED_WORD_PATTERN.findall(text)))


def _tokenize_spaced_text(text: str) -> list[str]:
    words = []
    for compound in _COMPOUND_PATTERN.findall(text):
        if compound.isalpha() and (compound.islower() or compound.istitle()):
            words.append(compound.casefold()[:_MAX_TERM_CHARACTERS])
        else:
            spellings = (
                part.translate(_PUNCTUATION_TRANSLATION).casefold()[:_MAX_TERM_CHARACTERS]
                for part in _iter_compound_parts(compound, 0)
            )
            words += dict.fromkeys(spellings)
    return words


def _iter_compound_parts(compound: str, level: int) -> Iterator[str]:
    """Yield `compound` and its parts, split at `_SEPARATOR_PATTERNS[level:]` and then at camel case boundaries."""
    yield compound
    if level < len(_SEPARATOR_PATTERNS):
        for part in _SEPARATOR_PATTERNS[level].split(compound):
            if part:
                yield from _iter_compound_parts(part, level + 1)
    elif len(parts := _CAMEL_CASE_BOUNDARY_PATTERN.split(compound)) <= _MAX_CAMEL_CASE_PART_COUNT:
        yield from parts


@cache
def _get_porter_stemmer() -> apsw.FTS5Tokenizer:
    return apsw.Connection(":memory:").fts5_tokenizer("porter", ["ascii"])


@cache
def load_word_list(name: str) -> frozenset[str]:
    """Return the words of the file `data/<name>.txt`."""
    return frozenset(word for line in _read_data_lines(name) for word in line)


@cache
def _load_irregular_forms() -> dict[str, str]:
    return {form: base for base, *forms in _read_data_lines("irregular_forms") for form in forms}


def _read_data_lines(name: str) -> list[list[str]]:
    text = (Path(__file__).parent / "data" / f"{name}.txt").read_text("utf-8")
    return [line.split() for line in text.splitlines() if not line.startswith("#")]
