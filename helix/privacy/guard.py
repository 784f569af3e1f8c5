"""The guard, which applies the policy of one boundary to outbound text and JSON."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from helix.events.errors import Blocked
from helix.events.placeholders import PLACEHOLDER_PATTERN
from helix.privacy.json_traversal import (
    OPAQUE_REASONING_FIELD,
    CommandPrefix,
    Leaf,
    is_json,
    list_leaves,
    map_leaves,
    to_json_value,
)
from helix.privacy.policy import Action, Boundary, Policy, validate_boundary
from helix.privacy.redactor import Redactor
from helix.privacy.sensitive import Sensitive, make_ephemeral_placeholder
from helix.privacy.spans import Span, resolve_overlaps, substitute_spans

# Provider-generated IDs. They resemble secrets, but masking one would break the conversation.
_ID_FIELDS = frozenset(("id", "call_id", "tool_call_id", "tool_use_id", "previous_response_id"))
_PROVIDER_ID = re.compile(r"(?:call|toolu|srvtoolu|msg|rs|fc|resp)_[A-Za-z0-9]{8,64}")
_BASE64 = r"[\w+/-]{40,}={0,2}"
# A base64-encoded PNG, JPEG, GIF or WebP file, identified by its magic number.
_BASE64_IMAGE = re.compile(
    rf"(?:data:image/\w+;base64,)?(?:iVBORw0KGg|/9j/|R0lGOD|UklGR.{{6}}XRUJQ){_BASE64}", re.ASCII
)
_STRING_OR_MASKED_NUMBER = re.compile(rf'"(?:\\.|[^"\\])*+"|(?P<number>(?:{PLACEHOLDER_PATTERN.pattern}|[\d.eE+-])++)')
_FIELD_NAME = re.compile(r"[a-z_$][\w.$-]*|[0-9.-]+")

LeafKey = tuple[str, str | None]  # a leaf's text and its field


class Guard:
    """Masks, flags or blocks values as `policy` specifies for `boundary`. It needs no store and retains no value.

    At the provider boundary, `provider` must meet the requirements of the policy's profiles.
    `flagged` counts, by kind, the values that passed under the action "flag".
    """

    def __init__(self, boundary: Boundary, policy: Policy | None = None, provider: str | None = None) -> None:
        validate_boundary(boundary)
        self.boundary, self._provider = boundary, provider
        self.flagged: Counter[str] = Counter()
        self._apply_policy(policy or Policy())

    def mask(self, value: object) -> Any:
        """Return a masked copy of `value`, text or JSON-like, including its keys and numbers.

        Raise `Blocked` if it contains a kind that the policy blocks.
        """
        return self._mask_leaves(to_json_value(value), names=True)

    def find(self, texts: Sequence[str]) -> list[list[Span]]:
        """Return the sensitive spans in each of `texts`, regardless of the policy's actions."""
        return self._add_known_value_spans(texts, self._detect_spans(texts, names=True))

    def enforce(self, spans: Iterable[Span]) -> list[Span]:
        """Return the `spans` to mask and count the flagged ones. Raise `Blocked` if the policy blocks any of them."""
        span_actions = [(span, self._get_action(span.kind)) for span in spans]
        if blocked_kinds := sorted({span.kind for span, action in span_actions if action == "block"}):
            kinds = ", ".join(blocked_kinds)
            raise Blocked(f"the policy blocks {kinds} at the {self.boundary} boundary: leave that data out")
        self.flagged.update(span.kind for span, action in span_actions if action == "flag")
        return [span for span, action in span_actions if action == "redact"]

    def placeholder(self, kind: str, value: str) -> str:
        """Return the placeholder that replaces `value`."""
        return make_ephemeral_placeholder(kind, value)

    def _apply_policy(self, policy: Policy) -> None:
        if self.boundary == "provider":
            policy.check_provider(self._provider)
        self.policy = policy

    def _get_action(self, kind: str) -> Action:
        return self.policy.action(self.boundary, kind)

    def _detect_spans(self, texts: Sequence[str], *, names: bool) -> list[list[Span]]:
        return Redactor(self.policy).detect(texts, names=names)

    def _add_known_value_spans(self, texts: Sequence[str], spans_by_text: list[list[Span]]) -> list[list[Span]]:
        """Return `spans_by_text` unchanged. Subclasses add the occurrences in `texts` of values that they know."""
        return spans_by_text

    def _mask_leaves(self, value: Any, *, names: bool) -> Any:
        """Return `value` with every leaf masked. `names=False` skips the name model."""
        leaf_keys = [(str(leaf), field) for leaf, field in list_leaves(value) if not isinstance(leaf, Sensitive)]
        spans_by_leaf = self._find_leaf_spans(
            [key for key in dict.fromkeys(leaf_keys) if not self._is_passthrough_value(*key)], names
        )

        def mask_leaf(leaf: Leaf, field: str | None) -> Leaf:
            if isinstance(leaf, Sensitive):
                return self._mask_sensitive(leaf)
            spans = self.enforce(spans_by_leaf.get((str(leaf), field), ()))
            if spans and isinstance(leaf, str) and is_json(leaf):
                return self._mask_json(leaf, spans)
            return substitute_spans(str(leaf), spans, self.placeholder) if spans else leaf

        return map_leaves(value, mask_leaf)

    def _mask_json(self, text: str, spans: list[Span]) -> str:
        """Mask `spans` in the JSON `text` and keep it valid. Placeholders are computed from the unescaped values."""

        def make_placeholder(kind: str, value: str) -> str:
            with suppress(ValueError):
                value = json.loads(f'"{value}"')
            return self.placeholder(kind, value)

        masked_text = substitute_spans(text, spans, make_placeholder)
        return _STRING_OR_MASKED_NUMBER.sub(
            lambda match: f'"{match[0]}"' if "‹" in (match["number"] or "") else match[0], masked_text
        )

    def _is_passthrough_value(self, text: str, field: str | None) -> bool:
        """Return whether `text` only resembles a secret and must reach the provider unchanged."""
        if field in _ID_FIELDS and _PROVIDER_ID.fullmatch(text):
            return True
        is_opaque = field == OPAQUE_REASONING_FIELD and re.fullmatch(_BASE64, text, re.ASCII)
        return self.boundary == "provider" and bool(is_opaque or _BASE64_IMAGE.fullmatch(text))

    def _mask_sensitive(self, value: Sensitive) -> str:
        self.enforce([Span(0, 0, value.kind)])
        return self.placeholder(value.kind, value.reveal())

    def _find_leaf_spans(self, leaf_keys: list[LeafKey], names: bool) -> dict[LeafKey, list[Span]]:
        """Return the spans in each leaf, scanned both alone and with its key: only the key identifies a password."""
        from helix.privacy.detectors.names.detector import is_name_field

        spans_by_leaf: dict[LeafKey, list[Span]] = {key: [] for key in leaf_keys}
        # (leaf, text to scan, offset of the leaf in that text), grouped by whether the name model runs.
        scan_inputs: dict[bool, list[tuple[LeafKey, str, int]]] = {True: [], False: []}
        for text, field in leaf_keys:
            with_names = names and (field is not None or not _FIELD_NAME.fullmatch(text))
            scan_inputs[with_names].append(((text, field), text, 0))
            # Only the first line: a value read from a file ends in a newline, and a key describes no later line.
            if field and (line := text.lstrip().partition("\n")[0].rstrip()):
                quote = next((character for character in "\"'`" if character not in line), '"""')
                label = f'"{field[-64:]}": {quote}'
                if isinstance(field, CommandPrefix):
                    quote = quote if " " in line else ""
                    label = field + quote
                scan_input = (text, field), label + line + quote, len(label) - text.index(line)
                scan_inputs[names and len(line) < 100 and is_name_field(field, line)].append(scan_input)
        for with_names, batch in scan_inputs.items():
            results = self._detect_spans([text for _, text, _ in batch], names=with_names) if batch else []
            for (key, _, offset), spans in zip(batch, results, strict=True):
                clipped_spans = (
                    Span(max(span.start - offset, 0), min(span.end - offset, len(key[0])), span.kind) for span in spans
                )
                spans_by_leaf[key] += [span for span in clipped_spans if span.start < span.end]
        all_spans = self._add_known_value_spans(
            [text for text, _ in leaf_keys], [resolve_overlaps(spans) for spans in spans_by_leaf.values()]
        )
        return dict(zip(leaf_keys, all_spans, strict=True))
