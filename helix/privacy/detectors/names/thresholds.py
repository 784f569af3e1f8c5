"""The minimum PERSON probability for each candidate word, given its category and its context."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from helix.privacy.detectors.names.lexicon import is_common_word_variant, is_technology
from helix.privacy.detectors.names.tokens import (
    NAME_CATEGORIES,
    NAME_OR_UNKNOWN_CATEGORIES,
    TRAILING_EMAIL_PATTERN,
    LetterCase,
    TokenizedText,
    WordCategory,
    get_cue_words,
)

# A word with either of these thresholds is decided without the model.
ALWAYS_NAME_THRESHOLD = 0.0
NEVER_NAME_THRESHOLD = 2.0


class Thresholds(NamedTuple):
    """The minimum PERSON probability in each kind of context."""

    person_cue: float  # "ask X", "X said"
    everyday: float
    technical: float
    object_cue: float  # "install X", "the X server"


# The model was trained on news: it gives low scores to real names in chat, and high scores to almost any unknown
# capitalised word.
_CAPITALISED_THRESHOLDS = {
    WordCategory.FIRST_NAME: Thresholds(ALWAYS_NAME_THRESHOLD, ALWAYS_NAME_THRESHOLD, 0.02, 0.7),
    WordCategory.FAMILY_NAME: Thresholds(0.002, 0.01, 0.3, 0.95),
    WordCategory.UNKNOWN: Thresholds(0.02, 0.05, 0.9, NEVER_NAME_THRESHOLD),
    WordCategory.COMMON_OR_FIRST_NAME: Thresholds(0.01, 0.3, 0.7, 0.95),
    WordCategory.COMMON_OR_FAMILY_NAME: Thresholds(0.2, 0.5, 0.9, NEVER_NAME_THRESHOLD),
    WordCategory.TECHNOLOGY_OR_NAME: Thresholds(0.3, 0.8, NEVER_NAME_THRESHOLD, NEVER_NAME_THRESHOLD),
    WordCategory.LOCATION_OR_NAME: Thresholds(0.05, 0.5, 0.7, NEVER_NAME_THRESHOLD),
    WordCategory.CAMEL_CASE: Thresholds(0.5, 0.5, NEVER_NAME_THRESHOLD, NEVER_NAME_THRESHOLD),
    WordCategory.COMMON_WORD: Thresholds(0.5, 0.7, NEVER_NAME_THRESHOLD, NEVER_NAME_THRESHOLD),
}
# These words are capitalised before the model reads them, which inflates their scores further.
_UNCAPITALISED_THRESHOLDS = {
    WordCategory.FIRST_NAME: Thresholds(0.01, 0.05, 0.9, NEVER_NAME_THRESHOLD),
    WordCategory.FAMILY_NAME: Thresholds(0.3, 0.5, NEVER_NAME_THRESHOLD, NEVER_NAME_THRESHOLD),
    WordCategory.UNKNOWN: Thresholds(0.5, 0.8, NEVER_NAME_THRESHOLD, NEVER_NAME_THRESHOLD),
    WordCategory.COMMON_OR_FIRST_NAME: Thresholds(0.7, 0.95, NEVER_NAME_THRESHOLD, NEVER_NAME_THRESHOLD),
    WordCategory.TECHNOLOGY_OR_NAME: Thresholds(0.9, NEVER_NAME_THRESHOLD, NEVER_NAME_THRESHOLD, NEVER_NAME_THRESHOLD),
    WordCategory.LOCATION_OR_NAME: Thresholds(0.7, 0.9, NEVER_NAME_THRESHOLD, NEVER_NAME_THRESHOLD),
}
_NEVER_NAME_THRESHOLDS = Thresholds(
    NEVER_NAME_THRESHOLD, NEVER_NAME_THRESHOLD, NEVER_NAME_THRESHOLD, NEVER_NAME_THRESHOLD
)
# For an unknown word with a weak cue, such as "X fixed" or "a X concert".
_WEAK_CUE_THRESHOLD = 0.2
_WEAK_CUE_UNCAPITALISED_THRESHOLD = 0.97
_LOCATION_CUE_THRESHOLD = 0.3
# The minimum length of a name that is not in title case, keyed by (letter case, whether the word is in no list).
_MIN_NAME_CHARACTERS = {
    (LetterCase.LOWER, False): 3,
    (LetterCase.LOWER, True): 4,
    (LetterCase.UPPER, False): 4,
    (LetterCase.UPPER, True): 6,
}
_MAX_NICKNAME_CHARACTERS = 8
_LAST_LATIN_CHARACTER = "\u036f"

_LABEL_GAP = re.compile(r"""[_*"']{0,3} ?(?:[:=?][*\s]{0,12}\[?["']?| ["'])|>""")
_GREETING_GAP = re.compile(r" ?,?\s{1,4}")


def iter_candidate_thresholds(passage: TokenizedText) -> Iterator[tuple[int, float]]:
    """Yield (word index, minimum PERSON probability) for each word of `passage` that could be a name."""
    for index, (_, category, case, _) in enumerate(passage.words):
        if (case is LetterCase.TITLE or category in _UNCAPITALISED_THRESHOLDS) and (
            threshold := _compute_threshold(passage, index)
        ) < NEVER_NAME_THRESHOLD:
            yield index, threshold


def is_introduced(passage: TokenizedText, index: int) -> bool:
    """Return whether a title or a phrase such as "my name is" immediately precedes the word at `index`."""
    gap = passage.gaps[index]
    if index == 0 or gap not in (" ", ". ", ".", " . "):
        return False
    previous_word = passage.words[index - 1]
    if previous_word.key not in get_cue_words("titles"):
        return gap == " " and passage.has_cue_before(index, "introductions")
    if previous_word.case is not LetterCase.TITLE or passage.words[index].case is not LetterCase.TITLE:
        # "ms" is not a title in "30 ms. Then" or "MS Word".
        return previous_word.key in ("mr", "mrs", "dr") and passage.words[index].category in NAME_OR_UNKNOWN_CATEGORIES
    return gap == " " or len(previous_word.key) <= 4


def is_labelled(passage: TokenizedText, index: int) -> bool:
    """Return whether the word at `index` is the value of a field such as "Author:" or `first_name =`."""
    return _LABEL_GAP.fullmatch(passage.gaps[index]) is not None and passage.has_cue_before(index, "labels")


def _compute_threshold(passage: TokenizedText, index: int) -> float:
    """Return the minimum PERSON probability for the word at `index`. The first rule that applies decides."""
    key, category, case, _ = passage.words[index]
    if (
        category in (WordCategory.CODE, WordCategory.INITIAL)
        or key in get_cue_words("titles")
        or key in get_cue_words("labels")
    ):
        return NEVER_NAME_THRESHOLD
    if is_introduced(passage, index) and key not in get_cue_words("no_value"):
        return ALWAYS_NAME_THRESHOLD
    if category is WordCategory.TECHNOLOGY or (
        category in (WordCategory.COMMON_WORD, WordCategory.CAMEL_CASE) and not _is_possible_nickname(passage, index)
    ):
        return NEVER_NAME_THRESHOLD
    if _is_in_product_name(passage, index) or (
        category is not WordCategory.FIRST_NAME and passage.has_cue_after(index, "eponyms")
    ):
        return NEVER_NAME_THRESHOLD
    if key in get_cue_words("assistants"):
        return ALWAYS_NAME_THRESHOLD if _is_full_name_start(passage, index, gaps=(" ",)) else NEVER_NAME_THRESHOLD
    if passage.is_in_code(index):
        return _compute_code_threshold(passage, index)
    if category is not WordCategory.COMMON_WORD and _has_conclusive_cue(passage, index):
        return ALWAYS_NAME_THRESHOLD
    if case is not LetterCase.TITLE and _is_likely_word_fragment(passage, index):
        return NEVER_NAME_THRESHOLD
    if not passage.has_english_context(index):
        return _compute_non_english_threshold(passage, index)
    threshold = _compute_english_threshold(passage, index)
    may_be_common_word = case is not LetterCase.TITLE or passage.is_sentence_start(index) or passage.is_mostly_technical
    if (
        category is WordCategory.UNKNOWN
        and threshold < NEVER_NAME_THRESHOLD
        and may_be_common_word
        and is_common_word_variant(key)
    ):
        return threshold if case is LetterCase.TITLE and _has_person_cue(passage, index) else NEVER_NAME_THRESHOLD
    return threshold


def _compute_english_threshold(passage: TokenizedText, index: int) -> float:
    """Return the threshold for a word in English prose, by its category and the cues around it."""
    key, category, case, _ = passage.words[index]
    is_capitalised, is_technical = case is LetterCase.TITLE, passage.has_technical_context(index)
    if category in (WordCategory.UNKNOWN, WordCategory.FAMILY_NAME) or not is_capitalised:
        is_technical = is_technical or passage.is_mostly_technical
    if is_capitalised and key in get_cue_words("mostly_names"):
        if not passage.is_sentence_start(index):
            category = WordCategory.FIRST_NAME
        elif (
            len(passage.words) == 1 or passage.has_cue_after(index, "predicates") or _is_action_subject(passage, index)
        ):
            return ALWAYS_NAME_THRESHOLD
    if is_technical and case is LetterCase.UPPER:
        return NEVER_NAME_THRESHOLD
    has_capital = is_capitalised or (case is LetterCase.UPPER and category is WordCategory.FIRST_NAME)
    thresholds = (_CAPITALISED_THRESHOLDS if has_capital else _UNCAPITALISED_THRESHOLDS).get(
        category, _NEVER_NAME_THRESHOLDS
    )
    if _has_object_cue(passage, index):
        return thresholds.object_cue if is_technical or category is WordCategory.UNKNOWN else thresholds.technical
    if passage.gaps[index] == " " and passage.has_cue_before(index, "articles"):
        return (
            thresholds.object_cue
            if is_technical
            else _WEAK_CUE_THRESHOLD
            if is_capitalised and category in NAME_OR_UNKNOWN_CATEGORIES
            else thresholds.technical
        )
    is_pair = category in NAME_OR_UNKNOWN_CATEGORIES and _is_name_pair_end(passage, index)
    if is_pair and is_capitalised and _is_action_subject(passage, index):
        return ALWAYS_NAME_THRESHOLD
    if _has_person_cue(passage, index):
        return (
            _WEAK_CUE_UNCAPITALISED_THRESHOLD
            if is_technical and not is_capitalised and category is WordCategory.UNKNOWN
            else thresholds.person_cue
        )
    if category in NAME_OR_UNKNOWN_CATEGORIES and (is_pair or _is_action_subject(passage, index)):
        return (
            min(thresholds.technical, _WEAK_CUE_THRESHOLD if is_capitalised else _WEAK_CUE_UNCAPITALISED_THRESHOLD)
            if is_technical
            else thresholds.everyday
        )
    if category in (WordCategory.COMMON_OR_FIRST_NAME, WordCategory.COMMON_OR_FAMILY_NAME) and _is_used_as_common_word(
        passage, index, is_technical
    ):
        return NEVER_NAME_THRESHOLD
    if category in (WordCategory.TECHNOLOGY_OR_NAME, WordCategory.LOCATION_OR_NAME) and passage.has_personal_context(
        index
    ):
        return thresholds.everyday
    if key in get_cue_words("mostly_tools") and len(passage.words) < 8:
        return NEVER_NAME_THRESHOLD
    if category is WordCategory.FIRST_NAME and passage.has_cue_before(index, "place_before"):
        return max(thresholds.everyday, _LOCATION_CUE_THRESHOLD)
    return thresholds.technical if is_technical else thresholds.everyday


def _compute_non_english_threshold(passage: TokenizedText, index: int) -> float:
    key, category, case, _ = passage.words[index]
    if case is not LetterCase.TITLE:
        return NEVER_NAME_THRESHOLD
    if key[0] > _LAST_LATIN_CHARACTER:
        # The model supports only the Latin alphabet, so for other scripts the word lists alone decide.
        return ALWAYS_NAME_THRESHOLD if category in NAME_CATEGORIES else NEVER_NAME_THRESHOLD
    return (
        NEVER_NAME_THRESHOLD
        if category not in NAME_CATEGORIES and passage.is_sentence_start(index)
        else _CAPITALISED_THRESHOLDS[category].technical
    )


def _compute_code_threshold(passage: TokenizedText, index: int) -> float:
    """Return the threshold in a path or identifier, where only listed names count: maria.lopez, Maria_Lopez_CV.pdf."""
    word = passage.words[index]
    if _is_full_name_start(passage, index, gaps=(".", "_", "-", " ")):
        return ALWAYS_NAME_THRESHOLD
    return (
        _CAPITALISED_THRESHOLDS[WordCategory.FIRST_NAME].object_cue
        if word.category is WordCategory.FIRST_NAME and word.case is LetterCase.TITLE
        else NEVER_NAME_THRESHOLD
    )


def _has_conclusive_cue(passage: TokenizedText, index: int) -> bool:
    """Return whether a label, an email address, a greeting or a second listed name proves that the word is a name."""
    key, category, case, _ = passage.words[index]
    is_capitalised = case is LetterCase.TITLE
    if is_labelled(passage, index) and key not in get_cue_words("accounts"):
        return (
            is_capitalised
            or category is WordCategory.FIRST_NAME
            or (category in NAME_OR_UNKNOWN_CATEGORIES and passage.gaps[index + 1] != " ")
        )
    if (
        is_capitalised
        and category in NAME_OR_UNKNOWN_CATEGORIES
        and TRAILING_EMAIL_PATTERN.match(passage.text, passage.get_offsets(index, index)[1])
    ):
        return True
    is_addressed = _is_after_greeting(passage, index) and (
        passage.gaps[index + 1] != " " or index + 1 == len(passage.words)
    )
    if is_addressed and (
        category is WordCategory.FIRST_NAME or (is_capitalised and category is not WordCategory.COMMON_OR_FAMILY_NAME)
    ):
        return True
    return _is_full_name_start(passage, index, gaps=(" ",)) and not passage.has_cue_before(index, "place_before")


def _is_full_name_start(passage: TokenizedText, index: int, gaps: tuple[str, ...]) -> bool:
    """Return whether the word at `index` and the next form a listed full name, separated by one of `gaps`."""
    if index + 1 == len(passage.words) or passage.gaps[index + 1] not in gaps:
        return False
    first_word, last_word = passage.words[index : index + 2]
    if first_word.case is not last_word.case:
        return False
    if first_word.case is not LetterCase.TITLE:
        is_prose = passage.gaps[index + 1] == " "
        # Short names are indistinguishable from abbreviations and from the function words of other languages.
        min_length = 3 if is_prose and first_word.case is LetterCase.LOWER else 4
        if min(len(first_word.key), len(last_word.key)) < min_length or (
            is_prose and not passage.has_english_context(index)
        ):
            return False
        return first_word.category is WordCategory.FIRST_NAME and last_word.category in NAME_CATEGORIES
    if first_word.category is WordCategory.FIRST_NAME:
        return (
            last_word.category in (*NAME_CATEGORIES, WordCategory.LOCATION_OR_NAME, WordCategory.TECHNOLOGY_OR_NAME)
            and len(first_word.key) > 2
        )
    return first_word.category is WordCategory.TECHNOLOGY_OR_NAME and last_word.category in NAME_CATEGORIES


def _is_possible_nickname(passage: TokenizedText, index: int) -> bool:
    """Return whether a capitalised word inside non-technical prose may be a nickname or an unlisted name."""
    key, category, _, _ = passage.words[index]
    if category is WordCategory.COMMON_WORD:
        if passage.is_sentence_start(index) or passage.words[index - 1].case is not LetterCase.LOWER:
            return False
        if (
            len(key) > _MAX_NICKNAME_CHARACTERS
            or passage.gaps[index] != " "
            or passage.has_cue_before(index, "articles")
        ):
            return False
    return passage.is_non_technical


def _is_likely_word_fragment(passage: TokenizedText, index: int) -> bool:
    """Return whether a word that is not in title case is probably an abbreviation or part of a compound."""
    key, category, case, _ = passage.words[index]
    min_length = _MIN_NAME_CHARACTERS[case, category is WordCategory.UNKNOWN]
    if len(key) < min_length:
        return not _is_after_greeting(passage, index)
    return "-" in (passage.gaps[index], passage.gaps[index + 1]) and category is not WordCategory.FIRST_NAME


def _is_used_as_common_word(passage: TokenizedText, index: int, is_technical: bool) -> bool:
    """Return whether an ambiguous name is used as a common word: "Mark the test", "Best Practices", "I will"."""
    key, category, case, _ = passage.words[index]
    if case is not LetterCase.TITLE:
        return (passage.has_capitals and key not in get_cue_words("mostly_names")) or key in get_cue_words(
            "mostly_words"
        )
    if not passage.is_sentence_start(index):
        is_weak = category is WordCategory.COMMON_OR_FAMILY_NAME or key in get_cue_words("mostly_words")
        return is_technical and is_weak and passage.words[index - 1].case is LetterCase.TITLE
    if key in get_cue_words("modals") and passage.has_cue_after(index, "verbs"):
        return True
    return passage.has_cue_after(index, "objects") or (is_technical and category is WordCategory.COMMON_OR_FAMILY_NAME)


def _is_in_product_name(passage: TokenizedText, index: int) -> bool:
    """Return whether the word at `index` and an adjacent word form the name of a technology."""
    second_word_indices = (
        second_index for second_index in (index, index + 1) if 0 < second_index < len(passage.tokens)
    )
    return any(is_technology(passage.tokens[i - 1] + passage.gaps[i] + passage.tokens[i]) for i in second_word_indices)


def _has_object_cue(passage: TokenizedText, index: int) -> bool:
    """Return whether an adjacent cue marks the word as an inanimate object: "install X", "the X server"."""
    is_modifier = passage.gaps[index + 1] == " " and passage.has_cue_after(index, "thing_after")
    return is_modifier or (passage.gaps[index] == " " and passage.has_cue_before(index, "thing_before"))


def _is_name_pair_end(passage: TokenizedText, index: int) -> bool:
    """Return whether the word ends a pair of capitalised names or unknown words, which is rare in product names."""
    if index == 0 or passage.gaps[index] != " ":
        return False
    previous_word = passage.words[index - 1]
    return (
        previous_word.category in NAME_OR_UNKNOWN_CATEGORIES
        and previous_word.case is passage.words[index].case is LetterCase.TITLE
    )


def _is_action_subject(passage: TokenizedText, index: int) -> bool:
    """Return whether the word at `index` is the subject of a past-tense or progressive verb."""
    if passage.gaps[index + 1] != " " or passage.has_cue_after(index, "mishaps"):
        return False
    verb, word_after_verb = (*passage.tokens[index + 1 : index + 3], "", "")[:2]
    is_past_tense = verb.islower() and len(verb) > 4 and verb.endswith("ed")
    return (
        is_past_tense
        or verb in get_cue_words("irregular_pasts")
        or (verb in ("is", "was") and word_after_verb.endswith("ing"))
    )


def _is_after_greeting(passage: TokenizedText, index: int) -> bool:
    return _GREETING_GAP.fullmatch(passage.gaps[index]) is not None and passage.has_cue_before(index, "greetings")


def _has_person_cue(passage: TokenizedText, index: int) -> bool:
    """Return whether an adjacent cue suggests a person: "ask X", "X said", "thanks X"."""
    gap, (key, category, case, _) = passage.gaps[index], passage.words[index]
    if passage.has_cue_after(index, "after"):
        return True
    if case is not LetterCase.TITLE and key in get_cue_words("mostly_words") and passage.gaps[index + 1] == " ":
        return False  # "my friend will come", unlike "thanks will!"
    if _is_after_greeting(passage, index):
        return gap == " " or category in NAME_OR_UNKNOWN_CATEGORIES or passage.gaps[index + 1] != " "
    is_adjacent = gap == " " or (case is LetterCase.TITLE and (gap == ", " or _LABEL_GAP.fullmatch(gap) is not None))
    return is_adjacent and passage.has_cue_before(index, "before")
