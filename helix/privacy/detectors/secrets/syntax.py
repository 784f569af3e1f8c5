"""Detection of secrets by their position in a URL, a header, a command or a file format."""

import re
from collections.abc import Callable, Iterator
from functools import cache

from helix.privacy.detectors.normalized_text import MASK_CHARACTER
from helix.privacy.detectors.rules import read_toml_table, to_lowercase
from helix.privacy.detectors.secrets.values import (
    is_code_expression,
    is_descriptive_word,
    is_dummy_value,
    is_likely_generated,
    is_likely_password,
    is_strong_password,
)
from helix.privacy.spans import Span

_SYNTAX_TABLE = read_toml_table(__package__, "syntax.toml")
_PREFILTER_KEYWORDS = {keyword for rule in _SYNTAX_TABLE["rule"] for keyword in rule["clues"]}
_VALUE_CHECKS: dict[str, Callable[[str], bool]] = {
    "any": lambda value: not is_dummy_value(value.replace(MASK_CHARACTER, "")),
    "argument": lambda value: (
        not (
            is_dummy_value(value.replace(MASK_CHARACTER, "")) or is_code_expression(value) or is_descriptive_word(value)
        )
    ),
    "unusual": lambda value: is_likely_generated(value) or is_likely_password(value),
    "strong": is_strong_password,
    "generated": is_likely_generated,
    "generated_or_strong": lambda value: is_likely_generated(value) or is_strong_password(value),
}


def find_by_syntax(text: str) -> Iterator[Span]:
    """Yield the spans of the values in `text` that the rules in `syntax.toml` match."""
    lowercase_text = to_lowercase(text)
    keywords = {keyword for keyword in _PREFILTER_KEYWORDS if keyword in lowercase_text}
    for rule in _SYNTAX_TABLE["rule"] if keywords else ():
        if keywords.isdisjoint(rule["clues"]):
            continue
        for match in _compile_pattern(rule["pattern"]).finditer(text if rule.get("case") else lowercase_text):
            value_matches = (
                _compile_pattern(rule["each"]).finditer(text, *_get_value_range(match)) if "each" in rule else (match,)
            )
            for start, end in (
                _get_value_range(value_match)
                for value_match in value_matches
                if value_match.lastindex or not value_match.re.groups
            ):
                if _VALUE_CHECKS[rule["check"]](text[start:end]):
                    yield Span(start, end, rule["kind"])


def _get_value_range(match: re.Match[str]) -> tuple[int, int]:
    """Return the range of the last matched group, or of the whole match if no group matched."""
    return match.span(match.lastindex or 0)


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` after replacing each `<NAME>` with its subpattern from the `parts` table."""
    for name, subpattern in _SYNTAX_TABLE["parts"].items():
        pattern = pattern.replace(f"<{name}>", subpattern)
    return re.compile(pattern, re.ASCII | re.MULTILINE)
