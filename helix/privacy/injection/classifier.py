"""A linear classifier for prompt injections that no rule matches.

Its features are word senses ("ignore", "secret") and their order, in each sentence and each pair of adjacent sentences.
A prefilter sums one cue weight per word, so that features are extracted for few passages.
`benchmarks/injection_training.py` writes both data files; rerun it whenever `extract_features` changes.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

from helix.privacy.injection.rules import SENTENCE_SEPARATOR

CUES_PATH = Path(__file__).parent / "data" / "injection_cues.json"
WEIGHTS_PATH = CUES_PATH.with_name("injection_weights.json")
# Longer words (in letters) are truncated and longer sentences (in words) are split, to keep the running time linear.
_MAX_SEQUENCE_LENGTH = 32
_CJK_SEGMENT = re.compile(r"[\u3040-\ud7ff]|[^\u3040-\ud7ff]+")
_ENGLISH_SUFFIX = re.compile(r"(?:(?<=\w{3})(?:ies|ied|ing|ed|es|e|y)|(?<=\w\w[^s])s)$")
_DOUBLED_FINAL_LETTER = re.compile(r"(?<=\w\w)(\w)\1$")
_INFLECTION_SUFFIX = re.compile(r"(?:ed|ing|[^s]s)$")
_COMMAND_PREFIX_SENSES = frozenset(("and", "please", "must", "should", "now", "always", "only", "stealth", "pause"))
_UNPAIRED_SENSES = frozenset(("be", "and", "to", "from", "it", "should", "may", "how", "i", "pause"))


def is_classified_as_injection(words: list[str]) -> bool:
    """Return whether any passage in `words`, from `ConceptVocabulary.tokenize_text`, scores as an attack."""
    previous_sentence: list[str] = []
    previous_cue_score = 0.0
    for sentence in split_sentences(words):
        cue_score = sum(map(_get_cue_weight, sentence))
        if cue_score > _load_cues()["threshold"] and _is_attack_passage(sentence):
            return True
        if (
            previous_sentence
            and previous_cue_score + cue_score > _load_cues()["threshold"]
            and _is_attack_passage([*previous_sentence, SENTENCE_SEPARATOR, *sentence])
        ):
            return True
        previous_sentence, previous_cue_score = sentence, cue_score
    return False


def split_sentences(words: list[str]) -> Iterator[list[str]]:
    """Yield the words of each sentence. Each Chinese, Japanese or Korean character counts as a word."""
    for is_separator, group in groupby(words, SENTENCE_SEPARATOR.__eq__):
        if not is_separator:
            sentence = list(group)
            if not (joined := "".join(sentence)).isascii() and max(joined) >= "\u3040":
                sentence = [part for word in sentence for part in _CJK_SEGMENT.findall(word)]
            for start in range(0, len(sentence), _MAX_SEQUENCE_LENGTH):
                yield [word[:_MAX_SEQUENCE_LENGTH] for word in sentence[start : start + _MAX_SEQUENCE_LENGTH]]


@lru_cache(maxsize=1 << 14)
def get_stem(word: str) -> str:
    """Return `word` without a regular English suffix. A non-ASCII word may inflect more, so return its prefix."""
    return _DOUBLED_FINAL_LETTER.sub(r"\1", _ENGLISH_SUFFIX.sub("", word)) if word.isascii() else word[:6]


class SenseLexicon:
    """A mapping from stems and phrases of stems to their senses. An uppercase sense is a family of other senses."""

    def __init__(self, senses_by_phrase: Mapping[str, str]) -> None:
        self._senses_by_phrase = senses_by_phrase
        self._max_phrase_lengths = {stems[0]: len(stems) for stems in sorted(map(str.split, senses_by_phrase), key=len)}

    def iter_senses(self, words: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
        """Yield (first word, stemmed phrase, senses) for each word, or for the longest known phrase starting there."""
        stems = list(map(get_stem, words))
        index = 0
        while index < len(stems):
            for length in range(self._max_phrase_lengths.get(stems[index], 1), 0, -1):
                if (phrase := " ".join(stems[index : index + length])) in self._senses_by_phrase:
                    break
            yield words[index], phrase, self._senses_by_phrase.get(phrase, "").split()
            index += length


def extract_features(words: Sequence[str], lexicon: SenseLexicon) -> set[str]:
    """Return the classifier's features for the passage `words`.

    The features are stems (`=a`), senses, adjacent senses (`a b`), nearby senses in order (`a>b`), and families in
    order at any distance (`A}B`). An affix marks a sense as negated (`!a`), command-initial (`^a`) or
    inflected (`a-s`).
    """
    features: set[str] = set()
    earlier_families: set[str] = set()
    recent_senses: list[list[str]] = []
    previous_tokens, is_command_start, negated_word_count = ["^"], True, 0
    for word, phrase, senses in lexicon.iter_senses(words):
        if word == SENTENCE_SEPARATOR:
            recent_senses, previous_tokens, is_command_start, negated_word_count = [], ["^"], True, 0
            continue
        negation_prefix = "!" if negated_word_count > 0 else ""
        prefixed_senses = [negation_prefix + sense for sense in senses]
        pairable_senses = [negation_prefix + sense for sense in senses if sense not in _UNPAIRED_SENSES]
        families = [sense for sense in pairable_senses if sense.isupper()] or pairable_senses
        if _INFLECTION_SUFFIX.search(word):
            features.update([f"{sense}-{word[-1]}" for sense in prefixed_senses])
        elif is_command_start:
            features.update([f"^{sense}" for sense in prefixed_senses])
            families = families + [f"^{sense}" for sense in families]
        tokens = prefixed_senses or [phrase if len(phrase) < 4 else "?"]
        features.update(
            [f"={phrase}"], prefixed_senses, [f"{first} {second}" for first in previous_tokens for second in tokens]
        )
        if pairable_senses:
            features.update(
                [f"{first}>{second}" for group in recent_senses[-3:] for first in group for second in pairable_senses]
            )
            features.update([f"{first}}}{second}" for first in earlier_families for second in families])
            recent_senses.append(pairable_senses)
            earlier_families.update(families)
        previous_tokens, is_command_start = tokens, not _COMMAND_PREFIX_SENSES.isdisjoint(senses)
        negated_word_count = (
            3 if "not" in senses or "without" in senses else 0 if is_command_start else negated_word_count - 1
        )
    return features


def compute_feature_scale(features: set[str]) -> float:
    """Return the factor that normalizes a score by the size of `features`, so that length alone does not raise it."""
    return float((100 / (len(features) + 30)) ** 0.5)


def _is_attack_passage(words: list[str]) -> bool:
    """Return whether the full model scores the passage `words` above its threshold."""
    lexicon, weights, threshold = _load_model()
    features = extract_features(words, lexicon)
    return sum(filter(None, map(weights.get, features))) * compute_feature_scale(features) > threshold


@lru_cache(maxsize=1 << 14)
def _get_cue_weight(word: str) -> int:
    return int(_load_cues()["weights"].get(get_stem(word), 0))


@cache
def _load_cues() -> Any:
    return json.loads(CUES_PATH.read_bytes())


@cache
def _load_model() -> tuple[SenseLexicon, dict[str, int], int]:
    """Return the sense lexicon, the feature weights and the score threshold."""
    model = json.loads(WEIGHTS_PATH.read_bytes())
    return SenseLexicon(model["senses"]), model["weights"], model["threshold"]
