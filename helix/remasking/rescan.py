"""Applying the current detectors and policy to every stored version."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs

from helix.config.repositories import get_working_scope
from helix.erasure.erase import find_revoked_key_holders, get_other_device_ids
from helix.events.placeholders import SHAREABLE_KINDS, get_placeholder_kind, unmask_text
from helix.events.progress import ProgressCallback
from helix.events.store.deletion import request_scrub
from helix.masking.masker import Masker
from helix.memories.change import Change
from helix.memories.writer import VersionDraft, mask_contents
from helix.privacy.policy import Policy, get_non_default_settings
from helix.privacy.spans import Span
from helix.remasking.rewrite import RemaskCandidate, map_content_strings, remask_memories
from helix.storage.policy_resolver import load_stored_policy
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class RescanReport:
    """The result of a rescan: the number of memories `scanned`, and the ids of those `changed`.

    `masked` and `unmasked` count, by kind, the values that were newly masked and unmasked.
    """

    scanned: int
    changed: tuple[str, ...]
    masked: Mapping[str, int]
    unmasked: Mapping[str, int]
    recomputed: tuple[str, ...] = ()
    pending: tuple[str, ...] = ()
    revoked: tuple[str, ...] = ()
    scrubbed: bool = False
    dry_run: bool = False


class _KnownValueMasker(Masker):
    """Masks only the values already known to the store, without running the detectors."""

    def detect_spans(self, texts: Sequence[str], *, names: bool = True) -> list[list[Span]]:
        return [[] for _ in texts]


def rescan_memories(workspace: Workspace, dry_run: bool, progress: ProgressCallback | None) -> Change[RescanReport]:
    """Re-mask each version that the current detectors and policy mask differently. Write no event if there is none."""
    storage = workspace.storage
    with storage.read_transaction():
        memories = storage.log.get_memory_ids()
        erased_count = storage.index.states.count_by_status().get("erased", 0)
    # Policies by scope, with None for the default: a `.helix.toml` applies only to its own project.
    policies: dict[str | None, Policy] = {None: _replace_block_with_redact(load_stored_policy(storage.log))}
    if workspace.directory:
        policies[get_working_scope(workspace.directory)] = _replace_block_with_redact(workspace.policy)

    changed_ids: dict[bytes, None] = {}
    masked_counts: Counter[str] = Counter()
    unmasked_counts: Counter[str] = Counter()
    # A value detected late in the first pass may also occur, without a detectable context, in an earlier memory.
    for masker_class in (Masker, _KnownValueMasker):
        processed_count = 0
        remask = partial(_remask_versions, workspace, masker_class, policies)
        for batch_size, changes in remask_memories(workspace, memories, remask, dry_run=dry_run):
            for candidate, new_draft in changes:
                before = Counter(candidate.draft.content.list_placeholders())
                after = Counter(new_draft.content.list_placeholders())
                masked_counts.update(map(get_placeholder_kind, (after - before).elements()))
                unmasked_counts.update(map(get_placeholder_kind, (before - after).elements()))
                changed_ids[candidate.version.event.memory] = None
            if progress:
                progress(processed_count := processed_count + batch_size, len(memories))
        if dry_run or not masked_counts:
            break
    report = RescanReport(
        scanned=max(len(changed_ids), len(memories) - erased_count),
        changed=tuple(memory.hex() for memory in changed_ids),
        masked=dict(masked_counts),
        unmasked=dict(unmasked_counts),
        pending=get_other_device_ids(storage) if changed_ids else (),
        revoked=find_revoked_key_holders(storage, changed_ids),
        dry_run=dry_run,
    )
    if dry_run:
        return Change(report, is_committed=False)
    _drop_forbidden_originals(storage, policies[None])
    return Change(report, changed_ids)


def _replace_block_with_redact(policy: Policy) -> Policy:
    """Return `policy` with "redact" for each "block": content that is already stored cannot be rejected."""
    settings = {
        (boundary, kind): "redact" if action == "block" else action for boundary, kind, action in policy.settings
    }
    return replace(policy, settings=get_non_default_settings(settings))


def _remask_versions(
    workspace: Workspace,
    masker_class: type[Masker],
    policies: Mapping[str | None, Policy],
    candidates: Sequence[RemaskCandidate],
) -> list[VersionDraft | None]:
    """Return a new draft for each of `candidates` under its scope's policy, or None where nothing changes."""
    indices_by_policy: dict[Policy, list[int]] = {}
    for index, candidate in enumerate(candidates):
        event = candidate.version.event
        # A re-mask would lose originals that have not arrived yet. An extractive summary is recomputed instead.
        if candidate.has_originals and not (event.header.kind == "derive" and event.public.method == "extractive"):
            scope = unmask_text(candidate.draft.content.scope, candidate.draft.originals)
            indices_by_policy.setdefault(policies.get(scope, policies[None]), []).append(index)
    drafts: list[VersionDraft | None] = [None] * len(candidates)
    for policy, indices in indices_by_policy.items():
        old_drafts = [candidates[index].draft for index in indices]
        contents = [
            map_content_strings(old.content, partial(unmask_text, originals=_get_allowlisted_originals(old, policy)))
            for old in old_drafts
        ]
        new_drafts = mask_contents(masker_class(workspace, policy), contents)
        for index, old, new in zip(indices, old_drafts, new_drafts, strict=True):
            flagged = tuple(sorted({*old.content.flagged, *new.content.flagged}))
            if [*new.content.iter_strings()] != [*old.content.iter_strings()] or flagged != old.content.flagged:
                retained_entities = [entity for entity in old.content.entities if entity[1] in new.content.text]
                entities = tuple(dict.fromkeys([*retained_entities, *new.content.entities]))
                content = structs.replace(new.content, entities=entities, flagged=flagged)
                drafts[index] = VersionDraft(content, new.originals | old.originals)
    return drafts


def _get_allowlisted_originals(draft: VersionDraft, policy: Policy) -> dict[str, str]:
    """Return the originals in `draft` that are on the allowlist of `policy`, as a phrase or word by word."""
    return {
        placeholder: value
        for placeholder, value in draft.originals.items()
        if get_placeholder_kind(placeholder) in SHAREABLE_KINDS
        and (" ".join(words := value.casefold().split()) in policy.allowed or policy.allowed.issuperset(words))
    }


def _drop_forbidden_originals(storage: Storage, policy: Policy) -> None:
    """Delete the originals that `policy` does not allow in the vault, and request a scrub."""
    forbidden_placeholders = [
        placeholder
        for placeholder in storage.vault.get_first_seen_times()
        if not policy.keeps_original(get_placeholder_kind(placeholder))
    ]
    if forbidden_placeholders:
        with storage.write_transaction():
            storage.vault.delete_originals(forbidden_placeholders)
            request_scrub(storage.log)
