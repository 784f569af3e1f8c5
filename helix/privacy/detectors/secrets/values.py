"""Predicates that classify a value as a dummy, a code expression, a human-chosen password or a generated token."""

import re

from helix.privacy.detectors.normalized_text import MASK_CHARACTER
from helix.privacy.detectors.rules import read_word_lists
from helix.privacy.detectors.secrets.entropy import (
    HEX_PATTERN,
    UUID_PATTERN,
    WORD_PATTERN,
    compute_randomness_bits,
    has_digit,
    is_mixed_case,
)

WORD_LISTS = read_word_lists(__package__, "words.toml")

_TEMPLATE_OR_REFERENCE = re.compile(
    r"""\$\{[^{}]*\}?\}? | \$\{?\{.* | \$\([a-zA-Z_]+(?:[ )].*)? | \$env:\w+ | \$\d | \$?\{\{[\w .|$-]*(?:\}\}.*)?
    | [#%]?\{(?:\d|[A-Za-z_.\[\]'"]*)(?:![rs])?\} | %\(\w+\)s | %[A-Za-z_]+% | %[sdvq] | <%.* | <[A-Za-z][\w .:/|'-]*>
    | <[a-zA-Z_-]+ | \[[A-Za-z _-]*\] | @[A-Za-z_.]+@ | __[A-Z_]+__ | !(?:Ref|Sub|GetAtt|vault|secret|ENV) | :[a-z_]+
    | (?:op|vault|secret|ssm|env|file|ref\+\w+):(?://)?[\w/.#:-]+ | arn:aws\S+ | ENC\[.*""",
    re.VERBOSE,
)
_VARIABLE = re.compile(r"\$[A-Za-z_][\w:>-]*")
_MASKED_VALUE = re.compile(r"(?:[A-Za-z0-9]{1,10}[_.-]){0,3}[A-Za-z]{0,4}?(?:[xX*•#._…-]{3,}|[0-]{8,})[A-Za-z0-9]{0,4}")
_TRUNCATED_VALUE = re.compile(r"[\w-]{0,14}(?:\.\.\.|…)")
_MEMBER_ACCESS = re.compile(r"[&*!$@]?[A-Za-z_]\w*(?:(?:\??\.|->|::)[A-Za-z_]\w*)+[!?]?")
_CALL_OR_SUBSCRIPT = re.compile(
    r"""[&*!$(]?([A-Za-z_][\w.:>?-]*!?)(?:\((?:$|f?[)"'`{\[]|[\w$.&*]+(?:[,)(=\[]|$))|[\[<](?:["':]|[\w.]+[\]>,]|\]))"""
)
_PATH_OR_URL = re.compile(
    r"[a-z][a-z0-9+]*://.*|(?:~|\.{1,2}|[A-Z]:|\$\w+)?[/\\][\w./\\@~-]*|[\w.-]+(?:/[\w.@-]+){2,}/?"
)
_FILE_NAME = re.compile(r"[\w./\\-]+\.([A-Za-z][a-z0-9]{0,9})(?::\d+){0,2}")
_TECHNICAL_VALUE = re.compile(
    r"""\d[\d.,:+-]*[A-Za-z%]{0,10}(?:-[a-z]+)* | \d{4}-\d\d-\d\dT.*   # an amount or a time
    | [\w-]*?[v@=-]?\d+(?:\.[\dx]+)+[\w+-]*                           # a version
    | [A-Z]{2,10}-\d+(?:-\d+)? | [A-Z]{1,4}\d{3,5}                    # a ticket or an error code
    | Test[A-Z_][\w/]+ | [\w.]+(?:Error|Exception)
    | --?[a-z][\w=-]* | [A-Za-z_]{2,}=\w*                             # a flag or a setting
    | [\w.+-]+@[\w-]+(?:\.[a-z]{2,})+ | [a-z.-]+:\d{2,5}              # an address""",
    re.VERBOSE,
)
_SYMBOL = re.compile(r"[!@#$%^&*+=~?]")
_JOINED_WORDS = re.compile(r"[a-z]{16,}|[A-Za-z]{3,12}(?:[.-][A-Za-z]{3,12}){2,}")


def split_identifier(value: str) -> list[str]:
    """Return the lowercase words and numbers of `value`, an identifier in any naming style."""
    return [word.lower() for word in WORD_PATTERN.findall(value)]


def is_dummy_value(value: str) -> bool:
    """Return whether `value` is a variable, a template, an example or a mask rather than a real secret."""
    if not any(map(str.isalnum, value)) or _TEMPLATE_OR_REFERENCE.fullmatch(value):
        return True
    if _MASKED_VALUE.fullmatch(value) or _TRUNCATED_VALUE.fullmatch(value):
        return True
    if _VARIABLE.fullmatch(value):
        return compute_randomness_bits(value) < 6 and (value.isupper() or not has_digit(value))
    words = split_identifier(value)
    if "".join(words) in WORD_LISTS["empty"] and not _SYMBOL.search(value):
        return True
    if WORD_LISTS["example"].isdisjoint(words) or _SYMBOL.search(value):
        return False
    if WORD_LISTS["referents"].isdisjoint(words):
        return compute_randomness_bits(value) < 4 and not has_digit(value)
    return compute_randomness_bits(value) < 10


def is_code_expression(value: str) -> bool:
    """Return whether the unquoted `value` is an expression that retrieves a secret."""
    if re.fullmatch(r"\([A-Z][A-Za-z]+-[A-Z][A-Za-z]+", value):
        return True
    if call := _CALL_OR_SUBSCRIPT.match(value):
        is_identifier = compute_randomness_bits(call[1]) < (12 if "." in call[1] else 4) or value.endswith("()")
        return len(call[1]) > 2 and is_identifier and not (call[1].istitle() and has_digit(value))
    if not _MEMBER_ACCESS.fullmatch(value) or compute_randomness_bits(value) > 6:
        return False
    words = split_identifier(value)
    return words[0] in WORD_LISTS["receivers"] or not WORD_LISTS["referents"].isdisjoint(words[-2:])


def is_path_or_url(value: str) -> bool:
    """Return whether `value` is a path, a file name or a URL."""
    if file_match := _FILE_NAME.fullmatch(value):
        return file_match[1] in WORD_LISTS["extensions"]
    return bool(_PATH_OR_URL.fullmatch(value)) and ("://" in value or compute_randomness_bits(value) < 6)


def is_descriptive_word(word: str) -> bool:
    """Return whether `word` is ordinary English that describes a password ("expired") rather than being one."""
    word = word.lower().removesuffix("n't").removesuffix("'s")
    if word in WORD_LISTS["ordinary"] or word.removesuffix("s") in WORD_LISTS["ordinary"]:
        return True
    if "-" in word:
        return all(part.isdigit() or len(part) < 3 or is_descriptive_word(part) for part in word.split("-"))
    return word.isalpha() and len(word) > 5 and word.endswith(("ed", "ing", "ly", "able", "ible", "tion", "ive"))


def is_sentence(value: str) -> bool:
    """Return whether `value` is a message, such as "Password is required", rather than a passphrase."""
    words = value.split()
    return len(words) > 1 and sum(is_descriptive_word(word.strip(".,:!?")) for word in words) * 2 > len(words)


def is_likely_password(value: str) -> bool:
    """Return whether `value` is shaped like a password: letters with digits or symbols, and not a technical term."""
    if len(value) < 6 or MASK_CHARACTER in value or not any(map(str.isalpha, value)):
        return False
    if not (has_digit(value) or _SYMBOL.search(value.rstrip("!?").strip("*")) or compute_randomness_bits(value) > 12):
        return False
    if is_dummy_value(value) or is_code_expression(value) or is_path_or_url(value) or UUID_PATTERN.fullmatch(value):
        return False
    if HEX_PATTERN.fullmatch(value):
        # Shorter hex is an abbreviated commit hash; `is_likely_generated` handles longer hex.
        return 10 <= len(value) < 32
    if _TECHNICAL_VALUE.fullmatch(value):
        return compute_randomness_bits(value) > 14
    return not _is_technical_term(value) or bool(_SYMBOL.search(value))


def is_strong_password(value: str) -> bool:
    """Return whether `value` is a likely password with both cases and a digit, and not an identifier like `ShopV2`."""
    is_unlike_identifier = re.search(r"[^\w]|\d[a-z]|\d\d$", value) is not None
    return is_unlike_identifier and is_mixed_case(value) and has_digit(value) and is_likely_password(value)


def is_likely_passphrase(value: str) -> bool:
    """Return whether `value` consists of several unrelated words joined without spaces."""
    words = split_identifier(value)
    if not _JOINED_WORDS.fullmatch(value) or is_dummy_value(value) or not WORD_LISTS["referents"].isdisjoint(words):
        return False
    return not (is_path_or_url(value) or is_code_expression(value)) and sum(map(is_descriptive_word, words)) * 2 < len(
        words
    )


def is_likely_generated(value: str) -> bool:
    """Return whether `value`, which its context labels as a key or a token, appears to be machine-generated."""
    if (
        len(value) < 10
        or is_dummy_value(value)
        or is_path_or_url(value)
        or is_code_expression(value)
        or _is_technical_term(value)
    ):
        return False
    if HEX_PATTERN.fullmatch(value.removeprefix("0x")):
        return len(value) >= 16 and (len(value) >= 24 or not value.isdigit())
    if UUID_PATTERN.search(value) or re.search(r"[0-9a-f]{20}|[0-9A-F]{20}", value):
        return True
    if not re.search(r"[A-Za-z0-9]{8}", value) and not _SYMBOL.search(value):
        return (
            bool(re.fullmatch(r"[A-Za-z0-9]{4,7}(?:-[A-Za-z0-9]{4,7}){2,}", value))
            and compute_randomness_bits(value) > 4
        )
    return max(map(compute_randomness_bits, (value, *re.findall(r"[A-Za-z0-9]{12,}", value)))) > (
        3 if len(value) >= 20 else 7
    )


def _is_technical_term(value: str) -> bool:
    """Return whether `value` contains a listed term (`sha256`) and otherwise only numbers and descriptive words."""
    words = {word for word in split_identifier(value) if not word.isdigit()}
    other_words = words - WORD_LISTS["terms"]
    return other_words != words and all(word == "o" or is_descriptive_word(word) for word in other_words)
