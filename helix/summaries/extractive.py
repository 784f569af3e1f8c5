"""The default summariser. It selects sentences from the sources deterministically, without a model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from helix.domain.types import DOCUMENT_THREAD_PREFIX
from helix.events.placeholders import split_normalized_words
from helix.projections.entities import iter_text_entities
from helix.projections.graph import is_summary
from helix.projections.memories import MemoryRow
from helix.projections.tokenizer import load_word_list
from helix.summaries.sentences import (
    WeightedSentence,
    compute_sentence_weight,
    find_edited_files_line,
    flatten_to_sentences,
    get_cue_pattern,
    has_blocks,
    iter_weighted_sentences,
    split_section_heading,
    split_sentences,
    truncate_at_word,
)
from helix.summaries.topics import Topic, build_title

CATEGORY_DECISION, CATEGORY_RULE, CATEGORY_OTHER = range(3)

_SHORT_MEMORY_CHARACTERS = 800  # a memory up to this length is included whole
_SHORT_MESSAGE_CHARACTERS = 200  # the same limit for a message in a topic summary
_MAX_SCAN_CHARACTERS = 16_000  # only the start and the end of a longer text are scanned
_MIN_LINE_COUNT = 10
# The budgets apply only after `_MIN_LINE_COUNT` lines.
_BUDGET_CHARACTERS = 6000
_TOPIC_BUDGET_CHARACTERS = 1800
_MAX_CANDIDATE_COUNT = 300
_CATEGORY_BY_MEMORY_TYPE = {"decision": CATEGORY_DECISION, "convention": CATEGORY_RULE, "preference": CATEGORY_RULE}


class SummaryText(NamedTuple):
    """A summary's text, and the id of the source memory of each line."""

    text: str
    cites: tuple[bytes, ...]

    @classmethod
    def from_lines(cls, cited_lines: Sequence[tuple[str, bytes]]) -> SummaryText:
        """Create a summary from pairs of a line and its source memory's id."""
        return cls("\n".join(line for line, _ in cited_lines), tuple(memory_id for _, memory_id in cited_lines))


@dataclass
class _SummaryLine:
    row: MemoryRow
    sentences: list[str]
    category: int
    weight: float
    is_whole: bool = False
    speaker: str | None = None
    heading: str | None = None
    terms: frozenset[str] = field(default_factory=frozenset)


def build_extractive_summary(
    rows: Sequence[MemoryRow], topic: Topic | None = None, *, include_title: bool = True
) -> SummaryText:
    """Summarise `rows`: decisions, then rules, then the remainder, each newest first. A request precedes its reply."""
    rows = sorted(rows, key=lambda row: (row.at, row.written_at, row.id), reverse=True)
    lines = _deduplicate_sentences([line for row in rows for line in _extract_lines(row, topic)])
    if not lines:
        fallback_text = truncate_at_word(" ".join(rows[0].content.text[:_MAX_SCAN_CHARACTERS].split()))
        lines = [_SummaryLine(rows[0], [fallback_text], CATEGORY_OTHER, 0)]
    lines = _select_lines(lines, _TOPIC_BUDGET_CHARACTERS if topic else _BUDGET_CHARACTERS)
    sort_keys = _build_exchange_sort_keys(rows)
    lines.sort(key=lambda line: (line.category, sort_keys[line.row.id] if line.category == CATEGORY_OTHER else (0, 0)))
    cited_lines = [(f"- {_format_line_prefix(line)}{' '.join(line.sentences)}", line.row.id) for line in lines]
    if topic and include_title and (title := build_title(topic, rows)):
        cited_lines.insert(0, title)
    return SummaryText.from_lines(cited_lines)


def _format_line_prefix(line: _SummaryLine) -> str:
    label = line.speaker or line.heading
    return f"{label}{':' * (label[-1] != '?')} " if label else ""


def _is_document_section(row: MemoryRow) -> bool:
    return (row.content.thread or "").startswith(DOCUMENT_THREAD_PREFIX) and row.content.speaker is None


def has_multiple_statements(rows: Sequence[MemoryRow], topic: Topic) -> bool:
    """Return whether `rows` yield more than one line on `topic`. A mention inside code yields none."""
    return len(list(islice((line for row in rows for line in _extract_lines(row, topic)), 2))) > 1


def classify_statement(row: MemoryRow, text: str) -> int:
    """Return `CATEGORY_DECISION`, `CATEGORY_RULE` or `CATEGORY_OTHER` for `text`, an excerpt of `row`."""
    is_person = row.content.speaker != "assistant"
    if (
        row.content.type == "decision"
        or get_cue_pattern("decision").search(text)
        or (is_person and get_cue_pattern("choice").search(text))
    ):
        return CATEGORY_OTHER if text.endswith("?") else CATEGORY_DECISION
    if is_person and get_cue_pattern("rule").search(text):
        return CATEGORY_RULE
    return _CATEGORY_BY_MEMORY_TYPE.get(row.content.type, CATEGORY_OTHER)


def _extract_lines(row: MemoryRow, topic: Topic | None) -> Iterator[_SummaryLine]:
    """Yield the candidate lines of `row`: all of a summary or a short text, or else its key sentences."""
    content = row.content
    speaker = content.speaker and " ".join(content.speaker.split())
    if is_summary(row) and content.cites:
        for item in (line[2:] for line in content.text.split("\n") if line.startswith("- ")):
            yield _SummaryLine(row, split_sentences(item), classify_statement(row, item), 2, is_whole=True)
        return
    is_message = topic is not None and (content.type == "episode" or speaker is not None)
    heading, text = split_section_heading(content.text) if _is_document_section(row) else (None, content.text)
    if (
        len(text) <= _SHORT_MEMORY_CHARACTERS
        and not is_message
        and not (topic and heading and _is_reference_section(row))
    ):
        sentences = flatten_to_sentences(text)
        category = classify_statement(row, " ".join(sentences))
        yield _SummaryLine(row, sentences, category, 3, is_whole=True, speaker=speaker, heading=heading)
        return
    if len(text) <= _SHORT_MESSAGE_CHARACTERS and is_message:
        # A user's question gives the reply its context. Other speakers' questions carry no information.
        sentences = [
            sentence
            for sentence in flatten_to_sentences(content.text)
            if compute_sentence_weight(sentence) > 0 and (speaker == "user" or sentence[-1] != "?")
        ]
        if sentences:
            weight = max(map(compute_sentence_weight, sentences)) + 0.9
            yield _SummaryLine(row, sentences, classify_statement(row, " ".join(sentences)), weight, speaker=speaker)
        return
    candidates = [
        sentence for sentence in iter_weighted_sentences(_truncate_source_text(text, topic)) if sentence.weight > 0
    ]
    if (
        topic
        and topic.is_entity
        and topic.key != content.speaker
        and not (heading and _has_topic_mention(heading, topic))
    ):
        candidates = [sentence for sentence in candidates if _has_topic_mention(sentence.text, topic)]
    if content.type not in _CATEGORY_BY_MEMORY_TYPE:
        directives = [sentence for sentence in candidates if classify_statement(row, sentence.text) != CATEGORY_OTHER][
            :3
        ]
        for directive in directives:
            category = classify_statement(row, directive.text)
            yield _SummaryLine(row, [directive.text], category, directive.weight, speaker=speaker, heading=heading)
        candidates = [sentence for sentence in candidates if sentence not in directives]
    if key_sentences := _select_key_sentences(candidates, 1 if speaker == "user" else 2 if is_message else 3):
        sentences = [_add_final_period(sentence.text) for sentence in key_sentences]
        if not (topic and topic.is_entity) and (edited_files_line := find_edited_files_line(content.text)):
            sentences.append(edited_files_line)
        category = _CATEGORY_BY_MEMORY_TYPE.get(content.type, CATEGORY_OTHER)
        weight = max(sentence.weight for sentence in key_sentences)
        yield _SummaryLine(row, sentences, category, weight, speaker=speaker, heading=heading)


def _is_reference_section(row: MemoryRow) -> bool:
    """Return whether `row` is reference material: it has code or a table, and is not a rule or a decision.

    In an instruction file, the commands are the essential content.
    """
    return row.content.type not in _CATEGORY_BY_MEMORY_TYPE and has_blocks(row.content.text)


def _truncate_source_text(text: str, topic: Topic | None) -> str:
    """Reduce a long `text` to the paragraphs that mention an entity `topic`, and then to its start and end."""
    if len(text) > _MAX_SCAN_CHARACTERS and topic and topic.is_entity:
        entity_key = topic.key.lower()
        text = "\n\n".join(paragraph for paragraph in text.split("\n\n") if entity_key in paragraph.lower())
    if len(text) <= _MAX_SCAN_CHARACTERS:
        return text
    head = truncate_at_word(text, _MAX_SCAN_CHARACTERS * 3 // 4)
    tail = text[-_MAX_SCAN_CHARACTERS // 4 :].partition("\n\n")[2]
    return f"{head}\n\n{tail}" if "```" not in head + tail else head


def _has_topic_mention(text: str, topic: Topic) -> bool:
    if topic.key.startswith("‹") or topic.kind in ("technology", "file"):
        return any(entity[:2] == topic for entity in iter_text_entities(text))
    return f" {' '.join(split_normalized_words(topic.key))} " in f" {' '.join(split_normalized_words(text))} "


def _select_key_sentences(sentences: list[WeightedSentence], max_count: int) -> list[WeightedSentence]:
    """Return up to `max_count` sentences in source order: the best, and the next best that weigh 1 or more and fit."""
    ranked_indexes = sorted(range(len(sentences)), key=lambda index: -sentences[index].weight)[:max_count]
    selected_indexes: list[int] = []
    length = 0
    for index in ranked_indexes:
        length += len(sentences[index].text)
        if not selected_indexes or (length <= 120 * max_count + 60 and sentences[index].weight >= 1):
            selected_indexes.append(index)
    return [sentences[index] for index in sorted(selected_indexes)]


def _add_final_period(sentence: str) -> str:
    return sentence + "." * (sentence[-1].isalnum() or sentence[-1] in ")`›")


def _deduplicate_sentences(lines: list[_SummaryLine]) -> list[_SummaryLine]:
    """Retain only the newest occurrence of each sentence. A context-dependent one stays with its predecessor."""
    seen_keys: set[tuple[str | None, str]] = set()
    for line in lines:
        keys = [(line.speaker or line.heading, sentence.casefold().rstrip(".!")) for sentence in line.sentences]
        pairs = list(zip(line.sentences, keys, strict=True))
        if any(key not in seen_keys and get_cue_pattern("dependent").match(sentence) for sentence, key in pairs[1:]):
            seen_keys.update(keys)
            continue
        line.sentences = []
        for sentence, key in pairs:
            if key not in seen_keys or (line.sentences and _is_context_dependent(sentence)):
                line.sentences.append(sentence)
            seen_keys.add(key)
    return [line for line in lines if line.sentences]


def _is_context_dependent(sentence: str) -> bool:
    return bool(get_cue_pattern("dependent").match(sentence)) or sentence.count(" ") < 3


def _select_lines(lines: list[_SummaryLine], budget: int) -> list[_SummaryLine]:
    """Return the highest-scoring of `lines` for `budget` characters. Input and output are newest first."""
    stop_words = load_word_list("stop_words")
    for line in lines:
        line.terms = frozenset(split_normalized_words(" ".join([line.heading or "", *line.sentences]))) - stop_words
    total_length = sum(len(sentence) + 1 for line in lines for sentence in line.sentences)
    is_over_budget = len(lines) > _MIN_LINE_COUNT and total_length > budget
    line_counts_by_term = Counter(term for line in lines for term in line.terms)

    def score_line(index: int) -> float:
        line = lines[index]
        # A term in several lines indicates the subject; a term in over half of them is only common vocabulary.
        subject_term_count = sum(1 < line_counts_by_term[term] <= max(2, len(lines) // 2) for term in line.terms)
        priority = (2.5, 2.0, 0.0)[line.category] + 2 * line.row.pinned + 0.4 * (line.speaker == "user")
        return line.weight + priority + min(subject_term_count, 8) / 10 - 0.8 * index / len(lines)

    selected: dict[int, _SummaryLine] = {}
    selected_length = 0
    ranked_indexes = sorted(range(len(lines)), key=lambda index: -score_line(index))
    for index in ranked_indexes[: _MAX_CANDIDATE_COUNT if is_over_budget else None]:
        line = lines[index]
        if is_over_budget and selected_length > budget and len(selected) >= _MIN_LINE_COUNT:
            break
        if is_over_budget or not line.is_whole:
            duplicate_index = next((i for i in selected if _is_near_duplicate(line, selected[i])), None)
            if duplicate_index is not None:
                if duplicate_index < index:  # the newer of two near-duplicates is retained
                    continue
                selected_length -= sum(map(len, selected.pop(duplicate_index).sentences))
        selected[index] = line
        selected_length += sum(map(len, line.sentences))
    return [selected[index] for index in sorted(selected)]


def _is_near_duplicate(line: _SummaryLine, other_line: _SummaryLine) -> bool:
    shared_count = len(line.terms & other_line.terms)
    return (
        line.speaker == other_line.speaker
        and shared_count > 2
        and shared_count >= 0.8 * len(line.terms | other_line.terms)
    )


def _build_exchange_sort_keys(rows: Sequence[MemoryRow]) -> dict[bytes, tuple[int, int]]:
    """Return sort keys by memory id that put a reply after its request, and a document's sections in order.

    `rows` must be newest first.
    """
    sort_keys: dict[bytes, tuple[int, int]] = {}
    exchange_starts: dict[str | None, int] = {}
    for index, row in reversed(list(enumerate(rows))):
        thread = row.content.thread
        if (
            thread is None
            or thread not in exchange_starts
            or not (row.content.speaker == "assistant" or _is_document_section(row))
        ):
            exchange_starts[thread] = index
        sort_keys[row.id] = exchange_starts[thread], -index
    return sort_keys
