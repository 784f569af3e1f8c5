"""Detection of tokens of unknown format by their length and randomness."""

import re
from collections.abc import Iterator

from helix.privacy.detectors.secrets.entropy import HEX_PATTERN, UUID_PATTERN, compute_randomness_bits, is_mixed_case
from helix.privacy.detectors.secrets.values import WORD_LISTS, split_identifier
from helix.privacy.spans import Span, subtract_spans

TokenRuns = list[tuple[int, int]]

_TOKEN_RUN = re.compile(r"[\w+/=.~:-]{12,}", re.ASCII)
# Nearly all long runs are words or paths, and no secret format matches this pattern.
_WORDS_OR_PATH = re.compile(
    r"(?>(?:[A-Z]?[a-z]{1,15}+(?![A-Za-z0-9])|[A-Z]{1,15}+(?![A-Za-z0-9])|\d{1,8}+(?![A-Za-z0-9])|[_/=.~:+-])*)"
)
_TOKEN_CANDIDATE = re.compile(r"[\w+/~-]{16,}={0,2}", re.ASCII)
_CANDIDATE_WITH_DOTS = re.compile(r"[\w.~-]{24,}", re.ASCII)
_CANDIDATE_WITH_SYMBOLS = re.compile(r"""(?<![^\s"'`=:])[\w!@#$%^&*()+=?~-]{14,200}+(?![^\s"'`,.;]|\.\w)""", re.ASCII)
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{16,}")
_DIRECTORY_PREFIX = re.compile(r"(?>(?:(?:[a-z0-9_~-]{0,15}|[A-Z][a-z]{2,15})/)*)")
_DOTTED_SEGMENT = re.compile(r"\.([\w-]{5,}+)", re.ASCII)
_PREFIXED_HEX = re.compile(r"((?:[A-Za-z][A-Za-z0-9]{0,15}[_-]){1,3})[0-9a-f]{24,}")
_KEY_PREFIXES = frozenset(
    ["sk", "pk", "rk", "ak", "key", "api", "tok", "token", "secret", "pat", "live", "prod", "test", "auth", "priv"]
)
_DIGEST_LENGTHS = (32, 40, 56, 64, 96, 128)
_PRECEDING_NAME = re.compile(
    r"""([A-Za-z][\w-]{0,40})["'`\]]?(?:[ ]is|[ ]was)?[ \t]{0,8}[:=#(]{0,2}[ \t]{0,8}(?:W/)?["'`]?\Z""",
    re.VERBOSE | re.ASCII,
)
_PUBLIC_DATA = re.compile(
    r"""-----BEGIN[ ](?:CERTIFICATE|(?:RSA[ ]|PGP[ ])?PUBLIC[ ]KEY|PGP[ ]SIGNATURE)[A-Z ]{0,10}-----
      (?:(?>(?:\s|\\[rn])+)[A-Za-z0-9+/=]++)*
    | data:(?:image|font|audio|video)/[\w.+-]{1,30};base64,[A-Za-z0-9+/=]+
    | sha(?:1|256|384|512)-[A-Za-z0-9+/_-]{27,88}=* | h1:[A-Za-z0-9+/]{43}= | /nix/store/\w{32}""",
    re.VERBOSE,
)
# An alphabet, a ULID, IPFS ids, a mangled C++ name and a CUID.
_PUBLIC_ID = re.compile(
    r"(?:0123456789)?(?i:abcdefghij).*|0[0-9A-HJKMNP-TV-Z]{25}|Qm\w{44}|bafy\w{50,}|_Z[NKSTL\d]\w+|c[a-z0-9]{24}"
)


def find_token_runs(text: str) -> TokenRuns:
    """Return the (start, end) ranges of token characters in `text` that could contain a token."""
    return [run.span() for run in _TOKEN_RUN.finditer(text) if not _WORDS_OR_PATH.fullmatch(run[0])]


def find_high_entropy_tokens(text: str, runs: TokenRuns) -> Iterator[Span]:
    """Return the spans of random strings within `runs`, excluding digests, public keys and ids."""
    spans = [span for start, end in runs if end - start >= 16 for span in _find_tokens_in_run(text, start, end)]
    public_spans = [Span(*match.span(), "") for match in _PUBLIC_DATA.finditer(text)] if spans else []
    return (span for span in subtract_spans(spans, public_spans) if span.end - span.start >= 16)


def find_tokens_with_symbols(text: str) -> Iterator[Span]:
    """Yield the spans of random strings that contain punctuation, as password managers and Django generate."""
    for match in _CANDIDATE_WITH_SYMBOLS.finditer(text):
        name_match = re.match(r"[A-Za-z_-]{3,40}=", match[0])
        start = match.start() + (name_match.end() if name_match and compute_randomness_bits(name_match[0]) < 2 else 0)
        value = text[start : match.end()]
        if (
            len(value) < 14
            or not re.search(r"[!@#$%^&*].", value)
            or re.search(r"&[a-z_]{3,}=|(?:%[0-9A-F]{2}.*){2}", value)
        ):
            continue
        alphanumerics = re.sub(r"[\W_]", "", value)
        if (
            (is_mixed_case(alphanumerics) or len(alphanumerics) >= 30)
            and not re.search("[0-9a-f]{12}", value)
            and compute_randomness_bits(alphanumerics) > 16
        ):
            yield Span(start, match.end(), "SECRET")


def has_digest_label(text: str, start: int, end: int) -> bool:
    """Return whether the name before `text[start:end]` marks it as a digest, an id or public data."""
    name_match = _PRECEDING_NAME.search(text, max(0, start - 48), start)
    words = [word for word in split_identifier(name_match[1]) if not word.isdigit()] if name_match else []
    if not words:
        return False
    is_id_like = end - start < 24 or not is_mixed_case(text[start:end])
    return words[-1] in WORD_LISTS["digest"] or "public" in words or (words[-1] in WORD_LISTS["id"] and is_id_like)


def _find_tokens_in_run(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield the spans of random tokens in `text[start:end]`, each extended over random dotted segments after it."""
    for dotted_match in _CANDIDATE_WITH_DOTS.finditer(text, start, end):
        value = dotted_match[0].strip(".")
        if "." in value and _is_random_mixed_case(value, 16) and not has_digest_label(text, *dotted_match.span()):
            yield Span(dotted_match.start(), dotted_match.start() + len(dotted_match[0].rstrip(".")), "SECRET")
    consumed_offset = start
    for candidate in _TOKEN_CANDIDATE.finditer(text, start, end):
        if candidate.start() < consumed_offset:
            continue
        for token_start, token_end in _find_token_ranges(
            text, candidate, in_path=candidate.start() > start or candidate[0][0] in "/~"
        ):
            if has_digest_label(text, token_start, token_end):
                continue
            while (segment := _DOTTED_SEGMENT.match(text, token_end, end)) and compute_randomness_bits(segment[1]) > 0:
                token_end = segment.end()
            consumed_offset = token_end
            yield Span(token_start, token_end, "SECRET")


def _find_token_ranges(text: str, candidate: re.Match[str], *, in_path: bool) -> Iterator[tuple[int, int]]:
    """Yield the range of `candidate` if it is one token (base64 may contain slashes), else of its token segments."""
    start, end = candidate.span()
    if "/" not in candidate[0]:
        if _is_random_token(candidate[0]):
            yield start, end
        return
    if in_path and text[start - 1 : start] != "=":
        directory_prefix = _DIRECTORY_PREFIX.match(text, start, end)
        assert directory_prefix
        start = directory_prefix.end()
    remainder = text[start:end]
    if (
        is_mixed_case(remainder)
        and not re.search(r"[_-]|[0-9a-f]{20}", remainder)
        and len(remainder) >= 20
        and compute_randomness_bits(remainder) > 2
    ):
        yield start, end
        return
    for segment in remainder.split("/"):
        if len(segment) >= 16 and not HEX_PATTERN.fullmatch(segment) and _is_random_token(segment):
            yield start, start + len(segment)
        start += len(segment) + 1


def _is_random_token(value: str) -> bool:
    """Return whether `value` is random enough to be a token and is not shaped like a digest or an id."""
    if HEX_PATTERN.fullmatch(value):
        return len(value) > 32 and len(value) not in _DIGEST_LENGTHS and not value.isdigit() and len(set(value)) > 8
    parts = re.split("[_-]", value, maxsplit=2)
    if _PUBLIC_ID.fullmatch(value) or (len(parts) == 2 and parts[0] in WORD_LISTS["id_prefixes"] and len(value) < 40):
        return False
    if prefixed_hex := _PREFIXED_HEX.fullmatch(value):
        words = split_identifier(prefixed_hex[1])
        has_key_prefix = prefixed_hex[1].endswith("_") or not _KEY_PREFIXES.isdisjoint(words)
        return has_key_prefix and all(
            WORD_LISTS[list_name].isdisjoint(words) for list_name in ("digest", "id", "not_secret")
        )
    value = re.sub(
        r"(?<![A-Za-z0-9])(?:0x)?(?:[0-9a-f]{8,}|[0-9A-F]{8,})(?![A-Za-z0-9])", "", UUID_PATTERN.sub("", value)
    )
    if any(
        len(set(part)) > 8 and compute_randomness_bits(part) > _get_randomness_threshold(part)
        for part in _ALPHANUMERIC_RUN.findall(value)
    ):
        return True
    # In base64url, `-` and `_` occur anywhere, so there may be no long alphanumeric run.
    return len(value) >= 20 and _is_random_mixed_case(value, 6)


def _is_random_mixed_case(value: str, threshold_bits: float) -> bool:
    """Return whether `value` has a balanced mix of cases and a randomness above `threshold_bits`."""
    uppercase_count = sum(map(str.isupper, value))
    return (
        0.15 < uppercase_count / len(value) < 0.75
        and is_mixed_case(value)
        and compute_randomness_bits(value) > threshold_bits
    )


def _get_randomness_threshold(part: str) -> float:
    """Return the randomness in bits above which `part` is a token.

    Short single-case strings need more, because they are often concatenated abbreviations.
    """
    if len(part) >= 28:
        return 0 if is_mixed_case(part) else 8
    if len(part) >= 20:
        return 5 if is_mixed_case(part) else 12
    return 12 if is_mixed_case(part) else 22
