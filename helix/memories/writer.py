"""Masking and screening the text and fields of a version, and writing the version with its `redact` event."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from helix.events.bodies import Content, RedactBody
from helix.events.crdt.merge import MemoryState, Version
from helix.events.event import USER, Derivation, Event, ForgetPayload, Redaction, Source
from helix.events.placeholders import BUILT_IN_KINDS, SHAREABLE_KINDS, get_placeholder_kind
from helix.events.store.writer import EventWriter
from helix.masking.masker import MaskedText, Masker
from helix.privacy.injection.screen import screen_for_injection
from helix.privacy.policy import Policy
from helix.privacy.redactor import DETECTOR_VERSION
from helix.privacy.spans import Span, resolve_overlaps
from helix.projections.memories import MemoryRow
from helix.projections.reader import MemoryReader
from helix.storage.workspace import Workspace

_SPEAKER_NAME_PATTERN = re.compile(r"[^\W\d_]+(?:[ .'’-]{1,2}[^\W\d_]+){0,4}\.?")
_MAX_ENTITY_COUNT = 256
# The maximum number of ids in one event, which keeps its header far below the format's limit.
MAX_EVENT_ID_COUNT = 4096


@dataclass(repr=False)
class VersionDraft:
    """Masked content that is ready to be written, its originals by placeholder, and the version of its detectors."""

    content: Content
    originals: dict[str, str]
    detector_version: str = DETECTOR_VERSION

    @classmethod
    def from_version(cls, reader: MemoryReader, version: Version) -> VersionDraft:
        """Return a draft that copies `version`, which must have a body."""
        redact_body = reader.find_masking(version.body_events[-1]) or RedactBody("")
        return cls(reader.get_content(version), dict(redact_body.originals), redact_body.detectors)


def mask_contents(masker: Masker, contents: Sequence[Content]) -> list[VersionDraft]:
    """Return a draft for each of `contents`, with its text and fields masked. Existing placeholders are kept."""
    prose_fields = (
        (content.text, *content.tags, content.speaker, content.thread, content.source) for content in contents
    )
    prose = list(dict.fromkeys(value for fields in prose_fields for value in fields if value))
    # A read must match a scope or a group without loading a model, so labels skip the name detector.
    label_fields = ((content.scope, content.type, *content.audience) for content in contents)
    labels = list(dict.fromkeys(value for fields in label_fields for value in fields))
    spans_by_text = dict(zip(prose, masker.detect_spans(prose), strict=True))
    _add_speaker_spans(masker, contents, spans_by_text)
    masked = masker.mask_spans(prose + labels, [*spans_by_text.values(), *masker.detect_spans(labels, names=False)])
    masked_prose = dict(zip(prose, masked, strict=False))
    masked_labels = dict(zip(labels, masked[len(prose) :], strict=True))
    return [_build_draft(content, masked_prose, masked_labels, masker.policy) for content in contents]


def _add_speaker_spans(masker: Masker, contents: Sequence[Content], spans_by_text: dict[str, list[Span]]) -> None:
    """Mark each speaker that is not a role as a PERSON in `spans_by_text`, whatever the model detected.

    Mentions of that name in the same thread are marked too.
    """
    speakers_by_thread: dict[str | None, set[str]] = {}
    for thread, speaker in {(content.thread, content.speaker) for content in contents}:
        if speaker and speaker.casefold() in _load_speaker_roles():
            spans_by_text[speaker] = []
        elif speaker and _SPEAKER_NAME_PATTERN.fullmatch(speaker) and speaker.casefold() not in masker.policy.allowed:
            spans_by_text[speaker] = resolve_overlaps([*spans_by_text[speaker], Span(0, len(speaker), "PERSON")])
            speakers_by_thread.setdefault(thread, set()).add(speaker)
    for content in contents:
        for name in speakers_by_thread.get(content.thread, ()):
            if name in content.text and not name.islower():
                mentions = re.finditer(rf"(?<![\w‹]){re.escape(name)}(?!\w)", content.text)
                name_spans = [Span(*mention.span(), "PERSON") for mention in mentions]
                spans_by_text[content.text] = resolve_overlaps([*spans_by_text[content.text], *name_spans])


@cache
def _load_speaker_roles() -> frozenset[str]:
    return frozenset((Path(__file__).parent / "data" / "roles.txt").read_text(encoding="utf-8").split())


def _build_draft(
    content: Content, prose: dict[str, MaskedText], labels: dict[str, MaskedText], policy: Policy
) -> VersionDraft:
    """Return a draft of `content`, with each field replaced by its masked form from `prose` or `labels`."""
    masked_fields: list[MaskedText] = []

    def get_masked_text(masked_by_value: dict[str, MaskedText], value: str) -> str:
        masked_fields.append(masked_by_value[value])
        return masked_by_value[value].text

    content = replace(
        content,
        text=get_masked_text(prose, content.text),
        scope=get_masked_text(labels, content.scope),
        type=get_masked_text(labels, content.type),
        tags=tuple(get_masked_text(prose, tag) for tag in content.tags),
        audience=tuple(get_masked_text(labels, group) for group in content.audience),
        speaker=content.speaker and get_masked_text(prose, content.speaker),
        thread=content.thread and get_masked_text(prose, content.thread),
        source=content.source and get_masked_text(prose, content.source),
        entities=tuple(dict.fromkeys(masked_fields[0].entities))[:_MAX_ENTITY_COUNT],
        flagged=tuple(sorted({kind for field in masked_fields for kind in field.flagged_kinds})),
    )
    # An import masks under the policy of each file's project, which can be stricter than the workspace's.
    originals = {
        name: value
        for field in reversed(masked_fields)
        for name, value in field.originals.items()
        if policy.keeps_original(get_placeholder_kind(name))
    }
    return VersionDraft(content, originals)


def screen_content(content: Content, raw_text: str) -> Content:
    """Return `content` with `suspicion` set by the injection screen, from its fields and from `raw_text`.

    `raw_text` is the text as the caller passed it, including invisible characters.
    """
    fields = "\n".join(filter(None, (*content.tags, content.speaker, content.thread, content.source)))
    suspicion = screen_for_injection(raw_text) or (screen_for_injection(fields) if fields else None)
    return content if suspicion == content.suspicion else replace(content, suspicion=suspicion)


def get_event_ids_to_replace(state: MemoryState) -> list[bytes]:
    """Return the ids of the events that a new version must replace to become the memory's only head."""
    versions = (*state.heads, *state.get_versions_by_status("quarantined"))
    return [version.event.id for version in versions] + [forget.event.id for forget in state.forgets]


def write_version(
    workspace: Workspace,
    writer: EventWriter,
    memory_id: bytes,
    draft: VersionDraft,
    *,
    flags: int,
    replaces: Iterable[bytes] = (),
    sources: Sequence[Source] = (),
    derivation: Derivation | None = None,
) -> Event:
    """Write an `ingest` event, or a `derive` event if `derivation` is given, and its `redact`. Return the former."""
    version = writer.add_event(
        "derive" if derivation else "ingest",
        body=draft.content,
        public=derivation,
        memories=[memory_id],
        replaces=replaces,
        sources=sources,
        flags=flags,
    )
    _write_redact_event(workspace, writer, version, draft, replaces=())
    return version


def write_remask(workspace: Workspace, writer: EventWriter, version: Version, draft: VersionDraft) -> Event:
    """Replace the body of `version` with `draft`. Every device destroys the old bodies and those derived from them."""
    replaced_ids = {version.event.id}
    for body_event in version.body_events:
        replaced_ids.add(body_event.id)
        if body_event is not version.event:
            replaced_ids.update(body_event.header.replaces)
    return _write_redact_event(workspace, writer, version.event, draft, replaces=sorted(replaced_ids))


def _write_redact_event(
    workspace: Workspace, writer: EventWriter, version: Event, draft: VersionDraft, replaces: Sequence[bytes]
) -> Event:
    """Write the `redact` event of `version` with its shareable originals, and put other retained ones in the vault."""
    placeholders = draft.content.list_placeholders()
    shared_originals, vault_originals = {}, {}
    for name in dict.fromkeys(placeholders):
        if get_placeholder_kind(name) in SHAREABLE_KINDS:
            # Each version stores its own originals, so they survive the erasure of the version that first had them.
            if value := draft.originals.get(name) or workspace.storage.index.originals.get_originals([name]).get(name):
                shared_originals[name] = value
        elif name in draft.originals and workspace.policy.keeps_original(get_placeholder_kind(name)):
            vault_originals[name] = draft.originals[name]
    if vault_originals:
        workspace.storage.vault.save_originals(vault_originals)
    # The counts are public, and the name of a custom kind could be sensitive.
    counts = Counter(kind if kind in BUILT_IN_KINDS else "OTHER" for kind in map(get_placeholder_kind, placeholders))
    return writer.add_event(
        "redact",
        body=RedactBody(draft.detector_version, shared_originals, draft.content if replaces else None),
        public=Redaction(dict(sorted(counts.items()))),
        memories=[version.memory],
        replaces=replaces,
        sources=[Source(version.memory, version.id), *version.header.sources],
    )


def write_next_version(
    workspace: Workspace,
    writer: EventWriter,
    state: MemoryState,
    base_version: Event,
    draft: VersionDraft,
    flags: int,
    method: str = "",
) -> Event:
    """Write `draft` as the memory's only head. A summary keeps the sources and derivation of `base_version`.

    `method`, if given, replaces the derivation's method.
    """
    derivation = None
    if base_version.header.kind == "derive":
        derivation = replace(base_version.public, method=method) if method else base_version.public
    return write_version(
        workspace,
        writer,
        state.memory,
        draft,
        flags=flags,
        replaces=get_event_ids_to_replace(state),
        sources=base_version.header.sources,
        derivation=derivation,
    )


def update_version_fields(
    workspace: Workspace,
    writer: EventWriter,
    reader: MemoryReader,
    row: MemoryRow,
    originals: Mapping[str, str],
    **fields: Any,
) -> None:
    """Copy the version in `row` with new `fields`, unless that would replace a newer version or resolve a review."""
    state = reader.get_state(row.id)
    if state.visible_version and get_event_ids_to_replace(state) == [row.version]:
        draft = VersionDraft.from_version(reader, state.visible_version)
        draft.content = replace(draft.content, at=row.at, **fields)
        draft.originals = {**originals, **draft.originals}
        write_next_version(workspace, writer, state, state.visible_version.event, draft, USER if row.user else 0)


def write_forget(writer: EventWriter, state: MemoryState, cause: ForgetPayload, flags: int = 0) -> Event:
    """Write a `forget` event.

    It lists every version, up to MAX_EVENT_ID_COUNT, so the memory stays hidden on a device that lacks some of them.
    """
    version_ids = [version.event.id for version in state.versions[-MAX_EVENT_ID_COUNT:]]
    replaces = version_ids + [forget.event.id for forget in state.forgets]
    return writer.add_event("forget", public=cause, memories=[state.memory], replaces=replaces, flags=flags)
