"""The tasks that follow any change. The scrub runs before receipts are signed. No scheduled job is needed."""

from contextlib import suppress
from dataclasses import dataclass, field

from helix.erasure.retention import expire_forgets, find_overdue_memories, forget_overdue_memories, is_expiry_due
from helix.erasure.scrub import scrub_databases, sign_receipts
from helix.erasure.subjects.pending_matches import (
    erase_obsolete_subject_tokens,
    get_confirmable_tombstones,
    has_subject_tokens,
    hide_late_matches,
)
from helix.events.errors import KeyMissing, UpgradeNeeded
from helix.events.store.conversations import delete_expired_conversations, has_expired_conversations
from helix.events.store.deletion import get_pending_scrub_generation, get_tombstones_by_stage
from helix.masking.denylist import SecretDenylist
from helix.remasking.rewrite import resolve_concurrent_remasks
from helix.storage.workspace import Workspace
from helix.summaries.recompute import recompute_summaries


@dataclass
class MaintenanceResult:
    """The outcome of one run. `scrubbed` means that no scrub is pending."""

    scrubbed: bool = True
    recomputed_memory_ids: list[bytes] = field(default_factory=list)
    remasked_memory_ids: list[bytes] = field(default_factory=list)


def has_due_tasks(workspace: Workspace) -> bool:
    """Return whether `run_tasks` may have work after a local write. It must cover every task, in one snapshot."""
    storage, log = workspace.storage, workspace.storage.log
    with storage.read_transaction():
        with suppress(KeyMissing, UpgradeNeeded):
            if find_overdue_memories(workspace):
                return True
        return bool(
            is_expiry_due(storage)
            or storage.index.states.get_ids_with_due_task("remask")
            or get_tombstones_by_stage(log, "applied")
            or has_subject_tokens(storage)
            or has_expired_conversations(log)
            or get_pending_scrub_generation(log)
            or storage.index.states.get_ids_with_due_task("recompute")
        )


def run_tasks(workspace: Workspace, *, is_after_pull: bool) -> MaintenanceResult:
    """Forget and erase what is due, scrub, sign receipts and recompute summaries. An idle task writes nothing."""
    storage, result = workspace.storage, MaintenanceResult()
    if not storage.is_revoked:
        with suppress(KeyMissing, UpgradeNeeded):  # a policy that cannot be read yet must not delay an erasure
            forget_overdue_memories(workspace)
        expire_forgets(storage)
        result.remasked_memory_ids = resolve_concurrent_remasks(workspace)
        if is_after_pull and SecretDenylist(storage.log):
            from helix.remasking.secrets import purge_pulled_memories

            purge_pulled_memories(workspace)
        hide_late_matches(storage)
        erase_obsolete_subject_tokens(storage, is_after_pull=is_after_pull)
    delete_expired_conversations(storage.log)
    applied_tombstones = get_confirmable_tombstones(storage)
    result.scrubbed = scrub_databases(storage)
    sign_receipts(storage, applied_tombstones)
    if not storage.is_revoked:
        result.recomputed_memory_ids = recompute_summaries(workspace)
        if is_after_pull:
            from helix.summaries.topic_summaries import reconcile_new_topics

            reconcile_new_topics(storage)
    return result
