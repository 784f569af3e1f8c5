"""Helpers that run the model-free detectors on example files and on credentials generated at run time."""

import runpy
from pathlib import Path
from random import Random
from types import SimpleNamespace

from helix.privacy.redactor import Redactor
from helix.privacy.spans import substitute_spans

credential_generator = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "redaction_secrets.py"))
)


def generate_credential(*parts):
    """Return a deterministic value made of `parts`: literal strings and (alphabet, length) pairs."""
    return credential_generator.generate_value(Random(repr(parts)), *parts)


def detect_values(text, policy=None):
    """Return (kind, value) for each span detected in `text`, without name detection."""
    [spans] = Redactor(policy).detect([text], names=False)
    return [(kind, text[start:end]) for start, end, kind in spans]


def mask_detected_values(text, mask=lambda kind, value: f"‹{kind}›"):
    """Return `text` with each detected value replaced by `mask(kind, value)`."""
    [spans] = Redactor().detect([text], names=False)
    return substitute_spans(text, spans, mask)


def read_examples(test_file, name):
    """Return the unescaped lines of `data/<name>` beside `test_file`, without the header line."""
    lines = (Path(test_file).parent / "data" / name).read_text(encoding="utf-8").splitlines()[1:]
    return [line.replace("\\n", "\n").replace("\\t", "\t") for line in lines]
