"""Spans, which detectors return, and the resolution of overlapping spans."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from helix.events.placeholders import KINDS_BY_CLASS

# Most sensitive first. None represents the custom kinds, whose originals stay on the device.
_KINDS_BY_SENSITIVITY = (
    "PRIVATE_KEY",
    "PASSWORD",
    "SECRET",
    *KINDS_BY_CLASS["financial"],
    *KINDS_BY_CLASS["identity"],
    None,
    *KINDS_BY_CLASS["contact"],
    *KINDS_BY_CLASS["name"],
    *KINDS_BY_CLASS["entity"],
)
_SENSITIVITY_RANKS = {kind: rank for rank, kind in enumerate(_KINDS_BY_SENSITIVITY)}


class Span(NamedTuple):
    """A finding: `text[start:end]` is a value of `kind`."""

    start: int
    end: int
    kind: str


def resolve_overlaps(spans: Iterable[Span]) -> list[Span]:
    """Return `spans` sorted, with overlapping ones merged under the most sensitive kind.

    ORG and PLACE spans are usually left unmasked, so they are clipped by other spans and never extend one.
    """
    sorted_spans = sorted(spans)
    value_spans = _merge_overlapping_spans(span for span in sorted_spans if span.kind not in KINDS_BY_CLASS["entity"])
    entity_spans = _merge_overlapping_spans(span for span in sorted_spans if span.kind in KINDS_BY_CLASS["entity"])
    return sorted(value_spans + list(subtract_spans(entity_spans, value_spans)))


def subtract_spans(spans: Iterable[Span], exclusions: Sequence[Span]) -> Iterator[Span]:
    """Yield the parts of `spans` outside `exclusions`, which must be sorted and non-overlapping."""
    for start, end, kind in spans:
        index = bisect_right(exclusions, start, key=lambda exclusion: exclusion.end)
        while index < len(exclusions) and exclusions[index].start < end:
            if start < exclusions[index].start:
                yield Span(start, exclusions[index].start, kind)
            start = exclusions[index].end
            index += 1
        if start < end:
            yield Span(start, end, kind)


def substitute_spans(text: str, spans: Iterable[Span], mask: Callable[[str, str], str]) -> str:
    """Return `text` with each span replaced by `mask(kind, value)`. `spans` must be sorted and non-overlapping."""
    parts: list[str] = []
    offset = 0
    for start, end, kind in spans:
        parts += text[offset:start], mask(kind, text[start:end])
        offset = end
    return "".join(parts) + text[offset:]


def _merge_overlapping_spans(sorted_spans: Iterable[Span]) -> list[Span]:
    merged_spans: list[Span] = []
    for span in sorted_spans:
        if merged_spans and span.start < merged_spans[-1].end:
            previous = merged_spans[-1]
            kind = min(
                previous.kind, span.kind, key=lambda kind: _SENSITIVITY_RANKS.get(kind, _SENSITIVITY_RANKS[None])
            )
            merged_spans[-1] = Span(previous.start, max(previous.end, span.end), kind)
        else:
            merged_spans.append(span)
    return merged_spans
