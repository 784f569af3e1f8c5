"""The one place that runs maintenance around a call, and that repeats a call after the index was rebuilt.

The layers below only read, or write and return a `Change`.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from helix.erasure.subjects.pending_matches import has_unprocessed_tombstones
from helix.events.errors import ModelUnavailable, Unwritable, UpgradeNeeded
from helix.events.progress import ProgressCallback
from helix.events.store.deletion import get_pending_scrub_generation
from helix.events.store.enrollment import share_content_keys
from helix.maintenance import tasks
from helix.maintenance.tasks import MaintenanceResult
from helix.memories.change import Change
from helix.recall.embedding import EmbeddingJob
from helix.storage.workspace import Workspace

type Operation[T] = Callable[[], Change[T]]


def run_query[T](workspace: Workspace, query: Callable[[], T]) -> T:
    """Return `query()`. If it finds the index corrupt, rebuild the index and call it again."""
    return workspace.storage.index.retry_after_rebuild(query)


def run_operation[T](workspace: Workspace, operation: Operation[T]) -> T:
    """Run `operation` and then maintenance, and return the operation's result."""
    return run_operations(workspace, [operation])[0][0]


def run_operations[T](workspace: Workspace, operations: Iterable[Operation[T]]) -> tuple[list[T], MaintenanceResult]:
    """Run each operation, then maintenance once, and make what was written searchable.

    An operation that finds the index corrupt is repeated, so it must commit at most once or be idempotent.
    """
    changes = [run_query(workspace, operation) for operation in operations]
    results = [change.result for change in changes]
    if not any(change.is_committed for change in changes):
        return results, MaintenanceResult(scrubbed=False)
    memory_ids = {memory_id for change in changes for memory_id in change.memory_ids}
    return results, run_post_write_tasks(workspace, memory_ids)


def run_post_write_tasks(workspace: Workspace, memory_ids: Collection[bytes] = ()) -> MaintenanceResult:
    """Run the tasks that are due, and embed `memory_ids` and what the tasks wrote, but no other writer's backlog."""

    def plan_embedding() -> EmbeddingJob | None:
        with workspace.storage.read_transaction():  # one snapshot serves the usual case, in which no task is due
            return None if tasks.has_due_tasks(workspace) else EmbeddingJob(workspace, memory_ids)

    result = MaintenanceResult()
    if (job := run_query(workspace, plan_embedding)) is None:
        result = run_maintenance(workspace)
        written_ids = {*memory_ids, *result.recomputed_memory_ids, *result.remasked_memory_ids}
        job = run_query(workspace, lambda: EmbeddingJob(workspace, written_ids))
    with suppress(ModelUnavailable):  # an erasure needs no model; later searches embed what it recomputed
        run_query(workspace, job.embed_chunks)
    return result


def run_post_pull_tasks(workspace: Workspace) -> MaintenanceResult:
    """Grant content keys to the members that lack them, and run every task on the events that a pull added."""
    workspace.storage.log.check_kinds_supported()
    share_content_keys(workspace.storage.log)
    return run_maintenance(workspace, is_after_pull=True)


def run_maintenance(workspace: Workspace, *, is_after_pull: bool = False) -> MaintenanceResult:
    """Run every task. In an unwritable home they stay pending, because the call that triggered them has succeeded."""
    try:
        return run_query(workspace, lambda: tasks.run_tasks(workspace, is_after_pull=is_after_pull))
    except Unwritable:
        return MaintenanceResult(scrubbed=get_pending_scrub_generation(workspace.storage.log) is None)


def expire_before_read(workspace: Workspace) -> tuple[bytes, ...]:
    """Forget the memories whose ttl has ended, so that a store that is only read does not keep serving them.

    Return those that an unwritable home could not forget, with their summaries. The read must exclude them.
    """
    if not _get_due_memory_ids(workspace, "ttl"):
        return ()
    run_maintenance(workspace)
    expired_ids = _get_due_memory_ids(workspace, "ttl")
    return (*expired_ids, *sorted(workspace.storage.log.get_dependent_memories(expired_ids)))


def resume_interrupted_erasure(workspace: Workspace) -> None:
    """Finish an erasure that a killed process began. Return at once if another process is scrubbing."""
    storage = workspace.storage

    def has_outdated_summaries() -> bool:
        with storage.index.db.read_transaction():  # opening a home must not wait for the index to catch up
            return bool(storage.index.states.get_ids_with_due_task("recompute"))

    if (
        get_pending_scrub_generation(storage.log)
        or has_unprocessed_tombstones(storage)
        or run_query(workspace, has_outdated_summaries)
    ):
        with suppress(UpgradeNeeded, TimeoutError, Unwritable), storage.lock:
            with storage.home.acquire_lock("scrub", timeout=0):
                pass
            run_maintenance(workspace)


def embed_backlog(workspace: Workspace, progress: ProgressCallback | None = None, *, limit: int = -1) -> None:
    """Embed the chunks that have no vector, newest first: all of them, or up to `limit`."""
    run_query(workspace, lambda: EmbeddingJob(workspace, limit=limit).embed_chunks(progress))


def _get_due_memory_ids(workspace: Workspace, task: str) -> list[bytes]:
    storage = workspace.storage

    def read_ids() -> list[bytes]:
        with storage.read_transaction():
            return storage.index.states.get_ids_with_due_task(task, storage.environment.clock())

    return run_query(workspace, read_ids)
