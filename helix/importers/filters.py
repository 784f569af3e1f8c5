"""Filters that remove injected text from messages and select the commands and error lines to import.

Text is retained or dropped whole, never truncated: the detectors would miss a partial secret.
"""

import re
import tomllib
from importlib.resources import files

_RULES = tomllib.loads(files("helix.importers").joinpath("data/noise.toml").read_text(encoding="utf-8"))
_INJECTED_TAG_ALTERNATION = "|".join(_RULES["injected_tags"])
_INJECTED_TAG_PATTERN = re.compile(rf"<({_INJECTED_TAG_ALTERNATION})(?:\s[^<>]{{0,500}})?>")
_HELIX_TAG_PATTERN = re.compile(r"<(helix-memory)(?:\s[^<>]{0,500})?>")
_CLOSING_TAG_PATTERN = re.compile(rf"</(?:{_INJECTED_TAG_ALTERNATION})>")
_HARNESS_ELEMENT_PATTERN = re.compile(r"<([a-z]+[-_][\w-]+)[\s>]")
_REQUEST_HEADING_PATTERN: re.Pattern[str] = re.compile(_RULES["request_heading"])
_ERROR_PATTERN = re.compile(r"error|exception|fatal|fail|panic|denied|not found|no such|cannot", re.IGNORECASE)
_ANSI_ESCAPE_PATTERN = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_MAX_LINE_CHARACTERS = 200


def strip_injected_memories(text: str) -> str:
    """Return `text` without the `<helix-memory>` elements that Helix injected."""
    return _strip_elements(_HELIX_TAG_PATTERN, text).strip()


def extract_prompt_text(block: str) -> str:
    """Return a prompt's text `block` without the content that the harness, the editor or Helix injected."""
    text = _strip_elements(_INJECTED_TAG_PATTERN, block).strip()
    if text.startswith(tuple(_RULES["injected_openings"])):
        return ""
    return _REQUEST_HEADING_PATTERN.split(text, 1)[-1].strip()


def is_likely_human_written(prompt: str) -> bool:
    """Return False if `prompt` is a model's summary, an unknown harness element or the tail of an injected element."""
    element = _HARNESS_ELEMENT_PATTERN.match(prompt)
    return not (
        prompt.startswith(tuple(_RULES["summary_openings"]))
        or (element and f"</{element[1]}>" in prompt)
        or _CLOSING_TAG_PATTERN.search(prompt)
    )


def is_acknowledgement(prompt: str) -> bool:
    """Return whether `prompt` only tells the agent to continue, such as "ok" or "go on"."""
    return prompt.strip(" .!,").casefold() in _RULES["go_aheads"]


def is_significant_command(command: str) -> bool:
    """Return whether `command` is one short line that does not invoke Helix and does more than inspect files."""
    if len(command) > _MAX_LINE_CHARACTERS or "\n" in command:
        return False
    subcommands = [
        subcommand.lower().split() for subcommand in re.split(r"&&|\|\||;", re.sub(r"\"[^\"]*\"|'[^']*'", "", command))
    ]
    programs = [{words[0].rpartition("/")[2], " ".join(words[:2])} for words in subcommands if words]
    invokes_helix = "-m helix" in command or any("helix" in program for program in programs)
    return not invokes_helix and any(program.isdisjoint(_RULES["idle_commands"]) for program in programs)


def find_error_line(output: str) -> str | None:
    """Return the line of a failed command's `output` that best describes the error, or None."""
    lines = (_ANSI_ESCAPE_PATTERN.sub("", line).strip() for line in strip_injected_memories(output).splitlines())
    error_lines = [line for line in lines if len(line) <= _MAX_LINE_CHARACTERS and _ERROR_PATTERN.search(line)]
    # Prefer the first "Error:" line: in a traceback, source lines that mention an error precede it.
    return next(
        (line for line in error_lines if re.search(r"(?i:error|exception|fatal)\S*:", line)),
        next(iter(error_lines), None),
    )


def _strip_elements(opening_tag_pattern: re.Pattern[str], text: str) -> str:
    """Return `text` without the elements whose opening tag matches. Group 1 of the pattern is the tag name."""
    retained_parts, offset, missing_closing_tags = [], 0, set()
    for match in opening_tag_pattern.finditer(text):
        if match.start() < offset:
            continue
        closing_tag = f"</{match[1]}>"
        closing_offset = -1 if closing_tag in missing_closing_tags else text.find(closing_tag, match.end())
        if closing_offset >= 0:
            retained_parts.append(text[offset : match.start()])
            offset = closing_offset + len(closing_tag)
        elif match.start() == 0 or text[match.start() - 1] == "\n":  # truncated by the harness's length limit
            return "".join([*retained_parts, text[offset : match.start()]])
        else:  # the tag is only mentioned in a sentence
            missing_closing_tags.add(closing_tag)
    return "".join([*retained_parts, text[offset:]])
