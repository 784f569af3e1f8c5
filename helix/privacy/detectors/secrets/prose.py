"""Detection of secrets that are mentioned near a label in prose."""

import re
from collections.abc import Iterator

from helix.privacy.detectors.secrets.entropy import HEX_PATTERN, has_digit, is_mixed_case
from helix.privacy.detectors.secrets.high_entropy import has_digest_label
from helix.privacy.detectors.secrets.labels import SecretLabel
from helix.privacy.detectors.secrets.values import (
    WORD_LISTS,
    is_code_expression,
    is_descriptive_word,
    is_dummy_value,
    is_likely_generated,
    is_likely_passphrase,
    is_likely_password,
    is_path_or_url,
    is_sentence,
)
from helix.privacy.spans import Span

_MAX_LOOKAHEAD_CHARACTERS = 160
_MAX_LOOKAHEAD_WORD_COUNT = 14
# A sentence continues after a colon, even into a code block, and after a question, into its answer.
_SENTENCE_REMAINDER = re.compile(
    r"(?:(?:[:?]|(?<= is))[ *]{0,3}\s{1,8}(?:```\w*\s+)?|\.\s(?=(?:It|Use|Try|Here|The new|New|Now)\b)|(?!\.\s)[^\n])*"
)
_WORD = re.compile(r"[!-~\xa1-\u1fff\ufffc]+")
_LONG_WORD = re.compile(r"[!-~]{10}")
_LINKING_PHRASE = re.compile(
    r"""["'`*]{0,2}(?:[ ](?:for|of|on|to|in|at|I|we|they|he|she|you)(?:[ ][^\s,;:]{0,40}[^\s,;:.]){1,8}?)??
    (?:(?:[ ](?:is|was|will[ ]be|remains|ist|es|est|é|lautet)|'s)(?:[ ](?:now|still|just|currently|simply))?
      (?:[ ](?:set|reset|changed)[ ]to)?:?
      |[ ](?:has[ ]been[ ])?(?:set|reset|changed)[ ]to|(?P<to>[ ](?:to|as))|(?P<colon>:))[ ]""",
    re.VERBOSE,
)
_PRECEDING_SET_VERB = re.compile(r"\b(?:(?:re)?set|chang|updat|rotat|switch)\w*(?: \S+){0,4} \Z", re.IGNORECASE)
_QUOTED_VALUE = re.compile(r"""(["'`])((?:(?!\1)[^\n]|'(?=\w)){0,100})\1(?!\w)""")
_PASSPHRASE_WORD = re.compile(r" ([^\W\d_]{2,20}|\d{1,6})(?![^\s.,;!)])")
_MARKUP = re.compile(r"""["'`]|\]\(|</|^[a-zA-Z-]{2,}=[a-z\[{(]""")
_PRECEDING_LOGIN_CONTEXT = re.compile(
    r"(?:with(?: the)?|user(?:name)?:? (?!and |or )\S+(?: and| /)?) \Z", re.IGNORECASE
)
_VALUE_BEFORE_LABEL = re.compile(
    r"(?<!\S)(\S{6,100}) {1,4}"
    r"(?:\(|(?:is|was|as|for|--?|—|<-|#|//) (?:(?:the|my|our|your|his|her|their|its|a|an|that's) )?)"
    r"(?:\S+ ){0,3}\Z"
)


def find_values_near_label(text: str, label: SecretLabel) -> Iterator[Span]:
    """Yield the spans of words in the sentence around `label` that are likely to be its value."""
    sentence = _SENTENCE_REMAINDER.match(text, label.end, label.end + _MAX_LOOKAHEAD_CHARACTERS)
    assert sentence
    if label.kind == "PASSWORD" or _LONG_WORD.search(sentence[0]):
        yield from _find_values_after_label(text, label, sentence.end())
    if label.kind == "PASSWORD" and label.is_unambiguous:
        yield from _find_stated_password(text, label)
    if preceding_value := _VALUE_BEFORE_LABEL.search(text, max(0, label.start - 130), label.start):
        start, end = _trim_punctuation(text, *preceding_value.span(1))
        if (label.is_unambiguous or label.kind == "SECRET") and _is_likely_secret(
            text, start, end, label, is_introduced=True
        ):
            yield Span(start, end, label.kind)


def find_passphrase_end(text: str, start: int) -> int:
    """Return the end offset of the passphrase at `start`: it ends at punctuation or before a descriptive word."""
    first_word = _WORD.match(text, start, start + _MAX_LOOKAHEAD_CHARACTERS)
    end = _trim_punctuation(text, *first_word.span())[1] if first_word else start
    for _ in range(11):
        word = _PASSPHRASE_WORD.match(text, end)
        if not word or is_descriptive_word(word[1]):
            break
        end = word.end()
    return end


def _find_values_after_label(text: str, label: SecretLabel, limit: int) -> Iterator[Span]:
    """Yield the spans of likely secrets that start between `label` and the offset `limit`."""
    previous_word = "is"
    for word_index, word in enumerate(_WORD.finditer(text, label.end, limit + _MAX_LOOKAHEAD_CHARACTERS)):
        if word_index > _MAX_LOOKAHEAD_WORD_COUNT or word.start() >= limit:
            return
        # Text directly attached to the label is the remainder of an expression, a path or a URL.
        if (word.start() == label.end and text[label.end - 1].isascii()) or is_code_expression(word[0]):
            previous_word = previous_word if word[0].strip("\"'`*:,?)]s") == "" else ""
            continue
        start, end = _trim_punctuation(text, *word.span())
        is_introduced = (
            previous_word in WORD_LISTS["leads_in"] or previous_word.endswith((":", "?")) or start > word.start()
        )
        if (
            previous_word not in WORD_LISTS["locates"] or not HEX_PATTERN.fullmatch(text, start, end)
        ) and _is_likely_secret(text, start, end, label, is_introduced=is_introduced):
            yield Span(start, end, label.kind)
        previous_word = word[0].lower()


def _is_likely_secret(text: str, start: int, end: int, label: SecretLabel, *, is_introduced: bool) -> bool:
    """Return whether `text[start:end]` is likely the value of `label`.

    `is_introduced` means that the context, such as "is", a colon or a quote, introduces it as a value.
    """
    value = text[start:end]
    if len(value) < 6 or _MARKUP.search(value) or (label.kind == "SECRET" and re.search(r"\w=[^=]", value)):
        return False
    if len(value) >= 16 and is_likely_generated(value):
        is_cache_key = not label.is_unambiguous and "cache" in text[max(0, label.start - 40) : start].lower()
        return (label.is_unambiguous or is_introduced) and not is_cache_key and not has_digest_label(text, start, end)
    is_distinctive = is_mixed_case(value) and has_digit(value) and (not value.isalnum() or value[-2:].isdigit())
    if label.kind == "SECRET":
        if is_introduced and is_distinctive and re.search("[!@#$%^&*]", value):
            return is_likely_password(value)
        if is_introduced and is_mixed_case(value) and value.isalnum() and is_likely_generated(value):
            return True
        is_distinctive = is_distinctive or (has_digit(value) and (len(value) >= 12 or not value.isalnum()))
        return (
            label.is_unambiguous
            and is_introduced
            and is_distinctive
            and is_likely_password(value)
            and not re.search("[/.]|^[a-z0-9]+[:_-]", value)
        )
    if not label.is_unambiguous:
        return is_introduced and (is_distinctive or not re.search(r"[_.-]", value)) and is_likely_password(value)
    if is_introduced and (is_likely_passphrase(value) or value.isdigit()):
        return True
    return (is_introduced or is_distinctive or bool(re.fullmatch(r"[a-z]{6,}\d{2,}", value))) and is_likely_password(
        value
    )


def _find_stated_password(text: str, label: SecretLabel) -> Iterator[Span]:
    """Yield the span of a plain-word or numeric password that only grammar identifies: "the password is swordfish"."""
    lookbehind_range = max(0, label.start - 60), label.start
    if linking_phrase := _LINKING_PHRASE.match(text, label.end):
        if linking_phrase["to"] and not _PRECEDING_SET_VERB.search(text, *lookbehind_range):
            return
        start = linking_phrase.end()
    elif text.startswith(" ", label.end) and _PRECEDING_LOGIN_CONTEXT.search(text, *lookbehind_range):
        start = label.end + 1
    else:
        return
    quoted_value, word = _QUOTED_VALUE.match(text, start), _WORD.match(text, start, start + _MAX_LOOKAHEAD_CHARACTERS)
    if not word or is_code_expression(word[0]):
        return
    start, end = quoted_value.span(2) if quoted_value else (start, find_passphrase_end(text, start))
    value = text[start:end]
    if len(value) < 4 or is_dummy_value(value) or is_path_or_url(value) or re.fullmatch(r"[A-Z]+_[A-Z_]+", value):
        return
    if not value.strip() or (quoted_value and is_sentence(value)):
        return
    if not quoted_value:
        first_word, *remaining_words = value.split()
        if has_digit(first_word):
            end = start + len(first_word)
            if not (is_likely_password(first_word) or (first_word.isdigit() and len(first_word) >= 4)):
                return
        # A long phrase may start with a descriptive word: "correct horse battery staple".
        elif not first_word[0].isalpha() or (is_descriptive_word(first_word) and len(remaining_words) < 3):
            return
    yield Span(start, end, label.kind)


def _trim_punctuation(text: str, start: int, end: int) -> tuple[int, int]:
    """Return the range of `text[start:end]` without surrounding quotes, brackets, emphasis and punctuation."""
    word = text[start:end]
    start += len(word) - len(word.lstrip("\"'`([«").removeprefix("**"))
    return start, start + len(text[start:end].rstrip("\"'`)]».,;:?").removesuffix("**"))
