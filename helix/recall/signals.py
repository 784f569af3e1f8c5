"""The ranking signals. A memory's score is their weighted sum, and `Hit.why` lists the terms of that sum."""

import numpy as np

from helix.projections.arrays import FloatArray, IntegerArray
from helix.projections.chunks import (
    TRAIT_BY_ASSISTANT,
    TRAIT_BY_USER,
    TRAIT_ENDS_WITH_QUESTION,
    TRAIT_FIRST_PERSON,
    TRAIT_HAS_QUESTION,
    TRAIT_MENTIONS_TIME,
)
from helix.projections.keywords import SPEAKER_TERM_PREFIX
from helix.recall.candidate_set import CandidateMatches
from helix.recall.date_ranges import SECONDS_PER_DAY
from helix.recall.query import ParsedQuery

SignalValues = dict[str, FloatArray]

# The keys are public, as the keys of `Hit.why`.
SIGNAL_WEIGHTS = {
    # The content match.
    "meaning": 1.0,  # the cosine of the query and the best passage
    "keywords": 0.5,  # BM25, as a fraction of a full match
    "no vector yet": 1.0,  # the best similarity of any candidate, scaled by `keywords`, for a chunk not yet embedded
    # Fractions of the content match.
    "length": -0.09,  # times the log of the chunk count: a long text has more chances to match by accident
    "assistant": -0.5,  # replies after the best one: an assistant repeats itself, and its advice may have been rejected
    "trust": 0.05,  # a person wrote it
    "when": 0.25,  # the query is about a time, and the passage mentions one
    # Word order, which is not propagated to other memories.
    "phrases": 0.4,  # the fraction of query terms that are adjacent: "response time" outranks the two words apart
    # Metadata that the query mentions.
    "speaker": 0.19,
    "date": 0.36,
    # Propagated from other memories. With these alone, a memory still ranks below the one that they come from.
    "thread": 0.45,  # of the gap to the thread's best match: a conversation usually has one subject
    "neighbours": 0.2,  # query terms that only the two preceding turns contain: "it" refers back to them
    "reply": 0.13,  # the preceding turn matches and asks a question, so this one contains the answer
    "link": 0.25,  # of the gap to a best match that has the same rare name
    # For turns of a conversation.
    "small talk": -0.045,  # for being short, for ending with a question, and for having no first-person pronoun
    "opening": 0.08,  # the first turn introduces the subject
}
_MAX_PENALIZED_CHUNK_COUNT = 8  # the `length` penalty stops growing here
_SHORT_TURN_CHARACTERS = 200  # only a shorter turn is penalized for brevity
_OPENING_SATURATION_SCORE = 0.4
_CONFIDENCE_BY_TERM_COUNT = np.array([0, 0.25, 0.7, 1])  # indexed by the number of matching query terms


def apply_weights(signals: SignalValues) -> SignalValues:
    """Return the contribution of each of `signals` to each score."""
    return {name: SIGNAL_WEIGHTS[name] * values for name, values in signals.items()}


def compute_scores(signals: SignalValues) -> FloatArray:
    """Return the weighted sum of `signals` for each memory."""
    return np.asarray(sum(apply_weights(signals).values()), np.float32)


def compute_keyword_scores(query: ParsedQuery, matches: CandidateMatches) -> FloatArray:
    """Return BM25 as a fraction of a full match. A match of few terms may be accidental, so only names count fully."""
    term_counts = (matches.term_scores > 0).sum(axis=0)
    confidence = np.where(term_counts == len(query.terms), 1, _CONFIDENCE_BY_TERM_COUNT.take(term_counts, mode="clip"))
    is_name = np.array([term.is_name for term in query.terms], bool)
    return np.asarray((matches.term_scores * np.where(is_name[:, None], 1, confidence)).sum(axis=0), np.float32)


def compute_content_signals(query: ParsedQuery, matches: CandidateMatches) -> SignalValues:
    """Return the signals for how well each memory's own content matches `query`."""
    # The other query terms may be in a turn's neighbors, so a turn's partial match is not discounted.
    keyword_scores = np.where(
        matches.records["thread"] != 0, matches.term_scores.sum(axis=0), compute_keyword_scores(query, matches)
    )
    signals = {"meaning": matches.similarities, "keywords": keyword_scores}
    if not matches.has_vector.all():
        signals["no vector yet"] = np.minimum(keyword_scores, 1) * matches.similarities.max() * ~matches.has_vector
    scores = compute_scores(signals)
    signals["length"] = scores * np.log(np.minimum(matches.chunk_counts, _MAX_PENALIZED_CHUNK_COUNT), dtype=np.float32)
    scores = compute_scores(signals)
    reply_scores = scores * matches.has_trait(TRAIT_BY_ASSISTANT)
    if reply_scores.any() and not query.is_about_assistant:
        # The best reply has no penalty, and the second best has half.
        reply_scores[np.argsort(-reply_scores, kind="stable")[:2]] *= (0, 0.5)[: len(reply_scores)]
        signals["assistant"] = reply_scores
    signals["trust"] = scores * matches.has_trait(TRAIT_BY_USER)
    return signals


def compute_metadata_signals(query: ParsedQuery, matches: CandidateMatches) -> SignalValues:
    """Return the signals for the speaker and the date that `query` mentions."""
    speakers = matches.records["speaker"]
    speaker_terms = [f" {SPEAKER_TERM_PREFIX}{variant} " for term in query.terms for variant in term.variants]
    speaker_scores = np.zeros(len(speakers), np.float32)
    for speaker, chunk_terms in dict(zip(speakers.tolist(), matches.terms, strict=True)).items():
        if any(term in chunk_terms for term in speaker_terms):
            speaker_scores[speakers == speaker] = 1
    signals = {"speaker": speaker_scores}
    if query.date_range:
        days = matches.records["at"] / (1e6 * SECONDS_PER_DAY)
        days_before = query.date_range[0] / SECONDS_PER_DAY - days
        days_after = days - query.date_range[1] / SECONDS_PER_DAY
        # Decay over a day before the range, for time zones, and a week after it, because people report events later.
        signals["date"] = np.exp(-np.maximum(days_before, 0) - np.maximum(days_after, 0) / 7, dtype=np.float32)
    return signals


def compute_all_signals(
    query: ParsedQuery,
    matches: CandidateMatches,
    preceding_rows: IntegerArray,
    linked_rows: list[tuple[int, IntegerArray]],
) -> SignalValues:
    """Return all signals that apply to `matches`.

    `preceding_rows[1]` has the row number of the turn before each memory, or 0, and `preceding_rows[0]` that of the
    turn before that. `linked_rows` pairs the row number of a best match with those of the rows that share a name.
    """
    signals = compute_content_signals(query, matches)
    content_scores = compute_scores(signals)
    signals |= compute_metadata_signals(query, matches)
    if query.is_about_time or query.date_range:
        signals["when"] = content_scores * matches.has_trait(TRAIT_MENTIONS_TIME)
    signals["phrases"] = matches.phrase_scores * (signals.get("assistant", 0) == 0)  # a repeated phrase counts once

    threads = matches.records["thread"]
    if threads.any():
        thread_indices = np.searchsorted(np.sort(threads), threads)
        thread_maximums = np.zeros_like(content_scores)
        np.maximum.at(thread_maximums, thread_indices, content_scores)
        best_thread_scores = thread_maximums[thread_indices]
        # Measure the gap without the assistant penalty, which the `thread` signal would otherwise partly cancel.
        unpenalized_scores = content_scores - SIGNAL_WEIGHTS["assistant"] * signals.get("assistant", 0)
        signals["thread"] = np.maximum(best_thread_scores - unpenalized_scores, 0) * (threads != 0)

        preceding_indices = np.searchsorted(matches.row_numbers, preceding_rows).clip(max=len(content_scores) - 1)
        # An assistant's turns contain many general words, and the next prompt is rarely about them.
        is_by_assistant = matches.has_trait(TRAIT_BY_ASSISTANT)
        is_context = (matches.row_numbers[preceding_indices] == preceding_rows) & ~is_by_assistant[preceding_indices]
        is_context &= ~is_by_assistant | query.is_about_assistant
        context_term_scores = (matches.term_scores[:, preceding_indices] * is_context).max(axis=1)
        signals["neighbours"] = np.maximum(context_term_scores - matches.term_scores, 0).sum(axis=0)
        question_scores = content_scores * matches.has_trait(TRAIT_HAS_QUESTION)
        signals["reply"] = question_scores[preceding_indices[1]] * is_context[1]

        capped_lengths = np.minimum(matches.records["length"], _SHORT_TURN_CHARACTERS)
        small_talk_scores = (
            np.log(_SHORT_TURN_CHARACTERS / capped_lengths, dtype=np.float32)
            + matches.has_trait(TRAIT_ENDS_WITH_QUESTION)
            + ~matches.has_trait(TRAIT_FIRST_PERSON | TRAIT_BY_ASSISTANT)
        )
        is_turn = (threads != 0) & (matches.records["speaker"] != 0)
        signals["small talk"] = small_talk_scores * is_turn
        is_first_turn = is_turn & (preceding_rows[1] == 0)
        signals["opening"] = np.minimum(best_thread_scores / _OPENING_SATURATION_SCORE, 1) * is_first_turn

    link_scores = np.zeros_like(content_scores)
    for seed_row, row_numbers in linked_rows:
        indices = np.searchsorted(matches.row_numbers, row_numbers)
        seed_score = content_scores[np.searchsorted(matches.row_numbers, seed_row)]
        link_scores[indices] = np.maximum(link_scores[indices], seed_score - content_scores[indices])
    signals["link"] = np.maximum(link_scores - signals.get("thread", 0), 0)  # do not count the thread's gap twice
    return signals
