"""The guard for tool results: it applies the tools boundary, except to names in the agent's own query."""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from helix.events.placeholders import (
    UNSPACED_SCRIPT_RANGES,
    find_placeholders,
    get_placeholder_kind,
    split_normalized_words,
    unmask_text,
)
from helix.masking.originals import get_originals
from helix.masking.store_guard import NAME_MODEL_KINDS, StoreGuard
from helix.privacy.detectors.names.lexicon import fold_word, is_common_word
from helix.privacy.policy import Policy
from helix.privacy.spans import Span
from helix.storage.workspace import Workspace

_WORD_PATTERN = re.compile(r"[^\W\d_]{2,}")
_UNSPACED_WORD_PATTERN = re.compile(f"[{UNSPACED_SCRIPT_RANGES}]{{2,}}")
_MAX_CLEAN_TEXT_COUNT = 20_000

# (policy, whether the name model ran, text hash) for each text in which the detectors found nothing.
CleanTextCache = set[tuple[Policy, bool, bytes]]


class ToolResultGuard(StoreGuard):
    """Unmasks only names that `query` contains. If it has part of a name, that part follows the placeholder."""

    def __init__(self, workspace: Workspace, clean_text_cache: CleanTextCache, query: str) -> None:
        super().__init__(workspace, "tools")
        self._clean_text_cache = clean_text_cache
        self._query = query
        self._generated_placeholders: dict[str, str] = {}

    def mask(self, value: object, *, stored: bool = False) -> Any:
        """Return a masked copy of `value`, a list of texts."""
        texts: list[str] = super().mask(value, stored=stored)
        kinds = [kind for kind in NAME_MODEL_KINDS if self._get_action(kind) != "block"]
        placeholders = {
            placeholder
            for text in texts
            for placeholder in find_placeholders(text)
            if get_placeholder_kind(placeholder) in kinds
        }
        if not (placeholders and self._query):
            return texts
        normalized_query = f" {' '.join(split_normalized_words(self._query))} "
        query_words = set(_WORD_PATTERN.findall(self._query))
        originals = self._generated_placeholders | get_originals(self._storage, placeholders)
        replacements = {}
        for placeholder, original in originals.items():
            if placeholder not in placeholders:
                continue
            if f" {' '.join(split_normalized_words(original))} " in normalized_query or (
                _UNSPACED_WORD_PATTERN.fullmatch(original) and original in self._query
            ):
                replacements[placeholder] = original
            elif parts := [word for word in _WORD_PATTERN.findall(original) if _is_name_in_query(word, query_words)]:
                replacements[placeholder] = f"{placeholder} ({' '.join(parts)})"
        return [unmask_text(text, replacements) for text in texts]

    def placeholder(self, kind: str, value: str) -> str:
        """Return the store's placeholder. Record a name's `value`: one stored unmasked has no original to look up."""
        placeholder = super().placeholder(kind, value)
        if kind in NAME_MODEL_KINDS:
            self._generated_placeholders[placeholder] = value
        return placeholder

    def _detect_spans(self, texts: Sequence[str], *, names: bool) -> list[list[Span]]:
        # The cache skips only the detectors. The store's known values change, so they are searched for on every call.
        if len(self._clean_text_cache) > _MAX_CLEAN_TEXT_COUNT:
            self._clean_text_cache.clear()
        cache_keys = {text: (self.policy, names, blake2b(text.encode(), digest_size=16).digest()) for text in texts}
        uncached_texts = [text for text, key in cache_keys.items() if key not in self._clean_text_cache]
        spans_by_text = dict(zip(uncached_texts, super()._detect_spans(uncached_texts, names=names), strict=True))
        self._clean_text_cache.update(cache_keys[text] for text, spans in spans_by_text.items() if not spans)
        return [spans_by_text.get(text, []) for text in texts]


def _is_name_in_query(name_part: str, query_words: set[str]) -> bool:
    """Return whether `query_words` use `name_part` as a name. Lowercase words such as "will" and "de" do not count."""
    if name_part[0].isupper() and name_part in query_words:
        return True
    return len(name_part) > 2 and name_part.lower() in query_words and not is_common_word(fold_word(name_part))
