"""The entry point of `helix` and `python -m helix`."""

import atexit
import gc
import sys


def main() -> None:
    """Run the command line."""
    arguments = sys.argv[1:]
    # Hooks bypass click: it exits with code 2 on a usage error, and Claude Code then discards the user's prompt.
    if _find_command_name(arguments) == "hook" and {"-h", "--help"}.isdisjoint(arguments):
        from helix.agents.hook import run_hook

        arguments.remove("hook")
        run_hook(arguments)

    from helix.cli import run_cli

    atexit.register(gc.freeze)  # a command closes its own files, so the collections at shutdown only delay the exit
    run_cli()


def _find_command_name(arguments: list[str]) -> str | None:
    """Return the first argument that is neither an option nor the value of `--home`."""
    pairs = zip(["", *arguments], arguments, strict=False)
    return next((word for previous, word in pairs if previous != "--home" and not word.startswith("-")), None)


if __name__ == "__main__":
    main()
