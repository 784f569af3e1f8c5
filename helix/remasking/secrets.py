"""Listing the secrets that a store has masked, and purging a secret from every version."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import accumulate, batched
from urllib.parse import quote

from helix.domain.timestamps import to_datetime
from helix.domain.validation import validate_text
from helix.erasure.erase import EXTERNAL_COPIES_NOTICE, find_revoked_key_holders, get_other_device_ids
from helix.events.bodies import Content
from helix.events.errors import InvalidInput, TooLarge
from helix.events.placeholders import (
    BUILT_IN_KINDS,
    PLACEHOLDER_PATTERN,
    SECRET_KINDS,
    SHAREABLE_KINDS,
    get_placeholder_kind,
    unmask_text,
)
from helix.events.store.conversations import clear_conversation_values
from helix.events.store.deletion import request_scrub
from helix.masking.denylist import SecretDenylist
from helix.masking.masker import Masker
from helix.masking.originals import get_originals
from helix.memories.change import Change
from helix.memories.scan import VersionScanner
from helix.memories.writer import VersionDraft
from helix.privacy.spans import Span, resolve_overlaps
from helix.remasking.rewrite import RemaskCandidate, map_content_strings, remask_memories
from helix.storage.storage import Storage
from helix.storage.workspace import Workspace

MIN_SECRET_CHARACTERS = 6
MAX_SECRET_CHARACTERS = 65_536
ROTATION_ADVICE = (
    "Rotate the secret now: whatever read it before, such as an agent's own transcripts, may still have it."
)
_MIN_FRAGMENT_CHARACTERS = 4
_EVENT_BATCH_SIZE = 2048
# The checkpoint of the search for purged values: its log position, and the memories that lacked a body at the time.
_SEARCHED_POSITION_KEY = "purge.searched"
_MISSING_BODY_IDS_KEY = "purge.lacking"


@dataclass(frozen=True, kw_only=True)
class SecretMetadata:
    """A masked secret, without its value. `in_vault` says whether this device can still reveal it."""

    placeholder: str
    kind: str
    first_seen: datetime
    sources: tuple[str, ...]
    memories: tuple[str, ...]
    in_vault: bool


@dataclass(frozen=True, kw_only=True)
class PurgeReport:
    """The result of a purge: the `memories` that contained the value, and the subset that was `remasked`.

    `originals` is the number of originals deleted from the vault. `pending` lists the devices that have yet to erase
    their copies of the old bodies. `repeat_on` lists those that may store an original of their own: sending them the
    value would let any member test guesses against it. `revoked` devices may retain both bodies and originals.
    """

    memories: tuple[str, ...]
    remasked: tuple[str, ...]
    originals: int
    recomputed: tuple[str, ...] = ()
    pending: tuple[str, ...] = ()
    repeat_on: tuple[str, ...] = ()
    revoked: tuple[str, ...] = ()
    scrubbed: bool = False
    dry_run: bool = False
    advice: str = ROTATION_ADVICE
    out_of_reach: str = EXTERNAL_COPIES_NOTICE


def list_secrets(storage: Storage) -> list[SecretMetadata]:
    """Return every secret that is masked in a version that has a body, oldest first."""
    secrets, index = [], storage.index
    with storage.read_transaction() as reader:
        vault_placeholders = storage.vault.get_first_seen_times()
        placeholders = [
            placeholder for kind in SECRET_KINDS for placeholder, _ in index.originals.iter_placeholders_by_kind(kind)
        ]
        for placeholder in placeholders:
            occurrences = [
                (version.event, content)
                for memory in index.originals.get_memories_by_placeholder(placeholder)
                for version in reader.get_state(memory).versions
                for content in map(reader.decrypt_content, version.body_events)
                if any(placeholder in string for string in content.iter_strings())
            ]
            if occurrences:
                occurrences.sort(key=lambda occurrence: occurrence[0].sort_key)
                secret = SecretMetadata(
                    placeholder=placeholder,
                    kind=get_placeholder_kind(placeholder),
                    first_seen=to_datetime(occurrences[0][0].header.time),
                    sources=tuple(dict.fromkeys(content.source for _, content in occurrences if content.source)),
                    memories=tuple(dict.fromkeys(event.memory.hex() for event, _ in occurrences)),
                    in_vault=placeholder in vault_placeholders,
                )
                secrets.append(secret)
    return sorted(secrets, key=lambda secret: (secret.first_seen, secret.placeholder))


def purge_secret(workspace: Workspace, value: str, dry_run: bool) -> Change[PurgeReport]:
    """Mask `value` in every version, erase its original and the old bodies, and add it to the denylist."""
    storage = workspace.storage
    value = validate_text(value).strip()
    if len(value) < MIN_SECRET_CHARACTERS or PLACEHOLDER_PATTERN.search(value):
        raise InvalidInput(
            f"the secret must have at least {MIN_SECRET_CHARACTERS} characters and no placeholder; pass its full value"
        )
    if len(value) > MAX_SECRET_CHARACTERS:
        raise TooLarge(f"the secret exceeds the limit of {MAX_SECRET_CHARACTERS:,} characters; pass one at a time")
    purger = _SecretPurger(workspace, value)
    if not dry_run:
        # Update the denylist first, so that no write during the search stores the value.
        with storage.write_transaction():
            if not SecretDenylist(storage.log):
                _save_checkpoint(storage, *_get_current_checkpoint(storage))
            SecretDenylist(storage.log).add_values(purger.variants)
    matching_ids = dict.fromkeys(
        scanned.version.memory
        for scanned in VersionScanner(storage)
        if purger.contains_secret(scanned.content, scanned.originals)
    )
    batches = remask_memories(workspace, matching_ids, purger.remask_versions, dry_run=dry_run)
    remasked_ids = dict.fromkeys(candidate.version.event.memory for _, changes in batches for candidate, _ in changes)
    vault_originals = storage.vault.get_originals(storage.vault.get_first_seen_times())
    purged_placeholders = [
        placeholder
        for placeholder, original in vault_originals.items()
        if purger.can_reveal_secret(placeholder, original)
    ]
    report = PurgeReport(
        memories=tuple(memory.hex() for memory in matching_ids),
        remasked=tuple(memory.hex() for memory in remasked_ids),
        originals=len(purged_placeholders),
        pending=get_other_device_ids(storage) if remasked_ids else (),
        repeat_on=get_other_device_ids(storage),
        revoked=find_revoked_key_holders(storage, matching_ids),
        dry_run=dry_run,
    )
    if dry_run:
        return Change(report, is_committed=False)
    with storage.write_transaction():
        storage.vault.delete_originals(purged_placeholders)
        was_cleared = clear_conversation_values(storage.log, [*purged_placeholders, *purger.get_secret_placeholders()])
        if was_cleared or purged_placeholders:
            request_scrub(storage.log)
    return Change(report, remasked_ids)


def purge_pulled_memories(workspace: Workspace) -> None:
    """Re-mask denylisted values in the memories pulled since the checkpoint. The re-masks sync to the other devices."""
    storage = workspace.storage
    log = storage.log
    denylist = SecretDenylist(log)
    start_position = log.get_local_value(_SEARCHED_POSITION_KEY) or 0
    missing_body_ids = log.get_local_value(_MISSING_BODY_IDS_KEY) or b""
    if (checkpoint := _get_current_checkpoint(storage)) == (start_position, missing_body_ids):
        return
    memories_by_value: dict[str, dict[bytes, None]] = {}

    def search_memories(memories: Iterable[bytes]) -> None:
        with storage.read_transaction() as reader:
            for memory in memories:
                versions = reader.get_state(memory).versions
                for body_event in (event for version in versions for event in version.body_events):
                    masked_text = "\0".join(reader.decrypt_content(body_event).iter_strings())
                    text = unmask_text(masked_text, reader.get_originals(body_event))
                    for span in denylist.find_spans(text):
                        memories_by_value.setdefault(text[span.start : span.end], {})[memory] = None

    search_memories(map(bytes, batched(missing_body_ids, 16, strict=False)))
    for position in range(start_position, checkpoint[0], _EVENT_BATCH_SIZE):
        events = log.get_events_after(position, _EVENT_BATCH_SIZE)
        pulled_events = (event for event in events if event.memory and event.header.author != log.keys.id)
        search_memories(dict.fromkeys(event.memory for event in pulled_events))  # in log order, to be reproducible
    for value, memories in memories_by_value.items():
        if len(value) >= MIN_SECRET_CHARACTERS:
            list(remask_memories(workspace, memories, _SecretPurger(workspace, value).remask_versions, dry_run=False))
    _save_checkpoint(storage, *checkpoint)


def _get_current_checkpoint(storage: Storage) -> tuple[int, bytes]:
    """Return the log's end position, and the concatenated 16-byte ids of the memories that await a body."""
    position = storage.log.get_end_position().position
    with storage.read_transaction():
        return position, b"".join(storage.index.states.get_ids_with_due_task("waiting"))


def _save_checkpoint(storage: Storage, position: int, missing_body_ids: bytes) -> None:
    with storage.log.db.write_transaction():
        storage.log.set_local_value(_SEARCHED_POSITION_KEY, position)
        storage.log.set_local_value(_MISSING_BODY_IDS_KEY, missing_body_ids)


class _SecretPurger:
    """Finds and masks one value in masked text, where placeholders may already replace any part of it."""

    def __init__(self, workspace: Workspace, value: str) -> None:
        self._storage = workspace.storage
        self._masker = Masker(workspace)
        lf_value = value.replace("\r\n", "\n")
        escaped_variants = (quote(lf_value, safe=""), json.dumps(lf_value)[1:-1])
        self.variants = list(dict.fromkeys((value, lf_value, lf_value.replace("\n", "\r\n"), *escaped_variants)))
        self._placeholder = self._masker.make_placeholder("SECRET", value)
        self._fragment_placeholders: set[str] = set()  # placeholders whose original overlaps the value

    def get_secret_placeholders(self) -> list[str]:
        """Return the placeholder of each variant of the value, for every built-in kind."""
        return [self._masker.make_placeholder(kind, variant) for kind in BUILT_IN_KINDS for variant in self.variants]

    def can_reveal_secret(self, placeholder: str, original: str) -> bool:
        """Return whether `original` contains the value, or `placeholder` was found to mask a fragment of it."""
        return placeholder in self._fragment_placeholders or any(variant in original for variant in self.variants)

    def contains_secret(self, content: Content, originals: Mapping[str, str]) -> bool:
        return any(self._find_spans(_split_at_placeholders(string), originals) for string in content.iter_strings())

    def remask_versions(self, candidates: Sequence[RemaskCandidate]) -> list[VersionDraft | None]:
        """Return a draft with the value masked for each of `candidates`, or None where nothing changes."""
        old_drafts = [candidate.draft for candidate in candidates]
        placeholders = (placeholder for draft in old_drafts for placeholder in draft.content.list_placeholders())
        stored_originals = get_originals(self._storage, placeholders, include_vault=True)
        drafts: list[VersionDraft | None] = []
        for old in old_drafts:
            known_originals = {
                placeholder: stored_originals[placeholder]
                for placeholder in old.content.list_placeholders()
                if placeholder in stored_originals
            } | old.originals
            new = VersionDraft(old.content, dict(old.originals), old.detector_version)
            mask_secret = partial(self._mask_secret, known_originals=known_originals, new_originals=new.originals)
            new.content = map_content_strings(old.content, mask_secret)
            drafts.append(new if [*new.content.iter_strings()] != [*old.content.iter_strings()] else None)
        return drafts

    def _find_spans(self, segments: list[str], originals: Mapping[str, str]) -> list[Span]:
        """Return the spans of the value in `segments`, joined and unmasked. Odd-indexed segments are placeholders."""
        unmasked_segments = [
            originals.get(segment, segment) if index % 2 else segment for index, segment in enumerate(segments)
        ]
        text, spans = "".join(unmasked_segments), []
        for variant in self.variants:
            start = text.find(variant)
            while start >= 0:
                spans.append(Span(start, start + len(variant), "SECRET"))
                start = text.find(variant, start + len(variant))
        if unresolved_indices := [index for index in range(1, len(segments), 2) if segments[index] not in originals]:
            end_offsets = list(accumulate(map(len, unmasked_segments)))
            for index in unresolved_indices:
                spans += self._find_partial_spans(text, end_offsets[index - 1], end_offsets[index])
        return resolve_overlaps(spans)

    def _find_partial_spans(self, text: str, start: int, end: int) -> Iterator[Span]:
        """Yield a span if a prefix and a suffix of the value surround the placeholder at `text[start:end]`.

        The placeholder's original is on another device, so it cannot be compared.
        """
        value = self.variants[0]
        before, after = text[max(0, start - len(value) + 1) : start], text[end : end + len(value) - 1]
        prefix_length, suffix_length = _measure_overlap(before, value), _measure_overlap(after[::-1], value[::-1])
        # A short overlap, such as a vendor's key prefix, is not sufficient evidence.
        if prefix_length + suffix_length >= max(2 * _MIN_FRAGMENT_CHARACTERS, len(value) // 4):
            yield Span(start - prefix_length, end + suffix_length, "SECRET")

    def _mask_secret(self, masked_text: str, known_originals: Mapping[str, str], new_originals: dict[str, str]) -> str:
        """Return `masked_text` with the value masked. Add the originals of split placeholders to `new_originals`."""
        segments = _split_at_placeholders(masked_text)
        if not (spans := self._find_spans(segments, known_originals)):
            return masked_text
        parts, start = [], 0
        for index, segment in enumerate(segments):
            kind = get_placeholder_kind(segment) if index % 2 else None
            plaintext = known_originals.get(segment, segment) if kind else segment
            end = start + len(plaintext)
            first_index = bisect_right(spans, start, key=lambda span: span.end)
            end_index = bisect_left(spans, end, key=lambda span: span.start)
            overlapping_spans = spans[first_index:end_index] if plaintext else []
            # A vault placeholder for exactly the value is unchanged: deleting its original is sufficient.
            if not overlapping_spans or (
                kind and kind not in SHAREABLE_KINDS and overlapping_spans[0][:2] == (start, end)
            ):
                parts.append(segment)
            else:
                if kind and len(plaintext) >= 2 * _MIN_FRAGMENT_CHARACTERS:
                    self._fragment_placeholders.add(segment)
                position = start
                for span in overlapping_spans:
                    if span.start >= start:
                        preceding_text = plaintext[position - start : span.start - start]
                        parts += self._mask_remainder(preceding_text, kind, new_originals), self._placeholder
                    position = span.end
                parts.append(self._mask_remainder(plaintext[position - start :], kind, new_originals))
            start = end
        return "".join(parts)

    def _mask_remainder(self, text: str, kind: str | None, originals: dict[str, str]) -> str:
        """Return `text`, a part of a segment outside the value, masked again if that was a placeholder of `kind`."""
        if not text or kind is None:
            return text
        originals[placeholder := self._masker.make_placeholder(kind, text)] = text
        return placeholder


def _split_at_placeholders(masked_text: str) -> list[str]:
    """Return alternating literal texts and placeholders, starting and ending with a literal that may be empty."""
    parts = PLACEHOLDER_PATTERN.split(masked_text)
    segments = [parts[0]]
    for kind, digest, literal in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        segments += f"‹{kind}:{digest}›", literal
    return segments


def _measure_overlap(text: str, value: str) -> int:
    """Return the length of the longest suffix of `text` that is a prefix of `value`."""
    start = text.find(value[0])
    while start >= 0 and not value.startswith(text[start:]):
        start = text.find(value[0], start + 1)
    return len(text) - start if start >= 0 else 0
