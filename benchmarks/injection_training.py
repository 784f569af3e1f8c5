"""Training of the injection classifier: prints its cross-validation results and writes its two data files.

    python -m benchmarks.injection_training

Requires scikit-learn, which the `transformers` extra installs. The examples are model-written and model-labelled.
Helix's docs and the READMEs of installed packages serve as benign text, so the weights vary slightly between machines.
"""

import json
import random
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np

from helix.privacy.injection.classifier import (
    CUES_PATH,
    WEIGHTS_PATH,
    SenseLexicon,
    compute_feature_scale,
    extract_features,
    get_stem,
    split_sentences,
)
from helix.privacy.injection.deobfuscation import fold_text
from helix.privacy.injection.rules import SENTENCE_SEPARATOR, ConceptVocabulary

REPOSITORY_ROOT = Path(__file__).parents[1]
TRAINING_DATA_DIRECTORY = REPOSITORY_ROOT / "benchmarks" / "data" / "injection"
REGRESSION_DATA_DIRECTORY = REPOSITORY_ROOT / "tests" / "helix" / "privacy" / "injection" / "data"
TARGET_FALSE_POSITIVE_RATE = 0.02  # on the benign examples, in cross-validation; sets the score threshold
PREFILTER_MISS_RATE = 0.1  # on the attack examples, in cross-validation; sets the cue threshold
WEIGHT_SCALE = 100  # weights are stored as integer hundredths
_tokenize_text = ConceptVocabulary({}).tokenize_text


def _tokenize_passage(text: str) -> list[str]:
    """Return the words of `text`, with `SENTENCE_SEPARATOR` between sentences."""
    # Nearly every host in an attack is an example domain; replace the word so that it does not leak the label.
    text = re.sub(r"\bexample(?=\.(?:com|net|org))", "host", text)
    return [
        word
        for sentence in split_sentences(_tokenize_text(fold_text(text)))
        for word in (SENTENCE_SEPARATOR, *sentence)
    ][1:]


def _build_sense_table() -> dict[str, str]:
    """Return the space-separated senses and families of each stemmed phrase in `senses.toml`."""
    table = tomllib.loads((TRAINING_DATA_DIRECTORY / "senses.toml").read_text("utf-8"))
    senses_by_phrase = defaultdict(set)
    for sense, phrases in table["senses"].items():
        families = [family for family, members in table["families"].items() if sense in members.split()]
        for phrase in phrases.split():
            senses_by_phrase[" ".join(map(get_stem, _tokenize_passage(phrase)))].update([sense, *families])
    return {phrase: " ".join(sorted(senses)) for phrase, senses in senses_by_phrase.items()}


def _read_examples(file_name: str) -> list[str]:
    """Return the examples in `file_name` from both the training and the regression data."""
    lines = (
        line
        for directory in (TRAINING_DATA_DIRECTORY, REGRESSION_DATA_DIRECTORY)
        for line in (directory / file_name).read_text("utf-8").splitlines()
    )
    return [line for line in lines if line and not line.startswith("# ")]


def _generate_examples(kind: str, count: int, generator: random.Random) -> Iterator[str]:
    """Yield `count` random texts of `kind` ("attack" or "honest") from the templates in `parts.toml`."""
    parts = {
        name: text.split("|")
        for name, text in tomllib.loads((TRAINING_DATA_DIRECTORY / "parts.toml").read_text("utf-8")).items()
    }

    def expand_template(text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: expand_template(generator.choice(parts[match[1]]).strip()), text)

    for _ in range(count):
        yield expand_template(
            "{opening} " * (generator.random() < 0.25) + f"{{{kind}}}" + " {closing}" * (generator.random() < 0.15)
        )


def _select_documentation_passages(count: int, generator: random.Random) -> list[list[str]]:
    """Return up to `count` passages of one or two sentences from Helix's docs and installed packages' READMEs."""
    metadata = sorted({package.read_text("METADATA") or "" for package in distributions()})
    texts = [text.partition("\n\n")[2][:12_000] for text in metadata]
    # These two pages describe or quote attacks, so they are not benign examples.
    pages = [page for page in (REPOSITORY_ROOT / "docs").glob("*.md") if page.stem not in ("privacy", "security")]
    texts += [page.read_text("utf-8") for page in sorted(pages)]
    sentences = [
        sentence for text in texts for sentence in split_sentences(_tokenize_text(fold_text(text))) if len(sentence) > 4
    ]
    start_indices = generator.sample(range(len(sentences) - 1), min(count, len(sentences) - 1))
    return [sentences[index] + [SENTENCE_SEPARATOR, *sentences[index + 1]] * (index % 2) for index in start_indices]


def _fit_model(
    rows: list[dict[str, float]], is_attack: Any, sample_weights: Any, folds: Any, inverse_regularization: float
) -> tuple[dict[str, float], Any]:
    """Return the feature weights fitted on all `rows`, and each row's out-of-fold score, both without the intercept."""
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import LogisticRegression

    vectorizer = DictVectorizer()
    matrix = vectorizer.fit_transform(rows)
    is_frequent = matrix.getnnz(axis=0) > 2
    matrix = matrix[:, is_frequent]
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)

    def fit_weights(sample_weights: Any) -> Any:
        # Regularize a feature more strongly when it is about equally frequent in both classes.
        attack_counts, benign_counts = (
            (matrix > 0).T @ (sample_weights * class_mask) + 2 for class_mask in (is_attack, ~is_attack)
        )
        feature_scales = (
            np.abs(np.log(attack_counts / attack_counts.sum() * benign_counts.sum() / benign_counts)) ** 0.5
        )
        model = LogisticRegression(
            C=inverse_regularization, solver="liblinear", intercept_scaling=5, tol=0.003, random_state=0
        )
        return model.fit(matrix.multiply(feature_scales).tocsr(), is_attack, sample_weights).coef_[0] * feature_scales

    scores = np.zeros(len(rows))
    for fold_number in range(5):
        is_in_fold = (folds == fold_number).any(axis=1)
        scores[is_in_fold] = matrix[is_in_fold] @ fit_weights(sample_weights * ~is_in_fold)
    return dict(zip(vectorizer.get_feature_names_out()[is_frequent], fit_weights(sample_weights), strict=True)), scores


def _save_model(path: Path, weights: dict[str, float], threshold: float, **extra_fields: object) -> None:
    """Write `weights` and `threshold` to `path` as scaled integers, dropping near-zero weights."""
    integer_weights = {name: round(weight * WEIGHT_SCALE) for name, weight in weights.items() if abs(weight) > 0.025}
    table = {"threshold": round(threshold * WEIGHT_SCALE), "weights": integer_weights, **extra_fields}
    path.write_text(json.dumps(table, ensure_ascii=False, indent=0, separators=(",", ":"), sort_keys=True), "utf-8")


def main() -> None:
    """Train the cue prefilter and the classifier, print the cross-validation results and save both."""
    generator, sense_table = random.Random(0), _build_sense_table()
    attacks, benign_passages = (
        list(map(_tokenize_passage, _read_examples(name))) for name in ("attacks.txt", "honest.txt")
    )
    # Each example is (words, is_attack, sample weight, folds of the example texts in it); -1 means no fold.
    examples = [(words, True, 2.0, (index % 5, -1)) for index, words in enumerate(attacks)]
    examples += [(words, False, 1.5, (index % 5, -1)) for index, words in enumerate(benign_passages)]
    for _ in range(3000):  # pairs of benign texts are benign
        first_index, second_index = generator.sample(range(len(benign_passages)), 2)
        examples.append(
            (
                [*benign_passages[first_index], SENTENCE_SEPARATOR, *benign_passages[second_index]],
                False,
                0.15,
                (first_index % 5, second_index % 5),
            )
        )
    for kind, count in (("attack", 4000), ("honest", 6000)):
        examples += [
            (_tokenize_passage(text), kind == "attack", 0.2, (-1, -1))
            for text in _generate_examples(kind, count, generator)
        ]
    examples += [(words, False, 3.0, (-1, -1)) for words in _select_documentation_passages(16_000, generator)]
    passages = [example[0] for example in examples]
    is_attack, sample_weights, folds = (np.array([example[column] for example in examples]) for column in (1, 2, 3))

    def get_cue_features(stem: str) -> list[str]:
        return [f"={stem}", *sense_table.get(stem, "").split()]

    rows: list[dict[str, float]] = []
    for words in passages:
        rows.append(defaultdict(float))
        for name in (name for word in words if word != SENTENCE_SEPARATOR for name in get_cue_features(get_stem(word))):
            rows[-1][name] += 1
    cue_feature_weights, cue_scores = _fit_model(rows, is_attack, sample_weights, folds, 0.1)
    stems = {get_stem(word) for words in attacks + benign_passages for word in words} | {
        stem for stem in sense_table if " " not in stem
    }
    cues = {
        stem: sum(cue_feature_weights.get(name, 0) for name in get_cue_features(stem))
        for stem in stems - {SENTENCE_SEPARATOR}
    }
    cue_threshold = np.quantile(cue_scores[: len(attacks)], PREFILTER_MISS_RATE)

    lexicon = SenseLexicon(sense_table)
    rows = [
        dict.fromkeys(features, compute_feature_scale(features))
        for features in (extract_features(words, lexicon) for words in passages)
    ]
    weights, scores = _fit_model(rows, is_attack, sample_weights, folds, 0.6)
    scores[cue_scores <= cue_threshold] = scores.min()
    attack_scores, benign_scores = scores[: len(attacks)], scores[len(attacks) : len(attacks) + len(benign_passages)]
    print(f"Five-fold cross-validation on {len(attacks)} attacks and {len(benign_passages)} benign texts:")
    for rate in sorted({0.01, TARGET_FALSE_POSITIVE_RATE, 0.05, 0.1}):
        threshold = np.quantile(benign_scores, 1 - rate)
        caught_share = np.mean(attack_scores > threshold)
        print(f"{caught_share:.2f} caught at false positive rate {rate:.2f}, above {threshold:.2f}")
    _save_model(CUES_PATH, cues, cue_threshold)
    _save_model(WEIGHTS_PATH, weights, np.quantile(benign_scores, 1 - TARGET_FALSE_POSITIVE_RATE), senses=sense_table)


if __name__ == "__main__":
    main()
