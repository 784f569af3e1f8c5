"""NER inference on a small window around each candidate name. Each distinct window is classified only once."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from helix.privacy.detectors.names.lexicon import is_common_word
from helix.privacy.detectors.names.tokens import LetterCase, TokenizedText, WordCategory
from helix.privacy.detectors.normalized_text import MASK_CHARACTER

_CONTEXT_WORD_COUNT = 4
_MAX_WINDOW_WORD_COUNT = 40
_MAX_WORD_CHARACTERS = 24
_NON_PUNCTUATION = re.compile(r"""[^.,:;!?'"()&/-]""")


class Prediction(NamedTuple):
    """The model's entity probabilities for one word."""

    person: float
    organisation: float
    location: float


class NamePredictor:
    """Runs the NER model and caches its predictions for the duration of one search."""

    def __init__(self) -> None:
        self._predictions_by_window: dict[tuple[str, ...], list[Prediction]] = {}

    def predict_words(self, requests: Sequence[tuple[TokenizedText, list[int]]]) -> list[dict[int, Prediction]]:
        """For each (passage, word indices) request, return predictions by index for those words and their context."""
        windows_by_passage = [list(_iter_windows(passage, indices)) for passage, indices in requests]
        self._predict_windows(
            {window for passage_windows in windows_by_passage for _, window in passage_windows}
            - self._predictions_by_window.keys()
        )
        return [
            {
                first_index + offset: prediction
                for first_index, window in passage_windows
                for offset, prediction in enumerate(self._predictions_by_window[window])
            }
            for passage_windows in windows_by_passage
        ]

    def _predict_windows(self, uncached_windows: Iterable[tuple[str, ...]]) -> None:
        """Run the model on `uncached_windows` and cache the predictions. If there are none, do not load the model."""
        windows = list(uncached_windows)
        if not windows:
            return
        import numpy as np

        from helix.models.ner import load_tagger

        tagger = load_tagger()
        label_kind_matrix = np.array(
            [[label.endswith(kind) for kind in ("PER", "ORG", "LOC")] for label in tagger.labels]
        )
        for window, tagged in zip(
            windows, tagger.classify_tokens(["".join(window) for window in windows]), strict=True
        ):
            # A window alternates between gaps and words. A word takes the label of its first token.
            word_offsets = np.cumsum([len(part) for part in window])[:-1:2]
            token_indices = np.searchsorted(tagged.offsets[:, 0], word_offsets).clip(max=len(tagged.offsets) - 1)
            self._predictions_by_window[window] = [
                Prediction(*row) for row in (tagged.probabilities[token_indices] @ label_kind_matrix).tolist()
            ]


def _iter_windows(passage: TokenizedText, indices: list[int]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yield non-overlapping, single-line windows that cover the words at `indices`.

    Each item is the index of the window's first word and a tuple of alternating gaps and words.
    """
    candidate_indices = set(indices)
    ranges: list[list[int]] = []
    for index in indices:
        first_index = last_index = index
        while first_index > max(0, index - _CONTEXT_WORD_COUNT) and "\n" not in passage.gaps[first_index]:
            first_index -= 1
        while (
            last_index < min(len(passage.words) - 1, index + _CONTEXT_WORD_COUNT)
            and "\n" not in passage.gaps[last_index + 1]
        ):
            last_index += 1
        if not ranges or first_index > ranges[-1][1]:
            ranges.append([first_index, last_index])
        elif last_index - ranges[-1][0] < _MAX_WINDOW_WORD_COUNT:
            ranges[-1][1] = last_index
        else:
            ranges[-1][1] = min(ranges[-1][1], index - 1)
            ranges.append([ranges[-1][1] + 1, last_index])
    for first_index, last_index in ranges:
        window = [""]
        for index in range(first_index, last_index + 1):
            window += _format_model_word(passage, index, candidate_indices), _format_model_gap(passage.gaps[index + 1])
        yield first_index, tuple(window)


def _format_model_word(passage: TokenizedText, index: int, candidate_indices: set[int]) -> str:
    """Return the word at `index` as model input. Candidates are capitalised, since the model relies on case."""
    text, word = passage.tokens[index], passage.words[index]
    if word.key == MASK_CHARACTER or len(text) > _MAX_WORD_CHARACTERS:
        return "someone" if word.key == MASK_CHARACTER else "it"
    if index in candidate_indices or (
        word.category is WordCategory.COMMON_OR_FIRST_NAME
        and index + 1 in candidate_indices
        and passage.gaps[index + 1] == " "
    ):
        return text if word.case is LetterCase.TITLE else text.capitalize()
    return text.lower() if word.case is LetterCase.UPPER and is_common_word(word.key) else text


def _format_model_gap(gap: str) -> str:
    """Reduce `gap` to at most one punctuation mark and a space."""
    return _NON_PUNCTUATION.sub("", gap.partition("\n")[0][:8])[:1] + " "
