"""Selects the entries for the start of a conversation: pins, the user's rules and corrections, and recent outcomes."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from helix.context.classification import extract_rule_text
from helix.context.corrections import find_correction
from helix.context.entries import ContextEntry
from helix.context.tokens import truncate_with_ellipsis
from helix.memories.queries import to_memory
from helix.projections.memories import MemoryRow, ReadFilter
from helix.storage.storage import Storage

_RULE_TYPES = ("preference", "convention", "procedure", "decision")
_MAX_USER_ROW_COUNT = 2000  # the number of recent user memories that are scanned for rules
_MAX_RULES_PER_THREAD = 3
_MAX_OUTCOMES_PER_THREAD = 2
_MAX_RULE_TOKENS = 200
_MAX_OUTCOME_TOKENS = 160
_PAGE_SIZE = 200
_MAX_PAGE_COUNT = 8


def select_session_start_entries(
    storage: Storage, read_filter: ReadFilter, max_count: int, budget: int
) -> tuple[list[ContextEntry], list[ContextEntry], list[ContextEntry]]:
    """Return pins, rules and outcomes: up to `max_count` of each, without duplicate texts."""
    with storage.read_transaction():
        table = storage.index.memories
        selector = _EntrySelector(storage, read_filter, max_count)
        pinned_rows = table.get_latest_rows(replace(read_filter, pinned=True), max_count)
        pins = selector.select_entries(pinned_rows, budget, max_per_thread=max_count)
        user_filter = replace(read_filter, user=True)
        # A memory that the user stored with a rule type applies regardless of its age.
        rule_rows = table.get_latest_rows(user_filter, _PAGE_SIZE, _RULE_TYPES)
        rules = selector.select_entries(rule_rows, _MAX_RULE_TOKENS, _MAX_RULES_PER_THREAD)
        user_rows = table.get_latest_rows(user_filter, _MAX_USER_ROW_COUNT)
        rules += selector.select_entries(user_rows, _MAX_RULE_TOKENS, _MAX_RULES_PER_THREAD, extract_rule_text)
        rules += selector.select_entries(table.get_latest_notes(user_filter, _PAGE_SIZE), _MAX_RULE_TOKENS, 1)
        return pins, rules[:max_count], selector.select_outcomes()


class _EntrySelector:
    """Converts rows to entries, tracking duplicate texts and per-thread counts across calls."""

    def __init__(self, storage: Storage, read_filter: ReadFilter, max_count: int) -> None:
        self._storage = storage
        self._read_filter = read_filter
        self._max_entry_count = max_count
        self._seen_texts: set[str] = set()
        self._entry_counts_by_thread: Counter[str] = Counter()

    def select_entries(
        self, rows: Iterable[MemoryRow], max_tokens: int, max_per_thread: int, extract_text: Callable[[str], str] = str
    ) -> list[ContextEntry]:
        """Return entries of up to `max_tokens` each, skipping rows for which `extract_text` returns nothing."""
        entries: list[ContextEntry] = []
        include_scope = self._read_filter.scopes is None
        for row in rows:
            text, thread = row.content.text, row.content.thread
            if len(entries) == self._max_entry_count:
                break
            is_thread_full = thread and self._entry_counts_by_thread[thread] >= max_per_thread
            if text in self._seen_texts or is_thread_full or not (excerpt := extract_text(text)):
                continue
            self._seen_texts.add(text)
            if thread:
                self._entry_counts_by_thread[thread] += 1
            correction = find_correction(self._storage, row, self._read_filter)
            excerpt = truncate_with_ellipsis(excerpt, max_tokens)
            entries.append(
                ContextEntry.from_memory(to_memory(row), excerpt, include_scope=include_scope, correction=correction)
            )
        return entries

    def select_outcomes(self) -> list[ContextEntry]:
        """Return the last outcomes of recent threads. Pages exclude full threads, so a long one is not scanned."""
        self._entry_counts_by_thread.clear()
        entries: list[ContextEntry] = []
        last_row = None
        for _ in range(_MAX_PAGE_COUNT):
            full_threads = [
                thread for thread, count in self._entry_counts_by_thread.items() if count >= _MAX_OUTCOMES_PER_THREAD
            ]
            rows = self._storage.index.memories.get_latest_outcomes(
                self._read_filter, last_row, full_threads, _PAGE_SIZE
            )
            entries += self.select_entries(rows, _MAX_OUTCOME_TOKENS, _MAX_OUTCOMES_PER_THREAD)
            if len(rows) < _PAGE_SIZE or len(entries) >= self._max_entry_count:
                break
            last_row = rows[-1]
        return entries[: self._max_entry_count]
