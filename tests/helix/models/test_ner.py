import numpy as np

from helix.models.ner import load_tagger


def get_word_label(text, tagged, word):
    token_index = np.searchsorted(tagged.offsets[:, 0], text.rindex(word))
    return load_tagger().labels[tagged.probabilities[token_index].argmax()]


def test_text_longer_than_window_is_fully_labelled():
    text = "It rained all day. " * 200 + "Then Maria Lopez flew to Lisbon."
    [tagged, empty] = load_tagger().classify_tokens([text, ""])
    assert [get_word_label(text, tagged, word) for word in ("rained", "Maria", "Lisbon")] == ["O", "B-PER", "B-LOC"]
    assert np.allclose(tagged.probabilities.sum(axis=1), 1, atol=1e-4)
    assert len(empty.probabilities) == 0


def test_probabilities_are_independent_of_batch():
    texts = ["Jordan met the team", "Chelsea won the game", "Paris is a city"]
    for text, batch_result in zip(texts, load_tagger().classify_tokens(texts), strict=True):
        assert np.allclose(
            batch_result.probabilities, load_tagger().classify_tokens([text])[0].probabilities, atol=1e-5
        )
