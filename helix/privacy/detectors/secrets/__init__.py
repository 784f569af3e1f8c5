"""Secret detection by known format, by surrounding context, and by randomness."""

from collections.abc import Iterator

from helix.privacy.detectors.secrets.assignments import find_labelled_secrets
from helix.privacy.detectors.secrets.encoded import decode_token_runs
from helix.privacy.detectors.secrets.high_entropy import (
    find_high_entropy_tokens,
    find_token_runs,
    find_tokens_with_symbols,
)
from helix.privacy.detectors.secrets.plugins import find_with_plugins
from helix.privacy.detectors.secrets.private_keys import find_private_keys
from helix.privacy.detectors.secrets.syntax import find_by_syntax
from helix.privacy.detectors.secrets.vendors import find_vendor_tokens
from helix.privacy.spans import Span


def find_secrets(text: str) -> Iterator[Span]:
    """Yield the spans of tokens, passwords and private keys in `text`.

    The detectors run independently, so no heuristic can suppress a match of a known format.
    """
    yield from find_private_keys(text)
    yield from find_by_syntax(text)
    yield from find_labelled_secrets(text)
    yield from find_tokens_with_symbols(text)
    if runs := find_token_runs(text):
        yield from find_vendor_tokens(text, runs)
        yield from find_with_plugins(text, runs)
        yield from find_high_entropy_tokens(text, runs)
        # Decoding shrinks a run by a quarter or more, so nested encodings still take linear time.
        for start, end, decoded in decode_token_runs(text, runs):
            if any(find_secrets(decoded)):
                yield Span(start, end, "SECRET")
