"""The MCP server and the agent hooks."""
