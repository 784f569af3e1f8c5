"""Decoding of base64 and hex runs, so that the decoded text can be scanned for secrets."""

import binascii
import re
from collections.abc import Iterator

from helix.privacy.detectors.secrets.entropy import HEX_PATTERN
from helix.privacy.detectors.secrets.high_entropy import TokenRuns

_ENCODED_RUN = re.compile(r"[\w+/-]{11,}={0,2}", re.ASCII)
_PRINTABLE_ASCII = re.compile(rb"[\t\n\r -~]+")
_USER_PASSWORD_PAIR = re.compile(r"[\w.@-]{1,64}:[!-~]{4,}\n?")
_BASE64URL_TO_BASE64 = str.maketrans("-_", "+/")


def decode_token_runs(text: str, runs: TokenRuns) -> Iterator[tuple[int, int, str]]:
    """Yield (start, end, decoded text) for each range within `runs` that decodes to printable ASCII."""
    for start, end in runs:
        for match in _ENCODED_RUN.finditer(text, start, end):
            digits = match[0].rstrip("=")
            if len(digits) % 2 == 0 and HEX_PATTERN.fullmatch(digits):
                data = bytes.fromhex(digits)
            elif len(digits) % 4 != 1:
                data = binascii.a2b_base64(digits.translate(_BASE64URL_TO_BASE64) + "==")
            else:
                continue
            if _PRINTABLE_ASCII.fullmatch(data):
                decoded = data.decode()
                # HTTP and registries encode credentials as `user:password`. The prefix makes a syntax rule match it.
                yield (
                    match.start(),
                    match.end(),
                    f"curl -u {decoded}" if _USER_PASSWORD_PAIR.fullmatch(decoded) else decoded,
                )
