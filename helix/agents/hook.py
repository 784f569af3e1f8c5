"""Claude Code's hook. It always exits within its timeout, and with code 0."""

import gc
import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from helix.config.home_paths import get_environment_home
from helix.events.errors import HelixError, InvalidInput

_TIMEOUT_SECONDS = 3.0
_CONTEXT_EVENTS = ("SessionStart", "UserPromptSubmit")
_CAPTURE_EVENTS = ("Stop", "PreCompact", "SessionEnd")


def run_hook(arguments: list[str]) -> NoReturn:
    """Handle the event on stdin, write the response to stdout, and exit the process."""
    try:
        gc.disable()  # the process is too short-lived to need garbage collection
        from helix.agents.stdout import reserve_stdout

        output_stream = reserve_stdout()
        responses: list[bytes] = []
        # A keyring password prompt or a hung disk blocks only this thread, never the agent.
        worker = threading.Thread(target=lambda: responses.append(_try_handle_event(arguments)), daemon=True)
        worker.start()
        timeout_seconds = float(os.environ.get("HELIX_HOOK_SECONDS") or _TIMEOUT_SECONDS)
        worker.join(timeout_seconds)
        if not responses:
            _print_error(
                f"timed out after {timeout_seconds:g} s, so no context was added; if this recurs, run `helix doctor`"
            )
        output_stream.write(b"".join(responses))
        output_stream.flush()
    finally:
        os._exit(0)


def _try_handle_event(arguments: list[str]) -> bytes:
    """Return the encoded response. On any error, report it on stderr and return no bytes."""
    try:
        response = _handle_event(_parse_home_option(arguments), _read_event())
        return f"{json.dumps(response)}\n".encode() if response else b""
    except HelixError as error:
        _print_error(str(error))
    except Exception as error:  # its message could quote the prompt
        _print_error(f"failed with {type(error).__name__}; run `helix doctor`")
    return b""


def _handle_event(default_home: Path | None, event: dict[str, Any]) -> dict[str, Any]:
    from helix.agents import capture

    event_name = _get_text_field(event, "hook_event_name")
    if event_name in _CAPTURE_EVENTS:
        # The importer resolves routes itself.
        transcript_path = Path(_get_text_field(event, "transcript_path")).expanduser().absolute()
        capture.spawn_capture_process(default_home, transcript_path)
        return {}
    if event_name not in _CONTEXT_EVENTS:
        raise InvalidInput(f"unsupported hook_event_name; use one of {', '.join(_CONTEXT_EVENTS + _CAPTURE_EVENTS)}")

    from helix.agents.hook_context import build_hook_context
    from helix.config.routes import find_routed_home

    directory = _get_project_directory(event)
    prompt = _get_text_field(event, "prompt") if event_name == "UserPromptSubmit" else None
    response: dict[str, Any] = {}
    home = find_routed_home(directory) or default_home
    if context := build_hook_context(home, directory, prompt, _get_text_field(event, "session_id")):
        response["hookSpecificOutput"] = {"hookEventName": event_name, "additionalContext": context}
    if event_name == "SessionStart" and (failure_message := capture.consume_failure_message()):
        response["systemMessage"] = failure_message
    return response


def _parse_home_option(arguments: list[str]) -> Path | None:
    """Return the home from `--home DIR`, `--home=DIR` or the environment, without importing click."""
    match [part for argument in arguments for part in argument.replace("--home=", "--home\0", 1).split("\0")]:
        case []:
            home = get_environment_home()
        case ["--home", raw_path] if raw_path:
            home = Path(raw_path).expanduser()
        case _:
            raise InvalidInput(
                "the only option is --home DIR, so the event was ignored; run `helix connect claude-code`"
            )
    return home.absolute() if home else None


def _read_event() -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(event := json.loads(sys.stdin.buffer.read()), dict):
            return event
    raise InvalidInput("stdin is not a JSON object in UTF-8; Claude Code runs this after `helix connect claude-code`")


def _get_text_field(event: dict[str, Any], key: str) -> str:
    """Return `event[key]` with lone surrogates replaced, or an empty string if it is not a string."""
    value = event.get(key)
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def _get_project_directory(event: dict[str, Any]) -> Path:
    """Return the directory in which the conversation started, which determines the scope of its turns.

    The event's `cwd` follows the agent into subdirectories.
    """
    current_directory = Path(_get_text_field(event, "cwd")).absolute()
    initial_directory = os.environ.get("CLAUDE_PROJECT_DIR")
    return (
        Path(initial_directory)
        if initial_directory and current_directory.is_relative_to(initial_directory)
        else current_directory
    )


def _print_error(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"helix hook: {message}\n".encode(errors="replace"))
