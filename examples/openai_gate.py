"""A chat with memory and a tool, in which the provider sees only placeholders.

    uv run --with openai python examples/openai_gate.py "Send the invoice to ines.okafor@fastmail.com"

The client reads OPENAI_API_KEY, and OPENAI_BASE_URL for any compatible server. OPENAI_MODEL selects the model.
"""

import json
import os
import sys

from openai import OpenAI

from helix import Helix

MODEL = os.environ.get("OPENAI_MODEL", "gpt-4o-mini")
SEND_EMAIL_SCHEMA = {
    "name": "send_email",
    "description": "Send an email. Copy placeholders exactly as they are.",
    "parameters": {"type": "object", "properties": {"to": {"type": "string"}, "body": {"type": "string"}}},
}


def main(question: str) -> None:
    """Answer one question, streaming the reply."""
    client = OpenAI()
    with Helix.open() as store:
        gate = store.outbound(provider="openai")

        @gate.tool(reveal={"EMAIL", "PERSON"})
        def send_email(to: str, body: str) -> str:
            print(f"[would send to {to}: {body}]")
            return f"Delivered to {to}"

        messages = [
            {"role": "system", "content": gate.context(question)},
            {"role": "user", "content": gate.mask(question)},
        ]
        tools = [{"type": "function", "function": SEND_EMAIL_SCHEMA}]
        reply = client.chat.completions.create(model=MODEL, messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            print(gate.unmask(reply.content))
            return
        messages.append(reply)
        for tool_call in reply.tool_calls:
            result = send_email(**json.loads(tool_call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": tool_call.id, "content": result})
        stream = client.chat.completions.create(model=MODEL, messages=messages, stream=True)
        for text in gate.unmask_stream(chunk.choices[0].delta.content for chunk in stream if chunk.choices):
            print(text, end="", flush=True)
        print()


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
