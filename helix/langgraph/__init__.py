"""The LangGraph adapter. It requires the `langgraph` extra."""

from helix.langgraph.store import HelixStore

__all__ = ["HelixStore"]
