"""Masking with a store's keys: the spans that the detectors find, and every distinctive value already stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from helix.events.errors import Blocked
from helix.events.known_values import compute_anchor, extract_anchors, is_distinctive_value
from helix.events.placeholders import (
    ALWAYS_MASKED_KINDS,
    KINDS_BY_CLASS,
    PLACEHOLDER_PATTERN,
    SHAREABLE_KINDS,
    find_placeholders,
    get_placeholder_kind,
    make_placeholder,
)
from helix.masking.denylist import SecretDenylist
from helix.masking.originals import find_original_spans, get_originals, get_originals_by_anchors
from helix.privacy.policy import Boundary, Policy
from helix.privacy.spans import Span, resolve_overlaps, substitute_spans
from helix.storage.workspace import Workspace


@dataclass(repr=False)
class MaskedText:
    """A masked text and the `originals` of its new placeholders.

    `entities` and `flagged_kinds` describe the detected values that the policy left unmasked.
    """

    text: str
    originals: dict[str, str] = field(default_factory=dict)
    entities: list[tuple[str, str]] = field(default_factory=list)
    flagged_kinds: set[str] = field(default_factory=set)


class Masker:
    """Masks text under `policy`, by default the workspace's. It retains no original between calls."""

    def __init__(self, workspace: Workspace, policy: Policy | None = None) -> None:
        self._storage = workspace.storage
        self._workspace = workspace
        self._policy = policy
        self._shared_key = self._storage.log.hashing_key
        self._device_key = self._storage.log.keys.derive_key("placeholder")

    @property
    def policy(self) -> Policy:
        return self._policy or self.load_policy()

    def load_policy(self) -> Policy:
        """Return the policy that was passed in, or else the workspace's, which then stays fixed for this masker."""
        self._policy = self._policy or self._workspace.policy
        return self._policy

    def make_placeholder(self, kind: str, value: str) -> str:
        """Return the placeholder for `value`.

        Names and contact data use the store's key, and so match on every device. Other kinds use this device's key, so
        that no peer can test a guess against them.
        """
        return make_placeholder(self._shared_key if kind in SHAREABLE_KINDS else self._device_key, kind, value)

    def mask_texts(self, texts: Sequence[str], boundary: Boundary = "store", *, names: bool = True) -> list[MaskedText]:
        """Run the detectors and mask `texts` for `boundary`. Raise `Blocked` if one contains a blocked kind."""
        return self.mask_spans(texts, self.detect_spans(texts, names=names), boundary)

    def detect_spans(self, texts: Sequence[str], *, names: bool = True) -> list[list[Span]]:
        """Return the spans that the detectors find in each of `texts`. `names=False` skips the name model."""
        return self._workspace.models.create_detector(self.policy).detect(texts, names=names) if texts else []

    def mask_spans(
        self, texts: Sequence[str], spans_by_text: Sequence[list[Span]], boundary: Boundary = "store"
    ) -> list[MaskedText]:
        """Mask `spans_by_text` and every known value in `texts`. Omit the originals that contain a purged value."""
        extended_spans, denylist = self._add_known_value_spans(texts, spans_by_text, boundary, {})
        masked_texts = [
            self._mask_text(text, spans, boundary) for text, spans in zip(texts, extended_spans, strict=True)
        ]
        for masked in masked_texts:
            masked.originals = {
                placeholder: value for placeholder, value in masked.originals.items() if not denylist.find_spans(value)
            }
        return masked_texts

    def add_known_value_spans(
        self,
        texts: Sequence[str],
        spans_by_text: Sequence[list[Span]],
        boundary: Boundary = "store",
        extra_originals: Mapping[str, str] | None = None,
    ) -> list[list[Span]]:
        """Return `spans_by_text` extended with every occurrence in `texts` of a known value.

        A value is known if it is stored or purged, was detected in any of `texts`, or is in `extra_originals`.
        """
        return self._add_known_value_spans(texts, spans_by_text, boundary, extra_originals or {})[0]

    def _add_known_value_spans(
        self,
        texts: Sequence[str],
        spans_by_text: Sequence[list[Span]],
        boundary: Boundary,
        extra_originals: Mapping[str, str],
    ) -> tuple[list[list[Span]], SecretDenylist]:
        """Return the result of `add_known_value_spans`, and the denylist from the same snapshot."""
        anchors_by_text = [
            extract_anchors(PLACEHOLDER_PATTERN.sub(" ", text) if "‹" in text else text) for text in texts
        ]
        with self._storage.read_transaction():
            known_originals = get_originals_by_anchors(self._storage, set().union(*anchors_by_text))
            denylist = SecretDenylist(self._storage.log)
        known_originals.update(extra_originals)
        for text, spans in zip(texts, spans_by_text, strict=True):
            for start, end, kind in spans:
                if self.policy.action(boundary, kind) != "off":
                    known_originals.setdefault(self.make_placeholder(kind, text[start:end]), text[start:end])
        originals_by_anchor: dict[str | None, dict[str, str]] = {}
        for placeholder, value in known_originals.items():
            kind = get_placeholder_kind(placeholder)
            is_allowlisted = kind not in ALWAYS_MASKED_KINDS and value.casefold() in self.policy.allowed
            if is_distinctive_value(placeholder, value) and not is_allowlisted:
                originals_by_anchor.setdefault(compute_anchor(placeholder, value), {})[placeholder] = value
        extended_spans = []
        for text, spans, anchors in zip(texts, spans_by_text, anchors_by_text, strict=True):
            candidates = {
                placeholder: value
                for anchor in anchors & originals_by_anchor.keys()
                for placeholder, value in originals_by_anchor[anchor].items()
            }
            extra_spans = denylist.find_spans(text) + (find_original_spans(candidates, text) if candidates else [])
            extended_spans.append(resolve_overlaps(spans + extra_spans) if extra_spans else spans)
        return extended_spans, denylist

    def _mask_text(self, text: str, spans: list[Span], boundary: Boundary) -> MaskedText:
        masked = MaskedText(text)
        redacted_spans = []
        for span in spans:
            action = self.policy.action(boundary, span.kind)
            if action == "block":
                raise Blocked(f"the policy blocks {span.kind} at the {boundary} boundary; remove it and try again")
            if action == "redact":
                redacted_spans.append(span)
                continue
            if action == "flag":
                masked.flagged_kinds.add(span.kind)
            if span.kind == "PERSON" or span.kind in KINDS_BY_CLASS["entity"]:
                masked.entities.append((span.kind, text[span.start : span.end]))

        def mask_value(kind: str, value: str) -> str:
            placeholder = self.make_placeholder(kind, value)
            masked.originals.setdefault(placeholder, value)
            return placeholder

        masked.text = substitute_spans(text, redacted_spans, mask_value)
        return masked

    def matches_masked_text(self, text: str, masked_text: str) -> bool:
        """Return whether masking `text` could produce `masked_text`. An unknown placeholder matches anything."""
        literals = PLACEHOLDER_PATTERN.split(masked_text)[::3]
        if len(literals) == 1 or not (text.startswith(literals[0]) and text.endswith(literals[-1])):
            return text == masked_text
        placeholders = find_placeholders(masked_text)
        originals = get_originals(self._storage, placeholders, include_vault=True)
        position = len(literals[0])
        for index, placeholder in enumerate(placeholders, 1):
            next_literal, original = literals[index], originals.get(placeholder)
            if text.startswith(placeholder, position):
                end = position + len(placeholder)
            elif text.startswith(expected_value := original or "\0", position):
                end = position + len(expected_value)
            elif index == len(placeholders):
                end = len(text) - len(next_literal)
            else:
                end = text.find(next_literal, position + 1)
            candidate = text[position:end]
            is_match = (
                original is None
                or candidate == placeholder
                or self.make_placeholder(get_placeholder_kind(placeholder), candidate) == placeholder
            )
            if end <= position or not is_match or not text.startswith(next_literal, end):
                return False
            position = end + len(next_literal)
        return position == len(text)
