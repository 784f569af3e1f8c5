"""The store as one agent may use it, for adapters that format context entries themselves."""

from collections.abc import Callable, Sequence

from helix.api.store import Helix
from helix.api.view import View
from helix.context.builder import build_context_entries
from helix.context.corrections import find_corrections
from helix.context.entries import ContextEntry, GuardProtocol
from helix.context.retrieval import find_top_entries
from helix.domain.types import Memory
from helix.domain.validation import validate_field, validate_labels
from helix.maintenance.runner import run_query
from helix.masking.result_guard import CleanTextCache, ToolResultGuard
from helix.memories.access import AccessScope
from helix.storage.model_provider import check_embedder


class AgentSession:
    """Reads `read_scope`, or every scope if that is None, and writes to `write_scope`. Threads can share it."""

    def __init__(self, store: Helix, read_scope: str | None, write_scope: str, groups: Sequence[str]) -> None:
        self._store = store
        self._workspace = store._workspace
        self._clean_text_cache: CleanTextCache = set()
        self._reads_every_scope = read_scope is None
        self.groups = validate_labels("groups", groups)
        read_scope = read_scope and validate_field("scope", read_scope)
        self.read_view = View(self._workspace, AccessScope(self._workspace.storage, read_scope, self.groups))
        self.write_view = store.view(write_scope, self.groups)

    def run_call[T](self, call: Callable[[], T]) -> T:
        """Return `call()`, which may use this session and its guards. It is repeated if the index was corrupt."""
        return run_query(self._workspace, call)

    def search_entries(self, query: str, limit: int) -> list[ContextEntry]:
        """Return the best `limit` matches of `query`, with no relevance threshold and no guard applied."""
        return self.read_view._run_read(
            lambda read_filter: find_top_entries(self._workspace, query, read_filter, limit), groups=self.groups
        )

    def build_context_entries(self, query: str | None, budget: int, guard: GuardProtocol) -> list[ContextEntry]:
        """Return the entries that `Helix.context` would render."""
        return self.read_view._run_read(
            lambda read_filter: build_context_entries(self._workspace, query, budget, read_filter, guard),
            groups=self.groups,
        )

    def build_entries(self, excerpts: Sequence[tuple[Memory, str]]) -> list[ContextEntry]:
        """Return an entry for each memory and the excerpt of its text, with the user's correction if there is one."""
        memory_ids = [memory.id for memory, _ in excerpts]
        corrections = self.read_view._run_read(
            lambda read_filter: find_corrections(self._workspace.storage, memory_ids, read_filter), groups=self.groups
        )
        return [
            ContextEntry.from_memory(
                memory, text, include_scope=self._reads_every_scope, correction=corrections.get(memory.id)
            )
            for memory, text in excerpts
        ]

    def forget_memory(self, memory_id: str) -> str:
        """Hide a memory that this session can read, even a global one, until a person reviews it. Return its id."""
        full_id = self.read_view.get(memory_id, groups=self.groups).id
        self._store.forget(full_id, origin="agent")
        return full_id

    def create_guard(self, query: str = "") -> GuardProtocol:
        """Return a guard for the tools boundary that leaves readable the names that `query` already contains."""
        return ToolResultGuard(self._workspace, self._clean_text_cache, query)

    def preload_embedder(self) -> None:
        """Load the embedder, so that the first search does not wait for it."""
        check_embedder(self._workspace.models.get_embedder())

    def preload_detectors(self, sample_text: str) -> None:
        """Load the detectors that `sample_text` needs, so that the first write does not wait for them."""
        self._workspace.models.create_detector(self._workspace.policy).detect([sample_text])
