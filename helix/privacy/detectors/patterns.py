"""Entry point for all detectors that need no model."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from helix.events.placeholders import ALWAYS_MASKED_KINDS
from helix.privacy.detectors.addresses import find_addresses
from helix.privacy.detectors.contact import find_contacts
from helix.privacy.detectors.custom_patterns import find_custom_patterns
from helix.privacy.detectors.financial import find_financial_numbers
from helix.privacy.detectors.identity import find_identity_numbers
from helix.privacy.detectors.names.detector import find_path_names
from helix.privacy.detectors.normalized_text import MASK_CHARACTER
from helix.privacy.detectors.offset_map import RewrittenText
from helix.privacy.detectors.secrets import find_secrets
from helix.privacy.detectors.text_variants import iter_text_variants
from helix.privacy.spans import Span, resolve_overlaps, subtract_spans

_MAX_RESCAN_COUNT = 4
# Each distinct value costs one pass over the text.
_MAX_REPEATED_VALUE_COUNT = 200


def find_patterns(text: str, custom_patterns: Mapping[str, Sequence[str]]) -> list[Span]:
    """Return the spans of sensitive values in normalised `text`, sorted and without overlap.

    `custom_patterns` maps each kind to the policy's regular expressions for it.
    """
    spans = resolve_overlaps(_scan_all_variants(text, custom_patterns))
    spans = resolve_overlaps([*spans, *_find_repeated_values(text, spans)])
    # Masking a value moves its neighbours closer to a label. Rescan the masked text now, so that masking the result
    # again finds nothing new.
    for _ in range(_MAX_RESCAN_COUNT if spans else 0):
        masked = RewrittenText(text, ((start, end, MASK_CHARACTER) for start, end, _ in spans))
        new_spans = list(
            subtract_spans(masked.to_original_spans(_scan_all_variants(masked.text, custom_patterns)), spans)
        )
        if not new_spans:
            break
        spans = resolve_overlaps(spans + new_spans)
    return spans


def _find_repeated_values(text: str, spans: list[Span]) -> Iterator[Span]:
    """Yield every occurrence, labelled or not, of the always-masked values in `spans`.

    Short values and plain words, such as `postgres`, are skipped.
    """
    kinds = {text[start:end]: kind for start, end, kind in spans if kind in ALWAYS_MASKED_KINDS and end - start >= 8}
    for value in islice(
        (value for value in kinds if not value.isalpha() or len(value) >= 16), _MAX_REPEATED_VALUE_COUNT
    ):
        start = text.find(value)
        while start >= 0:
            end = start + len(value)
            if not (value.isdigit() and (text[start - 1 : start] + text[end : end + 1]).strip().isalnum()):
                yield Span(start, end, kinds[value])
            start = text.find(value, end)


def _scan_all_variants(text: str, custom_patterns: Mapping[str, Sequence[str]]) -> Iterator[Span]:
    """Yield the spans detected in `text` and in each of its variants, with offsets into `text`."""
    yield from _run_detectors(text, custom_patterns)
    for variant in iter_text_variants(text):
        yield from variant.to_original_spans(_run_detectors(variant.text, custom_patterns))


def _run_detectors(text: str, custom_patterns: Mapping[str, Sequence[str]]) -> Iterator[Span]:
    number_spans = [*find_financial_numbers(text), *find_identity_numbers(text)]
    yield from number_spans
    # A wallet address or an IBAN has the entropy of a token. Report it only under its more specific kind.
    duplicate_secret_spans = {Span(start, end, "SECRET") for start, end, _ in number_spans}
    yield from (span for span in find_secrets(text) if span not in duplicate_secret_spans)
    yield from find_contacts(text)
    yield from find_custom_patterns(text, custom_patterns)
    yield from find_addresses(text)
    yield from find_path_names(text)
