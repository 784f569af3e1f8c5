"""Tokenisation of a text into words, each classified by the word lists."""

import re
from bisect import bisect_left
from enum import Enum, auto
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from helix.privacy.detectors.names import lexicon
from helix.privacy.detectors.normalized_text import MASK_CHARACTER

_WORD = re.compile(rf"([^\W_]+(?:[\u0300-\u036f]+[^\W_]*)*|{MASK_CHARACTER}+)")
_ESCAPE = re.compile(r"\\[nrt](?![a-z])")
# The same length as "%20", so that offsets are preserved. Normalised text never contains NUL.
_ENCODED_SPACE = "\0" * 3
_PREFIXED_SURNAME = re.compile(r"(?:Mc|Mac|De|Di|Da|Du|La|Le|Van|Fitz)[A-Z][a-z]{2,}")
_CAMEL_PART = re.compile(r"[A-Z]?[a-z]+")
_INTERJECTION = re.compile(r"(.)\1\1|(..)\2\2|^[ah]+$")  # "sooo", "hahaha"
_CODE_PREFIXES = ("/", "\\", "_", "$", "%", "<", "`", "--", "::", "->")
_CODE_SUFFIXES = ("/", "\\", "_", "(", "[", "=", "`", "::", "->", "@")
_CODE_SYNTAX = re.compile(r"[`{}=_]|\(\)|::|[;)]:?\n {2}")
_SENTENCE_END = re.compile(r"[.!?:\n|#]|\W- ")
_CONTEXT_WORD_COUNT = 14
TRAILING_EMAIL_PATTERN = re.compile(rf" <(?:{MASK_CHARACTER}+|[^\s<>@]{{1,64}}@[^\s<>]{{1,100}})>")


class WordCategory(Enum):
    """The class of a word according to the word lists."""

    COMMON_WORD = auto()
    FIRST_NAME = auto()
    FAMILY_NAME = auto()
    COMMON_OR_FIRST_NAME = auto()
    COMMON_OR_FAMILY_NAME = auto()
    TECHNOLOGY = auto()
    TECHNOLOGY_OR_NAME = auto()
    LOCATION_OR_NAME = auto()
    UNKNOWN = auto()
    CAMEL_CASE = auto()
    INITIAL = auto()
    CODE = auto()


NAME_CATEGORIES = (WordCategory.FIRST_NAME, WordCategory.FAMILY_NAME)
NAME_OR_UNKNOWN_CATEGORIES = (*NAME_CATEGORIES, WordCategory.UNKNOWN)


class LetterCase(Enum):
    """The capitalisation of a word."""

    TITLE = auto()
    LOWER = auto()
    UPPER = auto()


class WordFeatures(NamedTuple):
    """The context-independent features of a word. `key` is its lower-case form."""

    key: str
    category: WordCategory
    case: LetterCase
    is_technical: bool


class WordFeatureCache(dict[str, WordFeatures]):
    """Features by word, computed on first access. It contains personal names, so it must not outlive one search."""

    def __missing__(self, text: str) -> WordFeatures:
        self[text] = features = _compute_word_features(text)
        return features


def get_cue_words(group: str) -> frozenset[str]:
    """Return the words and phrases of `group` in `data/name_cues.toml`."""
    return lexicon.load_word_groups("name_cues.toml")[group]


class TokenizedText:
    """A text split into `tokens`, with their features in `words`.

    `gaps[i]` is the text before `tokens[i]`, and the last gap is the text after the last token.
    """

    def __init__(self, text: str, feature_cache: WordFeatureCache) -> None:
        self.text = text
        self._parts = _WORD.split(_ESCAPE.sub(" \n", text).replace("%20", _ENCODED_SPACE))
        self.gaps = self._parts[::2]
        if "%20" in text:
            self.gaps = [gap.replace(_ENCODED_SPACE, " ") for gap in self.gaps]
        self.tokens = self._parts[1::2]
        self.words = [feature_cache[word] for word in self.tokens]

    @cached_property
    def _part_end_offsets(self) -> list[int]:
        return list(accumulate(map(len, self._parts)))

    @cached_property
    def has_capitals(self) -> bool:
        """Whether any word after the first is capitalised, which implies that a name would be too."""
        return any(
            word.case is LetterCase.TITLE and word.category is not WordCategory.INITIAL for word in self.words[1:]
        )

    @cached_property
    def is_non_technical(self) -> bool:
        """Whether the text has no technical word and no code syntax."""
        return not self._technical_word_indices and _CODE_SYNTAX.search(self.text) is None

    @cached_property
    def is_mostly_technical(self) -> bool:
        """Whether the text as a whole is code or is about software."""
        return (len(self._technical_word_indices) + len(_CODE_SYNTAX.findall(self.text))) * 25 > len(self.words)

    @cached_property
    def _technical_word_indices(self) -> list[int]:
        # Common words such as "Jest" and "Spring" do not count as technologies at the start of a sentence.
        return [
            index
            for index, word in enumerate(self.words)
            if word.is_technical
            and not (
                word.category is WordCategory.TECHNOLOGY
                and self.is_sentence_start(index)
                and lexicon.is_common_word(word.key)
            )
        ]

    def get_offsets(self, first_index: int, last_index: int) -> tuple[int, int]:
        """Return the start offset of the word at `first_index` and the end offset of the word at `last_index`."""
        return self._part_end_offsets[2 * first_index], self._part_end_offsets[2 * last_index + 1]

    def is_sentence_start(self, index: int) -> bool:
        """Return whether the word at `index` starts a sentence, where any word is capitalised."""
        return index == 0 or _SENTENCE_END.search(self.gaps[index]) is not None

    def has_cue_before(self, index: int, group: str) -> bool:
        """Return whether a phrase of the cue group `group` ends immediately before the word at `index`."""
        keys = [word.key for word in self.words[max(0, index - 3) : index]]
        return any(" ".join(keys[start:]) in get_cue_words(group) for start in range(len(keys)))

    def has_cue_after(self, index: int, group: str) -> bool:
        """Return whether a phrase of the cue group `group` directly follows the word at `index`, in the same clause."""
        if self.gaps[index + 1].strip(" '") != "":
            return False
        keys = [word.key for word in self.words[index + 1 : index + 4]]
        return any(" ".join(keys[: length + 1]) in get_cue_words(group) for length in range(len(keys)))

    def is_in_code(self, index: int) -> bool:
        """Return whether the word at `index` is part of an identifier, a path, a call or a flag."""
        gap_before, gap_after = self.gaps[index], self.gaps[index + 1]
        return (
            gap_before.endswith(_CODE_PREFIXES)
            or gap_after.startswith(_CODE_SUFFIXES)
            or (gap_before[-1:] == "." and gap_before[-2:] != ".." and index > 0 and len(self.tokens[index - 1]) > 1)
            or (gap_after == "." and index + 1 < len(self.words) and self.words[index + 1].case is LetterCase.LOWER)
        )

    def has_technical_context(self, index: int) -> bool:
        """Return whether a technical word or code syntax occurs near `index`."""
        start, end = max(0, index - _CONTEXT_WORD_COUNT), index + _CONTEXT_WORD_COUNT
        if bisect_left(self._technical_word_indices, start) < bisect_left(self._technical_word_indices, end):
            return True
        return _CODE_SYNTAX.search(" ".join(self.gaps[start : end + 1])) is not None

    def has_personal_context(self, index: int) -> bool:
        """Return whether a word near `index` refers to a person, such as "she" or "colleague"."""
        return any(word.key in get_cue_words("personal") for word in self._get_context_words(index))

    def has_english_context(self, index: int) -> bool:
        """Return whether the words near `index` are English. In other languages, most words are in no word list."""
        english_words, foreign_words = get_cue_words("english"), get_cue_words("foreign")
        score = 0
        for key, category, case, _ in self._get_context_words(index):
            if key in english_words:
                score += 2
            elif key in foreign_words or (category is WordCategory.UNKNOWN and case is LetterCase.LOWER):
                score -= 1
        return score > -2

    def _get_context_words(self, index: int) -> list[WordFeatures]:
        return (
            self.words[max(0, index - _CONTEXT_WORD_COUNT) : index]
            + self.words[index + 1 : index + _CONTEXT_WORD_COUNT]
        )


def _compute_word_features(text: str) -> WordFeatures:
    if text[0] == MASK_CHARACTER:
        return WordFeatures(MASK_CHARACTER, WordCategory.CODE, LetterCase.LOWER, is_technical=False)
    key = lexicon.fold_word(text)
    case = (
        LetterCase.UPPER
        if text.isupper() and len(text) > 1
        else LetterCase.TITLE
        if text[0].isupper()
        else LetterCase.LOWER
    )
    if text.lower() == text.upper() or not key.isalpha() or len(text) > 24:
        return WordFeatures(text.lower(), WordCategory.CODE, case, is_technical=False)
    is_camel_case = (
        case is not LetterCase.UPPER and text[1:] != text[1:].lower() and not _PREFIXED_SURNAME.fullmatch(text)
    )
    category = _classify_camel_case_word(text) if is_camel_case else _classify_word(key, case)
    is_tool = category is WordCategory.TECHNOLOGY and key not in get_cue_words("everyday_products")
    return WordFeatures(
        text.lower(),
        category,
        case,
        is_technical=is_tool or category is WordCategory.CODE or key in get_cue_words("technical"),
    )


def _classify_camel_case_word(text: str) -> WordCategory:
    if lexicon.is_technology(text):
        return WordCategory.TECHNOLOGY
    part_categories = [
        _classify_word(category.lower(), LetterCase.TITLE)
        for category in _CAMEL_PART.findall(text)
        if len(category) > 3
    ]
    if (
        len(part_categories) == 2
        and part_categories[0] is WordCategory.FIRST_NAME
        and part_categories[1] in NAME_CATEGORIES
    ):
        return WordCategory.FIRST_NAME
    is_identifier = (
        text[0].islower()
        or text[:2].isupper()
        or not any(category in NAME_OR_UNKNOWN_CATEGORIES for category in part_categories)
    )
    return WordCategory.CODE if is_identifier else WordCategory.CAMEL_CASE


def _classify_word(key: str, case: LetterCase) -> WordCategory:
    if len(key) == 1:
        return WordCategory.INITIAL
    is_first_name, is_family_name, is_common_word = (
        lexicon.is_first_name(key),
        lexicon.is_family_name(key),
        lexicon.is_common_word(key),
    )
    if lexicon.is_technology(key) and (case is not LetterCase.LOWER or not is_common_word):
        return WordCategory.TECHNOLOGY_OR_NAME if is_first_name or is_family_name else WordCategory.TECHNOLOGY
    if key in get_cue_words("places"):
        return WordCategory.LOCATION_OR_NAME
    if is_common_word:
        return (
            WordCategory.COMMON_OR_FIRST_NAME
            if is_first_name
            else WordCategory.COMMON_OR_FAMILY_NAME
            if is_family_name
            else WordCategory.COMMON_WORD
        )
    if is_first_name or is_family_name:
        return WordCategory.FIRST_NAME if is_first_name else WordCategory.FAMILY_NAME
    return WordCategory.COMMON_WORD if _INTERJECTION.search(key) else WordCategory.UNKNOWN
