"""Detection of a person's mentions in one text, masked or not, using only the keyed tokens of the identifiers."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple
from urllib.parse import unquote

from helix.erasure.subjects.identifiers import (
    EMAIL_ADDRESS_PATTERN,
    EMAIL_FORM,
    GROUPS_FORM,
    HANDLE_FORM,
    INITIALS_FORM,
    NAME_FORM,
    NUMBER_FORM,
    SCOPES_FORM,
    WORD_PATTERN,
    WORDS_FORM,
    SubjectIdentifier,
    get_name_titles,
    get_number_variants,
    normalize_characters,
)
from helix.events.bodies import Content
from helix.events.placeholders import PLACEHOLDER_PATTERN, compute_word_token, unmask_text
from helix.privacy.detectors.names import lexicon

_DIGIT_RUN_PATTERN = re.compile(r"(?<![0-9a-z])\+?\d(?:[ .\-/()]{0,3}\d){6,}+")
_DIGIT_GROUP_PATTERN = re.compile(r"\+?\d+")
_MAX_DIGIT_GROUP_COUNT = 9
_NAME_SEPARATOR_PATTERN = re.compile(r"[ \t]{1,3}|[._+'’-]")
_ESCAPE_PATTERN = re.compile(r"\\u(?![dD][89a-fA-F])([0-9a-fA-F]{4})|&#?\w{2,8};")
_LOCAL_PART_SUFFIX_PATTERN = re.compile(r"[\w.+-]{0,64}@\w")
_CODE_SUFFIX_PATTERN = re.compile(r"[@_/\\]|\.\w")


@dataclass
class SubjectMentions:
    """The evidence in one version that it mentions the subject.

    `has_exact_match`: a complete identifier occurs.
    `has_weak_match`: a part of the name occurs in a path or an account name, or joined to an initial.
    `standalone_tokens`: the tokens of the parts of the name that occur on their own in prose.
    `overlapping_names`: the token sets of other names that share a part with the subject's.
    """

    has_exact_match: bool = False
    has_weak_match: bool = False
    standalone_tokens: set[str] = field(default_factory=set)
    overlapping_names: set[frozenset[str]] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.has_exact_match or self.has_weak_match or self.standalone_tokens or self.overlapping_names)


class _HashedWord(NamedTuple):
    text: str
    token: str
    start: int
    end: int
    placeholder_kind: str | None


class MentionFinder:
    """Finds the mentions of one person. `key` is the hashing key of the tokens in `identifiers`."""

    def __init__(self, key: bytes, identifiers: Iterable[SubjectIdentifier]) -> None:
        self._hash_word = lru_cache(maxsize=1 << 18)(partial(compute_word_token, key))
        by_form: dict[str, list[tuple[str, ...]]] = {}
        for form, *tokens in filter(None, identifiers):
            by_form.setdefault(form, []).append(tuple(tokens))

        def collect_tokens(form: str) -> set[str]:
            return {token for tokens in by_form.get(form, ()) for token in tokens}

        self._full_names = [name for name in by_form.get(NAME_FORM, ()) if len(name) > 1]
        self._name_tokens = collect_tokens(NAME_FORM)
        self._single_word_names = {name[0] for name in by_form.get(NAME_FORM, ()) if len(name) == 1}
        # Single-word names that are not part of any full name in `identifiers`.
        self.incomplete_names = self._single_word_names.difference(*self._full_names)
        self._initials = collect_tokens(INITIALS_FORM)
        self._handles = collect_tokens(HANDLE_FORM)
        self._first_initials = {initials[0] for initials in by_form.get(INITIALS_FORM, ()) if initials}
        self._family_names = {token for name in self._full_names for token in name[1:]}
        self._emails = collect_tokens(EMAIL_FORM)
        self._numbers = collect_tokens(NUMBER_FORM)
        self._whole_numbers = {number[0] for number in by_form.get(NUMBER_FORM, ()) if number}
        self._word_sequences = [sequence for sequence in by_form.get(WORDS_FORM, ()) if sequence]
        self._prefilter_tokens = self._name_tokens | self._handles | {sequence[0] for sequence in self._word_sequences}
        self._scopes = collect_tokens(SCOPES_FORM) if SCOPES_FORM in by_form else None
        self._groups = collect_tokens(GROUPS_FORM) if GROUPS_FORM in by_form else None

    def is_in_scope(self, content: Content) -> bool:
        """Return whether `content` is within the scopes and groups to which the search is restricted."""
        audience = set(map(self._hash_word, content.audience))
        in_audience = self._groups is None or not audience or bool(audience & self._groups)
        return in_audience and (self._scopes is None or self._hash_word(content.scope) in self._scopes)

    def find_mentions(self, content: Content, originals: Mapping[str, str]) -> SubjectMentions:
        """Return the mentions in the text and fields of `content`, unmasked with `originals`."""
        mentions = SubjectMentions()
        unmasked_text = unmask_text("\n".join(content.iter_strings()), dict(originals))
        folded_text = normalize_characters(_decode_escapes(unmasked_text)).casefold()
        mentions.has_exact_match = self._has_email(folded_text) or self._has_number(folded_text)
        if mentions.has_exact_match:
            return mentions
        words = set(WORD_PATTERN.findall(folded_text))
        mentions.has_weak_match = any(
            f"@{word}" in folded_text or not _is_in_lexicon(word) for word in filter(self._is_abbreviated_name, words)
        )
        if not self._prefilter_tokens.isdisjoint(map(self._hash_word, words)):
            prose_fields = (content.text, content.speaker, *content.tags)
            for string in content.iter_strings():
                self._collect_mentions(
                    *self._tokenize_text(string, originals), mentions, is_prose=string in prose_fields
                )
        return mentions

    def _is_abbreviated_name(self, word: str) -> bool:
        """Return whether `word` joins the first initial and the family name, as in "mlopez" or "lopezm"."""
        hash_word = self._hash_word
        return (hash_word(word[0]) in self._first_initials and hash_word(word[1:]) in self._family_names) or (
            hash_word(word[-1]) in self._first_initials and hash_word(word[:-1]) in self._family_names
        )

    def _has_email(self, text: str) -> bool:
        addresses = EMAIL_ADDRESS_PATTERN.findall(text) if self._emails else ()
        return any(self._hash_word(f"{account}@{domain}") in self._emails for account, domain in addresses)

    def _has_number(self, text: str) -> bool:
        """Return whether any consecutive digit groups in `text` form one of the subject's numbers."""
        for digit_run in _DIGIT_RUN_PATTERN.findall(text) if self._numbers else ():
            groups = _DIGIT_GROUP_PATTERN.findall(digit_run.replace("(0)", " "))
            for end in range(1, len(groups) + 1):
                for start in range(max(0, end - _MAX_DIGIT_GROUP_COUNT), end):
                    full_token, *national_tokens = map(self._hash_word, get_number_variants("".join(groups[start:end])))
                    # After a different country code, the digits match only an identifier that has no country code.
                    is_after_country_code = start == 1 and groups[0][0] == "+"
                    accepted_tokens = self._whole_numbers if is_after_country_code else self._numbers
                    if full_token in accepted_tokens or not self._whole_numbers.isdisjoint(national_tokens):
                        return True
        return False

    def _tokenize_text(self, masked_text: str, originals: Mapping[str, str]) -> tuple[str, list[_HashedWord]]:
        """Return the unmasked, normalized text and its words, with their offsets in that text."""
        segments, words, offset = [], [], 0
        for segment, kind in _iter_unmasked_segments(masked_text, originals):
            segments.append(segment := normalize_characters(_decode_escapes(segment)))
            for match in WORD_PATTERN.finditer(segment):
                token = self._hash_word(match[0].casefold())
                words.append(_HashedWord(match[0], token, offset + match.start(), offset + match.end(), kind))
            offset += len(segment)
        return "".join(segments), words

    def _collect_mentions(
        self, text: str, words: list[_HashedWord], mentions: SubjectMentions, *, is_prose: bool
    ) -> None:
        """Add the handles, word sequences and names that occur in `words` to `mentions`."""
        name_end = 0
        for index, word in enumerate(words):
            if word.token in self._handles or any(
                _matches_word_sequence(text, words, index, sequence) for sequence in self._word_sequences
            ):
                mentions.has_exact_match = True
            if word.token not in self._name_tokens or index < name_end:
                continue
            name_start, name_end = self._find_name_range(text, words, index)
            name_parts = [part for part in words[name_start:name_end] if part.text.casefold() not in get_name_titles()]
            tokens = {part.token for part in name_parts}
            other_tokens = tokens - self._name_tokens - self._initials
            if not other_tokens and self._has_name_continuation(text, words, name_end):
                tokens.add(words[name_end].token)
            if any(name[0] in tokens and not tokens.isdisjoint(name[1:]) for name in self._full_names):
                mentions.has_exact_match = True
            elif not _is_used_as_name(text, word):
                continue
            elif other_tokens:
                mentions.overlapping_names.add(frozenset(tokens))
            elif not tokens.isdisjoint(self._single_word_names):
                mentions.has_exact_match = True
            elif is_prose and not _is_in_code(text, words[name_start].start, words[name_end - 1].end):
                mentions.standalone_tokens |= tokens & self._name_tokens
            else:
                mentions.has_weak_match = True

    def _has_name_continuation(self, text: str, words: list[_HashedWord], index: int) -> bool:
        """Return whether `words[index]` is a lone part of the name after a comma ("Lopez, Maria") or a line break."""
        return (
            index < len(words)
            and words[index].token in self._name_tokens
            and not text[words[index - 1].end : words[index].start].strip(", \r\n")
            and self._find_name_range(text, words, index)[1] == index + 1
        )

    def _find_name_range(self, text: str, words: list[_HashedWord], index: int) -> tuple[int, int]:
        """Return the half-open range of `words` around `index` that forms one name."""

        def can_join_words(left_index: int, direction: int) -> bool:
            if not 0 <= left_index < len(words) - 1:
                return False
            left_word, right_word = words[left_index], words[left_index + 1]
            gap = text[left_word.end : right_word.start]
            next_word = right_word if direction > 0 else left_word
            is_name_separator = _NAME_SEPARATOR_PATTERN.fullmatch(gap) or (gap == ". " and len(left_word.text) == 1)
            if not is_name_separator:
                return False
            return next_word.token in self._name_tokens or _can_extend_name(text, next_word, direction)

        start = end = index
        while index - start < 4 and can_join_words(start - 1, -1):
            start -= 1
        while end - index < 6 and can_join_words(end, 1):
            end += 1
        return start, end + 1


def _iter_unmasked_segments(masked_text: str, originals: Mapping[str, str]) -> Iterator[tuple[str, str | None]]:
    """Yield `(literal text, None)` and `(original, placeholder kind)` pairs. An unknown placeholder is unchanged."""
    offset = 0
    for match in PLACEHOLDER_PATTERN.finditer(masked_text):
        yield masked_text[offset : match.start()], None
        yield originals.get(match[0], match[0]), match[1]
        offset = match.end()
    yield masked_text[offset:], None


def _decode_escapes(text: str) -> str:
    """Return `text` with URL, HTML and JSON escapes decoded."""
    return _ESCAPE_PATTERN.sub(
        lambda match: chr(int(match[1], 16)) if match[1] else html.unescape(match[0]), unquote(text)
    )


def _matches_word_sequence(text: str, words: list[_HashedWord], index: int, sequence: tuple[str, ...]) -> bool:
    """Return whether the tokens of `sequence` start at `words[index]`, and not inside a longer ASCII word."""
    if words[index].token != sequence[0]:
        return False
    window = words[index : index + len(sequence)]
    start, end = window[0].start, window[-1].end
    edges = (text[start - 1 : start + 1] if start else "", text[end - 1 : end + 1])
    is_part_of_word = any(len(edge) == 2 and edge.isascii() and edge.isalnum() for edge in edges)
    return tuple(word.token for word in window) == sequence and not is_part_of_word


def _can_extend_name(text: str, word: _HashedWord, direction: int) -> bool:
    """Return whether `word` can be part of an adjacent name. `direction` is -1 before that name and 1 after it."""
    folded, is_capitalized = word.text.casefold(), word.text[0].isupper()
    if len(folded) == 1:
        return is_capitalized and (word.placeholder_kind == "PERSON" or text[word.end : word.end + 1] == ".")
    if word.placeholder_kind:
        return word.placeholder_kind == "PERSON"
    is_known_name = lexicon.is_family_name(folded) or lexicon.is_first_name(folded)
    if lexicon.is_common_word(folded):
        return is_capitalized and direction > 0 and lexicon.is_family_name(folded)
    return is_known_name or (is_capitalized and not lexicon.is_technology(folded))


def _is_used_as_name(text: str, word: _HashedWord) -> bool:
    """Return whether `word` is a name here, and not part of an address, a common word ("will") or a technology."""
    if word.placeholder_kind:
        return word.placeholder_kind in ("PERSON", "ORG")
    if _LOCAL_PART_SUFFIX_PATTERN.match(text, word.end):
        return False
    folded = word.text.casefold()
    if lexicon.is_common_word(folded):
        prefix = text[max(0, word.start - 8) : word.start].rstrip(" *-#>\"'")
        return word.text == text or (word.text.istitle() and bool(prefix) and prefix[-1] not in ".!?:\n")
    return not lexicon.is_technology(folded)


def _is_in_lexicon(word: str) -> bool:
    return lexicon.is_common_word(word) or lexicon.is_technology(word) or lexicon.is_first_name(word)


def _is_in_code(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` is part of a path, a code identifier or an address."""
    return bool(_CODE_SUFFIX_PATTERN.match(text, end)) or (start > 0 and text[start - 1] in "_/\\")
