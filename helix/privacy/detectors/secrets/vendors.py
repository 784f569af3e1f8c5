"""Detection of tokens in the formats of known vendors."""

import re
from collections.abc import Iterator
from functools import cache

from helix.privacy.detectors.rules import read_toml_table
from helix.privacy.detectors.secrets.entropy import compute_randomness_bits, has_digit
from helix.privacy.detectors.secrets.high_entropy import TokenRuns
from helix.privacy.spans import Span

_TOKEN_REMAINDER = re.compile(r"(?>(?:[\w+-]|[./~](?=[\w+/.=-]{5})|=)*)", re.ASCII)
_DUMMY_MARKER = re.compile(r"[xX]{12}|(?i:your)[_-]")


def find_vendor_tokens(text: str, runs: TokenRuns) -> Iterator[Span]:
    """Yield the spans of tokens with a known prefix or shape, even if their checksum or length is invalid."""
    vendor_pattern = _load_vendor_pattern()
    for offset, end in runs:
        while match := vendor_pattern.search(text, offset, end):
            offset = find_token_end(text, match.end())
            body = text[match.start("body") : offset] if match["body"] else ""
            # A prefix alone is insufficient: `hf_hub_download_manager` is an identifier.
            is_identifier = (
                body and compute_randomness_bits(body) < 0 and len(set(body)) > 3 and not _has_token_like_run(body)
            )
            if not is_identifier and not _DUMMY_MARKER.search(text, match.start(), offset):
                yield Span(match.start(), offset, "SECRET")


def find_token_end(text: str, offset: int) -> int:
    """Return the end of the token that continues at `offset`, so that one longer than its format is fully masked."""
    remainder = _TOKEN_REMAINDER.match(text, offset)
    assert remainder
    return remainder.end()


def _has_token_like_run(body: str) -> bool:
    """Return whether `body` has an alphanumeric run of 24 or more characters, or of 14 or more with a digit."""
    return any(has_digit(part) or len(part) >= 24 for part in re.findall(r"[A-Za-z0-9]{14,}", body))


@cache
def _load_vendor_pattern() -> re.Pattern[str]:
    """Compile all prefixes and shapes in `vendors.toml` into one pattern."""
    table = read_toml_table(__package__, "vendors.toml")
    prefixes = "|".join(
        re.escape(prefix) for prefix_list in table["prefixes"].values() for prefix in prefix_list.split()
    )
    shapes = "|".join(table["shapes"].values())
    return re.compile(rf"(?<![A-Za-z0-9])(?:{shapes}|(?:{prefixes})(?P<body>[\w+/=.-]{{16}}))", re.ASCII)
