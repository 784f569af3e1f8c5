"""The server, built on the official SDK. It lists the tools, runs each call on a thread and reports errors."""

import asyncio
import logging
import sys
import threading
from collections.abc import Callable
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, BinaryIO, cast

from mcp import MCPError, types
from mcp.server import CallNext, HandlerResult, Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from helix.agents.mcp import schemas
from helix.agents.mcp.backend import McpBackend
from helix.agents.mcp.roots import request_root_directory
from helix.agents.mcp.session_config import SessionConfig, get_initial_directory, is_user_home_or_root
from helix.agents.mcp.transport import StdioTransport
from helix.events.errors import HelixError

_WARMUP_DELAY_SECONDS = 1  # for a client that does not list the tools

McpRequestContext = ServerRequestContext[Any, Any]


async def serve_stdio(build_config: Callable[[Path], SessionConfig], output_stream: BinaryIO) -> None:
    """Serve requests until stdin closes, writing responses to `output_stream`.

    `build_config` returns the session configuration for a project directory.
    """
    # Tracebacks and the SDK's log lines can quote a request, and clients save a server's stderr to a file.
    logging.disable()
    threading.excepthook = _print_thread_error
    config = build_config(get_initial_directory())
    backend = McpBackend(config)
    loop = asyncio.get_running_loop()
    active_request_count = 0
    is_directory_resolved = not is_user_home_or_root(config.directory)
    directory_lock = asyncio.Lock()

    async def resolve_directory(
        request: McpRequestContext, params: types.CallToolRequestParams
    ) -> types.InputRequiredResult | None:
        """Switch to the client's open directory, once, if the server started outside any project.

        Return a result if the client must supply its roots before the call can run.
        """
        nonlocal backend, is_directory_resolved
        async with directory_lock:
            root = None if is_directory_resolved else await request_root_directory(request, params)
            if isinstance(root, types.InputRequiredResult):
                return root
            if root:
                backend, previous_backend = McpBackend(build_config(root)), backend
                previous_backend.finish_session()
            is_directory_resolved = True
        return None

    async def list_tools(_: McpRequestContext, __: object) -> types.ListToolsResult:
        loop.call_later(0.02, lambda: backend.start_warmup())
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in schemas.describe_tools()])

    async def call_tool(
        request: McpRequestContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            call_type = schemas.find_tool(params.name)
        except HelixError as error:
            raise MCPError(code=types.INVALID_PARAMS, message=str(error)) from None
        try:
            if input_request := await resolve_directory(request, params):
                return input_request
            call = schemas.parse_tool_call(call_type, params.arguments or {})
            result = await asyncio.to_thread(backend.handle_call, call)
        except Exception as error:
            message = str(error) if isinstance(error, HelixError) else _format_unexpected_error(type(error))
            return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)
        return types.CallToolResult(content=[types.TextContent(text=result.text)], structured_content=result.fields)

    async def count_request(request: McpRequestContext, call_next: CallNext) -> HandlerResult:
        """Count the requests in progress, so that the transport can wait for them when stdin closes."""
        nonlocal active_request_count
        active_request_count += 1
        try:
            return await call_next(request)
        except MCPError as error:
            if error.code != types.METHOD_NOT_FOUND:
                raise
            raise MCPError(code=error.code, message="Method not found") from None  # the SDK's error quotes the method
        finally:
            active_request_count -= 1

    server: Server[Any] = Server(
        "helix",
        version=next((distribution.version for distribution in distributions(name="helix-store")), ""),
        instructions=schemas.SERVER_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    server.middleware = [cast(Any, count_request)]  # replaces the SDK's tracing middleware
    transport = cast(Any, StdioTransport(output_stream, lambda: active_request_count > 0))
    loop.call_later(_WARMUP_DELAY_SECONDS, lambda: backend.start_warmup())
    async with stdio_server(transport, transport) as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())
    backend.finish_session()


def _print_thread_error(arguments: threading.ExceptHookArgs) -> None:
    print(f"helix mcp: {_format_unexpected_error(arguments.exc_type)}", file=sys.stderr)


def _format_unexpected_error(error_type: type[BaseException]) -> str:
    return f"Helix failed with {error_type.__name__}; run `helix doctor`"
