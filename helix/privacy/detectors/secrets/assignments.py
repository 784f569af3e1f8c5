"""Detection of values assigned to a secret label, in source code, configuration files and command lines."""

import re
from collections.abc import Iterator

from helix.privacy.detectors.normalized_text import MASK_CHARACTER
from helix.privacy.detectors.secrets.entropy import compute_randomness_bits, has_digit
from helix.privacy.detectors.secrets.labels import SecretLabel, classify_label, find_labels
from helix.privacy.detectors.secrets.prose import find_passphrase_end, find_values_near_label
from helix.privacy.detectors.secrets.values import (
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

_ASSIGNMENT_SYNTAX = re.compile(
    r"""
    # A pair of fields, as in Kubernetes, XML and HTTP archives: name: LABEL, value: ..., perhaps with others between.
      (?P<pair>(?:["']?,?\s{1,40}|["'],|:\r?\n[ ]{1,40})
      (?:["']?(?![Nn]ame|[Kk]ey)\w{1,20}+["']?[ ]{0,20}+[:=][ ]?+[^\n,{}]{1,80}+,?\s{0,40}+){0,3}?
      ["']?(?:value|(?:Parameter)?Value|[Dd]efault|content)["']?[ ]{0,20}[:=][ ]?)
    | ["']?[ ]\{\s{1,20}(?:\w+[ ]+=[ ][^\n]{1,80}\s{1,20}){0,3}?default[ ]+=[ ]
    | (?<=word)"(?:[ ]\w+="[^"\n]{0,40}"){1,4}?[ ]value=
    | </(?:key|name)>\s{0,40}<(?:string|value)>
    | (?P<element>(?:"|[ ]\w+="[^"\n]{0,40}")?>\s{0,40}(?:<!\[CDATA\[)?)(?=[^\n]{1,256}?(?:\s{0,40}</|\]\]>))
    # An operator, perhaps after a type, and perhaps before a YAML block.
    | (?:\\?["'`])?\]{0,2}\*{0,2}
      (?:[ ]?:[ ]?&?[A-Za-z][\w.\[\]<>|?]{0,30}(?=[ ]=[ ])|[ ](?:string|String)(?=[ ]=)|\[\d*\])?
      [ \t]{0,40}(?P<operator>:=|=>|:-|\?=|<-(?=[ ])|->(?=[ ])|[=!]==?(?=[ ]?["'])|=(?!=)|:(?!:))(?:\*\*(?=[ ]))?
      (?:[ ][|>][+-]?\r?\n
        |[ ]?\(?\r?\n(?=[ \t]{0,80}(?![\w.-]{1,80}=[^=\s]|\w+=\s)\S{1,256}[ \t\r]{0,9}(?:\n|$)))?[ \t]{0,80}
      (?:!!str[ ]|&\w{1,20}[ ](?=\S))?
    # An argument: define("LABEL", "..."), setLabel("..."), SQL's LABEL '...'.
    | (?P<argument>["'](?:\)?[ ]?,|\)[ ](?:or|\|\||\?\?))[ ]?|\(
        |["'\]]{1,3}\)\.(?:send_keys|sendKeys|fill|type)\(|[ ](?:\|\||\?\?|or)[ ]|[ ])(?=[bru@]?["'])
    | (?P<space>[ \t]{1,40})
    """,
    re.VERBOSE | re.ASCII,
)
# Only a value's prefix is inspected, so rejecting a long value is cheap.
_MAX_INSPECTED_CHARACTERS = 256
_OPENING_QUOTE = re.compile(
    r"""(?:(?:Secret\w{0,6}|\[\]byte|String)\()?(?:[bruf@$](?=["']))?(\"\"\"|'''|\\{0,3}["'`])"""
)
# An unquoted value ends at whitespace, a closing tag, an escaped line break, the next string, or CJK punctuation.
_UNQUOTED_VALUE = re.compile(
    r"""(?:(?!</\w|\]\]>|\\[rn](?:[\w.-]{1,40}[ ]?[=:]|[\s"'\\#]|$)|["'],["']|[,;][\u2e80-\ud7ff])[^\s。、—])*""",
    re.VERBOSE | re.ASCII,
)
_NEXT_FIELD = re.compile(r"[&;,](?=[A-Za-z][a-z_.]{2,30}(?: ?[A-Z][A-Za-z]{1,12}){0,2}=|[A-Z_]{3,30}=|X-[\w-]{3,30}=)")
_DIRECTIVE_PREFIX = re.compile(r"(?:\b(?:ENV|ARG|setenv|setx|set(?: -\w+)?|login \S{1,60})[ ]|^[ \t]*)\Z", re.MULTILINE)
_OPENING_BY_CLOSING_BRACKET = {")": "(", "]": "[", "}": "{", ">": "<"}


def find_labelled_secrets(text: str) -> Iterator[Span]:
    """Yield the span of the value that is assigned to each label in `text`, or else of likely values near it."""
    consumed_offset = 0
    for label in find_labels(text):
        if label.end <= consumed_offset:
            continue
        if span := _find_assigned_value(text, label):
            consumed_offset = span.end
            yield span
        elif not text.startswith("(", label.end):
            yield from find_values_near_label(text, label)


def _find_assigned_value(text: str, label: SecretLabel) -> Span | None:
    """Return the span of the secret assigned to `label`, or None if there is none."""
    assignment = _ASSIGNMENT_SYNTAX.match(text, label.end)
    if not assignment:
        return None
    name, start = text[label.start : label.end], assignment.end()
    if name.lower() == "pass" and assignment["operator"] and _is_field_name(text, label):
        label = label._replace(is_unambiguous=True)
    if not label.is_unambiguous and "cache" in text[max(0, label.start - 40) : label.start].rpartition("\n")[2].lower():
        return None
    if opening_quote := _OPENING_QUOTE.match(text, start):
        start = opening_quote.end()
        if (end := _find_closing_quote(text, start, opening_quote[1])) is not None:
            value = text[start : min(end, start + _MAX_INSPECTED_CHARACTERS)]
            # In a list of field names, the next name is not a value.
            if (
                assignment["argument"]
                and (classify_label(value) or is_descriptive_word(value))
                and not has_digit(value)
            ):
                return None
            if assignment[0] == "(" and not (label.is_unambiguous and text.startswith(")", end + 1)):
                return None
            is_quoted_literal = not assignment["argument"] or name.isupper() or "," not in assignment[0]
            return (
                Span(start, end, label.kind) if _is_secret_value(value, label, is_literal=is_quoted_literal) else None
            )
        # The quote closes a string that ends with the label: "Password: " + answer.
        if text[start : start + 1] in " ),;+":
            return None
    if assignment["space"] and not _is_flag_or_directive(text, label, start):
        return None
    end = _find_unquoted_value_end(text, start, start + _MAX_INSPECTED_CHARACTERS)
    value = text[start:end]
    if is_code_expression(value) or (text[end : end + 1] in ("", ":", "\n") and value.endswith(":")):
        return None
    # An unquoted word is certainly a literal only in `NAME=value`, an XML element, a field pair or a flag.
    is_literal = bool(assignment["element"] or assignment["space"] or assignment["pair"]) or (
        assignment[0] == "=" and (name.isupper() or name[0] == "-")
    )
    if (
        value.isidentifier()
        and not has_digit(value)
        and classify_label(value)
        and "_" in value
        and compute_randomness_bits(value) < 6
    ):
        return None
    if (
        not is_literal
        and not has_digit(value)
        and (is_descriptive_word(value) or (classify_label(value) and compute_randomness_bits(value) < 0))
    ):
        return None
    if (assignment["space"] and is_descriptive_word(value)) or not (
        is_literal or re.search("[0-9A-Za-z\u0400-\u04ff]", value)
    ):
        return None
    if not _is_secret_value(value, label, is_literal=is_literal) or (name == "PASS" and not is_literal):
        return None
    if label.kind == "PASSWORD" and value.isalpha() and assignment[0] != "=" and not assignment["space"]:
        return Span(start, max(end, find_passphrase_end(text, start)), label.kind)
    return Span(
        start,
        end if end < start + _MAX_INSPECTED_CHARACTERS - 8 else _find_unquoted_value_end(text, start, len(text)),
        label.kind,
    )


def _is_secret_value(value: str, label: SecretLabel, *, is_literal: bool) -> bool:
    """Return whether `value` is a secret for `label`. `is_literal` means that it cannot be a variable or prose."""
    if is_dummy_value(value.replace(MASK_CHARACTER, "")) or is_path_or_url(value):
        return False
    if len(value.split()) > 1:
        allows_passphrase = label.kind == "PASSWORD" or (len(value) >= 16 and value.islower())
        return (
            label.is_unambiguous
            and is_literal
            and allows_passphrase
            and not is_sentence(value)
            and not value.startswith((" ", ","))
        )
    if is_likely_generated(value):
        return True
    if label.kind == "PASSWORD":
        return len(value) >= (3 if is_literal else 4) if label.is_unambiguous else is_likely_password(value)
    return label.is_unambiguous and (
        is_likely_password(value)
        or (len(value) >= 12 and compute_randomness_bits(value) > 0 and not classify_label(value))
        or is_likely_passphrase(value)
        or (is_literal and len(value) >= 8 and not _is_setting_name(value))
    )


def _is_field_name(text: str, label: SecretLabel) -> bool:
    """Return whether `label` is a field name (`user: bob, pass: ...`) rather than prose ("tests pass: all")."""
    preceding_text = text[max(0, label.start - 60) : label.start]
    return "user" in preceding_text.lower() or not re.search(r"\w \Z", preceding_text)


def _is_setting_name(value: str) -> bool:
    """Return whether `value` names a setting or a header, as in `TOKEN_KEY = "access_token"`."""
    return not has_digit(value) and classify_label(value) is not None and len(value) < 18 and not value.isalpha()


def _is_flag_or_directive(text: str, label: SecretLabel, start: int) -> bool:
    """Return whether `label`, followed only by whitespace, is a flag or a directive with an argument at `start`."""
    if text[label.start] == "-":
        return not text.startswith("-", start)
    prefix = _DIRECTIVE_PREFIX.search(text, max(0, label.start - 70), label.start)
    remaining_words = text[start : start + _MAX_INSPECTED_CHARACTERS].partition("\n")[0].split()
    return bool(prefix) and (
        bool(prefix and prefix[0].strip())
        or (len(remaining_words) == 1 and not text[label.start : label.end].istitle())
    )


def _find_closing_quote(text: str, start: int, quote: str) -> int | None:
    """Return the offset of the `quote` that closes the string at `start`, or None if it is unterminated."""
    escaped_quote = re.escape(quote)
    character_pattern = r"[\s\S]" if len(quote) == 3 and "\\" not in quote else r"[^\n]"
    # SQL and YAML escape a quote inside a string by doubling it.
    match = re.compile(
        rf"(?>(?:(?!{escaped_quote})(?:\\.|{character_pattern})|{escaped_quote}{escaped_quote}(?=\w))*)(?={escaped_quote})"
    ).match(text, start, start + 16384)
    return match.end() if match else None


def _find_unquoted_value_end(text: str, start: int, limit: int) -> int:
    """Return the end offset, at most `limit`, of the unquoted value at `start`, without trailing punctuation."""
    match = _UNQUOTED_VALUE.match(text, start, limit)
    assert match
    value = match[0]
    if next_field := _NEXT_FIELD.search(value) or re.search(r"(?<=[0-9a-f]{16})&|%26[a-z_]+%3D", value):
        value = value[: next_field.start()]
    for _ in range(6):
        last_character = value[-1:]
        if last_character in tuple(".,;\"'`\\") or (
            last_character in _OPENING_BY_CLOSING_BRACKET and _OPENING_BY_CLOSING_BRACKET[last_character] not in value
        ):
            value = value[:-1]
    return start + len(value)
