"""Detects rules and corrections in the user's turns."""

import re
import tomllib
from functools import cache
from pathlib import Path

_TURN_PREFIX_CHARACTERS = 300  # an objection precedes any pasted log
_MAX_SCAN_CHARACTERS = 2000
_SENTENCE_END_PATTERN = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_MIN_CORRECTION_WORD_COUNT = 5


def is_objection(turn: str) -> bool:
    """Return whether `turn` rejects or corrects the preceding turn."""
    prefix = _normalize_text(turn[:_TURN_PREFIX_CHARACTERS])
    return bool(_load_cue_pattern("objecting").match(prefix) or _load_cue_pattern("objecting_within").search(prefix))


def extract_rule_text(turn: str) -> str:
    """Return the part of `turn` that applies to other conversations: its rules, or all of a short correction."""
    sentences = _SENTENCE_END_PATTERN.split(turn[:_MAX_SCAN_CHARACTERS])
    if len(turn) > _MAX_SCAN_CHARACTERS:
        sentences.pop()  # it may be truncated
    is_self_contained = (
        len(turn) <= _TURN_PREFIX_CHARACTERS
        and len(turn.split()) >= _MIN_CORRECTION_WORD_COUNT
        and not turn.rstrip().endswith("?")
    )
    if is_self_contained and _load_cue_pattern("objecting").match(_normalize_text(turn)):
        return turn
    rules = [
        sentence
        for sentence in sentences
        if not sentence.endswith(("?", "？")) and _load_cue_pattern("ruling").search(_normalize_text(sentence))
    ]
    return turn if rules and len(turn) <= _TURN_PREFIX_CHARACTERS else " … ".join(rules)


def _normalize_text(text: str) -> str:
    return text.lower().replace("’", "'").lstrip(" \t\n-*>")


@cache
def _load_cue_pattern(name: str) -> re.Pattern[str]:
    cues = tomllib.loads((Path(__file__).parent / "data" / "cues.toml").read_text(encoding="utf-8"))
    return re.compile("|".join(cues[name]))
