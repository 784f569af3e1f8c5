"""Detection with the vendor plugins of detect-secrets.

Only their patterns are used. The library's scanner reads process-wide settings, lets filters suppress a known format,
and can send a secret to its vendor for verification.
"""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module

from helix.privacy.detectors.rules import read_toml_table
from helix.privacy.detectors.secrets.high_entropy import TokenRuns
from helix.privacy.detectors.secrets.values import is_dummy_value
from helix.privacy.detectors.secrets.vendors import find_token_end
from helix.privacy.spans import Span

# Some plugin patterns backtrack, so they run only on a window of bounded size.
_WINDOW_BEFORE_CHARACTERS, _WINDOW_AFTER_CHARACTERS = 60, 200


def find_with_plugins(text: str, runs: TokenRuns) -> Iterator[Span]:
    """Yield the plugins' matches near each prefilter match. detect-secrets is imported only if a prefilter matches."""
    long_runs = [(start, end) for start, end in runs if end - start >= 20]
    if not long_runs:
        return
    # One search of the runs, each with the name that precedes it, rules out most plugins.
    excerpt = "\n".join(text[max(0, start - 40) : end] for start, end in long_runs)
    for plugin, prefilter in _load_prefilters().items():
        if not prefilter.search(excerpt):
            continue
        offset = 0
        while prefilter_match := prefilter.search(text, offset):
            offset = prefilter_match.end()
            for pattern in _load_plugin_patterns(plugin):
                for match in pattern.finditer(
                    text,
                    max(0, prefilter_match.start() - _WINDOW_BEFORE_CHARACTERS),
                    prefilter_match.end() + _WINDOW_AFTER_CHARACTERS,
                ):
                    start, end = _get_secret_range(match)
                    starts_inside_word = (
                        text[start - 1 : start].isalnum() and not (text[start - 1] + text[start]).swapcase().istitle()
                    )
                    if not starts_inside_word and not is_dummy_value(text[start:end]):
                        end = find_token_end(text, end)
                        offset = max(offset, end)
                        yield Span(start, end, "SECRET")


def _get_secret_range(match: re.Match[str]) -> tuple[int, int]:
    """Return the range of group 1, or of the whole match if that group is absent or only a short token prefix."""
    return match.span(1) if match.re.groups and len(match[1] or "") >= 20 else match.span()


@cache
def _load_prefilters() -> dict[str, re.Pattern[str]]:
    return {plugin: re.compile(pattern) for plugin, pattern in read_toml_table(__package__, "plugins.toml").items()}


@cache
def _load_plugin_patterns(plugin: str) -> tuple[re.Pattern[str], ...]:
    module_name, class_name = plugin.split(".")
    return tuple(getattr(import_module(f"detect_secrets.plugins.{module_name}"), class_name).denylist)
