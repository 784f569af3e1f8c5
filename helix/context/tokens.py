"""Estimates token counts without the model's tokenizer. It overestimates, so that budgets are not exceeded."""

import re

from helix.events.placeholders import PLACEHOLDER_PATTERN

MAX_CHARACTERS_PER_TOKEN = 4

# A syllable, two capitals, or any other single character.
_SUBWORD_PATTERN = re.compile(
    r" ?(?:[A-Za-z][b-df-hj-np-tv-xz]?[aeiouy]{1,2}[b-df-hj-np-tv-xz]{0,2}e?|[a-z]{1,2}|[A-Z]{1,2}|[!-/:-~])"
    r"| {1,4}|[\x00-\x7f]"
)
# A long word is rare, a compound or random, so it has more tokens than syllables.
_LONG_WORD_SUFFIX_PATTERN = re.compile(r"[a-z]{7}([a-z]{2,})")
_LAST_WORD_PATTERN = re.compile(r"[!-~À-ɏЀ-ӿ]*")


def count_tokens(text: str) -> int:
    """Return an approximate upper bound on the token count of `text` under common tokenizers."""
    # A non-ASCII character costs one token per UTF-8 byte after the first.
    token_count = len(_SUBWORD_PATTERN.findall(text)) + len(text.encode(errors="replace")) - len(text)
    token_count += len("".join(_LONG_WORD_SUFFIX_PATTERN.findall(text))) // 2
    return max(token_count, -(-len(text) // MAX_CHARACTERS_PER_TOKEN))


def truncate_to_tokens(text: str, max_tokens: int) -> str:
    """Return a prefix of `text` within `max_tokens`. Never split a placeholder, or any word but the first."""
    end = min(len(text), max(max_tokens, 0) * MAX_CHARACTERS_PER_TOKEN)
    while end and (token_count := count_tokens(text[:end])) > max_tokens:
        end = end * max_tokens * 49 // (token_count * 50)
    if end == len(text):
        return text
    for placeholder in PLACEHOLDER_PATTERN.finditer(text, max(end - 50, 0), end + 50):
        if placeholder.start() < end <= placeholder.end():
            return text[: placeholder.start()] if end < placeholder.end() else text[:end]
    last_word = _LAST_WORD_PATTERN.match(text[:end][::-1])
    return text[: end - (last_word.end() if last_word else 0) or end]


def truncate_with_ellipsis(text: str, max_tokens: int) -> str:
    """Return `text`, or a prefix and an ellipsis if `text` and an ellipsis would exceed `max_tokens`."""
    prefix = truncate_to_tokens(text, max_tokens - 3)
    return text if prefix == text else f"{prefix.rstrip()} …"
