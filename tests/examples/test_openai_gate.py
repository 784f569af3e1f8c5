"""Runs examples/openai_gate.py with the real OpenAI client against a loopback server that records request bodies."""

import json
import runpy
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
from stores import generate_api_key

from helix import Helix
from helix.events.placeholders import find_placeholders, get_placeholder_kind

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "openai_gate.py"


class FakeProviderHandler(BaseHTTPRequestHandler):
    """A fake provider that calls the tool with the placeholders it received, then streams a reply.

    Each streamed chunk has three characters, so that placeholders are split across chunks.
    """

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.request_bodies.append(body)
        request = json.loads(body)
        placeholders_by_kind = {
            get_placeholder_kind(placeholder): placeholder
            for message in request["messages"]
            for placeholder in find_placeholders(message.get("content") or "")
        }
        if request.get("stream"):
            text = f"Sent to {placeholders_by_kind['PERSON']}, using {placeholders_by_kind['SECRET']}."
            deltas = [text[offset : offset + 3] for offset in range(0, len(text), 3)]
            chunks = [{"choices": [{"delta": {"content": delta}}]} for delta in deltas]
            response_body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        else:
            arguments = json.dumps(
                {"to": placeholders_by_kind["EMAIL"], "body": f"Dear {placeholders_by_kind['PERSON']}"}
            )
            function = {"name": "send_email", "arguments": arguments}
            tool_call = {"id": "call_1", "type": "function", "function": function}
            response_body = json.dumps({"choices": [{"message": {"role": "assistant", "tool_calls": [tool_call]}}]})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        self.wfile.write(response_body.encode())


@pytest.fixture
def request_bodies(monkeypatch):
    """The request bodies received by a fake provider that the OpenAI client is configured to use."""
    with HTTPServer(("127.0.0.1", 0), FakeProviderHandler) as server:
        server.request_bodies = []
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server.request_bodies
        server.shutdown()


def test_provider_receives_placeholders_while_tool_and_user_receive_originals(request_bodies, capsys):
    api_key = generate_api_key()
    with Helix.open() as store:
        store.remember("Invoices go to Maria Lopez at mlopez@fastmail.com")

    runpy.run_path(str(EXAMPLE_PATH))["main"](f"Send the invoice, with the token {api_key}")

    assert len(request_bodies) == 2
    for value in (api_key[4:], "maria", "lopez", "fastmail"):
        assert value.lower().encode() not in b"".join(request_bodies).lower()
    assert json.loads(request_bodies[1])["messages"][-1]["content"].startswith("Delivered to ‹EMAIL:")
    stdout = capsys.readouterr().out
    assert "[would send to mlopez@fastmail.com: Dear Maria Lopez]" in stdout
    assert "Sent to Maria Lopez, using ‹SECRET:" in stdout
