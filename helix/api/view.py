"""`View`, and the memory methods that it shares with `Helix`. Each delegates to the module that implements it."""

from __future__ import annotations  # inspect.signature must not evaluate the type-only imports

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from helix.domain.types import Hit, Memory, Note, Origin, TimestampLike
from helix.erasure.erase import ErasureReport, erase_memories_by_id
from helix.events.errors import HelixError
from helix.maintenance.runner import expire_before_read, run_operations, run_query
from helix.maintenance.tasks import MaintenanceResult
from helix.memories.access import AccessScope
from helix.memories.change import Change
from helix.memories.queries import get_history, get_memory, list_memories, reveal_memory
from helix.operations.edit import edit_memory, forget_memories, list_forgotten_memories, pin_memory, restore_memory
from helix.operations.remember import get_write_results, iter_write_operations, prepare_notes
from helix.operations.review import Pending, list_pending_reviews, resolve_review
from helix.projections.memories import ReadFilter
from helix.storage.workspace import Workspace
from helix.summaries.derive import derive_memory, summarize_memories

if TYPE_CHECKING:
    from helix.context.entries import GuardProtocol
    from helix.entities.profile import About
    from helix.erasure.subjects.erase import SubjectReport
    from helix.events.progress import ProgressCallback
    from helix.masking.gate import Gate
    from helix.storage.home import PathLike
    from helix.summaries.consolidate import ConsolidationResult
    from helix.summaries.llm import Summariser


def _flatten_arguments(arguments: Iterable[str | Iterable[str]]) -> list[str]:
    """Flatten arguments that are each a string or an iterable of strings. Other types pass through to validation."""
    values: list[str] = []
    for argument in arguments:
        values += [argument] if isinstance(argument, str) or not isinstance(argument, Iterable) else argument
    return values


class MemoryApi:
    """The memory methods of `Helix` and `View`. A memory's id can be shortened to any unique prefix."""

    def __init__(self, workspace: Workspace, access_scope: AccessScope) -> None:
        self._workspace = workspace
        self._storage = workspace.storage
        self._access_scope = access_scope

    def _run_read[T](self, query: Callable[[ReadFilter], T], **criteria: Any) -> T:
        """Expire the memories whose ttl has ended, and return `query` called with the read filter for `criteria`."""

        def run_filtered_query() -> T:
            expired_ids = expire_before_read(self._workspace)
            return query(self._access_scope.build_read_filter(excluded=expired_ids, **criteria))

        return run_query(self._workspace, run_filtered_query)

    def _run_write[T](self, operation: Callable[[ReadFilter], Change[T]]) -> tuple[T, MaintenanceResult]:
        """Call `operation` with the filter of the memories that this handle may change, then run maintenance."""
        [result], maintenance = run_operations(
            self._workspace, [lambda: operation(self._access_scope.build_write_filter())]
        )
        return result, maintenance

    def _run_erasure[R: ErasureReport](self, operation: Callable[[ReadFilter], Change[R]]) -> R:
        """Run an erasing `operation`, and record in its report whether maintenance completed the scrub."""
        report, maintenance = self._run_write(operation)
        return replace(report, scrubbed=maintenance.scrubbed)

    def _write_notes(self, notes: Iterable[Note]) -> list[Memory]:
        items = prepare_notes(self._storage, notes, self._access_scope.confine_note)
        run_operations(self._workspace, iter_write_operations(self._workspace, items))
        return [result.memory for result in get_write_results(items)]

    def _get_writable_memory(self, memory_id: str) -> Memory:
        return run_query(
            self._workspace, lambda: get_memory(self._storage, memory_id, self._access_scope.build_write_filter())
        )

    def remember(self, /, text: str, **fields: Any) -> Memory:
        """Mask and store `text`, and return its memory, which is durable and searchable.

        `fields` are those of `Note`. Repeating a text in one scope and audience returns the existing memory, except for
        messages in a thread.
        """
        return self._write_notes([Note(text, **fields)])[0]

    def remember_many(self, notes: Iterable[Note]) -> list[Memory]:
        """Mask and store `notes`, and return their memories in order. They are durable and searchable.

        If a note is invalid or blocked, or a model cannot run, nothing is stored. The error's `index` is the position
        of a rejected note.
        """
        try:
            return self._write_notes(notes)
        except HelixError as error:
            if error.index is not None:
                error.args = (f"the note at index {error.index} was refused, so none was stored: {error}",)
            raise

    def recall(
        self,
        query: str,
        *,
        k: int = 10,
        scope: str | None = None,
        groups: Sequence[str] = (),
        tags: Sequence[str] = (),
        since: TimestampLike | None = None,
        until: TimestampLike | None = None,
        deep: bool = False,
        relevant: bool = False,
    ) -> list[Hit]:
        """Return the best `k` hits for `query`.

        A `project:` scope includes `global`. A hit has all of `tags`, has its `at` between `since` and `until`, and has
        either no audience or one of `groups` in it. `deep` reranks with a cross-encoder, and `relevant` omits weak
        hits.
        """
        from helix.recall.search import search_deduplicated

        search = partial(search_deduplicated, self._workspace, query, k=k, deep=deep, relevant=relevant)
        results = self._run_read(search, scope=scope, groups=groups, tags=tags, since=since, until=until)
        return [result.to_hit() for result in results]

    def context(
        self,
        query: str | None = None,
        *,
        budget: int = 1500,
        scope: str | None = None,
        groups: Sequence[str] = (),
        thread: str | None = None,
        guard: GuardProtocol | None = None,
    ) -> str:
        """Return memories as text for a prompt, marked as data, within `budget` tokens. Return "" if none is relevant.

        Without `query`, the text has the pinned memories, the user's rules and corrections, and the latest outcomes.
        Memories of `thread`, the conversation that the text is for, come last. Each memory passes through `guard`
        before the budget is allocated.
        """
        from helix.context.builder import build_context_entries
        from helix.context.entries import render_block

        build_entries = partial(build_context_entries, self._workspace, query, budget, guard=guard, thread=thread)
        return render_block(self._run_read(build_entries, scope=scope, groups=groups))

    def get(self, id: str, around: int = 0, *, groups: Sequence[str] = ()) -> Memory:
        """Return the memory `id`, with up to `around` neighbors from its thread in each of `before` and `after`.

        Raise `NotFound` if it is unknown or not visible, or if it has an audience that includes none of `groups`.
        """
        return self._run_read(partial(get_memory, self._storage, id, around=around), groups=groups)

    def memories(
        self,
        *,
        scope: str | None = None,
        groups: Sequence[str] = (),
        tags: Sequence[str] = (),
        since: TimestampLike | None = None,
        until: TimestampLike | None = None,
        type: str | None = None,
        thread: str | None = None,
        newest_first: bool = False,
    ) -> Iterator[Memory]:
        """Iterate over the visible memories, including summaries, in order of `at`.

        `scope`, `groups`, `tags`, `since` and `until` filter as in `recall`. `type` and `thread` must equal the
        memory's.
        """
        query = partial(list_memories, self._storage, newest_first=newest_first)
        return self._run_read(
            query, scope=scope, groups=groups, tags=tags, since=since, until=until, type=type, thread=thread
        )

    def history(self, id: str, *, groups: Sequence[str] = ()) -> list[Memory]:
        """Return the versions of the memory `id` in causal order, oldest first."""
        return self._run_read(partial(get_history, self._storage, id), groups=groups)

    def reveal(self, id: str, *, groups: Sequence[str] = ()) -> str:
        """Return the text of the memory `id` with every original that this device stores.

        Revealing a vault value is logged.
        """
        return self._run_read(partial(reveal_memory, self._storage, id), groups=groups)

    def edit(self, id: str, text: str, *, origin: Origin = "agent") -> Memory:
        """Replace the text of the memory `id`, and return the new version. Its summaries are recomputed.

        The edit keeps every field but `origin`, and the previous version stays in `history`.
        """
        return self._run_write(partial(edit_memory, self._workspace, id, text, origin))[0]

    def pin(self, id: str, pinned: bool = True) -> Memory:
        """Pin the memory `id`, or unpin it if `pinned` is false, and return it.

        `context` lists pinned memories first; with a query, only those that match it.
        """
        memory_id, _ = self._run_write(partial(pin_memory, self._storage, id, pinned))
        return self._get_writable_memory(memory_id)

    def summarize(self, ids: Iterable[str]) -> Memory:
        """Write and return a summary of the memories `ids`.

        When one of them is edited or erased, the summary is recomputed and keeps its id.
        """
        return self._run_write(partial(summarize_memories, self._workspace, ids))[0]

    def derive(self, text: str, sources: Iterable[str], *, type: str = "fact", origin: Origin = "agent") -> Memory:
        """Store `text` as a memory derived from the memories `sources`, and return it.

        When a source changes or is removed, a summary of the remaining sources replaces `text`.
        """
        return self._run_write(partial(derive_memory, self._workspace, text, sources, type, origin))[0]

    def consolidate(
        self, *, summariser: Summariser | None = None, progress: ProgressCallback | None = None
    ) -> ConsolidationResult:
        """Create or update a summary of each thread, entity and project, and return the list of those written.

        The list's `problem` says why `summariser` did not write all of them, and is otherwise None.
        """
        from helix.summaries.consolidate import consolidate_topics, read_consolidation_result

        operation = partial(consolidate_topics, self._workspace, summariser=summariser, progress=progress)
        (summary_ids, problem), _ = self._run_write(operation)
        return run_query(self._workspace, partial(read_consolidation_result, self._storage, summary_ids, problem))

    def about(
        self,
        name: str,
        *also: str,
        scope: str | None = None,
        groups: Sequence[str] = (),
        everything: bool = True,
        limit: int | None = None,
    ) -> About:
        """Return the memories, neighbors and summary of the entity `name`. `also` gives a person's other identifiers.

        For a person, the result also has hidden versions and uncertain matches. `everything=False` skips that search,
        so it is fast and returns only visible memories. `limit` is the maximum length of the result's `memories`.
        """
        from helix.entities.profile import build_entity_profile

        return self._run_read(
            lambda read_filter: build_entity_profile(self._storage, (name, *also), read_filter, everything, limit),
            scope=scope,
            groups=groups,
        )

    def forget(self, *ids: str | Collection[str], origin: Origin = "user") -> list[str]:
        """Hide the memories `ids` and their duplicates, and return the full ids of all of them.

        They are erased after 7 days unless restored. With `origin="agent"`, they are erased only if a person approves;
        see `review`.
        """
        operation = partial(forget_memories, self._storage, _flatten_arguments(ids), origin, include_duplicates=True)
        return self._run_write(operation)[0]

    def forgotten(self, *, scope: str | None = None, groups: Sequence[str] = ()) -> list[Memory]:
        """Return the forgotten or expired memories that can still be restored, the most recently forgotten last."""
        return self._run_read(partial(list_forgotten_memories, self._storage), scope=scope, groups=groups)

    def restore(self, id: str, *, origin: Origin = "user") -> Memory:
        """Make the forgotten memory `id` visible again, and return it."""
        memory_id, _ = self._run_write(partial(restore_memory, self._workspace, id, origin))
        return self._get_writable_memory(memory_id)

    def erase(self, *ids: str | Collection[str], twins: bool = True, dry_run: bool = False) -> ErasureReport:
        """Destroy the memories `ids` and everything derived from them: here now, and on other devices when they sync.

        Unless `twins` is false, this includes their duplicates: memories with the same text, scope and audience.
        `dry_run` returns the report and changes nothing.
        """
        operation = partial(erase_memories_by_id, self._storage, _flatten_arguments(ids), twins=twins, dry_run=dry_run)
        return self._run_erasure(operation)

    def erase_subject(
        self,
        *identifiers: str | Collection[str],
        exclude: Iterable[str] = (),
        only: Iterable[str] | None = None,
        dry_run: bool = False,
    ) -> SubjectReport:
        """Erase every memory that mentions one person, whose `identifiers` are names, email addresses or numbers.

        The ids in `exclude` are skipped. `dry_run` returns the report and changes nothing, and `only` limits the
        erasure to ids from such a preview.
        """
        from helix.erasure.subjects.erase import erase_subject

        operation = partial(
            erase_subject, self._storage, _flatten_arguments(identifiers), exclude=exclude, only=only, dry_run=dry_run
        )
        return self._run_erasure(operation)

    def erase_scope(self, scope: str, *, exclude: Iterable[str] = (), dry_run: bool = False) -> ErasureReport:
        """Erase every memory of exactly `scope`, except the ids in `exclude`. `dry_run` only previews the report."""
        from helix.erasure.subjects.erase import erase_scope

        return self._run_erasure(partial(erase_scope, self._storage, scope, exclude=exclude, dry_run=dry_run))

    def erase_source(self, source: PathLike, *, exclude: Iterable[str] = (), dry_run: bool = False) -> ErasureReport:
        """Erase every memory that came from the file `source`, or from the files in that directory.

        The ids in `exclude` are skipped. `dry_run` returns the report and changes nothing.
        """
        from helix.erasure.subjects.erase import erase_source

        return self._run_erasure(partial(erase_source, self._storage, source, exclude=exclude, dry_run=dry_run))

    def review(self) -> list[Pending]:
        """Return a `Pending` for each memory that needs a person's decision, oldest first."""
        return run_query(
            self._workspace, lambda: list_pending_reviews(self._storage, self._access_scope.build_write_filter())
        )

    def approve(self, id: str, *, keep: str | None = None) -> None:
        """Approve the pending memory `id`; `Pending` lists the effects. In a conflict, `keep` can be a version's id."""
        self._run_write(partial(resolve_review, self._workspace, id, True, keep=keep))

    def reject(self, id: str) -> None:
        """Reject the pending memory `id`; `Pending` lists the effects."""
        self._run_write(partial(resolve_review, self._workspace, id, False))

    def outbound(self, thread: str | None = None, provider: str | None = None) -> Gate:
        """Return a gate that masks one conversation with a model, under the policy for `provider`.

        With a `thread`, the conversation can be resumed in any process.
        """
        from helix.masking.gate import Gate

        access = self._access_scope
        return Gate(self._workspace, access.scope, access.groups, thread, provider, self.context)


class View(MemoryApi):
    """The memory methods of a store, confined to one scope and to fixed groups. `Helix.view` creates one."""
