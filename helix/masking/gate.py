"""The outbound gate, which masks the requests of one conversation with a model and unmasks the replies."""

import json
import re
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, overload

from helix.domain.validation import validate_field
from helix.events.errors import Blocked, InvalidInput
from helix.events.known_values import is_distinctive_value
from helix.events.placeholders import (
    ALWAYS_MASKED_KINDS,
    BUILT_IN_KINDS,
    find_placeholders,
    get_placeholder_kind,
    unmask_text,
)
from helix.masking.conversation import Conversation
from helix.masking.originals import subtract_placeholders
from helix.masking.store_guard import StoreGuard
from helix.masking.tool_wrapper import wrap_tool
from helix.privacy.json_traversal import Leaf, is_json, list_leaves, map_leaves, to_json_value
from helix.privacy.policy import Action, Boundary, get_strictest_action
from helix.privacy.spans import Span, resolve_overlaps
from helix.storage.workspace import Workspace

# A model that writes JSON may escape the brackets.
_ESCAPED_PLACEHOLDER = re.compile(r"\\u2039([A-Z0-9_]{1,32}:[0-9a-f]{10})\\u203[aA]")
_PARTIAL_PLACEHOLDER = re.compile(
    r"(?:(?:‹|\\u2039)[A-Z0-9_]{0,32}(?::[0-9a-f]{0,10})?)?(?:\\(?:u(?:2(?:03?)?)?)?)?\Z",
)
_JSON_PREFIX = re.compile(r'[\s\[]*(?:\{\s*|\[\s*)"')


class Gate:
    """Masks and unmasks one conversation. It is thread-safe.

    It unmasks only the placeholders that it issued, and an always-masked kind only if `reveal` lists it.
    `flagged` counts, by kind, the values that passed under the action "flag".
    """

    def __init__(
        self,
        workspace: Workspace,
        scope: str | None,
        groups: Sequence[str],
        thread: str | None,
        provider: str | None,
        build_context: Callable[..., str],
    ) -> None:
        workspace.policy.check_provider(provider)
        self._workspace = workspace
        self._provider = provider
        self._build_context = build_context
        # The name includes `scope` and `groups`, so that two views with the same `thread` do not share values.
        name = None if thread is None else json.dumps([scope, sorted(groups), validate_field("thread", thread)])
        self._conversation = Conversation(workspace, name)
        self._unmasked_placeholders: set[str] = set()
        self.flagged: Counter[str] = Counter()

    def mask(self, value: object) -> Any:
        """Return `value`, text or nested JSON, masked for the model. Raise `Blocked` if it contains a blocked kind."""
        return self._mask_outbound(value, "provider")

    def context(self, query: str | None = None, **options: Any) -> str:
        """Return the store's `context`, masked for the model. Its placeholders count as issued."""
        guard = _OutboundGuard(self, ("provider",))
        text = self._build_context(query, guard=guard, **options)
        # Only this method issues existing placeholders: one that a caller passes to `mask` may belong to anyone.
        originals = {placeholder: guard.new_originals.get(placeholder) for placeholder in find_placeholders(text)}
        self._conversation.issue_placeholders(originals)
        return text

    def unmask(self, reply: Any, *, reveal: Collection[str] = ()) -> Any:
        """Return `reply`, text or nested JSON, with originals restored. Other placeholders are left unchanged."""
        withheld_kinds = ALWAYS_MASKED_KINDS - self._validate_reveal_kinds(reveal)
        reply = to_json_value(reply)
        return _unmask_leaves(reply, self._reveal_originals(reply, lambda kind: kind not in withheld_kinds))

    @overload
    def unmask_stream(self, chunks: Iterable[str | None], *, reveal: Collection[str] = ()) -> Iterator[str]: ...

    @overload
    def unmask_stream(
        self, chunks: AsyncIterable[str | None], *, reveal: Collection[str] = ()
    ) -> AsyncIterator[str]: ...

    def unmask_stream(
        self, chunks: Iterable[str | None] | AsyncIterable[str | None], *, reveal: Collection[str] = ()
    ) -> Iterator[str] | AsyncIterator[str]:
        """Apply `unmask` to a sync or async stream. Only a suffix that may start a placeholder is buffered."""
        self._validate_reveal_kinds(reveal)
        stream_prefix = buffered_text = ""

        def unmask_chunk(chunk: str | None) -> str:
            nonlocal stream_prefix, buffered_text
            if not isinstance(chunk, str | None):
                raise InvalidInput(f"a chunk must be str or None, not {type(chunk).__name__}; pass the chunk's text")
            text = buffered_text + (chunk or "")
            match = _PARTIAL_PLACEHOLDER.search(text, max(0, len(text) - 64))
            assert match
            text, buffered_text = text[: match.start()], match[0]
            stream_prefix += text[: 64 - len(stream_prefix)]
            if not (placeholders := set(_collect_placeholders(text))):
                return text
            originals = {placeholder: self.unmask(placeholder, reveal=reveal) for placeholder in placeholders}
            return _unmask_string(text, originals, escape=bool(_JSON_PREFIX.match(stream_prefix)))

        def iter_chunks(source: Iterable[str | None]) -> Iterator[str]:
            yield from filter(None, map(unmask_chunk, source))
            if buffered_text:
                yield buffered_text

        async def iter_chunks_async(source: AsyncIterable[str | None]) -> AsyncIterator[str]:
            async for chunk in source:
                if text := unmask_chunk(chunk):
                    yield text
            if buffered_text:
                yield buffered_text

        return iter_chunks_async(chunks) if isinstance(chunks, AsyncIterable) else iter_chunks(chunks)

    def tool(self, function: Callable[..., Any] | None = None, *, reveal: Collection[str] = ()) -> Any:
        """Decorate a sync or async function that the model calls.

        Its arguments contain originals for the kinds in `reveal` and placeholders for all others. Its result and its
        exceptions are masked. A call that the policy blocks returns an explanatory message.
        """
        prepare_arguments = partial(self._prepare_tool_arguments, revealed_kinds=self._validate_reveal_kinds(reveal))

        def wrap_function(function: Callable[..., Any]) -> Callable[..., Any]:
            return wrap_tool(function, prepare_arguments, self._mask_tool_result)

        return wrap_function if function is None else wrap_function(function)

    def close(self) -> None:
        """End the conversation: its placeholders can no longer be unmasked, in any process."""
        self._conversation.delete_placeholders()

    def _mask_outbound(self, value: object, *boundaries: Boundary) -> Any:
        guard = _OutboundGuard(self, boundaries)
        masked = guard.mask(value)
        self._conversation.issue_placeholders(guard.new_originals)
        return masked

    def _prepare_tool_arguments(self, arguments: dict[str, Any], revealed_kinds: frozenset[str]) -> dict[str, Any]:
        """Return `arguments` masked for the tools boundary, with the originals of `revealed_kinds` restored."""
        guard = _OutboundGuard(self, ("tools",), revealed_kinds)
        masked = guard.mask_preserving_types(arguments)
        placeholders = {
            placeholder
            for placeholder in _collect_placeholders(masked)
            if get_placeholder_kind(placeholder) in revealed_kinds
        }
        guard.enforce(Span(0, 0, get_placeholder_kind(placeholder)) for placeholder in placeholders)
        if guard.new_originals:
            self._conversation.issue_placeholders(guard.new_originals)
        originals = self._reveal_originals(masked, revealed_kinds.__contains__)
        if unknown_placeholders := sorted(placeholders - originals.keys()):
            raise Blocked(f"{unknown_placeholders[0]} is not a value from this conversation: ask the user for it")
        return dict(zip(arguments, _unmask_leaves(masked, originals).values(), strict=True))

    def _mask_tool_result(self, result: object) -> Any:
        return self._mask_outbound(result, "provider", "tools")

    def _reveal_originals(self, value: Any, is_revealed_kind: Callable[[str], bool]) -> dict[str, str]:
        """Return the originals of the issued placeholders in `value` of a revealed kind. Log each first reveal."""
        placeholders = {
            placeholder
            for placeholder in _collect_placeholders(value)
            if is_revealed_kind(get_placeholder_kind(placeholder))
        }
        originals = self._conversation.get_originals(placeholders) if placeholders else {}
        self._conversation.log_reveal(originals.keys() - self._unmasked_placeholders)
        self._unmasked_placeholders.update(originals)
        return originals

    def _validate_reveal_kinds(self, reveal: Collection[str]) -> frozenset[str]:
        revealed_kinds = frozenset([reveal] if isinstance(reveal, str) else reveal)
        if revealed_kinds and not revealed_kinds <= BUILT_IN_KINDS.union(self._workspace.policy.own_kinds):
            raise InvalidInput('reveal contains an unknown kind; use built-in or policy kinds, as in reveal={"EMAIL"}')
        return revealed_kinds


class _OutboundGuard(StoreGuard):
    """Masks one outbound value for `gate`, using the strictest action among `boundaries`.

    `revealed_kinds` are not redacted. `new_originals` collects the original of each placeholder that it creates.
    """

    def __init__(self, gate: Gate, boundaries: Sequence[Boundary], revealed_kinds: Collection[str] = ()) -> None:
        super().__init__(gate._workspace, boundaries[0], gate._provider)
        self._boundaries = boundaries
        self._revealed_kinds = revealed_kinds
        self._issued_originals = gate._conversation.get_originals()
        self._unmasked_placeholders = gate._unmasked_placeholders
        self.flagged = gate.flagged
        self.new_originals: dict[str, str] = {}

    def mask_preserving_types(self, value: Any) -> Any:
        """Mask `value` like `mask`, but preserve record classes and pass other objects, such as a connection, as is."""
        return self._mask_leaves(value, names=True)

    def placeholder(self, kind: str, value: str) -> str:
        placeholder = super().placeholder(kind, value)
        self.new_originals.setdefault(placeholder, value.encode(errors="replace").decode())
        return placeholder

    def _get_action(self, kind: str) -> Action:
        action = get_strictest_action(*(self.policy.action(boundary, kind) for boundary in self._boundaries))
        return "off" if action == "redact" and kind in self._revealed_kinds else action

    def _get_extra_originals(self) -> Mapping[str, str]:
        return self._issued_originals

    def _add_known_value_spans(self, texts: Sequence[str], spans_by_text: list[list[Span]]) -> list[list[Span]]:
        # A non-distinctive value, such as a first name or an unmasked dictionary-word password, must not return to the
        # model as plaintext in the message history or in a tool's output.
        kinds_by_value = {
            value: get_placeholder_kind(placeholder)
            for placeholder, value in self._issued_originals.items()
            if not is_distinctive_value(placeholder, value)
            and (placeholder in self._unmasked_placeholders or get_placeholder_kind(placeholder) == "PERSON")
        }
        extended_spans = super()._add_known_value_spans(texts, spans_by_text)
        return [
            resolve_overlaps([*spans, *_find_echoed_values(text, kinds_by_value)])
            for text, spans in zip(texts, extended_spans, strict=True)
        ]


def _find_echoed_values(text: str, kinds_by_value: Mapping[str, str]) -> list[Span]:
    """Return the whole-word occurrences in `text` of the keys of `kinds_by_value`, outside any placeholder."""
    spans = [
        Span(*match.span(), kind)
        for value, kind in kinds_by_value.items()
        if value in text
        for match in re.finditer(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", text)
    ]
    return subtract_placeholders(spans, text)


def _collect_placeholders(value: Any) -> list[str]:
    """Return the placeholders in the string leaves of `value`, including JSON-escaped ones."""
    texts = (_ESCAPED_PLACEHOLDER.sub(r"‹\1›", leaf) for leaf, _ in list_leaves(value) if isinstance(leaf, str))
    return [placeholder for text in texts for placeholder in find_placeholders(text)]


def _unmask_leaves(value: Any, originals: dict[str, str]) -> Any:
    def unmask_leaf(leaf: Leaf, _: str | None) -> Leaf:
        if not isinstance(leaf, str) or not _collect_placeholders(leaf):
            return leaf
        return _unmask_string(leaf, originals, escape=is_json(leaf))

    return map_leaves(value, unmask_leaf)


def _unmask_string(text: str, originals: dict[str, str], *, escape: bool) -> str:
    """Return `text` unmasked. `escape` JSON-escapes the originals, for JSON text such as a tool call's arguments."""
    text = _ESCAPED_PLACEHOLDER.sub(r"‹\1›", text)
    if escape:
        placeholders = originals.keys() & find_placeholders(text)
        originals = {
            placeholder: json.dumps(originals[placeholder], ensure_ascii=False)[1:-1] for placeholder in placeholders
        }
    return unmask_text(text, originals)
