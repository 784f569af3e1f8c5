"""Scoring of strings as randomly generated or human-written.

Shannon entropy cannot distinguish `AbstractSingletonProxyFactory` from a key of the same length; a letter bigram
model can.
"""

import re
from functools import cache
from itertools import pairwise
from math import log2

from helix.privacy.detectors.rules import read_data_lines

HEX_PATTERN = re.compile(r"[0-9a-f]+|[0-9A-F]+")
UUID_PATTERN = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")

_MAX_SAMPLE_CHARACTERS = 200
_BITS_PER_WORD = 1.5
_BITS_PER_NUMBER = 4.0


def compute_randomness_bits(value: str) -> float:
    """Return the log-likelihood ratio, in bits, of `value` being random rather than made of words and numbers.

    Identifiers score below zero; random strings score about one bit or more per character.
    """
    words = WORD_PATTERN.findall(value[:_MAX_SAMPLE_CHARACTERS])
    bigram_costs = _load_bigram_costs()
    word_model_bits = 0.0
    for word in words:
        if word.isdigit():
            word_model_bits += _BITS_PER_NUMBER + len(word) * log2(10)
        else:
            word_model_bits += _BITS_PER_WORD + sum(bigram_costs[bigram] for bigram in pairwise(f".{word.lower()}."))
    alphanumerics = "".join(words)
    alphabet_size = (
        26 * (alphanumerics != alphanumerics.lower())
        + 26 * (alphanumerics != alphanumerics.upper())
        + 10 * (not alphanumerics.isalpha())
    )
    # A separator marks a word boundary in both models, so the boundary's cost is subtracted.
    separator_count = len(value[:_MAX_SAMPLE_CHARACTERS]) - len(alphanumerics)
    return word_model_bits - len(alphanumerics) * log2(alphabet_size) - 5 * (separator_count + 1)


def is_mixed_case(value: str) -> bool:
    """Return whether `value` contains both uppercase and lowercase letters."""
    return value != value.lower() and value != value.upper()


def has_digit(value: str) -> bool:
    """Return whether `value` contains a digit."""
    return any(map(str.isdigit, value))


@cache
def _load_bigram_costs() -> dict[tuple[str, str], float]:
    """Return the cost in bits of each letter bigram; `.` is a word boundary."""
    rows = [line.split() for line in read_data_lines(__package__, "letter_pairs.txt")]
    letters = [row[0] for row in rows]
    return {
        (row[0], next_letter): float(cost) for row in rows for next_letter, cost in zip(letters, row[1:], strict=True)
    }
