"""Lookup of the original values of placeholders. Nothing here runs a detector or reads the policy."""

from collections.abc import Collection, Iterable, Mapping

from helix.events.known_values import extract_anchors, find_value_spans, is_distinctive_value
from helix.events.placeholders import PLACEHOLDER_PATTERN, get_placeholder_kind
from helix.privacy.spans import Span, substitute_spans, subtract_spans
from helix.storage.storage import Storage


def get_originals(storage: Storage, placeholders: Iterable[str], *, include_vault: bool = False) -> dict[str, str]:
    """Return the stored originals of `placeholders`: names and contact data or, with `include_vault`, every kind."""
    requested = set(placeholders)
    with storage.read_transaction():
        originals = storage.index.originals.get_originals(requested)
        if include_vault:
            # Between an erasure and its scrub, the vault still has values that no memory contains.
            originals |= storage.vault.get_originals(storage.index.originals.filter_stored_placeholders(requested))
        return originals


def get_originals_by_anchors(storage: Storage, anchors: Collection[str]) -> dict[str, str]:
    """Return the originals on this device that have one of `anchors`, by placeholder."""
    with storage.read_transaction():
        shared_originals = storage.index.originals.get_originals_by_anchor(anchors)
        return shared_originals | storage.vault.find_originals_by_anchor(anchors)


def find_original_spans(originals: Mapping[str, str], text: str) -> list[Span]:
    """Return the spans of `text` that contain one of `originals`, outside any placeholder."""
    spans = [
        Span(start, end, get_placeholder_kind(placeholder))
        for placeholder, value in originals.items()
        for start, end in find_value_spans(placeholder, value, text)
    ]
    return subtract_placeholders(spans, text)


def subtract_placeholders(spans: Iterable[Span], text: str) -> list[Span]:
    """Return the parts of `spans` that are outside every placeholder in `text`."""
    placeholder_spans = [Span(*match.span(), match[1]) for match in PLACEHOLDER_PATTERN.finditer(text)]
    return list(subtract_spans(spans, placeholder_spans))


def find_known_values(storage: Storage, text: str) -> list[tuple[Span, str]]:
    """Return the span and the placeholder of each stored original in `text`, distinctive or not, without overlaps."""
    matches = [
        (span, placeholder)
        for placeholder, value in get_originals_by_anchors(storage, extract_anchors(text)).items()
        for span in find_original_spans({placeholder: value}, text)
    ]
    disjoint_matches: list[tuple[Span, str]] = []
    for span, placeholder in sorted(matches, key=lambda match: (match[0].start, -match[0].end)):
        if not disjoint_matches or disjoint_matches[-1][0].end <= span.start:
            disjoint_matches.append((span, placeholder))
    return disjoint_matches


def list_stored_variants(storage: Storage, value: str) -> tuple[str, ...]:
    """Return the forms in which `value`, a scope, tag, group, thread or source, may be stored: plain or masked."""

    def substitute_matches(matches: list[tuple[Span, str]]) -> str:
        placeholders = (placeholder for _, placeholder in matches)
        return substitute_spans(value, [span for span, _ in matches], lambda *_: next(placeholders))

    # A name is masked in some fields and not in others.
    matches = find_known_values(storage, value)
    distinctive = [(span, name) for span, name in matches if is_distinctive_value(name, value[span.start : span.end])]
    return tuple(dict.fromkeys([value, substitute_matches(matches), substitute_matches(distinctive)]))
