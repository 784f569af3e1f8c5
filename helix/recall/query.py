"""Query parsing: the terms and their postings, masked names, the date range, and the kind of question.

No detector runs on a query. A word is a masked name if some memory is indexed under the word's keyed token.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from helix.events.placeholders import PLACEHOLDER_PATTERN
from helix.projections.arrays import IntegerArray, parse_integers
from helix.projections.chunk_cache import ChunkSelection
from helix.projections.index import Index
from helix.projections.keywords import to_value_term
from helix.projections.tokenizer import get_stems, get_stop_words, tokenize_text
from helix.recall.date_ranges import parse_date_range
from helix.recall.embedding import PERSON_REPLACEMENT, replace_placeholders

_MAX_QUERY_CHARACTERS = 4000  # a longer query, such as a pasted log, is reduced to its start and its end
_MAX_LOOKUP_WORD_COUNT, _MAX_TERM_COUNT = 96, 24
# These limits keep the cost of common words constant in a store of any size.
_MAX_POSTINGS_PER_QUERY, _MAX_POSTINGS_PER_TERM = 12_000, 2000

_WORD_PATTERN = re.compile(r"[^\W\d_]+")
_TIME_QUESTION_PATTERN = re.compile(
    r"\b(when|how long|(what|which) (year|month|day|date|time)|how many (days|weeks|months|years))\b"
)
_PAST_REFERENCE_PATTERN = re.compile(
    r"\b(before|previous(ly)?|originally|initial(ly)?|at first|formerly|used to|earlier|old)\b"
)
_ASSISTANT_REFERENCE_PATTERN = re.compile(
    r"\b(did you|have you|you (had |have )?(\w+ed|said|told|gave|wrote|made|found)|your|assistant)\b"
)


@dataclass(frozen=True, repr=False)
class QueryTerm:
    """One word of a query: the index terms that match it, its IDF, and the latest selected chunks that contain it."""

    variants: tuple[str, ...]
    idf: float
    positions: IntegerArray
    is_name: bool


@dataclass(frozen=True, repr=False)
class ParsedQuery:
    """A parsed query. `embedding_text` has a generic word for each name, and is empty if the query is only names."""

    embedding_text: str
    terms: list[QueryTerm]
    date_range: tuple[float, float] | None
    is_about_time: bool
    is_about_past: bool
    is_about_assistant: bool


def parse_query(index: Index, selection: ChunkSelection, text: str, now: float) -> ParsedQuery:
    """Parse `text` and look up its terms in `selection`, which must not be empty. `now` is in Unix seconds."""
    if len(text) > _MAX_QUERY_CHARACTERS:
        text = f"{text[: _MAX_QUERY_CHARACTERS // 2]} {text[-_MAX_QUERY_CHARACTERS // 2 :]}"
    plain_text = PLACEHOLDER_PATTERN.sub(" ", text)
    lowercase_text = plain_text.lower()
    words = list(dict.fromkeys(tokenize_text(plain_text)))
    stop_words = get_stop_words(lowercase_text if plain_text.istitle() else plain_text)
    digests = list(dict.fromkeys(match[2] for match in PLACEHOLDER_PATTERN.finditer(text)))
    words = _truncate_middle([word for word in words if word not in stop_words] or ([] if digests else words))
    terms_by_word = look_up_terms(index, selection, words, _truncate_middle(digests))

    def replace_name(match: re.Match[str]) -> str:
        term = terms_by_word.get("".join(tokenize_text(match[0])[:1]))
        return PERSON_REPLACEMENT if term and term.is_name else match[0]

    terms = list({term.variants[0]: term for term in terms_by_word.values()}.values())
    if len(terms) > _MAX_TERM_COUNT:
        terms = sorted(terms, key=lambda term: -term.idf * bool(len(term.positions)))[:_MAX_TERM_COUNT]
    embedding_text = replace_placeholders(text)
    if terms and all(term.is_name for term in terms):
        embedding_text = ""
    elif any(term.is_name for term in terms):
        embedding_text = _WORD_PATTERN.sub(replace_name, embedding_text)
        embedding_text = re.sub(rf"{PERSON_REPLACEMENT}(?: {PERSON_REPLACEMENT})+", PERSON_REPLACEMENT, embedding_text)
    return ParsedQuery(
        embedding_text=embedding_text,
        terms=terms,
        date_range=parse_date_range(lowercase_text, now),
        is_about_time=bool(_TIME_QUESTION_PATTERN.search(lowercase_text)),
        is_about_past=bool(_PAST_REFERENCE_PATTERN.search(lowercase_text)),
        is_about_assistant=bool(_ASSISTANT_REFERENCE_PATTERN.search(lowercase_text)),
    )


def look_up_terms(
    index: Index,
    selection: ChunkSelection,
    words: list[str],
    exact_terms: list[str],
    limit: int = _MAX_POSTINGS_PER_TERM,
) -> dict[str, QueryTerm]:
    """Return a `QueryTerm` for each of `words`, masked or not, and of `exact_terms`, from up to `limit` postings."""
    name_terms = [index.keywords.compute_name_term(word) for word in words]
    word_variants = [(stem, to_value_term(term)) for stem, term in zip(get_stems(words), name_terms, strict=True)]
    limit = min(limit, _MAX_POSTINGS_PER_QUERY // max(len(words) + len(exact_terms), 1))
    cache = index.chunk_cache
    id_range = int(cache.chunk_ids[selection.positions[0]]), int(cache.chunk_ids[selection.positions[-1]])
    term_groups = [*word_variants, *zip(name_terms), *zip(exact_terms)]
    postings = [
        cache.get_positions(parse_integers(chunk_ids))
        for chunk_ids in index.keywords.get_postings(term_groups, id_range, limit)
    ]
    frequencies = [_estimate_chunk_frequency(selection, positions, limit) for positions in postings]
    postings = [selection.filter_positions(positions) for positions in postings]

    def compute_idf(frequency: float) -> float:
        frequency = min(max(frequency, 1), len(selection.positions))
        return math.log(1 + (len(selection.positions) - frequency + 0.5) / (frequency + 0.5))

    terms = {}
    for word_index, word in enumerate(words):
        name_index = word_index + len(words)
        word_frequency, name_frequency = frequencies[word_index], frequencies[name_index]
        positions = np.union1d(postings[word_index], postings[name_index]) if name_frequency else postings[word_index]
        variants = word_variants[word_index] + (name_terms[word_index],) * bool(name_frequency)
        is_name = name_frequency >= max(word_frequency, 1)
        terms[word] = QueryTerm(variants, compute_idf(word_frequency + name_frequency), positions, is_name)
    for term_index, term in enumerate(exact_terms, 2 * len(words)):
        terms[term] = QueryTerm((term,), compute_idf(frequencies[term_index]), postings[term_index], is_name=False)
    return terms


def _estimate_chunk_frequency(selection: ChunkSelection, positions: IntegerArray, limit: int) -> float:
    """Return how many selected chunks have a term. Extrapolate if its postings, `positions`, reached `limit`."""
    match_count = int(np.count_nonzero(selection.mask[positions])) if len(positions) else 0
    if len(positions) < limit:
        return match_count
    scanned_count = len(selection.positions) - int(np.searchsorted(selection.positions, positions[-1]))
    return match_count * len(selection.positions) / max(scanned_count, 1)


def _truncate_middle(words: list[str]) -> list[str]:
    half_count = _MAX_LOOKUP_WORD_COUNT // 2
    return words if len(words) <= _MAX_LOOKUP_WORD_COUNT else words[:half_count] + words[-half_count:]
