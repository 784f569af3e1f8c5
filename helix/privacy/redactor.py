"""The redactor, which runs the detectors (patterns with checksums, secrets, names) and masks their findings."""

import os
from collections.abc import Sequence
from pathlib import Path

from helix.events.errors import DetectorFailed, InvalidInput, ModelUnavailable
from helix.events.placeholders import ALWAYS_MASKED_KINDS, BUILT_IN_KINDS, make_placeholder
from helix.privacy.policy import Policy
from helix.privacy.spans import Span, resolve_overlaps, substitute_spans

# Stored with every write. Increment a component when its detectors' results change.
DETECTOR_VERSION = "secrets2 ids2 contact2 names2"


class Redactor:
    """Finds and masks sensitive values. It needs no store, loads detectors on first use, and is thread-safe.

    `policy` is a `Policy`, the text of a policy document, or the `Path` of one.
    """

    def __init__(self, policy: Policy | str | Path | None = None) -> None:
        if isinstance(policy, str):
            policy = Policy.parse(policy)
        elif isinstance(policy, Path):
            policy = Policy.load(policy)
        self.policy = Policy() if policy is None else policy
        self._placeholder_key = os.urandom(32)

    def scan(self, text: str) -> list[Span]:
        """Return the spans of `text` that a store would mask, sorted and non-overlapping."""
        [spans] = self.detect([text])
        return [span for span in spans if self.policy.action("store", span.kind) in ("redact", "block")]

    def redact(self, text: str) -> str:
        """Return `text` masked. Equal values get equal placeholders for the lifetime of this redactor."""
        return substitute_spans(text, self.scan(text), self._make_placeholder)

    def detect(self, texts: Sequence[str], *, names: bool = True) -> list[list[Span]]:
        """Return the spans in each of `texts`, regardless of the policy's actions but without its allowed words.

        `names=False` skips the name model.
        """
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise InvalidInput("Only text can be scanned. Pass str values, and decode bytes first.")
        try:
            return self._run_detectors(texts, names)
        except DetectorFailed, ModelUnavailable:
            raise
        except Exception as error:
            cause = type(error).__name__
        # Raised outside the except block, so that the original error, which may quote the text, is not its __context__.
        raise DetectorFailed(f"A detector failed with {cause}, so nothing was stored or sent. Run `helix doctor`.")

    def _run_detectors(self, texts: Sequence[str], names: bool) -> list[list[Span]]:
        from helix.privacy.detectors.custom_patterns import find_custom_patterns
        from helix.privacy.detectors.names.detector import find_names
        from helix.privacy.detectors.normalized_text import MASK_CHARACTER, NormalizedText
        from helix.privacy.detectors.patterns import find_patterns

        custom_patterns = self.policy.patterns
        kinds = BUILT_IN_KINDS.union(custom_patterns)
        normalized_texts = [NormalizedText(text, kinds) for text in texts]
        spans_by_text = [find_patterns(normalized.text, custom_patterns) for normalized in normalized_texts]
        if names:
            # Mask the pattern matches first: the model then skips secrets, and gets the same input as on a second pass.
            pairs = zip(normalized_texts, spans_by_text, strict=True)
            masked_texts = [
                substitute_spans(normalized.text, spans, lambda _, value: MASK_CHARACTER * len(value))
                for normalized, spans in pairs
            ]
            spans_by_text = [
                spans + name_spans for spans, name_spans in zip(spans_by_text, find_names(masked_texts), strict=True)
            ]
        results = []
        for text, normalized, spans in zip(texts, normalized_texts, spans_by_text, strict=True):
            spans = list(
                normalized.to_original_spans(
                    span for span in resolve_overlaps(spans) if not self._is_allowlisted(span, normalized.text)
                )
            )
            if custom_patterns and normalized.text != text:
                # A custom pattern may match the characters that normalization changes, so scan the original text too.
                raw_spans = (
                    span for span in find_custom_patterns(text, custom_patterns) if not self._is_allowlisted(span, text)
                )
                spans = resolve_overlaps([*spans, *normalized.exclude_placeholders(raw_spans)])
            results.append(spans)
        return results

    def _make_placeholder(self, kind: str, value: str) -> str:
        # A lone surrogate cannot be hashed.
        return make_placeholder(self._placeholder_key, kind, value.encode(errors="replace").decode())

    def _is_allowlisted(self, span: Span, text: str) -> bool:
        """Return whether the policy allows the value at `span` in `text`, as a phrase or word by word."""
        allowed_words = self.policy.allowed
        if not allowed_words or span.kind in ALWAYS_MASKED_KINDS:
            return False
        words = text[span.start : span.end].casefold().split()
        return " ".join(words) in allowed_words or allowed_words.issuperset(words)
