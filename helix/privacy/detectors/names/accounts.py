"""Detection of account names in home directory paths, mentions and git trailers. It needs no model."""

import re
from collections.abc import Iterator

from helix.events.placeholders import split_normalized_words
from helix.privacy.detectors.names import lexicon
from helix.privacy.detectors.names.tokens import get_cue_words
from helix.privacy.spans import Span

_ACCOUNT = r"[^\W_](?:[\w.'~-]{0,62}\w)?"
_PATH_SEPARATOR = r"(?:\\{1,4}|\\?/)"
_HOME_PATH = re.compile(
    rf"(?:/(?:Users|home)\\?/|[:/\\][Uu]sers\\{{1,4}}|:/users/|\\home\\{{1,4}}|Documents and Settings{_PATH_SEPARATOR})"
    rf"(?P<account>{_ACCOUNT}(?:(?: [^\W\d_]{{1,24}}\.?){{1,2}}(?=[\\/]))?)"
)
# Agents name a project's directory after its path, with dashes in place of the non-alphanumeric characters.
_DASHED_HOME_PATH = re.compile(
    r"-(?:(?<![^\s/\\\"'`=:(]-)|(?<=\b[A-Z]--))(?:Users|home)-(?P<account>[^\W_]{1,32}(?:-[^\W_]{1,32}){0,2})"
)
# What may precede a real /home/ or /Users/. After any other prefix it is a URL route or a source directory.
_FILESYSTEM_ROOT = re.compile(
    r"(?:(?<![\w.~/}\])-])|file:/*|/mnt/\w|/cygdrive/\w|(?<!\w)/\w|/var|/usr|/export|/Data|\\[nrt]|\s-\w)\Z"
)
_MENTION = re.compile(r"@(?<![\w.@/]@)(?P<account>[^\W\d_](?>[\w-]{1,38}(?:\.[^\W\d_]{2,24})?))(?![\w/(@=]|\.\w)")
_MENTION_CUE = re.compile(r"(?i)\b(?:cc|fyi|thanks|thank you|thx|hey|hi|ping|ask|by|assigned to)[:,]? \Z")
_GIT_ACCOUNT = re.compile(rf"(?i)(?:-by|author|committer): {{1,8}}(?P<account>{_ACCOUNT})(?= <)")
# An entity as knowledge graphs list it: "Ada_Okafor (person)".
_PERSON_ENTITY = re.compile(r"(?im)^(?:[-*] )?(?P<name>[^\s\ufffc(*-][^\n\ufffc(:,]{1,48}) \(person\)$")
_FILE_NAME = re.compile(r".+\.(?:[jt]sx?|html?|php|py|vue|s?css|json|md|aspx?|png|svg|txt)")


def find_path_names(text: str) -> list[Span]:
    """Return the sorted spans of the account names in paths to personal home directories."""
    return sorted([*_find_home_accounts(text), *_find_dashed_home_accounts(text)])


def find_mentions(text: str) -> Iterator[Span]:
    """Yield git author accounts, knowledge graph persons, and @mentions that contain a name or follow a cue."""
    for author in _GIT_ACCOUNT.finditer(text) if " <" in text else ():
        if _is_personal_account(author["account"]) and not lexicon.is_technology(author["account"]):
            yield Span(*author.span("account"), "PERSON")
    for entity in _PERSON_ENTITY.finditer(text) if "erson)" in text else ():
        if _is_personal_account(entity["name"]) and len(entity["name"].split()) <= 4:
            yield Span(*entity.span("name"), "PERSON")
    for mention in _MENTION.finditer(text):
        account = mention["account"]
        parts = [part.lower() for part in re.findall(r"[A-Z]?[^\W\dA-Z_]+", account)]
        if not parts or not _is_personal_account(account) or lexicon.is_technology(account):
            continue
        has_cue = _MENTION_CUE.search(text, max(0, mention.start() - 14), mention.start()) is not None
        has_unknown_word = not all(map(lexicon.is_common_word, parts))
        if any(map(_is_unambiguous_name, parts)) or (has_cue and (has_unknown_word or lexicon.is_first_name(parts[0]))):
            yield Span(*mention.span("account"), "PERSON")


def _find_home_accounts(text: str) -> Iterator[Span]:
    for match in _HOME_PATH.finditer(text) if "sers" in text or "home" in text or "and Settings" in text else ():
        account, start = match["account"], match.start("account")
        if match[0][0] == "/" and not _FILESYSTEM_ROOT.search(text, max(0, match.start() - 12), match.start()):
            continue
        if not all(word[0].isupper() for word in account.split()[1:]):
            account = account.split()[0]
        if _is_personal_account(account) and not _FILE_NAME.fullmatch(account):
            yield Span(start, start + len(account), "PERSON")


def _find_dashed_home_accounts(text: str) -> Iterator[Span]:
    for match in _DASHED_HOME_PATH.finditer(text):
        first_part, *remaining_parts = match["account"].split("-")
        if not _is_personal_account(first_part):
            continue
        # No delimiter separates the account from its subdirectories, so include the parts that look like a name.
        length = len(first_part)
        for part in remaining_parts:
            key = lexicon.fold_word(part)
            is_name = lexicon.is_family_name(key) or lexicon.is_first_name(key)
            is_unknown_word = key.isalpha() and not lexicon.is_common_word(key) and not lexicon.is_technology(key)
            if not (is_name or (is_unknown_word and length == len(first_part))):
                break
            length += 1 + len(part)
        yield Span(match.start("account"), match.start("account") + length, "PERSON")


def _is_personal_account(account: str) -> bool:
    """Return whether `account` is neither a generic account, such as `admin`, nor a service's."""
    key = " ".join(split_normalized_words(account)).rstrip("0123456789 ")
    is_service = lexicon.is_technology(key) and not (lexicon.is_first_name(key) or lexicon.is_family_name(key))
    return bool(key) and key not in get_cue_words("accounts") and not is_service


def _is_unambiguous_name(key: str) -> bool:
    """Return whether `key` is a listed name and neither a common word nor a technology name."""
    is_name = lexicon.is_first_name(key) or lexicon.is_family_name(key)
    return is_name and not lexicon.is_common_word(key) and not lexicon.is_technology(key)
