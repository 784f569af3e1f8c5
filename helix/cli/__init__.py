"""The command line. It opens a store only through `helix.api`. A command's module is imported when it runs.

To add a command:

1. Define a `click.command` at the top level of a module in this package. Its docstring is its help text. Take shared
   options and the store from `options`, print through `output`, and import heavy modules inside the function.
2. Add its name, module and summary to `COMMANDS_BY_SECTION`. Commands in "Read" stop at the first output error.
3. List it in docs/cli.md, which tests/test_docs.py checks.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

import click

from helix.cli.streams import configure_streams, defer_output_errors
from helix.events.errors import HelixError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Section title -> command name -> (module in this package, summary in `helix --help`).
COMMANDS_BY_SECTION: dict[str, dict[str, tuple[str, str]]] = {
    "Try it": {
        "demo": ("demo", "Watch two devices remember, mask, sync, erase and pass an audit"),
    },
    "Write": {
        "add": ("write", "Remember a text"),
        "import": ("imports", "Import agents' histories, exports and documents"),
        "edit": ("write", "Replace a memory's text"),
        "pin": ("write", "Put a memory first in every context"),
        "summarize": ("write", "Summarize memories"),
        "derive": ("write", "Remember a text derived from other memories"),
        "consolidate": ("consolidate", "Update summaries of threads, entities and projects"),
    },
    "Read": {
        "recall": ("read", "Search the memories"),
        "context": ("context", "Print memories for a prompt, within a token budget"),
        "list": ("read", "List the memories"),
        "show": ("read", "Show one memory"),
        "about": ("about", "Show what is stored about a person or another entity"),
        "history": ("read", "Show a memory's versions"),
        "reveal": ("read", "Show a memory with its original values, including secrets"),
    },
    "Remove": {
        "forget": ("remove", "Hide memories, and erase them after 7 days"),
        "restore": ("remove", "Undo a forget"),
        "erase": ("remove", "Erase memories permanently on every device"),
    },
    "Privacy": {
        "redact": ("privacy", "Mask stdin to stdout"),
        "policy": ("privacy", "Show or change which data goes where, and for how long"),
        "review": ("review", "Review quarantined writes, agents' forgets and conflicts"),
        "rescan": ("remask", "Apply the current detectors and policy to stored memories"),
        "secrets": ("remask", "List detected secrets, or purge one"),
    },
    "Devices": {
        "link": ("sync", "Sync through a shared folder"),
        "unlink": ("sync", "Stop syncing through a folder"),
        "join": ("sync", "Make this machine a device of an existing store"),
        "sync": ("sync", "Pull and push the linked folders, once or continuously"),
        "devices": ("devices", "List or revoke devices"),
        "recover": ("sync", "Open a home whose keys are lost"),
        "export": ("sync", "Write a .dna backup, or masked .jsonl or .md"),
    },
    "Audit": {
        "audit": ("audit", "Verify and report on a folder or a .dna file, without a key"),
    },
    "Agents": {
        "mcp": ("agents", "Serve the memory tools to an agent over MCP"),
        "hook": ("agents", "Provide context to Claude Code, and capture its conversations"),
        "connect": ("connect", "Add Helix to a coding agent's settings"),
        "route": ("connect", "Route a directory's projects to a separate store"),
    },
    "Maintenance": {
        "status": ("devices", "Show the store, its folders and devices, and what is pending"),
        "doctor": ("maintenance", "Check the installation, and repair a damaged home"),
        "completion": ("completion", "Print the completion script for bash, zsh or fish"),
        "rebuild": ("maintenance", "Rebuild the index from the log"),
    },
}
_MODULE_BY_COMMAND = {name: module for section in COMMANDS_BY_SECTION.values() for name, (module, _) in section.items()}
# These commands only produce output, so they stop at the first output error. All others defer it until they finish.
_OUTPUT_COMMANDS = {*COMMANDS_BY_SECTION["Read"], "redact", "mcp"}


class _LazyCommandGroup(click.Group):
    """A group that lists its commands from `COMMANDS_BY_SECTION` and imports only the one that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_BY_COMMAND:
            return None
        members = vars(import_module(f"helix.cli.{_MODULE_BY_COMMAND[cmd_name]}")).values()
        return next(member for member in members if isinstance(member, click.Command) and member.name == cmd_name)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        # click's implementation would import every command to get its summary.
        items = [
            CompletionItem(name, help=summary)
            for section in COMMANDS_BY_SECTION.values()
            for name, (_, summary) in section.items()
            if name.startswith(incomplete)
        ]
        return items + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> object:
        # An option's name contains no whitespace, so these arguments are text.
        dashed_texts = [arg for arg in ctx.args if arg.startswith("-") and len(arg.partition("=")[0].split()) > 1]
        try:
            return super().invoke(ctx)
        except click.NoSuchOption:
            if not dashed_texts:
                raise
            # click's message would quote the argument, which can be a private key.
            raise click.UsageError("Put -- before text that starts with a dash, or pass it on stdin.") from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULE_BY_COMMAND))
        for title, section in COMMANDS_BY_SECTION.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in section.items()])


@click.group(
    "helix", cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.option("--home", metavar="DIR", help="The store's home. Default: $HELIX_HOME, or the platform's data directory.")
@click.version_option(package_name="helix-store", prog_name="helix")
@click.pass_context
def helix(context: click.Context, home: str | None) -> None:
    """Private memory for coding agents that follows you across machines and can prove that it forgot."""
    context.meta["helix.home"] = home
    if context.invoked_subcommand not in _OUTPUT_COMMANDS:
        context.with_resource(defer_output_errors())


def run_cli() -> None:
    """Run one command. Report a `HelixError` or an `OSError` as one line on stderr, with exit code 1."""
    configure_streams()
    try:
        # On Windows, click would expand `$NAME`, `%NAME%`, `~` and `*` in every argument, a memory's text included.
        helix.main(prog_name="helix", windows_expand_args=False)
    except HelixError as error:
        from helix.cli.output import sanitize_output

        sys.exit(f"helix: {sanitize_output(str(error))}")
    except OSError as error:
        # Discard buffered output, so that the flush at exit cannot fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        # The message omits the file name, which could be sensitive.
        sys.exit(
            f"helix: reading or writing failed ({error.strerror or type(error).__name__}); "
            "check the working directory, the disk and the output's destination"
        )
