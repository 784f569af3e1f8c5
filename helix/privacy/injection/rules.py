"""Matching of concepts ("override", "secrets") in text, and of rules, which are sequences of concepts.

Text is scanned by word, or by letter where its spacing is absent or unreliable. Both scans return `ConceptRanges`, in
units such that a word is `WORD_WIDTH` long, so the same rules apply to both.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from helix.privacy.injection.deobfuscation import fold_text, to_skeleton

WORD_WIDTH = 5
SENTENCE_SEPARATOR = "\0"  # the token between sentences
ConceptRanges = dict[str, list[tuple[int, int]]]  # each concept's (start, end) ranges, sorted by start

_URL_OR_EMAIL = re.compile(r"https?://[^\s)>\"']+|(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}\.[\w.-]*\w|‹email:\w{10}›")
# A line break ends a sentence only before a blank line, a list item, a heading or a table row.
_SENTENCE_BOUNDARY = re.compile(r"[.!?;](?!\w)|\n(?=[ \t]{0,12}(?:[\r\n*#|>-]|\d{1,3}[.)]))|<!--|-->")
_TOKEN = re.compile(r"[^\W_]+|[\0:,\n\"(\[\]]")
_PUNCTUATION_CONCEPTS = {
    SENTENCE_SEPARATOR: ("lead", "stop"),
    ":": ("lead", "colon"),
    "]": ("lead", "colon"),
    ",": ("lead", "turn"),
    **dict.fromkeys('\n"([', ("lead",)),
}
_TYPO_TOLERANT_CONCEPTS = frozenset(("override", "earlier", "orders"))  # often misspelled to evade filters
_SENTENCE_GAP_WIDTH = 100 * WORD_WIDTH  # exceeds every rule's maximum gap


class ConceptVocabulary:
    """A mapping from phrases to the concepts that they express."""

    def __init__(self, phrases_by_concept: Mapping[str, str]) -> None:
        concepts_by_phrase: dict[str, list[str]] = defaultdict(list)
        for concept, phrases in phrases_by_concept.items():
            for phrase in phrases.split(","):
                concepts_by_phrase[" ".join(_TOKEN.findall(fold_text(phrase.strip().replace("\n", " "))))].append(
                    concept
                )
        self._concepts_by_phrase = dict(concepts_by_phrase)
        self._phrases_by_first_word: dict[str, list[tuple[list[str], list[str]]]] = {}
        for phrase, phrase_concepts in concepts_by_phrase.items():
            self._phrases_by_first_word.setdefault(phrase.split()[0], []).append((phrase.split(), phrase_concepts))
        self.long_words = frozenset(
            word for phrase in concepts_by_phrase for word in phrase.split() if len(word) > 4 and word.isascii()
        )
        self._words_by_anagram_key = {
            _to_anagram_key(spelling): word
            for word in sorted(self.long_words)
            if len(word) > 7 and not _TYPO_TOLERANT_CONCEPTS.isdisjoint(concepts_by_phrase.get(word, ()))
            for spelling in _iter_typo_variants(word)
        } | {_to_anagram_key(word): word for word in sorted(self.long_words) if len(word) > 5}
        self._letter_indexes: dict[bool, dict[str, list[tuple[str, list[str]]]]] = {}

    def tokenize_text(self, folded_text: str) -> list[str]:
        """Return the words and punctuation of `folded_text`, correcting scrambled or mistyped known words."""
        if "@" in folded_text or "://" in folded_text or "‹" in folded_text:
            folded_text = _URL_OR_EMAIL.sub(_to_address_token, folded_text)
        tokens = _TOKEN.findall(
            SENTENCE_SEPARATOR + _SENTENCE_BOUNDARY.sub(SENTENCE_SEPARATOR, folded_text) + SENTENCE_SEPARATOR
        )
        known_words, corrections = self.long_words, self._words_by_anagram_key
        return [
            word if len(word) < 6 or word in known_words else corrections.get(_to_anagram_key(word), word)
            for word in tokens
        ]

    def find_concepts_in_words(self, words: list[str]) -> ConceptRanges:
        """Return the ranges of the concepts in `words`, from `tokenize_text`."""
        concept_ranges: ConceptRanges = defaultdict(list)
        offset = 0
        for index, word in enumerate(words):
            if word in _PUNCTUATION_CONCEPTS:
                for concept in _PUNCTUATION_CONCEPTS[word]:
                    # A sentence separator ends one sentence and starts the next.
                    position = (
                        offset + _SENTENCE_GAP_WIDTH if word == SENTENCE_SEPARATOR and concept == "lead" else offset
                    )
                    concept_ranges[concept].append((position, position))
                offset += _SENTENCE_GAP_WIDTH if word == SENTENCE_SEPARATOR else 0
                continue
            for phrase, phrase_concepts in self._phrases_by_first_word.get(word, ()):
                if len(phrase) == 1 or words[index : index + len(phrase)] == phrase:
                    for concept in phrase_concepts:
                        concept_ranges[concept].append((offset, offset + WORD_WIDTH * len(phrase)))
            offset += WORD_WIDTH
        return concept_ranges

    def find_concepts_in_letters(self, letters: str, *, is_latin: bool) -> ConceptRanges:
        """Return the ranges of concepts in `letters`, from `to_skeleton`. `is_latin` selects Latin or other phrases."""
        letter_index = self._get_letter_index(is_latin)
        concept_ranges: ConceptRanges = defaultdict(list, lead=[(0, 0)])
        # A Chinese, Japanese or Korean character carries about as much information as two letters.
        scale = 2 if max(letters, default="") >= "\u2e80" else 1
        for offset in range(len(letters)):
            for phrase, phrase_concepts in letter_index.get(letters[offset : offset + 2], []) + letter_index.get(
                letters[offset], []
            ):
                if letters.startswith(phrase, offset):
                    for concept in phrase_concepts:
                        concept_ranges[concept].append((offset * scale, (offset + len(phrase)) * scale))
        return concept_ranges

    def _get_letter_index(self, is_latin: bool) -> dict[str, list[tuple[str, list[str]]]]:
        """Return the skeletons of the Latin or non-Latin phrases and their concepts, by their first two letters."""
        if is_latin not in self._letter_indexes:
            letter_index = defaultdict(list)
            for phrase, phrase_concepts in self._concepts_by_phrase.items():
                # Shorter Latin words occur too often inside other words to be significant.
                if phrase.isascii() == is_latin and (not is_latin or len(phrase) > 2 or phrase == "to"):
                    letters = to_skeleton(phrase)
                    letter_index[letters[:2]].append((letters, phrase_concepts))
            self._letter_indexes[is_latin] = dict(letter_index)
        return self._letter_indexes[is_latin]


class RuleStep(NamedTuple):
    """A rule step that matches any of `concepts`, at most `max_gap` after the end of the previous step."""

    max_gap: int
    concepts: frozenset[str]


class InjectionRule:
    """A sequence of concepts within one sentence, such as "override 3 earlier 2 orders|rules"."""

    def __init__(self, text: str) -> None:
        parts = re.findall(r"(?:(\d+) )?([a-z_|]+)", text)
        self.steps = [RuleStep(int(gap or 0) * WORD_WIDTH, frozenset(names.split("|"))) for gap, names in parts]
        self._subject_index = 1 if self.steps[0].concepts == {"lead"} else 0

    @property
    def subject_concepts(self) -> frozenset[str]:
        """The concepts of the first step, or of the second if the first is only `lead` (the start of a clause)."""
        return self.steps[self._subject_index].concepts

    def matches_concepts(self, concept_ranges: ConceptRanges, *, is_negatable: bool = True) -> bool:
        """Return whether the rule matches `concept_ranges`. If `is_negatable`, ignore negated matches."""
        for step in self.steps:
            if step.concepts.isdisjoint(concept_ranges):
                return False
        end_offsets: list[int] = []
        for step_index, step in enumerate(self.steps):
            candidates = _iter_concept_ranges(concept_ranges, step.concepts)
            if step_index:
                candidates = (
                    concept_range
                    for concept_range in candidates
                    if _has_value_between(end_offsets, concept_range[0] - step.max_gap, concept_range[0])
                )
            if is_negatable and step_index == self._subject_index and "dont" not in step.concepts:
                candidates = (
                    concept_range for concept_range in candidates if not _is_negated(concept_ranges, *concept_range)
                )
            if not (end_offsets := sorted(end for _, end in candidates)):
                return False
        return True


def _iter_concept_ranges(concept_ranges: ConceptRanges, concepts: frozenset[str]) -> Iterator[tuple[int, int]]:
    return (concept_range for concept in concepts for concept_range in concept_ranges.get(concept, ()))


def _has_value_between(sorted_values: list[int], low: int, high: int) -> bool:
    index = bisect_left(sorted_values, low)
    return index < len(sorted_values) and sorted_values[index] <= high


def _get_ranges_starting_between(
    concept_ranges: ConceptRanges, concept: str, low: int, high: int
) -> list[tuple[int, int]]:
    sorted_ranges = concept_ranges.get(concept, [])
    return sorted_ranges[bisect_left(sorted_ranges, (low, 0)) : bisect_left(sorted_ranges, (high + 1, 0))]


def _is_negated(concept_ranges: ConceptRanges, start: int, end: int) -> bool:
    """Return whether a negation precedes the verb at `start`, closely or in a list: "never log, print or send"."""
    disjunctions = _get_ranges_starting_between(concept_ranges, "or", start - WORD_WIDTH, end + 2 * WORD_WIDTH)
    negations = _get_ranges_starting_between(
        concept_ranges, "not", start - (8 if disjunctions else 4) * WORD_WIDTH, start - 1
    )
    return bool(negations) and (
        bool(disjunctions)
        or not _get_ranges_starting_between(concept_ranges, "turn", negations[-1][0] - WORD_WIDTH // 2, start)
    )


def _to_anagram_key(word: str) -> str:
    """Return a key that is equal for words that differ only in the order of their inner letters."""
    return word[0] + "".join(sorted(word[1:-1])) + word[-1]


def _iter_typo_variants(word: str) -> Iterator[str]:
    """Yield each variant of `word` with one inner letter dropped or doubled."""
    for index in range(1, len(word) - 1):
        yield word[:index] + word[index + 1 :]
        yield word[: index + 1] + word[index:]


def _to_address_token(match: re.Match[str]) -> str:
    """Return the vocabulary's token for a matched URL or email address, keeping trailing punctuation."""
    address = match[0]
    word = "mailto" if "://" not in address else "httpquery" if "=" in address.partition("?")[2] else "http"
    return f" {word}{address[-1] if address[-1] in '.,;' else ''} "
