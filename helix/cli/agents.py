"""The `mcp` and `hook` commands, which agents run."""

import gc
import os
from functools import partial

import click

from helix.cli.options import get_explicit_home, groups_option, home_option


@click.command()
@click.option("--scope", help="The only scope to read and write. Default: this git repository's project.")
@groups_option
@home_option
def mcp(scope: str | None, groups: tuple[str, ...]) -> None:
    """Serve the memory tools over MCP on stdin and stdout. `helix connect` configures an agent to run this.

    The project is that of $HELIX_PROJECT, or else of the current directory or the client's open directory. Outside a
    repository, searches cover every scope. Linked folders are synced while the server runs.
    """
    from helix.agents.stdout import reserve_stdout

    protocol_output = reserve_stdout()
    gc.disable()  # importing the SDK allocates many objects and no garbage
    import asyncio

    from helix.agents.mcp.server import serve_stdio
    from helix.agents.mcp.session_config import build_session_config

    gc.freeze()
    gc.enable()
    build_config = partial(build_session_config, home=get_explicit_home(), scope=scope, groups=groups)
    asyncio.new_event_loop().run_until_complete(serve_stdio(build_config, protocol_output))
    # Do not wait for a model that is still loading or for a blocked folder. Every write is already durable.
    os._exit(0)


@click.command()
@home_option
def hook() -> None:
    """Handle a Claude Code hook event, read as JSON from stdin. `helix connect claude-code` installs the hook.

    It adds context at SessionStart and UserPromptSubmit, and captures new turns at Stop, PreCompact and SessionEnd.
    The exit code is always 0.
    """
    from helix.agents.hook import run_hook

    run_hook([f"--home={home}"] if (home := get_explicit_home()) else [])
