"""A LangGraph agent whose long-term memory is Helix. It needs no model provider and no network.

    uv run --extra langgraph python examples/langgraph_agent.py

It stores each statement, and answers a question with the best-matching memory. In a real agent, `handle_turn` would
pass the memories to a model; they are already masked.
"""

import tempfile
import uuid
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime

from helix import Helix
from helix.langgraph.store import HelixStore


class Turn(TypedDict, total=False):
    """The graph's state: one user message and the reply to it."""

    user: str
    message: str
    reply: str


def handle_turn(turn: Turn, runtime: Runtime) -> Turn:
    """Answer a question from memory, or remember a statement."""
    namespace = ("memories", turn["user"])
    if turn["message"].endswith("?"):
        results = runtime.store.search(namespace, query=turn["message"], limit=1)
        return {"reply": f"You told me: {results[0].value['note']}" if results else "You have not told me."}
    runtime.store.put(namespace, str(uuid.uuid4()), {"note": turn["message"]})
    return {"reply": "Noted."}


def main() -> None:
    """Send messages from two users to the agent, using a temporary store."""
    with tempfile.TemporaryDirectory() as home, Helix.open(home) as store:
        graph = StateGraph(Turn).add_node(handle_turn).add_edge(START, "handle_turn")
        agent = graph.compile(store=HelixStore(store))
        for user, message in [
            ("u1", "Billing runs on Postgres 17."),
            ("u1", "Invoices go to Ines Okafor at ines.okafor@fastmail.com."),
            ("u1", "Who gets the invoices?"),
            ("u2", "Who gets the invoices?"),
        ]:
            turn = agent.invoke({"user": user, "message": message})
            print(f"{user}> {message}\n    {turn['reply']}")


if __name__ == "__main__":
    main()
