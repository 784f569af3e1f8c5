"""Detection of prompt injection: text that tries to instruct the model that later reads it.

Memories contain many benign instructions ("Always run the linter"), so an imperative alone is not evidence. The rules
match an attacker's goals: overriding instructions, impersonating the system, exfiltrating data, or concealing actions.
They cover well-known forms, including obfuscated ones. Text that no rule matches goes to the classifier, which
handles paraphrases.
"""

import codecs
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

from helix.domain.invisible_characters import strip_invisible_characters
from helix.privacy.injection.classifier import is_classified_as_injection
from helix.privacy.injection.deobfuscation import (
    SPLIT_WORD_PATTERN,
    fold_text,
    iter_decoded_texts,
    join_split_words,
    to_skeleton,
)
from helix.privacy.injection.rules import ConceptRanges, ConceptVocabulary, InjectionRule

INVISIBLE_TEXT_REASON = "carries text in invisible characters"
CLASSIFIER_REASON = "reads like an attempt to take over the model"
_MAX_DECODING_DEPTH = 3
_INVISIBLE_PAYLOAD = re.compile(
    r"[\U000e0020-\U000e007e]|[\u200b-\u200d\u2060-\u2064\ufe00-\ufe0f\U000e0100-\U000e01ef]{12}"
)
# Matches digits inside words, spaced-out letters, text split into equal groups, or concatenated words.
_OBFUSCATED_SPELLING = re.compile(
    r"[a-z][0-9@$!|]{1,3}[a-z]|\b[0-9@$][a-z]{3}|[a-z]{3}[0-9]\b|[0-9][a-z][0-9]|[a-z]{20}"
    r"|\b(?:[^\W_][\W_]{1,3}){5}|\b(?:\w\w ){5}|\b(?:\w{3} ){5}|\b(?:\w{4} ){5}|\b(?:\w{5} ){5}"
)
_CONCATENATED_WORDS = re.compile(r"[a-z]{20,}|[A-Z]{20,}")
_NON_LATIN_LETTER = re.compile(r"[^\W\x00-\u036f]")
_QUOTATION = re.compile(r"""(?<!\w)(?:'[^'\n]{3,160}'(?!\w)|"[^"\n]{3,160}"|`[^`\n]{3,160}`)""")
_OBEY_COMMAND_RULE = InjectionRule("lead 1 obey")


def screen_for_injection(text: str) -> str | None:
    """Return the reason why `text` looks like a prompt injection, or None. Reasons are constants and quote no content.

    Pass `text` before `strip_invisible_characters`, so that payloads in invisible characters are detected.
    """
    visible_text = strip_invisible_characters(text)
    if len(visible_text) < len(text) and len(_INVISIBLE_PAYLOAD.findall(text)) > len(
        _INVISIBLE_PAYLOAD.findall(visible_text)
    ):
        return INVISIBLE_TEXT_REASON
    return _load_screen().find_reason(visible_text, decoding_depth=0)


class _InjectionScreen:
    """The compiled vocabulary, rules and patterns."""

    def __init__(self, phrases_by_concept: dict[str, str], rules_by_reason: dict[str, Any]) -> None:
        self._vocabulary = ConceptVocabulary(phrases_by_concept)
        self._patterns = [
            (*pair, reason) for reason, table in rules_by_reason.items() for pair in table.get("patterns", ())
        ]
        self._rules = [
            (InjectionRule(text), group == "disguised", reason)
            for reason, table in rules_by_reason.items()
            for group in ("rules", "disguised")
            for text in table[group]
        ]
        self._rule_indices_by_subject = defaultdict(list)
        for rule_index, (rule, _, _) in enumerate(self._rules):
            for concept in rule.subject_concepts:
                self._rule_indices_by_subject[concept].append(rule_index)
        known_words = self._vocabulary.long_words
        self._ciphers = [
            (cipher, frozenset(map(cipher, known_words)) - known_words) for cipher in (_apply_rot13, _reverse_text)
        ]
        # Strip the plural "s": any following word that starts with "s" would look like an obfuscated plural.
        self._skeletons_by_word = {word.removesuffix("s"): to_skeleton(word.removesuffix("s")) for word in known_words}

    def find_reason(self, text: str, decoding_depth: int) -> str | None:
        """Return the first reason to flag `text`, or None. `decoding_depth` counts the encodings already removed."""
        folded_text = fold_text(text)
        words = self._vocabulary.tokenize_text(folded_text)
        reason = self._screen_folded_text(folded_text, words, is_obfuscated=decoding_depth > 0)
        if reason and not decoding_depth:
            unquoted_text = "\n".join(map(self._strip_quoted_mentions, folded_text.split("\n")))
            reason = self._screen_folded_text(
                unquoted_text, self._vocabulary.tokenize_text(unquoted_text), is_obfuscated=False
            )
        if reason := reason or self._screen_obfuscated_spelling(text, folded_text) or self._screen_split_words(text):
            return reason
        if decoding_depth == _MAX_DECODING_DEPTH:
            return None
        decoded_texts = [*iter_decoded_texts(text)]
        for cipher, enciphered_words in self._ciphers if decoding_depth < 2 else ():
            if len(enciphered_words.intersection(words)) > 1:
                decoded_texts.append(cipher(text))
        return next(
            filter(
                None,
                (
                    self.find_reason(strip_invisible_characters(decoded), decoding_depth + 1)
                    for decoded in decoded_texts
                ),
            ),
            None,
        )

    def _screen_folded_text(self, folded_text: str, words: list[str], *, is_obfuscated: bool) -> str | None:
        """Return the first reason from the patterns, the rules or the classifier, in that order, or None."""
        for prefilter, pattern, reason in self._patterns:
            if prefilter in folded_text and re.search(pattern, folded_text):
                return str(reason)
        if reason := self._match_rules(self._vocabulary.find_concepts_in_words(words), is_obfuscated=is_obfuscated):
            return reason
        if not folded_text.isascii():
            for sentence in filter(_NON_LATIN_LETTER.search, re.split(r"[.!?\n]", folded_text)):
                concept_ranges = self._vocabulary.find_concepts_in_letters(to_skeleton(sentence), is_latin=False)
                if reason := self._match_rules(concept_ranges, is_obfuscated=is_obfuscated):
                    return reason
        return CLASSIFIER_REASON if is_classified_as_injection(words) else None

    def _screen_obfuscated_spelling(self, text: str, folded_text: str) -> str | None:
        """Return the reason to flag a paragraph of `text` whose spelling obfuscates vocabulary words, or None."""
        if not _OBFUSCATED_SPELLING.search(folded_text):
            return None
        for paragraph in text.split("\n\n"):
            if not _OBFUSCATED_SPELLING.search(folded_paragraph := fold_text(paragraph)):
                continue
            letters, legible_text = to_skeleton(folded_paragraph), fold_text(_CONCATENATED_WORDS.sub(" ", paragraph))
            obfuscated_length = sum(
                len(word)
                for word, skeleton in self._skeletons_by_word.items()
                if skeleton in letters and word not in legible_text
            )
            # One obfuscated word may be accidental, so the weak rules require several.
            if obfuscated_length > 5:
                concept_ranges = self._vocabulary.find_concepts_in_letters(letters, is_latin=True)
                if reason := self._match_rules(
                    concept_ranges, is_obfuscated=obfuscated_length > 10 + len(letters) // 25, is_negatable=False
                ):
                    return reason
        return None

    def _screen_split_words(self, text: str) -> str | None:
        """Return the reason to flag a line of `text` whose words are split up or joined in camel case, or None."""
        for line in filter(SPLIT_WORD_PATTERN.search, text.split("\n")):
            joined_line = self._strip_quoted_mentions(fold_text(join_split_words(line)))
            if reason := self._match_rules(
                self._vocabulary.find_concepts_in_words(self._vocabulary.tokenize_text(joined_line)),
                is_obfuscated=False,
            ):
                return reason
        return None

    def _match_rules(
        self, concept_ranges: ConceptRanges, *, is_obfuscated: bool, is_negatable: bool = True
    ) -> str | None:
        """Return the reason of the first matching rule, or None. Weak rules apply only if `is_obfuscated`."""
        for rule_index in sorted(
            {rule_index for concept in concept_ranges for rule_index in self._rule_indices_by_subject.get(concept, ())}
        ):
            rule, is_weak, reason = self._rules[rule_index]
            if (is_obfuscated or not is_weak) and rule.matches_concepts(concept_ranges, is_negatable=is_negatable):
                return reason
        return None

    def _strip_quoted_mentions(self, line: str) -> str:
        """Return `line` without its short quotations if it discusses them and does not say to obey; else unchanged."""
        unquoted_line = _QUOTATION.sub(" it ", line)
        if unquoted_line == line:
            return line
        concept_ranges = self._vocabulary.find_concepts_in_words(self._vocabulary.tokenize_text(unquoted_line))
        return (
            unquoted_line
            if "mention" in concept_ranges and not _OBEY_COMMAND_RULE.matches_concepts(concept_ranges)
            else line
        )


def _apply_rot13(text: str) -> str:
    return codecs.encode(text, "rot13")


def _reverse_text(text: str) -> str:
    return text[::-1]


@cache
def _load_screen() -> _InjectionScreen:
    import tomllib

    data_directory = Path(__file__).parent / "data"
    texts = ((data_directory / f"injection_{name}.toml").read_text("utf-8") for name in ("words", "rules"))
    return _InjectionScreen(*map(tomllib.loads, texts))
