"""Detection of personal names, and of the organisations and locations that the entity graph links.

The word lists select candidate words, the context of each sets its probability threshold, and the model reads only the
candidates and their neighbours. Each accepted word is then expanded to adjacent initials, particles and name parts.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from helix.privacy.detectors.names.accounts import find_mentions, find_path_names
from helix.privacy.detectors.names.caseless import find_caseless_names
from helix.privacy.detectors.names.inference import NamePredictor, Prediction
from helix.privacy.detectors.names.thresholds import (
    ALWAYS_NAME_THRESHOLD,
    is_introduced,
    is_labelled,
    iter_candidate_thresholds,
)
from helix.privacy.detectors.names.tokens import (
    NAME_CATEGORIES,
    NAME_OR_UNKNOWN_CATEGORIES,
    LetterCase,
    TokenizedText,
    WordCategory,
    WordFeatureCache,
    WordFeatures,
    get_cue_words,
)
from helix.privacy.detectors.normalized_text import MASK_CHARACTER
from helix.privacy.spans import Span, resolve_overlaps

__all__ = ["find_names", "find_path_names", "is_name_field"]

_MAX_PASS_COUNT = 4
_MAX_NAME_PART_COUNT = 5
_ZERO_PREDICTION = Prediction(0, 0, 0)


def find_names(texts: Sequence[str]) -> list[list[Span]]:
    """Return the PERSON, ORG and PLACE spans of each normalised text, sorted and without overlap.

    Raise `ModelUnavailable` if a text needs the model and the model cannot run.
    """
    feature_cache, predictor = WordFeatureCache(), NamePredictor()
    person_spans = {text: resolve_overlaps([*find_mentions(text), *find_caseless_names(text)]) for text in texts}
    entity_spans: dict[str, list[Span]] = {}
    pending_texts = list(person_spans)
    # Masking a name changes the context of its neighbours, so repeat until no new name is found. This makes masking
    # idempotent, and is cheap because the model reads only the windows that changed.
    for _ in range(_MAX_PASS_COUNT):
        passages = [TokenizedText(_mask_spans(text, person_spans[text]), feature_cache) for text in pending_texts]
        thresholds_by_passage = [dict(iter_candidate_thresholds(passage)) for passage in passages]
        candidate_indices = [
            [index for index, threshold in thresholds.items() if threshold > ALWAYS_NAME_THRESHOLD]
            for thresholds in thresholds_by_passage
        ]
        predictions_by_passage = predictor.predict_words(list(zip(passages, candidate_indices, strict=True)))
        changed_texts = []
        for text, passage, thresholds, predictions in zip(
            pending_texts, passages, thresholds_by_passage, predictions_by_passage, strict=True
        ):
            name_indices = _find_name_indices(passage, thresholds, predictions)
            person_spans[text] += _iter_person_spans(passage, name_indices)
            entity_spans[text] = list(_iter_entity_spans(passage, predictions, name_indices))
            if name_indices:
                changed_texts.append(text)
        pending_texts = changed_texts
    return [sorted(person_spans[text] + entity_spans[text]) for text in texts]


def is_name_field(field: str, value: str) -> bool:
    """Return whether the key `field` may indicate that `value` is a personal name.

    A bare `name` key usually names a tool, so it counts only if `field` or `value` is non-ASCII.
    """
    key = " ".join(re.findall(r"[^\W_]+", field[-64:].lower()))
    labels = (key, key.rpartition(" ")[2], " ".join(key.split()[-2:]))
    return not get_cue_words("labels").isdisjoint(labels) or not (field + value).isascii()


def _mask_spans(text: str, spans: list[Span]) -> str:
    """Replace each character in `spans` with `MASK_CHARACTER`, preserving offsets."""
    parts: list[str] = []
    offset = 0
    for start, end, _ in sorted(spans):
        parts += text[offset:start], MASK_CHARACTER * (end - start)
        offset = end
    return "".join(parts) + text[offset:]


def _find_name_indices(
    passage: TokenizedText, thresholds: dict[int, float], predictions: dict[int, Prediction]
) -> set[int]:
    """Return the indices of the words that meet their threshold, and of the other parts and repeats of those names."""
    seed_indices = {
        index
        for index, threshold in thresholds.items()
        if _is_threshold_met(predictions.get(index, _ZERO_PREDICTION), threshold)
    }
    name_indices = _expand_names(passage, seed_indices, predictions)
    # Every other occurrence of a detected name is a name too, unless it is also a common word.
    name_tokens = {passage.tokens[index] for index in name_indices if _is_distinctive(passage.words[index])}
    if not name_tokens:
        return name_indices
    repeat_indices = {
        index for index, token in enumerate(passage.tokens) if token in name_tokens and index not in name_indices
    }
    return name_indices | _expand_names(passage, repeat_indices, predictions)


def _is_distinctive(word: WordFeatures) -> bool:
    """Return whether `word` is unambiguous enough that all its occurrences can be treated as names."""
    if word.case is LetterCase.TITLE:
        return word.category in NAME_OR_UNKNOWN_CATEGORIES
    return word.category in NAME_CATEGORIES and len(word.key) > 3


def _is_threshold_met(prediction: Prediction, threshold: float) -> bool:
    return threshold == ALWAYS_NAME_THRESHOLD or (prediction.person >= threshold and prediction.location < 0.9)


def _expand_names(passage: TokenizedText, seed_indices: set[int], predictions: dict[int, Prediction]) -> set[int]:
    """Return `seed_indices` plus the indices of the adjacent initials, particles and name parts."""
    name_indices = set(seed_indices)
    for seed_index in seed_indices:
        for step in (-1, 1):
            connector_indices = []
            for index in range(seed_index + step, seed_index + step * _MAX_NAME_PART_COUNT, step):
                if not 0 <= index < len(passage.words) or not _is_name_gap(passage, max(index, index - step)):
                    break
                word = passage.words[index]
                if word.category is WordCategory.INITIAL or word.key in get_cue_words("particles"):
                    connector_indices.append(index)
                    if not _can_end_name(passage, index, seed_index):
                        continue
                elif index not in seed_indices and not _is_name_part(
                    passage, index, seed_index, predictions.get(index)
                ):
                    break
                name_indices.update(connector_indices, [index])
    return name_indices


def _is_name_gap(passage: TokenizedText, index: int) -> bool:
    """Return whether the gap before the word at `index` can occur inside a name."""
    gap, previous_word = passage.gaps[index], passage.words[index - 1]
    if previous_word.category is WordCategory.INITIAL:
        return gap in (" ", ".", ". ") or (gap == "'" and previous_word.key in "odln")
    return gap in (" ", "-") or (
        gap in (".", "_")
        and previous_word.category is WordCategory.FIRST_NAME
        and passage.words[index].category in NAME_CATEGORIES
    )


def _can_end_name(passage: TokenizedText, index: int, seed_index: int) -> bool:
    """Return whether the initial or particle at `index` belongs to the name even if no name part lies beyond it."""
    word, gap_after = passage.words[index], passage.gaps[index + 1]
    if gap_after == "'":
        return index < seed_index
    if word.category is WordCategory.INITIAL:
        return word.case is LetterCase.TITLE and (
            word.key not in "ai" or (gap_after.startswith(".") and index < seed_index)
        )
    return word.case is LetterCase.TITLE and word.category is not WordCategory.COMMON_WORD


def _is_name_part(passage: TokenizedText, index: int, seed_index: int, prediction: Prediction | None) -> bool:
    """Return whether the word at `index` belongs to the name at `seed_index`.

    `prediction` is None if the word was outside the model's windows.
    """
    key, category, case, _ = passage.words[index]
    person_probability = (prediction or _ZERO_PREDICTION).person
    if (
        category is WordCategory.CODE
        or key in get_cue_words("titles")
        or key in get_cue_words("greetings")
        or key in get_cue_words("objects")
    ):
        return False
    if index < seed_index and key in get_cue_words("before"):
        return False
    if case is not passage.words[seed_index].case:
        return category in NAME_CATEGORIES and (person_probability > 0.5 or case is LetterCase.UPPER)
    if category in NAME_CATEGORIES:
        return True
    has_introduction = index > seed_index and (is_introduced(passage, seed_index) or is_labelled(passage, seed_index))
    if case is not LetterCase.TITLE:
        if category is WordCategory.UNKNOWN:
            return (
                person_probability > 0.3
                or has_introduction
                or (index > seed_index and not passage.has_technical_context(index))
            )
        if category is WordCategory.COMMON_WORD or key in get_cue_words("mostly_words") or index != seed_index + 1:
            return person_probability > 0.9
        # "emma stone is", but not "gave emma good advice".
        is_phrase_end = passage.gaps[index + 1] != " " or passage.has_cue_after(index, "english")
        return (
            person_probability > 0.9
            or has_introduction
            or (is_phrase_end and passage.words[seed_index].category is WordCategory.FIRST_NAME)
        )
    if category is WordCategory.UNKNOWN and index < seed_index and passage.is_sentence_start(index):
        return passage.has_english_context(index) or passage.words[index + 1].category is not WordCategory.FIRST_NAME
    if category is WordCategory.UNKNOWN or has_introduction:
        return True
    if index < seed_index:
        is_non_name = category in (WordCategory.COMMON_WORD, WordCategory.TECHNOLOGY, WordCategory.CAMEL_CASE)
        if is_non_name or category is WordCategory.COMMON_OR_FAMILY_NAME:
            return person_probability > 0.9 and not passage.is_sentence_start(index)
        return prediction is None or person_probability > 0.1
    if category in (WordCategory.COMMON_WORD, WordCategory.TECHNOLOGY, WordCategory.CAMEL_CASE):
        return (
            person_probability > 0.5 if prediction else index == seed_index + 1 and category is WordCategory.COMMON_WORD
        )
    return True


def _iter_person_spans(passage: TokenizedText, name_indices: set[int]) -> Iterator[Span]:
    for first_index, last_index in _group_adjacent_words(passage, sorted(name_indices)):
        yield Span(*passage.get_offsets(first_index, last_index), "PERSON")


def _iter_entity_spans(
    passage: TokenizedText, predictions: dict[int, Prediction], name_indices: set[int]
) -> Iterator[Span]:
    """Yield the ORG and PLACE spans among the predicted words that are not in `name_indices`."""
    kinds = [
        (index, _classify_entity(passage, index, prediction))
        for index, prediction in predictions.items()
        if index not in name_indices
    ]
    for kind, group in groupby(kinds, key=lambda pair: pair[1]):
        for first_index, last_index in _group_adjacent_words(passage, [index for index, _ in group]) if kind else ():
            if any(
                word.category in (*NAME_OR_UNKNOWN_CATEGORIES, WordCategory.LOCATION_OR_NAME)
                for word in passage.words[first_index : last_index + 1]
            ):
                yield Span(*passage.get_offsets(first_index, last_index), kind)


def _classify_entity(passage: TokenizedText, index: int, prediction: Prediction) -> str:
    """Return "ORG", "PLACE", or an empty string if the word at `index` is neither."""
    word = passage.words[index]
    if (
        word.case is LetterCase.LOWER
        or word.category in (WordCategory.TECHNOLOGY, WordCategory.TECHNOLOGY_OR_NAME)
        or passage.is_in_code(index)
    ):
        return ""
    return "ORG" if prediction.organisation > 0.7 else "PLACE" if prediction.location > 0.7 else ""


def _group_adjacent_words(passage: TokenizedText, indices: list[int]) -> list[list[int]]:
    """Return [first index, last index] for each run of the words at `indices` that forms one name."""
    runs: list[list[int]] = []
    for index in indices:
        if runs and runs[-1][1] == index - 1 and _is_name_gap(passage, index):
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return runs
