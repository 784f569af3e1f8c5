"""Rule-based extraction of people, organisations, places, technologies, files and packages from masked content."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from helix.events.bodies import Content
from helix.events.placeholders import PLACEHOLDER_PATTERN, split_normalized_words

MAX_ENTITY_COUNT = 256

_DATA_DIRECTORY = Path(__file__).parent / "data"
TECHNOLOGIES_PATH = _DATA_DIRECTORY / "technologies.txt"  # one name per line, in its usual spelling
_ENTITY_KINDS = {"PERSON": "person", "ORG": "organisation", "PLACE": "place"}
_TOKEN_PATTERN = re.compile(r"[A-Za-z0-9]+")
_DOTTED_TOKEN_PATTERN = re.compile(r"(?<![\w./\\~@+-])[\w/\\~@+-]*+\.[\w./\\~@+-]++")
_PACKAGE_NAME_REGEX = r"(?:@[a-z0-9][\w.-]{0,60}/)?[A-Za-z][\w-]{0,60}(?:\.[a-z][\w-]{0,30})?"
_INSTALL_COMMAND_PATTERN = re.compile(
    r"\b(?:pip[3x]?|npm|pnpm|yarn|bun|uv|poetry|cargo|gem|brew|conda|apt|apt-get) (?:install|add|i)"
    rf"(?: -[-\w]{{1,20}}(?<! -[rec])){{0,4}}((?: {_PACKAGE_NAME_REGEX}(?:[@=]=?[\w.^~]{{1,20}})?){{1,8}})(?![\w/])"
)
# Pairs of a required substring and its pattern. The substring test is much faster, so it runs first.
_PACKAGE_REFERENCE_PATTERNS = (
    ("==", re.compile(r"(?<![\w.-])([A-Za-z][\w-]{1,60})==\d+\.\d")),
    ("@", re.compile(rf"(?<![\w.@/-])({_PACKAGE_NAME_REGEX})@[\^~]?\d+\.\d")),
    ("@", re.compile(r"(?<![\w.@/-])(@[a-z0-9][a-z0-9-]{1,40}/[a-z0-9][a-z0-9-]{0,60})(?![\w.-]*\.\w)")),
    ("from '", re.compile(rf"from '({_PACKAGE_NAME_REGEX})(?:/[\w/-]{{1,60}})?';?$", re.MULTILINE)),
    ('from "', re.compile(rf'from "({_PACKAGE_NAME_REGEX})(?:/[\w/-]{{1,60}})?";?$', re.MULTILINE)),
    ("require(", re.compile(rf"""require\(['"]({_PACKAGE_NAME_REGEX})['"/]""")),
    ("` ", re.compile(rf"`({_PACKAGE_NAME_REGEX})` (?:package|library|crate|gem)\b")),
)


class Entity(NamedTuple):
    """An entity, identified by `kind` and `key`. For a masked entity, `key` and `name` are its placeholder."""

    kind: str
    key: str
    name: str


class _EntityLexicon(NamedTuple):
    """The technologies, and the word lists of entity_words.toml, whose keys are the names of the remaining fields."""

    spellings_by_token: dict[str, list[str]]  # keyed by first token; the longest spelling is first
    entities_by_spelling: dict[str, Entity]  # keyed by lowercase spelling
    ambiguous_names: frozenset[str]
    predicates: frozenset[str]
    extensions: frozenset[str]
    code_objects: frozenset[str]
    package_stop_words: frozenset[str]


def extract_content_entities(content: Content) -> list[Entity]:
    """Return up to `MAX_ENTITY_COUNT` distinct entities from the text, speaker, tags and entities of `content`."""
    text = "\n".join((content.text, content.speaker or "", *content.tags))
    entities = {entity[:2]: entity for entity in iter_text_entities(text)}
    for kind, name in content.entities:
        if kind in _ENTITY_KINDS and (key := " ".join(split_normalized_words(name))):
            entity = (kind != "PERSON" and find_technology(name)) or Entity(_ENTITY_KINDS[kind], key, name)
            entities.setdefault(entity[:2], entity)
    return list(entities.values())[:MAX_ENTITY_COUNT]


def iter_text_entities(text: str) -> Iterator[Entity]:
    """Yield each mention of a masked name, technology, file or package in `text`, including repeats."""
    if "‹" in text:
        for match in PLACEHOLDER_PATTERN.finditer(text):
            if match[1] in _ENTITY_KINDS:
                yield Entity(_ENTITY_KINDS[match[1]], match[0], match[0])
    yield from _iter_technologies(text)
    if "." in text:
        yield from _iter_file_entities(text)
    for name in _iter_package_names(text):
        yield find_technology(name) or Entity("package", name.lower(), name)


def find_technology(name: str) -> Entity | None:
    """Return the technology whose name or alias is `name`, ignoring case, or None."""
    return _load_lexicon().entities_by_spelling.get(name.lower())


def _iter_technologies(text: str) -> Iterator[Entity]:
    lexicon = _load_lexicon()
    if lexicon.spellings_by_token.keys().isdisjoint(_TOKEN_PATTERN.findall(text.lower())):
        return
    previous_end = 0  # matches never overlap, so "React Native" does not also mention React
    for token in _TOKEN_PATTERN.finditer(text):
        word = token[0].lower()
        for spelling in lexicon.spellings_by_token.get(word, ()) if token.start() >= previous_end else ():
            match = _compile_spelling_pattern(spelling).match(text, token.start() - spelling.startswith("."))
            if match and _is_technology_mention(spelling, match, lexicon):
                yield lexicon.entities_by_spelling[spelling.lower()]
                previous_end = match.end()
                break


@cache
def _compile_spelling_pattern(spelling: str) -> re.Pattern[str]:
    flags = 0 if spelling.lower() in _load_lexicon().ambiguous_names else re.IGNORECASE
    # Exclude parts of file names, paths and identifiers, and the language tag of a code block.
    return re.compile(rf"(?<![\w.])(?<!```){re.escape(spelling)}(?![\w+#]|\.\w)", flags)


def _is_technology_mention(spelling: str, match: re.Match[str], lexicon: _EntityLexicon) -> bool:
    """Return False for an ambiguous name that starts a sentence, unless a predicate or a number follows it."""
    if spelling.lower() not in lexicon.ambiguous_names:
        return True
    preceding_text = match.string[max(0, match.start() - 8) : match.start()].rstrip(" *-#>\"'")
    if preceding_text and preceding_text[-1] not in ".!?:\n":
        return True
    next_token = _TOKEN_PATTERN.search(match.string, match.end(), match.end() + 12)
    return next_token is not None and (next_token[0] in lexicon.predicates or next_token[0].isdigit())


def _iter_file_entities(text: str) -> Iterator[Entity]:
    extensions = _load_lexicon().extensions
    for token in _DOTTED_TOKEN_PATTERN.findall(text):
        path = token.rstrip(".").replace("\\", "/").removeprefix("./")
        stem, _, extension = path.rpartition(".")
        is_file = extension in extensions and (len(stem) > 1 or path == ".env") and len(path) <= 256
        is_code = stem in _load_lexicon().code_objects
        if is_file and not is_code and not path.startswith("//") and not find_technology(path):
            yield Entity("file", path.lower(), path)


def _iter_package_names(text: str) -> Iterator[str]:
    """Yield the package names in install commands, version pins and import statements."""
    if " install " in text or " add " in text or " i " in text:
        for command in _INSTALL_COMMAND_PATTERN.finditer(text):
            names = [re.sub(r"(?<=\w)[@=].*", "", name) for name in command[1].split()]
            # In prose, only the first word after the command is certain to be an argument.
            is_command_complete = text[command.end() : command.end() + 1] in "`\n"
            for name in names if is_command_complete else names[:1]:
                if name.lower() in _load_lexicon().package_stop_words:
                    break
                yield name
    for substring, pattern in _PACKAGE_REFERENCE_PATTERNS:
        if substring in text:
            yield from pattern.findall(text)


@cache
def _load_lexicon() -> _EntityLexicon:
    import tomllib

    word_lists = tomllib.loads((_DATA_DIRECTORY / "entity_words.toml").read_text("utf-8"))
    aliases: dict[str, str] = word_lists["aliases"]
    spellings = {*TECHNOLOGIES_PATH.read_text("utf-8").splitlines(), *aliases, *aliases.values()}
    spellings_by_token: dict[str, list[str]] = {}
    entities_by_spelling = {}
    for spelling in sorted(spellings, key=lambda spelling: (-len(spelling), spelling)):
        spellings_by_token.setdefault(_TOKEN_PATTERN.findall(spelling.lower())[0], []).append(spelling)
        name = aliases.get(spelling, spelling)
        entities_by_spelling[spelling.lower()] = Entity("technology", name.lower(), name)
    word_sets = (frozenset(word_lists[name].split()) for name in _EntityLexicon._fields[2:])
    return _EntityLexicon(spellings_by_token, entities_by_spelling, *word_sets)
