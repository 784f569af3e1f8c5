"""Implements `context`: selects entries, masks them with a guard, and divides the token budget among them."""

from helix.context.entries import BLOCK_OVERHEAD_TOKENS, ContextEntry, GuardProtocol, fit_entries, mask_entries
from helix.context.session_start import select_session_start_entries
from helix.events.errors import InvalidInput
from helix.projections.memories import ReadFilter
from helix.storage.workspace import Workspace

MAX_BUDGET_TOKENS = 1_000_000

# The budget divided by one of these is the number of memories to retrieve.
_TOKENS_PER_HIT = 120
_TOKENS_PER_START_ENTRY = 30
_MAX_ENTRY_COUNT = 500
_RULE_BUDGET_FRACTION = 0.6  # of the budget left after pins, if outcomes can use the remainder


def build_context_entries(
    workspace: Workspace,
    query: str | None,
    budget: int,
    read_filter: ReadFilter,
    guard: GuardProtocol | None,
    thread: str | None = None,
) -> list[ContextEntry]:
    """Return entries that `render_block` renders within `budget` tokens.

    If `query` is None or blank, return the entries for the start of a conversation.
    """
    if isinstance(budget, bool) or not isinstance(budget, int) or not 0 <= budget <= MAX_BUDGET_TOKENS:
        raise InvalidInput(f"budget is a number of tokens; pass an integer from 0 to {MAX_BUDGET_TOKENS:,}")
    remaining_tokens = budget - BLOCK_OVERHEAD_TOKENS
    if query is not None and (not isinstance(query, str) or query.strip()):
        from helix.context.retrieval import find_relevant_entries

        max_count = min(budget // _TOKENS_PER_HIT + 2, _MAX_ENTRY_COUNT)
        entries = find_relevant_entries(workspace, query, read_filter, max_count, thread)
        return fit_entries(mask_entries(entries, guard), remaining_tokens)

    max_count = min(budget // _TOKENS_PER_START_ENTRY + 1, _MAX_ENTRY_COUNT)
    pins, rules, outcomes = select_session_start_entries(workspace.storage, read_filter, max_count, budget)
    pins = fit_entries(mask_entries(pins, guard), remaining_tokens)
    remaining_tokens -= _count_entry_tokens(pins)
    rule_budget = max(
        int(remaining_tokens * _RULE_BUDGET_FRACTION),
        remaining_tokens - _count_entry_tokens(outcomes),
        min(remaining_tokens, _TOKENS_PER_HIT),
    )
    rules = fit_entries(mask_entries(rules, guard), rule_budget)
    remaining_tokens -= _count_entry_tokens(rules)
    # Fit before masking to mask less text, and again afterwards because masking changes the length.
    outcomes = mask_entries(fit_entries(outcomes, remaining_tokens), guard)
    return pins + rules + fit_entries(outcomes, remaining_tokens)


def _count_entry_tokens(entries: list[ContextEntry]) -> int:
    return sum(entry.token_count for entry in entries)
