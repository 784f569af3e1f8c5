"""Text with replaced ranges, and the mapping of its offsets back to the original."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from helix.privacy.spans import Span

TextEdit = tuple[int, int, str]


class RewrittenText:
    """The result of applying `edits` to `original`, in `text`. The edits must be sorted and must not overlap."""

    def __init__(self, original: str, edits: Iterable[TextEdit]) -> None:
        # (new_start, new_end, original_start, original_end) for each edit that changes the length.
        self._shifts: list[tuple[int, int, int, int]] = []
        parts: list[str] = []
        original_offset = new_offset = 0
        for start, end, replacement in edits:
            parts += original[original_offset:start], replacement
            new_offset += start - original_offset
            if len(replacement) != end - start:
                self._shifts.append((new_offset, new_offset + len(replacement), start, end))
            original_offset, new_offset = end, new_offset + len(replacement)
        self.text = "".join(parts) + original[original_offset:]

    def to_original_spans(self, spans: Iterable[Span]) -> Iterator[Span]:
        """Map `spans` to offsets in the original. Drop any span that lies entirely in inserted text."""
        mapped_spans = (
            Span(self._get_original_range(start)[0], self._get_original_range(end - 1)[1], kind)
            for start, end, kind in spans
        )
        return (span for span in mapped_spans if span.start < span.end)

    def _get_original_range(self, index: int) -> tuple[int, int]:
        """Return the range of the original that produced the character at `index`."""
        if shift_count := bisect_right(self._shifts, index, key=lambda shift: shift[0]):
            _, new_end, start, end = self._shifts[shift_count - 1]
            if index < new_end:
                return start, end
            index += end - new_end
        return index, index + 1
