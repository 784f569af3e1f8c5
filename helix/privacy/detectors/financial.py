"""Detection of payment cards, IBANs and wallet addresses by format and checksum, which needs no label."""

import re
from collections.abc import Iterator

from helix.privacy.detectors.presidio import is_valid_for_recognizer
from helix.privacy.detectors.rules import read_word_lists
from helix.privacy.spans import Span

_CARD = re.compile(
    r"""\d(?<![\w]\d)(?<!\d[.]\d)(?=(\d{11,18}|\d{3}(?P<gap>[ .-]|[ ]-[ ]|[ ]{2})
    (?:\d{4}(?P=gap)\d{4}(?:(?P=gap)\d{1,4}(?:(?P=gap)\d{1,3})?)?|\d{6}(?P=gap)\d{4,5}))(?!\w))""",
    re.VERBOSE | re.ASCII,
)
# Prefixes and lengths by network: Visa, Mastercard and Mir, Amex, Diners, JCB, then Discover, UnionPay and Maestro.
_ISSUER_FORMAT = re.compile(
    r"""4\d{12}(?:\d{3}){0,2} | (?:5[1-5]|2[2-7])\d{14} | 3[47]\d{13} | 3[0689]\d{12}(?:\d\d)? | 35\d{14}(?:\d{3})?
    | (?:2131|1800)\d{11} | (?:6\d|5[06-8]|8[12])\d{14}(?:\d{3})?
    | (?:5018|5020|5038|5893|6304|6759|676[1-3])\d{8,15}""",
    re.VERBOSE,
)
_CARD_LABEL = re.compile(
    r"card|(?<![a-z])(?:cc|ccn|pan)(?![a-z])|visa|amex|maestro|credit|debit|karte|carte|tarjeta|卡|カード",
    re.IGNORECASE,
)
_NON_CARD_LABEL = re.compile(
    r"(?:id|order|tracking|run|build|job|seed|timestamp|imei|size)(?: number| no\.?)?[\"']?[ :=#/]{1,3}[\"']?\Z",
    re.IGNORECASE,
)
_IBAN = re.compile(
    r"[A-Za-z]{2}(?<!\w..)\d\d(?:[A-Za-z0-9]{11,30}|(?:[ -][A-Za-z0-9]{4}){2,7}(?:[ -][A-Za-z0-9]{1,4})?)(?!\w)",
    re.ASCII,
)
_IBAN_COUNTRIES = read_word_lists(__package__, "pattern_words.toml")["iban_countries"]
_WALLET = re.compile(
    r"[13b0](?<!\w.)(?:(?<=[13])[a-km-zA-HJ-NP-Z1-9]{25,34}|(?<=b)c1[a-z0-9]{25,59}|(?<=0)x[0-9a-fA-F]{40})(?!\w)",
    re.ASCII,
)


def find_financial_numbers(text: str) -> Iterator[Span]:
    """Yield the CARD, IBAN and CRYPTO_WALLET spans of `text`."""
    yield from _find_card_numbers(text)
    yield from _find_ibans(text)
    for match in _WALLET.finditer(text):
        value = match[0]
        if value.startswith("0x") or (
            not re.fullmatch("[0-9a-fA-F]+", value) and is_valid_for_recognizer("Crypto", value)
        ):
            yield Span(*match.span(), "CRYPTO_WALLET")


def _find_card_numbers(text: str) -> Iterator[Span]:
    """Yield the numbers that pass the Luhn check and have either a card label or an issuer's format."""
    previous_end = 0
    for match in _CARD.finditer(text):
        start, end = match.start(), match.end(1)
        # Skip overlapping matches and the digit groups of a UUID.
        if start < previous_end or re.search(r"[0-9a-f]{4}-\Z", text[max(0, start - 5) : start]):
            continue
        preceding_text = text[max(0, start - 60) : start]
        has_card_label = _CARD_LABEL.search(preceding_text) or _CARD_LABEL.search(text, end, end + 30)
        if not has_card_label and not match["gap"] and _NON_CARD_LABEL.search(preceding_text):
            continue
        # A fifth group may be the expiry date or the security code, so also try the first four alone.
        for candidate_end in (end, start + 16 + 3 * len(match["gap"] or "")):
            digits = re.sub(r"\D", "", text[start:candidate_end])
            is_complete = candidate_end == end or (candidate_end < end and match["gap"] and len(digits) == 16)
            if (
                is_complete
                and len(set(digits)) > 1
                and (has_card_label or _ISSUER_FORMAT.fullmatch(digits))
                and is_valid_for_recognizer("CreditCard", digits)
            ):
                previous_end = candidate_end
                yield Span(start, candidate_end, "CARD")
                break


def _find_ibans(text: str) -> Iterator[Span]:
    position = 0
    while match := _IBAN.search(text, position):
        value, position = match[0].upper().replace("-", " "), match.start() + 4
        if value[:2] not in _IBAN_COUNTRIES or re.fullmatch("[0-9a-f]{32}", match[0]):
            continue
        # The pattern also matches short words after the last group, so drop groups until the checksum passes.
        while sum(map(str.isdigit, value)) >= 8 and len(compact_value := value.replace(" ", "")) >= 15:
            # Presidio lacks the formats of the newer countries, so validate only the mod-97 checksum.
            if int("".join(str(int(character, 36)) for character in compact_value[4:] + compact_value[:4])) % 97 == 1:
                position = match.start() + len(value)
                yield Span(match.start(), position, "IBAN")
                break
            value = value.rpartition(" ")[0]
