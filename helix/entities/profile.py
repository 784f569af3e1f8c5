"""The profile of one entity: its memories, its neighbours in the graph and a summary."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from helix.domain.types import Memory
from helix.erasure.subjects.identifiers import MIN_DIGIT_COUNT, get_name_titles, hash_identifiers, validate_identifiers
from helix.erasure.subjects.matching import SubjectMatcher
from helix.events.errors import InvalidInput
from helix.events.placeholders import split_normalized_words
from helix.masking.originals import list_stored_variants
from helix.memories.queries import build_version_row, to_memory, unmask_names
from helix.memories.scan import VersionScanner
from helix.privacy.detectors.names.lexicon import is_common_word, is_family_name, is_first_name
from helix.projections.entities import extract_content_entities
from helix.projections.graph import EntityNode
from helix.projections.memories import MemoryRow, ReadFilter
from helix.projections.reader import MemoryReader
from helix.storage.storage import Storage
from helix.summaries.consolidate import select_source_rows
from helix.summaries.extractive import build_extractive_summary
from helix.summaries.topics import Topic

_MAX_NEIGHBOUR_COUNT = 30
_TEXT_FIELDS = ("text", "scope", "speaker", "thread", "source")
_TECHNICAL_KINDS = ("technology", "file", "package")
_MAX_EXAMINED_MEMORY_COUNT = 2000  # the summary, and a lookup without `everything`, read only the latest memories


@dataclass(frozen=True, kw_only=True)
class Neighbour:
    """An entity that co-occurs with the profiled one, and the ids of the memories that mention both."""

    name: str
    kind: str
    memories: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class About:
    """An entity's profile, with all text masked. `name` is the stored spelling.

    `kind` is person, organisation, place, technology, file or package; it and `name` are empty for an unknown entity.
    `memories` are the visible ones, newest first, and `count` is their total number. For a person, `hidden` lists the
    versions that are not visible, each with its status, and `uncertain` those that may refer to a namesake.
    `namesakes` are the other entities that match the name. `cites` has one memory id per line of `summary`.
    """

    name: str = ""
    kind: str = ""
    summary: str = ""
    cites: tuple[str, ...] = ()
    count: int = 0
    memories: tuple[Memory, ...] = ()
    neighbours: tuple[Neighbour, ...] = ()
    namesakes: tuple[str, ...] = ()
    hidden: tuple[Memory, ...] = ()
    uncertain: tuple[Memory, ...] = ()

    def with_text(self, change: Callable[[str], str]) -> About:
        """Return a copy with `change` applied to each text and field. Pass `store.with_names` to unmask names."""

        def transform_memory(memory: Memory) -> Memory:
            fields: dict[str, Any] = {name: (value := getattr(memory, name)) and change(value) for name in _TEXT_FIELDS}
            return replace(memory, tags=tuple(map(change, memory.tags)), **fields)

        return replace(
            self,
            name=change(self.name),
            summary=change(self.summary),
            namesakes=tuple(map(change, self.namesakes)),
            neighbours=tuple(replace(neighbour, name=change(neighbour.name)) for neighbour in self.neighbours),
            memories=tuple(map(transform_memory, self.memories)),
            hidden=tuple(map(transform_memory, self.hidden)),
            uncertain=tuple(map(transform_memory, self.uncertain)),
        )

    def markdown(self) -> str:
        """Return the profile as Markdown. Stored text is rendered as code, so it is never interpreted as markup."""
        # The document importer detects this output by its title and its memory headings.
        parts = [f"# About {_render_inline_code(self.name)}" if self.name else "# About"]
        if self.summary:
            parts += "## Summary", _render_code_block(self.summary)
        if self.neighbours:
            list_items = (
                f"- {_render_inline_code(neighbour.name)} ({neighbour.kind}): {len(neighbour.memories)}"
                for neighbour in self.neighbours
            )
            parts += "## Related entities", "\n".join(list_items)
        sections = {
            "Memories": self.memories,
            "Hidden versions": self.hidden,
            "Uncertain matches": self.uncertain,
        }
        for heading, memories in sections.items():
            parts += [f"## {heading}", *map(_render_memory, memories)] if memories else []
        return "\n\n".join(parts if len(parts) > 1 else [*parts, "No memories found."]) + "\n"


class _NameResolution(NamedTuple):
    nodes: list[EntityNode]
    partial_name_nodes: list[EntityNode]  # parts of a person's name that no other visible person shares
    namesake_nodes: list[EntityNode]


def build_entity_profile(
    storage: Storage, names: Sequence[str], read_filter: ReadFilter, everything: bool, limit: int | None
) -> About:
    """Return the profile of the entity identified by `names`, listing at most `limit` visible memories.

    With `everything`, a person is searched for in every stored body, as in a subject erasure.
    """
    names = [unmask_names(storage, name) for name in validate_identifiers(names, min_characters=1)]
    if limit is not None and (not isinstance(limit, int) or limit < 1):
        raise InvalidInput("limit must be an integer of at least 1; omit it to list every memory")
    index = storage.index
    with storage.read_transaction():
        is_person = everything and _is_person(storage, names, _resolve_names(storage, names, read_filter).nodes)
    matcher = SubjectMatcher(storage, hash_identifiers(storage.log.hashing_key, names, read_filter))
    certain, uncertain = matcher.scan_versions(VersionScanner(storage) if is_person else ()).get_matches()
    with storage.read_transaction() as reader:
        nodes, partial_name_nodes, namesake_nodes = _resolve_names(storage, names, read_filter)
        nodes += [] if is_person else partial_name_nodes
        row_numbers = {number for node in nodes for number in index.graph.get_row_numbers(node, read_filter)}
        row_numbers |= {number for number, _ in index.states.get_rows_and_stamps(certain).values() if number}
        if not (certain or uncertain or any(node.kind in ("person", "technology", "file") for node in nodes)):
            row_numbers.update(_find_rows_by_phrase(storage, names, read_filter))
        max_row_count = None if everything else _MAX_EXAMINED_MEMORY_COUNT
        rows = index.memories.get_rows(sorted(row_numbers, reverse=True)[:max_row_count], read_filter)
        rows.sort(key=lambda row: (row.at, row.written_at), reverse=True)
        listed_ids = {row.id for row in rows}
        subject_ids = certain.keys() | (uncertain.keys() & listed_ids)
        return replace(
            _describe_entity(storage, nodes, rows, {*nodes, *partial_name_nodes}),
            count=len(rows) if everything else len(row_numbers),
            memories=tuple(map(to_memory, rows[:limit])),
            namesakes=tuple(node.key for node in namesake_nodes),
            hidden=tuple(_iter_unlisted_versions(reader, subject_ids, read_filter, listed_ids)),
            uncertain=tuple(_iter_unlisted_versions(reader, uncertain.keys() - listed_ids, read_filter, listed_ids)),
        )


def _resolve_names(storage: Storage, names: Sequence[str], read_filter: ReadFilter) -> _NameResolution:
    """Return the graph nodes for `names` that have a memory visible under `read_filter`."""
    graph = storage.index.graph

    def filter_visible(nodes: Iterable[EntityNode]) -> list[EntityNode]:
        return [node for node in nodes if graph.get_row_numbers(node, read_filter, 1)]

    exact_nodes = filter_visible(graph.find_nodes_by_name(names))
    if any(node.kind in _TECHNICAL_KINDS for node in exact_nodes):
        return _NameResolution(exact_nodes, [], [])
    named_nodes = graph.get_nodes_by_kind("person", "organisation", "place")
    originals = storage.index.originals.get_originals(node.key for node in named_nodes)
    words = {node: _split_name_words(originals.get(node.key, node.key)) for node in named_nodes}
    requested_names = list(filter(None, map(_split_name_words, names)))
    candidates = filter_visible(
        node for node in named_nodes if node in exact_nodes or any(name <= words[node] for name in requested_names)
    )
    if not candidates:
        return _NameResolution([], [], [])
    # Prefer a full name to a single word, and then the most frequently mentioned name.
    candidates.sort(
        key=lambda node: (len(words[node]) < 2, -len(graph.get_row_numbers(node, read_filter, 1000)), node.key)
    )
    best_name = words[candidates[0]]
    nodes = [
        node
        for node in candidates
        if words[node] <= best_name or best_name <= words[node] or words[node] in requested_names
    ]
    people = [node for node in named_nodes if node.kind == "person" and words[node] & best_name and node not in nodes]
    other_people = filter_visible(node for node in people if not words[node] <= best_name)
    partial_name_nodes = filter_visible(
        node
        for node in people
        if words[node] < best_name and not any(words[node] <= words[other] for other in other_people)
    )
    namesake_nodes = [node for node in candidates if node not in nodes]
    return _NameResolution(nodes, partial_name_nodes if candidates[0].kind == "person" else [], namesake_nodes)


def _split_name_words(name: str) -> set[str]:
    """Return the normalized words of `name`, without titles."""
    return set(split_normalized_words(name)) - get_name_titles()


def _is_person(storage: Storage, names: Sequence[str], nodes: Sequence[EntityNode]) -> bool:
    """Return whether `names` identify a person, even one that the detectors missed.

    Only a person's profile includes the versions that are not visible.
    """
    if len(names) > 1 or any(node.kind == "person" for node in nodes):
        return True
    if any(node.kind in _TECHNICAL_KINDS for node in nodes):
        return False
    name_words = set(split_normalized_words(names[0]))
    stored_names = (
        set(split_normalized_words(value or ""))
        for _, value in storage.index.originals.iter_placeholders_by_kind("PERSON")
    )
    is_in_lexicon = any(
        not is_common_word(word) and (is_first_name(word) or is_family_name(word)) for word in name_words
    )
    is_contact = "@" in names[0] or sum(map(str.isdigit, names[0])) >= max(MIN_DIGIT_COUNT, len(names[0]) / 2)
    return is_in_lexicon or is_contact or any(name_words <= name for name in stored_names)


def _iter_unlisted_versions(
    reader: MemoryReader, memories: Iterable[bytes], read_filter: ReadFilter, listed_ids: set[bytes]
) -> Iterator[Memory]:
    """Yield the accessible versions of `memories` that have a body, except the visible versions of `listed_ids`."""
    for state in map(reader.get_state, sorted(memories)):
        for version in state.versions:
            is_listed = version is state.visible_version and state.memory in listed_ids
            if (
                version.body_events
                and not is_listed
                and read_filter.matches_scope_and_audience(reader.get_content(version))
            ):
                yield to_memory(build_version_row(reader, version), version.status)


def _find_rows_by_phrase(storage: Storage, names: Sequence[str], read_filter: ReadFilter) -> Iterator[int]:
    """Yield the numbers of the rows whose text contains one of `names`, masked or not.

    For most kinds of entity, the graph has only some of the mentions.
    """
    for name in names:
        for variant in list_stored_variants(storage, name):
            pattern = re.compile(rf"(?<![^\W_]){re.escape(variant)}(?![^\W_])", re.IGNORECASE)
            rows = storage.index.memories.get_rows_containing(read_filter, variant, 10 * _MAX_EXAMINED_MEMORY_COUNT)
            yield from (row.row_number for row in rows if pattern.search(row.content.text))


def _describe_entity(
    storage: Storage, nodes: list[EntityNode], rows: list[MemoryRow], excluded_nodes: set[EntityNode]
) -> About:
    """Return the name, kind, summary and neighbours of `nodes`, from `rows`. `excluded_nodes` are not neighbours."""
    if not rows:
        return About()
    rows_by_number = {row.row_number: row for row in rows}
    edges = storage.index.graph.get_edges(rows_by_number)

    def get_display_name(node: EntityNode) -> str:
        # Use a row that this reader can access: the spelling in any other row must not be disclosed.
        entities = extract_content_entities(rows_by_number[edges[node][0]].content)
        return next((entity.name for entity in entities if entity[:2] == node[1:]), node.key)

    neighbour_nodes = sorted(edges.keys() - excluded_nodes, key=lambda node: (-len(edges[node]), node[1:]))
    neighbours = [
        Neighbour(
            name=get_display_name(node),
            kind=node.kind,
            memories=tuple(rows_by_number[number].id.hex() for number in edges[node]),
        )
        for node in neighbour_nodes[:_MAX_NEIGHBOUR_COUNT]
    ]
    mentioned_nodes = [node for node in nodes if node in edges]
    topic = Topic(*mentioned_nodes[0][1:]) if len(mentioned_nodes) == 1 else None
    source_rows = select_source_rows(rows[:_MAX_EXAMINED_MEMORY_COUNT])
    summary = build_extractive_summary(source_rows, topic, include_title=False)
    return About(
        name=get_display_name(mentioned_nodes[0]) if mentioned_nodes else "",
        kind=mentioned_nodes[0].kind if mentioned_nodes else "",
        summary=summary.text,
        cites=tuple(memory.hex() for memory in summary.cites),
        neighbours=tuple(neighbours),
    )


def _render_memory(memory: Memory) -> str:
    fields = {
        "status": memory.status,
        "scope": memory.scope,
        "type": memory.type,
        "origin": memory.origin,
        "speaker": memory.speaker,
        "thread": memory.thread,
        "source": memory.source,
        "tags": ", ".join(memory.tags),
        "audience": ", ".join(memory.audience),
    }
    field_line = " · ".join(f"{name} {_render_inline_code(value)}" for name, value in fields.items() if value)
    return f"### {memory.at:%Y-%m-%d %H:%M} UTC, {memory.id}\n\n{field_line}\n\n{_render_code_block(memory.text)}"


def _build_code_fence(text: str, min_length: int) -> str:
    """Return at least `min_length` backticks, and more than any consecutive backticks in `text`."""
    return "`" * max(min_length, *(len(backticks) + 1 for backticks in re.findall("`*", text)))


def _render_inline_code(text: str) -> str:
    fence, padding = _build_code_fence(text, 1), " " * ("`" in text)
    return f"{fence}{padding}{' '.join(text.split())}{padding}{fence}"


def _render_code_block(text: str) -> str:
    return f"{_build_code_fence(text, 3)}text\n{text}\n{_build_code_fence(text, 3)}"
