"""Detection of email addresses, phone numbers and public IP addresses."""

import ipaddress
import re
from collections.abc import Iterator

from helix.privacy.detectors.rules import read_word_lists
from helix.privacy.spans import Span

_WORD_LISTS = read_word_lists(__package__, "pattern_words.toml")

_AT_SIGN = re.compile(r"@| ?[\[({](?:at|AT)[\])}] ?")
_DOT = r"(?:\.| ?[\[({](?:dot|DOT)[\])}] ?)"
_DOMAIN = re.compile(rf"(?!v?\d+\.\d)(?:[^\W_][\w-]{{0,62}}+{_DOT}){{1,8}}([^\W\d_]{{2,24}}+)(?![\w(])")
_REVERSED_LOCAL_PART = re.compile(r"(?>(?:[\w+%-]|[.'](?=\w)| ?[\])}](?:tod|TOD)[\[({] ?){1,64})")
_SPELLED_OUT_DOMAIN = re.compile(r" at [a-z0-9-]{2,40}(?: dot [a-z]{2,20}){0,2} dot (?:com|org|net|edu|gov|[a-z]{2})\b")

_PHONE_CANDIDATE = re.compile(
    r"""[+(\d](?<![\w+].)(?<!\d[.:/-].)(?:(?<=\()\+?\d{1,5}\)|(?<=\+)[ ]?\(?\d|(?<=\d))
    (?>(?:\d|[ .-](?=[\d(])|[ ]?/[ ]?(?=\d{5})|\(\d{1,5}\)|(?<=\d)\)(?=[ .-]?\d)){5,40})(?<=\d)
    (?P<extension>[ ]?(?:x|ext\.?|extension)[ ]?\d{1,6})?""",
    re.VERBOSE | re.ASCII,
)
_NORTH_AMERICAN_PHONE = re.compile(
    r"""(?<![\w.+-])(?:(?:\+|00)?1[ .-]?)?
    (?:\(\d{3}\)[ .-]?\d{3}[ .-]?|\d{3}([.-])\d{3}\1|(?<!\d[ ])[2-9]\d\d[ ][2-9]\d\d[ -](?!\d{4}[ ]\d))\d{4}
    (?:[ ]?(?:x|ext\.?|extension)[ ]?\d{1,6})?(?!\w|[.-]\d)""",
    re.VERBOSE | re.ASCII,
)
_NOT_A_PHONE = re.compile(
    r"""(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d(?:[ ].*)? | [0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d(?:[ ].*)?
    | \d+\.\d+ | \+\d\.\d{1,9} | \d{1,3}(?:\.\d{1,3}){3} | (?:19|20)\d\d-(?:19|20)\d\d""",
    re.VERBOSE,
)
# Digit groups that resemble a national number: a byte dump, a ZIP+4 code, or a date with a time.
_NOT_A_NATIONAL_PHONE = re.compile(r"\d\d(?: \d\d){5,}|\d{5}-\d{4}|\d\d-\d\d[ -].*")
_TOKEN_CONTINUATION = re.compile(r"[\w%]|:\d|,\d{3}(?![\d .-]{4})", re.ASCII)
_PHONE_LABEL_BEFORE = re.compile(
    r"""(?:phone|电话|手机|電話|手機|携帯|전화|휴대폰|연락처|联系方式|連絡先|телефон|\b(?:тел|моб)\b
    | τηλ|هاتف|جوال|موبايل|تلفن|موبایل|טלפון|נייד
    | \u092b\u093c?ोन|मोबाइल|ফোন|โทร|điện[ ]thoại
    | (?<![a-z])(?:t[eé]l|tel[eé]fon[oe]?|mob|mobile?|cell|fax|whatsapp|sms|landline|hotline|msisdn|handy|ph
      |telefoon|telefon(?:u|nummer)|puhelin|tlf|telp|celular|cellulare
      |m[oó]vil|mobil(?=:|[ ]\Z)|telem[oó]vel|sđt)(?![a-z])
    | \b(?:call|calls|called|calling|text|texted|dial|ring)(?=[ ](?:\w+[ ]){0,3}(?:at|on|to|from)[ ]\Z|[ ](?:me[ ])?\Z)
    | \b(?:reach|reached|reachable|contact|answering|messages?)(?=[ ](?:\w+[ ]){0,2}(?:at|on|to)[ ]\Z)
    | \b(?:my|his|her|their|your|contact|home|work|office|registered|'s)[ ](?:new[ ])?number
    | \b(?:ll[aá]mame[ ]al|appelez-moi[ ]au|ligue[ ]para|chiamami[ ]al|erreichbar[ ]unter|звоните)
    | \b(?:office|home|work|desk|contact)(?=:\s*\Z)
    )(?:[^\d\n.,;]|(?<=[^\W\d])\.(?=:|[ ]\Z)){0,32}\s*\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_PHONE_LABEL_AFTER = re.compile(
    r"[ -]{1,3}\(?(?:office|fax|mobile|cell|home|work|phone|is my (?:\w+ )?(?:number|phone|cell|mobile))\b(?! ?[a-z:])",
    re.IGNORECASE,
)

_IPV4 = re.compile(r"\d(?<![\w.]\d)\d{0,2}(?:\.\d{1,3}){3}(?!\w|\.\w|[+-][A-Za-z])", re.ASCII)
_IPV6 = re.compile(r"[0-9a-fA-F](?<![\w.].)[0-9a-fA-F]{3}(?::[0-9a-fA-F]{0,4}){2,7}(?<!(?<!:):)(?![\w])", re.ASCII)
_VERSION_LABEL_BEFORE = re.compile(
    r"""(?:(?:version|(?<![a-z])(?:ver|release|build|rev|section|chapter|oid))s?["']?[ :=>]{0,4}["']?
    | [=~<>^]=[ ]?(?<!ip[ ]==[ ]) | [a-z]- | (?<![/\w.])(?-i:[A-Z][a-z])[a-z]*/)\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_NETWORK_WORD = re.compile(
    r"\b(?:ip|ips|ipv4|host|server|dns|ping|ssh|addr|address|nameserver|resolver|connect\w*)\b|_ip|ip_|://|@\Z",
    re.IGNORECASE,
)
_INTERNAL_NETWORKS = [ipaddress.ip_network(network) for network in _WORD_LISTS["internal_networks"]]
_PUBLIC_IPV6_NETWORK = ipaddress.ip_network("2000::/3")


def find_contacts(text: str) -> Iterator[Span]:
    """Yield the EMAIL, PHONE and IP spans of `text`. Non-public IP addresses are skipped."""
    yield from _find_emails(text)
    yield from _find_phone_numbers(text)
    yield from (Span(*match.span(), "IP") for match in _IPV4.finditer(text) if _is_public_ipv4(text, match))
    if text.count(":") > 1:
        yield from (Span(*match.span(), "IP") for match in _IPV6.finditer(text) if _is_public_ipv6(match[0]))


def _find_emails(text: str) -> Iterator[Span]:
    if "@" in text or any(word + bracket in text for word in ("at", "AT") for bracket in "])}"):
        for at_sign in _AT_SIGN.finditer(text):
            domain = _DOMAIN.match(text, at_sign.end())
            if domain and domain[1].lower() not in _WORD_LISTS["not_domains"]:
                yield from _extend_to_local_part(text, at_sign.start(), domain.end())
    if " dot " in text:
        for domain_match in _SPELLED_OUT_DOMAIN.finditer(text):
            yield from _extend_to_local_part(text, *domain_match.span())


def _extend_to_local_part(text: str, at_offset: int, end: int) -> Iterator[Span]:
    """Yield the whole email address whose `@domain` is `text[at_offset:end]`, unless it is a service mailbox."""
    reversed_prefix = text[max(0, at_offset - 300) : at_offset][::-1]
    if local_part := _REVERSED_LOCAL_PART.match(reversed_prefix):
        start = at_offset - local_part.end()
        # `scheme://user:password@host` is not an email address, and its host must stay unmasked.
        is_in_url = re.match(r"[^\s/?]*//:", reversed_prefix)
        if not is_in_url and text[start:at_offset] not in _WORD_LISTS["service_mailboxes"]:
            yield Span(start, end, "EMAIL")


def _find_phone_numbers(text: str) -> Iterator[Span]:
    """Yield the numbers that have a phone label, have the North American format or fit a numbering plan."""
    for match in _PHONE_CANDIDATE.finditer(text):
        start, end = match.span()
        number = text[start : match.start("extension") if match["extension"] else end]
        if len(number) >= 12:
            # The North American format is distinctive even among other numbers.
            yield from (Span(*phone.span(), "PHONE") for phone in _NORTH_AMERICAN_PHONE.finditer(text, start, end + 16))
        if _TOKEN_CONTINUATION.match(text, end):
            # The last digit group belongs to the next token, as in "9am" and "10:30".
            number = number.rpartition(" ")[0]
            end = start + len(number)
        if _count_digits(number) < 7 or _NOT_A_PHONE.fullmatch(number):
            continue
        label = _PHONE_LABEL_BEFORE.search(text, max(0, start - 60), start) or _PHONE_LABEL_AFTER.match(text, end)
        if (label and _count_digits(number) <= 17) or _is_dialable(number):
            yield Span(start, end, "PHONE")
        elif label or number[0] == "+":
            # The match may include a following number, so drop trailing groups until it is valid.
            while _count_digits(number := number.rpartition(" ")[0]) >= 9:
                if _is_dialable(number) or (label and _count_digits(number) <= 15):
                    yield Span(start, start + len(number), "PHONE")
                    break


def _is_dialable(number: str) -> bool:
    """Return whether `number` has a country code or a trunk prefix and fits a numbering plan."""
    international = number.lstrip("(").startswith("+")
    national = re.match(r"\(?0.*\d[ ).-]+\d\d", number) and not _NOT_A_NATIONAL_PHONE.fullmatch(number)
    if not 9 <= _count_digits(number) <= 17 or not (international or national):
        return False
    import phonenumbers

    for region in (None,) if international else _WORD_LISTS["trunk_regions"]:
        try:
            parsed = phonenumbers.parse(number, region)
        except phonenumbers.NumberParseException:
            continue
        if phonenumbers.is_possible_number(parsed) if international else phonenumbers.is_valid_number(parsed):
            return True
    return False


def _count_digits(number: str) -> int:
    return sum(map(str.isdigit, number))


def _is_public_ipv4(text: str, match: re.Match[str]) -> bool:
    """Return whether `match` is a public IPv4 address and not a version number."""
    try:
        address = ipaddress.IPv4Address(match[0])
    except ValueError:
        return False
    preceding_text = text[max(0, match.start() - 40) : match.start()]
    if any(address in network for network in _INTERNAL_NETWORKS) or _VERSION_LABEL_BEFORE.search(preceding_text):
        return False
    # Small octets are far more often a four-part version number, so they need a network keyword.
    octets = address.packed
    is_version_like = (max(octets[:3]) <= 20 and len(set(octets)) > 1) or octets[1:] == bytes(3)
    return not is_version_like or bool(_NETWORK_WORD.search(preceding_text))


def _is_public_ipv6(value: str) -> bool:
    try:
        return ipaddress.IPv6Address(value) in _PUBLIC_IPV6_NETWORK or (value.count(":") == 7 and value[0] not in "0fF")
    except ValueError:
        return False
