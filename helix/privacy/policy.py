"""The privacy policy: the action for each kind of data at each boundary, and the retention of memories.

The policy's TOML form, parsed and serialized here, is part of the stored format: `policy` events contain it.
"""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from helix.domain.durations import format_duration, parse_duration
from helix.events.errors import Blocked, InvalidInput, TooLarge, UpgradeNeeded
from helix.events.open_files import read_text_file
from helix.events.placeholders import ALWAYS_MASKED_KINDS, BUILT_IN_KINDS, KIND_PATTERN, KINDS_BY_CLASS
from helix.privacy.profiles import ProviderDeclaration, load_profiles

Action = Literal["off", "flag", "redact", "block"]
Boundary = Literal["store", "provider", "tools", "telemetry", "export"]
ACTIONS: tuple[Action, ...] = get_args(Action)  # least strict first
BOUNDARIES: tuple[Boundary, ...] = get_args(Boundary)
PROJECT_FILE_NAME = ".helix.toml"
MAX_POLICY_BYTES = 1_000_000

ActionSettings = Mapping[tuple[Boundary, str], Action]
_TomlTable = dict[str, Any]

_PROJECT_KEYS = ("profiles", "patterns", "everywhere", *BOUNDARIES)
# A cloned repository must not be able to unmask names, declare a provider's guarantees, or expire memories.
_STORE_ONLY_KEYS = ("allow", "providers", "retention")
_TYPE_DESCRIPTIONS = {str: "a quoted string", bool: "true or false", list: "a list", dict: "a table"}
# These patterns are compiled on first use: most commands import this module, and few parse a policy.
# A nested quantifier, such as (\w+)+ or (\d+-?)*, can take exponential time.
_REGEX_ATOM = r"(?:\\.|\[(?:\\.|[^\]\\])+\]|[^\\()\[])"
_NESTED_QUANTIFIER_REGEX = rf"\((?:\?:)?{_REGEX_ATOM}[+*](?:{_REGEX_ATOM}[?*])*\)[+*]"
# Non-ASCII spaces and quotes, which pasted text often contains.
_TYPOGRAPHIC_CHARACTER_REGEX = "[\u00a0\u2000-\u200b\u2018-\u201e\u202f\u3000]"
# tomllib takes quadratic time in the number of parts of a dotted key.
_DEEPLY_NESTED_KEY_REGEX = r"""(?>\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}"""


class RetentionRule(NamedTuple):
    """A rule that forgets memories after `keep` seconds if they match the globs `scope` and `type`."""

    scope: str
    type: str
    keep: float


def validate_boundary(boundary: str) -> None:
    """Raise `InvalidInput` if `boundary` is not one of `BOUNDARIES`."""
    if boundary not in BOUNDARIES:
        raise InvalidInput(f"unknown boundary: use one of {', '.join(BOUNDARIES)}")


def get_default_action(kind: str) -> Action:
    """Return the action for a `kind` that the policy does not configure."""
    return "off" if kind in KINDS_BY_CLASS["entity"] else "redact"


def get_strictest_action(*actions: Action) -> Action:
    """Return the strictest of `actions`."""
    return max(actions, key=ACTIONS.index)


def get_non_default_settings(settings: ActionSettings) -> frozenset[tuple[Boundary, str, Action]]:
    """Return the `settings` that differ from the defaults.

    A `Policy` stores only these, so that equivalent policies compare equal.
    """
    return frozenset((*key, action) for key, action in settings.items() if action != get_default_action(key[1]))


@dataclass(frozen=True, repr=False)
class Policy:
    """An immutable privacy policy. `Policy()` is the default; `Policy.parse` reads any other from TOML.

    `expressions` are the custom (kind, regular expression) pairs; a kind can have several. `allowed` are
    case-folded words that are not treated as names.
    """

    settings: frozenset[tuple[Boundary, str, Action]] = frozenset()
    profiles: frozenset[str] = frozenset()
    expressions: frozenset[tuple[str, str]] = frozenset()
    allowed: frozenset[str] = frozenset()
    retention: frozenset[RetentionRule] = frozenset()
    providers: frozenset[ProviderDeclaration] = frozenset()

    @staticmethod
    def parse(text: str) -> Policy:
        """Parse the TOML document `text`. Raise `InvalidInput` for any unknown key or invalid value."""
        return _parse_policy(text)

    @staticmethod
    def load(path: Path | str) -> Policy:
        """Read the policy from the TOML file at `path`. Raise `InvalidInput` if the file is empty or invalid."""
        # A failed shell redirection leaves an empty file, which must not replace a strict policy with the default.
        if not (text := _read_policy_file(Path(path))).strip():
            raise InvalidInput(f"{Path(path).name} is empty: if you mean the default policy, put a # comment in it")
        return Policy.parse(text)

    @staticmethod
    def stored(text: str) -> Policy:
        """Parse the `text` of a `policy` event.

        Raise `UpgradeNeeded` for an unknown setting, because ignoring it could weaken the policy.
        """
        try:
            return Policy.parse(text)
        except InvalidInput as error:
            raise UpgradeNeeded("the store's policy has settings that this version lacks: upgrade Helix") from error

    def to_toml(self) -> str:
        """Return the canonical TOML text of this policy."""
        return _serialize_policy(self)

    def action(self, boundary: Boundary, kind: str) -> Action:
        """Return the action for a value of `kind` at `boundary`, including the minimum that the profiles set."""
        validate_boundary(boundary)
        action = self._get_configured_action(boundary, kind)
        return get_strictest_action(action, "redact") if kind in self._profile_redacted_kinds else action

    @cached_property
    def patterns(self) -> Mapping[str, tuple[str, ...]]:
        """The custom regular expressions, by kind."""
        expressions = sorted(self.expressions)
        return {
            kind: tuple(regex for regex_kind, regex in expressions if regex_kind == kind) for kind, _ in expressions
        }

    @property
    def own_kinds(self) -> list[str]:
        """The kinds that only the custom patterns define."""
        return [kind for kind in self.patterns if kind not in BUILT_IN_KINDS]

    def keep_for(self, scope: str, type: str) -> float | None:
        """Return the shortest retention in seconds that matches `scope` and `type`, or None if no rule matches."""
        rules = (rule for rule in self.retention if fnmatchcase(scope, rule.scope) and fnmatchcase(type, rule.type))
        return min((rule.keep for rule in rules), default=None)

    def keeps_original(self, kind: str) -> bool:
        """Return whether the profiles allow storing the original of a masked value of `kind`."""
        return not any(kind in load_profiles()[name].kinds_without_originals for name in self.profiles)

    def check_provider(self, name: str | None) -> None:
        """Raise `Blocked` unless the declaration of the provider `name` meets the requirements of every profile."""
        folded_name = (name or "").casefold()
        declaration = next((provider for provider in self.providers if provider.name == folded_name), None)
        for profile in sorted(self.profiles):
            if requirements := ", ".join(
                load_profiles()[profile].list_unmet_requirements(declaration or ProviderDeclaration(folded_name))
            ):
                next_step = "choose another provider" if declaration else "name a provider that [providers] declares"
                raise Blocked(f"the {profile} profile allows only a provider with {requirements}: {next_step}")

    def allowing(self, *words: str) -> Policy:
        """Return a copy of this policy that does not treat `words` as names."""
        folded_words = {" ".join(word.casefold().split()) for word in words}
        if "" in folded_words:
            raise InvalidInput("an allowed word cannot be empty: give a word such as a product's name")
        return replace(self, allowed=self.allowed | folded_words)

    def strictest(self, other: Policy) -> Policy:
        """Return the least strict policy that is at least as strict as both this one and `other`.

        The operation is commutative, associative and idempotent.
        """
        keys = self._action_settings.keys() | other._action_settings.keys()
        other_providers = {provider.name: provider for provider in other.providers}
        return Policy(
            get_non_default_settings(
                {
                    key: get_strictest_action(self._get_configured_action(*key), other._get_configured_action(*key))
                    for key in keys
                }
            ),
            self.profiles | other.profiles,
            self.expressions | other.expressions,
            self.allowed & other.allowed,
            self.retention | other.retention,
            frozenset(
                provider.merge_weakest_guarantees(other_providers[provider.name])
                for provider in self.providers
                if provider.name in other_providers
            ),
        )

    def tightened_by(self, project_text: str) -> Policy:
        """Return this policy with a project's TOML, `project_text`, applied. Less strict settings have no effect."""
        project_policy, project_settings = _parse_project_policy(project_text, self.own_kinds)
        tightened_settings = {
            key: get_strictest_action(action, self._get_configured_action(*key))
            for key, action in project_settings.items()
        }
        return replace(
            self,
            settings=get_non_default_settings({**self._action_settings, **tightened_settings}),
            profiles=self.profiles | project_policy.profiles,
            expressions=self.expressions | project_policy.expressions,
        )

    def for_directory(self, directory: Path | str) -> Policy:
        """Return this policy tightened by every `.helix.toml` in `directory` and its ancestors."""
        policy = self
        for path in find_project_files(directory):
            text = _read_policy_file(path)
            try:
                policy = policy.tightened_by(text)
            except InvalidInput as error:
                raise InvalidInput(f"{PROJECT_FILE_NAME}: {error}") from None
        return policy

    def _get_configured_action(self, boundary: Boundary, kind: str) -> Action:
        return self._action_settings.get((boundary, kind)) or get_default_action(kind)

    @cached_property
    def _action_settings(self) -> ActionSettings:
        return {(boundary, kind): action for boundary, kind, action in self.settings}

    @cached_property
    def _profile_redacted_kinds(self) -> frozenset[str]:
        return frozenset(kind for name in self.profiles for kind in load_profiles()[name].redacted_kinds)


def find_project_files(directory: Path | str) -> Iterable[Path]:
    """Return the `.helix.toml` files that apply in `directory`, outermost first."""
    resolved_directory = Path(directory).resolve()
    paths = (ancestor / PROJECT_FILE_NAME for ancestor in (*reversed(resolved_directory.parents), resolved_directory))
    return list(filter(os.path.isfile, paths))  # unlike Path.is_file, this skips an inaccessible directory


def _read_policy_file(path: Path) -> str:
    try:
        text = read_text_file(path, MAX_POLICY_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read {path.name} ({error.strerror}): check its path and permissions") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path.name} is not UTF-8: save it as UTF-8") from None
    if len(text) > MAX_POLICY_BYTES:
        raise TooLarge(f"{path.name} is over 1 MB, too large for a policy: check that it is the right file")
    return text


def _parse_policy(text: str) -> Policy:
    """Parse `text` as a store's policy, in which every key is allowed."""
    document = _parse_document(text)
    base_policy, settings = _parse_masking_settings(document, ())
    providers = _normalize_keys(_get_typed_value(document, "providers", dict, {}), "[providers]")
    return Policy(
        settings=get_non_default_settings(settings),
        profiles=base_policy.profiles,
        expressions=base_policy.expressions,
        retention=frozenset(map(_parse_retention_rule, _get_typed_value(document, "retention", list, []))),
        providers=frozenset(_parse_provider(name, table) for name, table in providers.items()),
    ).allowing(*_get_string_list(document, "allow"))


def _parse_project_policy(text: str, custom_kinds: Collection[str]) -> tuple[Policy, ActionSettings]:
    """Parse a project's `text`. Return its profiles and patterns as a `Policy`, and its explicit action settings."""
    document = _parse_document(text)
    for key in _STORE_ONLY_KEYS:
        if key in document:
            raise InvalidInput(f"a project can only tighten masking: move `{key}` to the store with `helix policy set`")
    return _parse_masking_settings(document, custom_kinds)


def _serialize_policy(policy: Policy) -> str:
    """Return the TOML text of `policy`, with tables and keys in a fixed order."""
    parts = [_format_table("", {"profiles": sorted(policy.profiles) or None, "allow": sorted(policy.allowed) or None})]
    tables = {
        name: {kind: action for boundary, kind, action in policy.settings if boundary == name} for name in BOUNDARIES
    }
    common_actions = dict(set.intersection(*(set(table.items()) for table in tables.values())))
    parts.append(_format_table("[everywhere]", _group_actions_by_class(common_actions)))
    for boundary, table in tables.items():
        overrides = {kind: action for kind, action in table.items() if kind not in common_actions}
        parts.append(_format_table(f"[{boundary}]", _group_actions_by_class(overrides)))
    patterns = {kind: regexes[0] if len(regexes) == 1 else regexes for kind, regexes in policy.patterns.items()}
    parts.append(_format_table("[patterns]", patterns))
    for rule in sorted(policy.retention):
        parts.append(_format_table("[[retention]]", {**rule._asdict(), "keep": format_duration(rule.keep)}))
    for provider in sorted(policy.providers, key=lambda provider: provider.name):
        retention = None if provider.retention is None else format_duration(provider.retention)
        values = {**vars(provider), "name": None, "retention": retention}
        parts.append(_format_table(f"[providers.{_format_literal(provider.name)}]", values))
    return "\n".join(part for part in parts if part)


def _parse_document(text: str) -> _TomlTable:
    """Parse `text` and validate its top-level keys, which are returned case-folded."""
    import tomllib

    try:
        if re.search(_DEEPLY_NESTED_KEY_REGEX, text):
            raise RecursionError
        document = tomllib.loads(text.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        # The parser's own message is not used, because it can quote the document.
        location, next_step = "end of document", "check quotes, brackets and repeated keys"
        if error.pos < len(error.doc):
            location = f"line {error.lineno}, column {error.colno}"
            if match := re.search(_TYPOGRAPHIC_CHARACTER_REGEX, text.split("\n")[error.lineno - 1]):
                next_step = f"retype its {unicodedata.name(match[0]).lower()}"
        raise InvalidInput(f"the policy is not valid TOML at {location}: {next_step}") from None
    except RecursionError:
        raise InvalidInput("the policy is nested too deeply: check that it is the right file") from None
    return _validate_keys(document, (*_PROJECT_KEYS, *_STORE_ONLY_KEYS), "the policy")


def _parse_masking_settings(document: _TomlTable, custom_kinds: Collection[str]) -> tuple[Policy, ActionSettings]:
    """Return the profiles and patterns of `document` as a `Policy`, and its explicit action settings.

    `custom_kinds` are defined outside the document; the class `custom` covers them too.
    """
    profiles = frozenset(name.casefold() for name in _get_string_list(document, "profiles"))
    if profiles and not profiles <= load_profiles().keys():
        raise InvalidInput(f"`profiles` names an unknown profile: use {', '.join(load_profiles())}")
    base_policy = Policy(
        profiles=profiles, expressions=frozenset(_parse_patterns(_get_typed_value(document, "patterns", dict, {})))
    )
    kinds_by_class = {**KINDS_BY_CLASS, "custom": (*custom_kinds, *base_policy.own_kinds)}
    common_actions = _parse_actions(document, "everywhere", kinds_by_class)
    settings: dict[tuple[Boundary, str], Action] = {
        (boundary, kind): action
        for boundary in BOUNDARIES
        for kind, action in (common_actions | _parse_actions(document, boundary, kinds_by_class)).items()
    }
    return base_policy, settings


def _parse_actions(
    document: _TomlTable, table_name: str, kinds_by_class: Mapping[str, tuple[str, ...]]
) -> dict[str, Action]:
    """Return the action for each kind that the table `table_name` covers. A kind's entry overrides its class's."""
    kinds = {kind: (kind,) for kind in (*sorted(BUILT_IN_KINDS), *kinds_by_class["custom"])}
    # SECRET is a kind and secret a class, so a case-sensitive match is tried first.
    kinds_by_key = {**{key.casefold(): value for key, value in kinds.items()}, **kinds, **kinds_by_class}
    actions: dict[str, Action] = {}
    table = _get_typed_value(document, table_name, dict, {})
    for key in sorted(table, key=lambda key: key in kinds or key.casefold() not in kinds_by_class):
        covered_kinds = kinds_by_key.get(key, kinds_by_key.get(key.casefold()))
        if covered_kinds is None:
            raise _build_unknown_key_error(
                key,
                [*kinds_by_class, *kinds],
                f"[{table_name}]",
                ", ".join(kinds_by_class) + " or a kind such as EMAIL",
            )
        action = next((action for action in ACTIONS if action == str(table[key]).casefold()), None)
        if action is None:
            raise InvalidInput(f"`{key}` in [{table_name}] has an unknown action: use {', '.join(ACTIONS)}")
        if action in ("off", "flag") and ALWAYS_MASKED_KINDS.intersection(covered_kinds):
            raise InvalidInput(f'`{key}` in [{table_name}] is always masked: use "redact" or "block"')
        actions.update(dict.fromkeys(covered_kinds, action))
    return actions


def _parse_patterns(table: _TomlTable) -> Iterator[tuple[str, str]]:
    """Yield each validated (kind, regular expression) pair of the [patterns] `table`."""
    for key in table:
        kind = key.upper()
        if not KIND_PATTERN.fullmatch(kind):
            raise InvalidInput("a key in [patterns] is up to 32 letters, digits and _: name it like EMPLOYEE_ID")
        for regex in _get_string_list(table, key):
            try:
                matches_empty_text = re.compile(regex).fullmatch("")
            except re.error, OverflowError, RecursionError:
                raise InvalidInput(f"the pattern {kind} is not a regular expression: check its brackets") from None
            if matches_empty_text:
                raise InvalidInput(f"the pattern {kind} matches empty text: make it require a character")
            if "\b" in regex:
                raise InvalidInput(f"\\b in the pattern {kind} is a backspace: put the pattern in 'single quotes'")
            if re.search(_NESTED_QUANTIFIER_REGEX, regex):
                raise InvalidInput(f"the pattern {kind} nests quantifiers, which can hang: remove the outer + or *")
            yield kind, regex


def _parse_retention_rule(value: object) -> RetentionRule:
    table = _validate_keys(_require_type(value, dict, "each of `retention`"), RetentionRule._fields, "[[retention]]")
    keep_seconds = parse_duration(_get_typed_value(table, "keep", str, "0s"))
    if not keep_seconds:
        raise InvalidInput('[[retention]] needs a `keep` above zero: add one such as keep = "90d"')
    return RetentionRule(
        _get_typed_value(table, "scope", str, "*"), _get_typed_value(table, "type", str, "*"), keep_seconds
    )


def _parse_provider(name: str, value: object) -> ProviderDeclaration:
    location = "[providers.NAME]"
    table = _validate_keys(
        _require_type(value, dict, location), ("no_training", "retention", "baa", "region"), location
    )
    if not name:
        raise InvalidInput("a provider's name cannot be empty: name it like [providers.openai]")
    return ProviderDeclaration(
        name,
        no_training=_get_typed_value(table, "no_training", bool, False),
        retention=parse_duration(_get_typed_value(table, "retention", str, "")) if "retention" in table else None,
        baa=_get_typed_value(table, "baa", bool, False),
        region=_get_typed_value(table, "region", str, "").casefold() or None,
    )


def _normalize_keys(table: _TomlTable, location: str) -> _TomlTable:
    """Return `table` with case-folded keys. Raise `InvalidInput`, naming `location`, if two keys collide."""
    folded_table = {key.casefold(): value for key, value in table.items()}
    if len(folded_table) < len(table):
        raise InvalidInput(f"{location} has two keys that differ only in letter case: keep one")
    return folded_table


def _validate_keys(table: _TomlTable, valid_keys: Collection[str], location: str) -> _TomlTable:
    """Return `table` with case-folded keys. Raise `InvalidInput` for a key that is not in `valid_keys`."""
    folded_table = _normalize_keys(table, location)
    for key in folded_table:
        if key not in valid_keys:
            raise _build_unknown_key_error(key, valid_keys, location, ", ".join(valid_keys))
    return folded_table


def _build_unknown_key_error(key: str, valid_keys: Iterable[str], location: str, choices: str) -> InvalidInput:
    """Return an error that suggests the closest of `valid_keys` or, if none is close, lists `choices`."""
    from difflib import get_close_matches

    # A file passed by mistake can contain secrets, so the key is quoted only if it is a plain word.
    quoted_key = f" `{key}`" if re.fullmatch(r"[A-Za-z_-]{1,24}", key) else ""
    keys_by_folded_key = {name.casefold(): name for name in valid_keys}
    matches = get_close_matches(key[:40].casefold(), keys_by_folded_key, n=1)
    next_step = f"did you mean `{keys_by_folded_key[matches[0]]}`?" if matches else f"use {choices}"
    return InvalidInput(f"unknown key{quoted_key} in {location}: {next_step}")


def _require_type[T](value: object, expected_type: type[T], description: str) -> T:
    if not isinstance(value, expected_type):
        raise InvalidInput(
            f"{description} has the wrong type in the policy: make it {_TYPE_DESCRIPTIONS[expected_type]}"
        )
    return value


def _get_typed_value[T](table: _TomlTable, key: str, expected_type: type[T], default: T) -> T:
    return _require_type(table.get(key, default), expected_type, f"`{key}`")


def _get_string_list(table: _TomlTable, key: str) -> list[str]:
    """Return the strings under `key`. A single string counts as a list of one."""
    value = table.get(key, [])
    return [_require_type(item, str, f"each of `{key}`") for item in (value if isinstance(value, list) else [value])]


def _group_actions_by_class(actions: Mapping[str, Action]) -> dict[str, Action]:
    """Return `actions` with a class replacing its kinds wherever all of them have the same action."""
    kind_actions, class_actions = dict(sorted(actions.items())), {}
    for name, kinds in KINDS_BY_CLASS.items():
        if kinds[0] in kind_actions and all(kind_actions.get(kind) == kind_actions[kinds[0]] for kind in kinds):
            class_actions[name] = kind_actions[kinds[0]]
            kind_actions = {kind: action for kind, action in kind_actions.items() if kind not in kinds}
    return class_actions | kind_actions


def _format_table(header: str, values: Mapping[str, object]) -> str:
    """Return a TOML table of the `values` that are not None, or "" if there are none."""
    lines = "".join(f"{key} = {_format_literal(value)}\n" for key, value in values.items() if value is not None)
    return f"{header}\n{lines}" if header and lines else lines


def _format_literal(value: object) -> str:
    """Return `value` in TOML syntax. A string with backslashes becomes a literal string where possible."""
    import json

    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    # JSON strings, booleans and arrays are valid TOML, except that TOML requires DEL to be escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
