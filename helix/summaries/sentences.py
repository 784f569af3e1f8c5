"""Splits Markdown into candidate sentences for a summary, and weights each by how informative it is likely to be."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

MAX_SENTENCE_CHARACTERS = 400
_MIN_WRAPPED_LINE_CHARACTERS = 60  # a line break after this many characters is probably word wrap

_LIST_MARKER_PATTERN = re.compile(r"\s{0,16}(?:[-*+•]|\d{1,3}[.)])\s+")
_HEADING_PATTERN = re.compile(r"#{1,6} .*|\*\*[^*]{1,80}\*\*:?")
_NON_PROSE_PATTERN = re.compile(r"[|>]|[-*_=]{3,}$|<[/!a-z]|!\[")
_BLOCK_PATTERN = re.compile(r"^ {0,3}(?:```|~~~|\||!\[)", re.MULTILINE)
_HEADING_PATH_PATTERN = re.compile(r"(?:[^\n]* > )?([^\n]{0,120}[^\n.!:;,])\n\n(?=\s*\S)")
_TOOL_ACTIVITY_PATTERN = re.compile(r"(?:Edited|Ran|Failed): ")
_EMPHASIS_PATTERN = re.compile(r"(?<![\w*`])\*\*(?=\S)([^*\n]{1,200})\*\*(?![\w`])")
# A placeholder contains no space or period, so no sentence ends inside one.
_SENTENCE_END_PATTERN = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|vs|St)\.)(?<!\b(?:e\.g|i\.e|Mrs)\.) (?![a-z\d])"
    r"|(?<=[!?]) |(?<=[。！？])"
)


class WeightedSentence(NamedTuple):
    """`weight` is about 1 for an ordinary sentence, and at most 0 for one that is meaningless out of context."""

    text: str
    weight: float


@cache
def get_cue_pattern(name: str) -> re.Pattern[str]:
    """Return the compiled pattern `name` from `data/cues.toml`."""
    return re.compile(_load_cues()[name].replace("\n", ""), re.IGNORECASE)


@cache
def _load_cues() -> dict[str, str]:
    return tomllib.loads((Path(__file__).parent / "data" / "cues.toml").read_text("utf-8"))


def split_sentences(line: str) -> list[str]:
    """Return the sentences of `line`, omitting pleasantries."""
    sentences = _SENTENCE_END_PATTERN.split(" ".join(line.split()))
    return [
        text for text in sentences if text and not (len(text) < 80 and get_cue_pattern("pleasantry").fullmatch(text))
    ]


def flatten_to_sentences(text: str) -> list[str]:
    """Return the whole of a short `text` as sentences that can be joined on one line."""
    lines: list[str] = []
    starts_block = False
    for line in text.splitlines():
        marker = _LIST_MARKER_PATTERN.match(line)
        line = line[marker.end() if marker else 0 :].strip()
        if not line or line.startswith("```"):
            starts_block = True
            continue
        if lines and (lines[-1][-1].isalnum() or lines[-1][-1] in ")`›"):
            is_hard_break = line[0].isupper() and len(lines[-1]) < _MIN_WRAPPED_LINE_CHARACTERS
            if starts_block or marker or is_hard_break:
                lines[-1] += ";"
        lines.append(line)
        starts_block = False
    return split_sentences(" ".join(lines))


def has_blocks(text: str) -> bool:
    """Return whether `text` contains a code block, a table or an image, which cannot be flattened to one line."""
    return bool(_BLOCK_PATTERN.search(text))


def split_section_heading(section: str) -> tuple[str | None, str]:
    """Return the last heading in the heading path that starts `section` (or None), and the section's body."""
    heading_path = _HEADING_PATH_PATTERN.match(section)
    heading, body = (heading_path[1], section[heading_path.end() :]) if heading_path else (None, section)
    return None if heading == body.strip() else heading, body


def iter_weighted_sentences(text: str) -> Iterator[WeightedSentence]:
    """Yield the sentences of `text` in order, skipping code, tables, block quotes and headings."""
    sentence_count = 0
    for line, is_list_item, section_weight in _iter_prose_blocks(text):
        for sentence in split_sentences(_EMPHASIS_PATTERN.sub(r"\1", line)):
            if help_request := get_cue_pattern("plea").search(sentence, 50):
                sentence = sentence[: help_request.start()] + "…"
            weight = compute_sentence_weight(sentence) + section_weight - 0.4 * is_list_item
            if weight > 0:
                sentence_count += 1
                weight += (0.9 if sentence_count == 1 else 0.2 if sentence_count == 2 else 0) - 0.01 * min(
                    sentence_count, 30
                )
            yield WeightedSentence(truncate_at_word(sentence.rstrip(":") + "." * sentence.endswith(":")), weight)


def find_edited_files_line(text: str) -> str | None:
    """Return the `Edited:` line that ends an imported reply, or None."""
    return next(
        (truncate_at_word(line, 160) for line in text[-4000:].splitlines()[-3:] if line.startswith("Edited: ")), None
    )


def truncate_at_word(text: str, max_characters: int = MAX_SENTENCE_CHARACTERS) -> str:
    """Return `text`, truncated at a word boundary if it exceeds `max_characters`. Never split a placeholder."""
    if len(text) <= max_characters:
        return text
    space_index = text.rfind(" ", max_characters // 2, max_characters)
    prefix = text[: max_characters if space_index < 0 else space_index]
    placeholder_start = prefix.rfind("‹")
    return (prefix[:placeholder_start] if placeholder_start > prefix.rfind("›") else prefix).rstrip(" ,;:") + "…"


def _iter_prose_blocks(text: str) -> Iterator[tuple[str, bool, float]]:
    """Yield each paragraph or list item, whether it is a list item, and the weight of its section's heading."""
    block: list[str] = []
    is_list_item = in_code = False
    section_weight = 0.0
    for line in (*map(str.strip, text.splitlines()), ""):
        is_fence = line.startswith(("```", "~~~"))
        marker = _LIST_MARKER_PATTERN.match(line)
        heading = None if in_code else _HEADING_PATTERN.fullmatch(line)
        is_prose = bool(line) and not (
            in_code or is_fence or heading or _NON_PROSE_PATTERN.match(line) or _TOOL_ACTIVITY_PATTERN.match(line)
        )
        if block and (marker or not is_prose):
            yield " ".join(block), is_list_item, section_weight
            block = []
        in_code ^= is_fence
        if heading or (is_prose and line.endswith(":") and len(line) < 24 and not marker):
            section_weight = _compute_heading_weight(line)
        elif is_prose:
            is_list_item = bool(marker) or (is_list_item and bool(block))
            block.append(line[marker.end() :] if marker else line)


def _compute_heading_weight(heading: str) -> float:
    if get_cue_pattern("key_section").search(heading):
        return 0.6
    return -1.0 if get_cue_pattern("side_section").search(heading) else 0.0


def compute_sentence_weight(sentence: str) -> float:
    """Return the weight of `sentence`, independent of its position."""
    word_count = len(sentence.split()) if sentence.isascii() else max(len(sentence.split()), len(sentence) // 8)
    is_dependent = get_cue_pattern("dependent").match(sentence)
    is_specific = "`" in sentence or "‹" in sentence or any(map(str.isdigit, sentence[:MAX_SENTENCE_CHARACTERS]))
    is_fragment = word_count < 2 or (word_count < 3 and not is_specific and sentence[1:].islower())
    if (
        is_fragment
        or get_cue_pattern("filler").match(sentence)
        or (sentence.endswith(":") and (is_dependent or word_count < 6))
    ):
        return -9
    bonus = 0.7 * bool(get_cue_pattern("finding").search(sentence)) + 0.2 * is_specific
    is_first_person = bool(get_cue_pattern("own_account").search(sentence))
    is_advice = bool(get_cue_pattern("advice").search(sentence))
    bonus += 0.3 * is_first_person - 0.7 * is_advice
    return (
        min(word_count, 12) / 12
        + bonus
        - 0.5 * bool(is_dependent)
        - 0.5 * sentence.endswith("?")
        - 0.3 * (len(sentence) > MAX_SENTENCE_CHARACTERS)
    )
