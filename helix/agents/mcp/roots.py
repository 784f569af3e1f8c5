"""Requests the client's open directory. VS Code starts servers from user settings in the user's home directory."""

from pathlib import Path
from typing import Any
from urllib.request import url2pathname

from mcp import MCPError, types
from mcp.server import ServerRequestContext

_REQUEST_TIMEOUT_SECONDS = 5


async def request_root_directory(
    request: ServerRequestContext[Any, Any], params: types.CallToolRequestParams
) -> Path | types.InputRequiredResult | None:
    """Return the client's first root that is a local directory, or None if it has none.

    Since protocol version 2026-07-28 a server sends no requests. It returns an `InputRequiredResult` instead, and the
    client repeats the call with the response.
    """
    session, roots_request = request.session, types.ListRootsRequest()
    if not session.client_capabilities or session.client_capabilities.roots is None:
        return None
    response: object
    if session.can_send_request:
        try:
            response = await session.send_request(roots_request, types.ListRootsResult, _REQUEST_TIMEOUT_SECONDS)
        except MCPError, ValueError:
            return None
    elif params.input_responses is None:
        return types.InputRequiredResult(input_requests={"roots": roots_request})
    else:
        response = params.input_responses.get("roots")
    roots = response.roots if isinstance(response, types.ListRootsResult) else []
    # VS Code percent-encodes the colon after a drive letter, so url2pathname can miss the drive.
    paths = (url2pathname((root.uri.path or "").replace("%3A", ":")) for root in roots if not root.uri.host)
    return next(filter(Path.is_dir, map(Path, paths)), None)
