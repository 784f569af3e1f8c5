"""Erasure of every memory about a person, in a scope or from a source."""

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields
from unicodedata import normalize

from helix.domain.validation import validate_field
from helix.erasure.erase import ErasureReport, erase_selected_memories
from helix.erasure.subjects.identifiers import hash_identifiers, validate_identifiers
from helix.erasure.subjects.matching import SubjectMatcher
from helix.events.bodies import Content, SubjectBody
from helix.events.event import Event
from helix.events.filesystem import escape_surrogates, expand_user_path, unescape_surrogates
from helix.events.placeholders import unmask_text
from helix.memories.change import Change
from helix.memories.queries import find_memory_state, is_accessible, unmask_names
from helix.memories.scan import VersionScanner
from helix.projections.memories import ReadFilter
from helix.projections.reader import MemoryReader
from helix.storage.home import PathLike
from helix.storage.storage import Storage


@dataclass(frozen=True, kw_only=True)
class SubjectReport(ErasureReport):
    """The report of a subject erasure. `uncertain` memories are not erased: their partial name match is ambiguous."""

    uncertain: tuple[str, ...] = ()


def erase_subject(
    storage: Storage,
    identifiers: Iterable[str],
    read_filter: ReadFilter,
    exclude: Iterable[str],
    only: Iterable[str] | None,
    dry_run: bool,
) -> Change[SubjectReport]:
    """Erase each memory that mentions one of `identifiers` in any version, except the ids in `exclude`.

    `only` restricts the erasure to those ids, typically from a preview.
    """
    unmasked_identifiers = [unmask_names(storage, identifier) for identifier in validate_identifiers(identifiers)]
    tokens = hash_identifiers(storage.log.hashing_key, unmasked_identifiers, read_filter)
    excluded_ids = _resolve_memory_ids(storage, exclude, read_filter)
    previewed_ids = None if only is None else _resolve_memory_ids(storage, only, read_filter)
    # The full scan runs outside the write transaction; `select_memories` scans only the versions written since.
    scanner = VersionScanner(storage)
    matcher = SubjectMatcher(storage, tokens).scan_versions(scanner)
    uncertain_ids = [memory for memory in matcher.get_matches().uncertain if memory not in excluded_ids]

    def select_memories(reader: MemoryReader) -> list[bytes]:
        matches = {
            memory: versions
            for memory, versions in matcher.scan_versions(scanner).get_matches().certain.items()
            if memory not in excluded_ids and (previewed_ids is None or memory in previewed_ids)
        }
        # A version derived from another match is erased by the cascade, and recomputed from its remaining sources.
        direct_match_ids = (
            memory
            for memory, versions in matches.items()
            if not all(_is_derived_from(version, matches) for version in versions)
        )
        return _filter_erasable_memories(reader, direct_match_ids, read_filter)

    # List the memories retained here, so that the devices that wrote them do not queue them for review.
    subject = SubjectBody(tokens, (*sorted(excluded_ids), *uncertain_ids))
    change = erase_selected_memories(storage, select_memories, dry_run, subject)
    base_fields = {field.name: getattr(change.result, field.name) for field in fields(change.result)}
    report = SubjectReport(**base_fields, uncertain=tuple(memory.hex() for memory in uncertain_ids))
    return Change(report, is_committed=change.is_committed)


def _is_derived_from(version: Event, memories: Collection[bytes]) -> bool:
    """Return whether `version` has a source in `memories`, other than its own memory."""
    return any(source.memory in memories and source.memory != version.memory for source in version.header.sources)


def erase_scope(
    storage: Storage, scope: str, read_filter: ReadFilter, exclude: Iterable[str], dry_run: bool
) -> Change[ErasureReport]:
    """Erase the memories of exactly `scope`. Unlike in a read, a project scope does not include `global`."""
    scope = validate_field("scope", scope)

    def matches_content(content: Content, originals: dict[str, str]) -> bool:
        return _matches_masked_field(content.scope, originals, scope, str.__eq__)

    return _erase_matching_memories(storage, matches_content, read_filter, exclude, dry_run)


def erase_source(
    storage: Storage, source: PathLike, read_filter: ReadFilter, exclude: Iterable[str], dry_run: bool
) -> Change[ErasureReport]:
    """Erase the memories from `source`: a file, a directory (recursively), or a source name that is not a path."""
    source_name = os.fspath(source) if isinstance(source, os.PathLike) else source
    source_name = validate_field(
        "source", escape_surrogates(source_name) if isinstance(source_name, str) else source_name
    )
    path = expand_user_path(unescape_surrogates(source_name))
    raw_variants = (escape_surrogates(str(variant)) for variant in (source_name, path.absolute(), path.resolve()))
    path_variants = {variant.replace("\\", "/").rstrip("/") for variant in raw_variants}

    def is_within_path(stored_path: str, parent_path: str) -> bool:
        # macOS decomposes accented characters in file names (NFD), while typed input is composed (NFC).
        return normalize("NFC", stored_path.replace("\\", "/") + "/").startswith(normalize("NFC", parent_path + "/"))

    def matches_content(content: Content, originals: dict[str, str]) -> bool:
        return any(
            _matches_masked_field(content.source, originals, variant, is_within_path)
            for variant in path_variants
            if content.source
        )

    return _erase_matching_memories(storage, matches_content, read_filter, exclude, dry_run)


def _matches_masked_field(
    stored_value: str, originals: dict[str, str], requested_value: str, compare: Callable[[str, str], bool]
) -> bool:
    """Return whether `compare` accepts `stored_value`, either as stored or unmasked with `originals`."""
    if compare(stored_value, requested_value):
        return True
    # A name has the same placeholder in every letter case, so the original's case may differ.
    return "‹" in stored_value and compare(unmask_text(stored_value, originals).casefold(), requested_value.casefold())


def _erase_matching_memories(
    storage: Storage,
    matches_content: Callable[[Content, dict[str, str]], bool],
    read_filter: ReadFilter,
    exclude: Iterable[str],
    dry_run: bool,
) -> Change[ErasureReport]:
    """Erase each memory that has a version for which `matches_content(content, originals)` is true."""
    excluded_ids = _resolve_memory_ids(storage, exclude, read_filter)
    scanner = VersionScanner(storage)
    matching_ids: dict[bytes, None] = {}

    def scan_new_versions() -> None:
        matching_ids.update(
            (scanned.version.memory, None) for scanned in scanner if matches_content(scanned.content, scanned.originals)
        )

    def select_memories(reader: MemoryReader) -> list[bytes]:
        scan_new_versions()
        selected_ids = (memory for memory in matching_ids if memory not in excluded_ids)
        return _filter_erasable_memories(reader, selected_ids, read_filter)

    scan_new_versions()  # the full scan, outside the write transaction
    return erase_selected_memories(storage, select_memories, dry_run)


def _resolve_memory_ids(storage: Storage, ids: Iterable[str], read_filter: ReadFilter) -> set[bytes]:
    with storage.read_transaction() as reader:
        return {
            find_memory_state(storage, reader, memory_id, read_filter).memory
            for memory_id in ([ids] if isinstance(ids, str) else ids)
        }


def _filter_erasable_memories(reader: MemoryReader, memories: Iterable[bytes], read_filter: ReadFilter) -> list[bytes]:
    """Return the `memories` that still have a body and are accessible under `read_filter`."""
    reader.snapshot.prefetch_memories(memories := list(memories))
    states = map(reader.get_state, memories)
    return [
        state.memory
        for state in states
        if any(event.body for event in reader.snapshot.get_events(state.memory))
        and is_accessible(reader, state, read_filter)
    ]
