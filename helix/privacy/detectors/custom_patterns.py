"""Matching of user-defined patterns, with a timeout so that catastrophic backtracking cannot hang a write."""

from collections.abc import Iterator, Mapping, Sequence

from helix.events.errors import DetectorFailed
from helix.privacy.spans import Span

# A well-formed pattern scans megabytes per second, so only catastrophic backtracking reaches this timeout.
_BASE_TIMEOUT_SECONDS = 2.0
_TIMEOUT_SECONDS_PER_CHARACTER = 5e-6


def find_custom_patterns(text: str, patterns: Mapping[str, Sequence[str]]) -> Iterator[Span]:
    """Yield every non-empty match of `patterns`, which are keyed by kind. Raise `DetectorFailed` on a timeout."""
    for kind, pattern in ((kind, pattern) for kind, kind_patterns in patterns.items() for pattern in kind_patterns):
        import regex

        try:
            matches = regex.finditer(
                pattern, text, timeout=_BASE_TIMEOUT_SECONDS + _TIMEOUT_SECONDS_PER_CHARACTER * len(text)
            )
            spans = [Span(match.start(), match.end(), kind) for match in matches if match[0]]
        except TimeoutError:
            raise DetectorFailed(
                f"The policy's pattern for {kind} timed out, so nothing was stored or sent. "
                "Remove its nested or overlapping repetition."
            ) from None
        yield from spans
