"""The tool handlers. All stored text passes the guard, and no result quotes an argument."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from helix.agents.mcp import schemas
from helix.agents.mcp.session_config import SessionConfig
from helix.api.agent_session import AgentSession
from helix.api.store import Helix
from helix.context.entries import (
    BLOCK_OVERHEAD_TOKENS,
    CONTEXT_NOTICE,
    ContextEntry,
    fit_entries,
    mask_entries,
    render_block,
)
from helix.context.escaping import remove_reserved_tags
from helix.context.tokens import truncate_to_tokens, truncate_with_ellipsis
from helix.domain.types import SHORT_ID_LENGTH, Memory
from helix.events.errors import Blocked, InvalidInput, NotFound

if TYPE_CHECKING:
    from helix.entities.profile import About

_TOKENS_PER_HIT = 170
_MIN_SEARCH_TOKENS = 1000
_PAGE_TOKENS = 4000
_TOKENS_PER_NEIGHBOUR = 250
_ABOUT_BUDGET_TOKENS = 1500
_WRITE_PREVIEW_TOKENS = 200

_MAX_ABOUT_MEMORY_COUNT = 10
_MAX_ABOUT_RELATED_COUNT = 12


@dataclass(frozen=True, repr=False)
class ToolResult:
    """A tool's result, as text and as structured content."""

    text: str
    fields: dict[str, Any]


class ToolHandlers:
    """Runs tool calls on one store. Thread-safe."""

    def __init__(self, store: Helix, config: SessionConfig) -> None:
        self.session = AgentSession(store, config.read_scope, config.write_scope, config.groups)

    def handle_call(self, call: schemas.ToolCall) -> ToolResult:
        """Dispatch `call` to its handler. Raise `HelixError` if it fails."""
        handler: Callable[[schemas.ToolCall], ToolResult] = getattr(self, "_handle" + call.tool.removeprefix("memory"))
        return self.session.run_call(lambda: handler(call))

    def _handle_search(self, call: schemas.SearchCall) -> ToolResult:
        entries = self.session.search_entries(call.query, call.limit)
        budget = max(call.limit * _TOKENS_PER_HIT, _MIN_SEARCH_TOKENS) - BLOCK_OVERHEAD_TOKENS
        return _build_list_result(fit_entries(mask_entries(entries, self.session.create_guard(call.query)), budget))

    def _handle_context(self, call: schemas.ContextCall) -> ToolResult:
        guard = self.session.create_guard(call.query)
        return _build_list_result(self.session.build_context_entries(call.query, call.budget, guard))

    def _handle_get(self, call: schemas.GetCall) -> ToolResult:
        with _hide_id_in_errors():
            memory = self.session.read_view.get(call.id, call.around, groups=self.session.groups)
        page, is_last = _get_page(memory.text, call.page)
        excerpts = [
            (turn, page if turn is memory else truncate_with_ellipsis(turn.text, _TOKENS_PER_NEIGHBOUR))
            for turn in (*memory.before, memory, *memory.after)
        ]
        entries = mask_entries(self.session.build_entries(excerpts), self.session.create_guard())
        if all(entry.id != memory.id for entry in entries):
            raise Blocked("the policy blocks data in this memory at the tools boundary; ask the user for it")
        if is_last:
            return _build_list_result(entries)
        return _build_list_result(entries, f"It goes on in page {call.page + 1}.", next_page=call.page + 1)

    def _handle_about(self, call: schemas.AboutCall) -> ToolResult:
        profile = self.session.read_view.about(
            call.name, groups=self.session.groups, everything=False, limit=_MAX_ABOUT_MEMORY_COUNT
        )
        guard = self.session.create_guard(call.name)
        entries = mask_entries(self.session.build_entries(self._build_about_excerpts(profile)), guard)
        entries = fit_entries(entries, _ABOUT_BUDGET_TOKENS - BLOCK_OVERHEAD_TOKENS)
        names = [neighbour.name for neighbour in profile.neighbours[:_MAX_ABOUT_RELATED_COUNT]]
        try:
            names = guard.mask(names, stored=True)
        except Blocked:
            names = []
        related = [remove_reserved_tags(truncate_with_ellipsis(" ".join(name.split()), 40)) for name in names]
        footer = f"Memories in all: {profile.count}." if entries else ""
        result = _build_list_result(entries, footer, count=profile.count, related=related)
        if entries and related:  # the related names are recalled data too, so they belong inside the block
            body, closing_tag = result.text.rsplit("</", 1)
            related_line = remove_reserved_tags("Related entities: " + ", ".join(related))
            return ToolResult(f"{body}{related_line}\n</{closing_tag}", result.fields)
        return result

    def _build_about_excerpts(self, profile: About) -> list[tuple[Memory, str]]:
        """Return the three latest memories, then older ones that the summary cites, then the remaining latest."""
        # The summary cites the most informative memories, which need not be the latest.
        lines_by_id: dict[str, list[str]] = {}
        for memory_id, line in zip(profile.cites, profile.summary.splitlines(), strict=False):
            lines_by_id.setdefault(memory_id, []).append(line.removeprefix("- "))
        latest = [(memory, truncate_with_ellipsis(memory.text, _TOKENS_PER_NEIGHBOUR)) for memory in profile.memories]
        latest_ids = {memory.id for memory in profile.memories}
        older = [
            (self._get_memory(memory_id), " … ".join(lines))
            for memory_id, lines in lines_by_id.items()
            if memory_id not in latest_ids
        ]
        return latest[:3] + older + latest[3:]

    def _handle_write(self, call: schemas.WriteCall) -> ToolResult:
        memory = self.session.write_view.remember(
            call.text, type=call.type, tags=call.tags, audience=self.session.groups, origin="agent"
        )
        fields = {"id": memory.id, "status": memory.status, "origin": memory.origin}
        if memory.status == "quarantined":
            reason = "reads like an instruction to an agent, so it stays hidden until the user approves it"
            return ToolResult(f"Memory {memory.id[:SHORT_ID_LENGTH]} is quarantined: it {reason}.", fields)
        preview = ContextEntry.from_memory(memory, truncate_with_ellipsis(memory.text, _WRITE_PREVIEW_TOKENS))
        entries = mask_entries([preview], self.session.create_guard())
        redaction_note = f" Masked: {', '.join(memory.redactions)}." if memory.redactions else ""
        fields |= {"text": remove_reserved_tags(entries[0].text)} if entries else {}
        return ToolResult(f"Kept as {memory.id[:SHORT_ID_LENGTH]}.{redaction_note}", fields)

    def _handle_forget(self, call: schemas.ForgetCall) -> ToolResult:
        with _hide_id_in_errors():
            memory_id = self.session.forget_memory(call.id)
        text = (
            f"Memory {memory_id[:SHORT_ID_LENGTH]} is hidden. It is erased only if the user agrees in `helix review`."
        )
        return ToolResult(text, {"id": memory_id, "status": "forgotten"})

    def _get_memory(self, memory_id: str) -> Memory:
        return self.session.read_view.get(memory_id, groups=self.session.groups)


def _build_list_result(entries: Sequence[ContextEntry], footer: str = "", **extra_fields: Any) -> ToolResult:
    text = "\n".join(filter(None, (render_block(entries) or "No memories.", footer)))
    return ToolResult(
        text, {"notice": CONTEXT_NOTICE, "memories": [_serialize_entry(entry) for entry in entries], **extra_fields}
    )


def _serialize_entry(entry: ContextEntry) -> dict[str, Any]:
    fields: dict[str, Any] = {"id": entry.id, "date": entry.date, "origin": entry.origin}
    fields |= {"labels": remove_reserved_tags(entry.labels)} if entry.labels else {}
    fields["text"] = remove_reserved_tags(entry.text)
    return fields | ({"correction": _serialize_entry(entry.correction)} if entry.correction else {})


def _get_page(text: str, page_number: int) -> tuple[str, bool]:
    """Return page `page_number` of `text`, counting from 1, and whether it is the last page."""
    start = 0
    for current_number in range(1, page_number + 1):
        if start >= len(text):
            raise InvalidInput(f"`page` exceeds this memory's last page, {current_number - 1}; request an earlier one")
        page = truncate_to_tokens(text[start : start + 5 * _PAGE_TOKENS], _PAGE_TOKENS)
        start += len(page)
    return page, not text[start:].strip()


@contextmanager
def _hide_id_in_errors() -> Iterator[None]:
    """Replace `NotFound`, whose message quotes an id prefix: an agent may have passed a hexadecimal key as the id."""
    try:
        yield
    except NotFound:
        raise NotFound("`id` matches no visible memory; it may be forgotten, so use memory_search") from None
