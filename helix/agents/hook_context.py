"""Builds the hook's context on the agent's critical path. Slow work is deferred to a detached process."""

from pathlib import Path

from helix.agents.capture import spawn_capture_process
from helix.api.hooks import read_hook_context
from helix.importers.filters import is_acknowledgement

# At four characters per token, both stay below the 10,000 characters at which Claude Code truncates context.
START_BUDGET_TOKENS = 1500
PROMPT_BUDGET_TOKENS = 900

_PROMPT_EDGE_CHARACTERS = 2000  # retained from each end of a long prompt


def build_hook_context(home: Path | None, directory: Path, prompt: str | None, session_id: str) -> str:
    """Return the context for `prompt`, or for the start of a conversation if `prompt` is None."""
    if prompt is not None and _is_trivial_prompt(prompt):
        return ""
    if prompt and len(prompt) > 2 * _PROMPT_EDGE_CHARACTERS:
        prompt = f"{prompt[:_PROMPT_EDGE_CHARACTERS]} {prompt[-_PROMPT_EDGE_CHARACTERS:]}"
    budget = PROMPT_BUDGET_TOKENS if prompt else START_BUDGET_TOKENS
    context = read_hook_context(home, directory, prompt, budget, f"claude-code:{session_id}")
    if context is None:
        spawn_capture_process(home)
    return context or ""


def _is_trivial_prompt(prompt: str) -> bool:
    """Return whether `prompt` is blank, an acknowledgement, or a slash command without arguments."""
    words = prompt.split(maxsplit=1)
    return not words or is_acknowledgement(prompt) or (len(words) == 1 and words[0].rfind("/") == 0)
