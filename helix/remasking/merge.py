"""Merging two maskings of one text. It needs no originals, so any device can do it."""

import re

from helix.events.placeholders import PLACEHOLDER_PATTERN

_TOKEN_PATTERN = re.compile(r"‹[A-Z][A-Z0-9_]{0,31}:[0-9a-f]{10}›|[^\W_]+|.", re.DOTALL)
# The number of consecutive equal tokens that realigns the two texts, tried from longest to shortest.
_ANCHOR_TOKEN_COUNTS = (8, 3, 1)


def merge_masked_texts(ours: str, theirs: str) -> str:
    """Return a text that masks everything that either text masks. Where both do, use the placeholder in `ours`."""
    if ours == theirs:
        return ours
    return "".join(_merge_tokens(_TOKEN_PATTERN.findall(ours), _TOKEN_PATTERN.findall(theirs), _ANCHOR_TOKEN_COUNTS))


def _merge_tokens(ours: list[str], theirs: list[str], anchor_sizes: tuple[int, ...]) -> list[str]:
    """Merge two token lists, aligning them on anchors of `anchor_sizes[0]` tokens and recursing between anchors."""
    our_placeholders = list(filter(PLACEHOLDER_PATTERN.fullmatch, ours))
    their_placeholders = list(filter(PLACEHOLDER_PATTERN.fullmatch, theirs))
    if not (our_placeholders and their_placeholders):
        return ours if our_placeholders or (not their_placeholders and len(ours) <= len(theirs)) else theirs
    if not anchor_sizes:
        # The sides share no plaintext token, so each plaintext token is masked by the other side.
        if our_placeholders == ours:
            return ours
        return theirs if their_placeholders == theirs else list(dict.fromkeys(our_placeholders + their_placeholders))
    merged, i, j = [], 0, 0
    while i < len(ours) or j < len(theirs):
        if ours[i : i + 1] == theirs[j : j + 1]:
            merged.append(ours[i])
            i, j = i + 1, j + 1
        else:
            next_i, next_j = _find_next_anchor(ours, i, theirs, j, anchor_sizes[0])
            merged += _merge_tokens(ours[i:next_i], theirs[j:next_j], anchor_sizes[1:])
            i, j = next_i, next_j
    return merged


def _find_next_anchor(ours: list[str], i: int, theirs: list[str], j: int, anchor_size: int) -> tuple[int, int]:
    """Return the nearest indices after `i` and `j` at which `anchor_size` tokens are equal, or else both lengths."""
    our_indices: dict[tuple[str, ...], int] = {}
    their_indices: dict[tuple[str, ...], int] = {}
    for offset in range(1, max(len(ours) - i, len(theirs) - j)):
        our_window = tuple(ours[i + offset : i + offset + anchor_size])
        their_window = tuple(theirs[j + offset : j + offset + anchor_size])
        our_indices.setdefault(our_window, i + offset)
        their_indices.setdefault(their_window, j + offset)
        if our_window and our_window in their_indices:
            return our_indices[our_window], their_indices[our_window]
        if their_window and their_window in our_indices:
            return our_indices[their_window], their_indices[their_window]
    return len(ours), len(theirs)
