"""The named-entity model: label probabilities for every token of texts of any length."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from helix.models.hub import NER
from helix.models.runtime import FloatArray, OnnxNetwork

_WINDOW_TOKENS = 192
_MARGIN_TOKENS = 16  # context on each side of the tokens that a window labels


class TaggedText(NamedTuple):
    """A text's tokens: character `offsets` of shape (tokens, 2), `word_indices`, and `probabilities` by label."""

    offsets: NDArray[np.int64]
    word_indices: NDArray[np.int64]
    probabilities: FloatArray


class NerTagger:
    """A token classifier, loaded on first use."""

    def __init__(self) -> None:
        self.network = OnnxNetwork(NER)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The label of each column of probabilities: "O", "B-PER", "I-PER", "B-ORG" and so on."""
        labels_by_id = self.network.read_config()["id2label"]
        return tuple(labels_by_id[str(column)] for column in range(len(labels_by_id)))

    def classify_tokens(self, texts: Sequence[str]) -> list[TaggedText]:
        """Classify every token of `texts`. One call with many texts is much faster than one call per text."""
        tagged_texts, windows, destinations = [], [], []
        for text in texts:
            encoding = self.network.tokenize_text(text)
            ids = encoding.ids
            probabilities = np.empty((len(ids), len(self.labels)), np.float32)
            offsets = np.array(encoding.offsets, np.int64).reshape(-1, 2)
            tagged_texts.append(TaggedText(offsets, np.array(encoding.word_ids, np.int64), probabilities))
            for start, end in _split_token_ranges(len(ids)):
                window_start = max(0, start - _MARGIN_TOKENS)
                windows.append(ids[window_start : end + _MARGIN_TOKENS])
                destinations.append((probabilities[start:end], start - window_start))
        for (destination, margin), output in zip(
            destinations, self.network.run_inference(windows, _compute_softmax), strict=True
        ):
            destination[:] = output[margin : margin + len(destination)]
        return tagged_texts


def _split_token_ranges(token_count: int) -> Iterator[tuple[int, int]]:
    """Yield near-equal (start, end) ranges that cover `token_count` tokens and fit in a window with their margins."""
    range_count = -(
        -token_count // (_WINDOW_TOKENS if token_count <= _WINDOW_TOKENS else _WINDOW_TOKENS - 2 * _MARGIN_TOKENS)
    )
    for index in range(range_count):
        yield token_count * index // range_count, token_count * (index + 1) // range_count


def _compute_softmax(logits: FloatArray) -> FloatArray:
    """Return the softmax of each row of `logits`, omitting the rows of the start and separator tokens."""
    probabilities: FloatArray = np.exp(logits[1:-1] - logits[1:-1].max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


@cache
def load_tagger() -> NerTagger:
    """Return the process-wide tagger."""
    return NerTagger()
