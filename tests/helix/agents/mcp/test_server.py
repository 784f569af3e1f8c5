"""Tests of the server as a subprocess, through the SDK's client, the Inspector and raw JSON-RPC lines."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from agent_files import create_repository, user_home  # noqa: F401
from mcp import Client, MCPError, StdioServerParameters, types
from stores import generate_api_key, generate_card_number

from helix import Helix
from helix.agents.mcp.transport import MAX_LINE_BYTES
from helix.config.routes import add_route

SERVER_COMMAND = [sys.executable, "-m", "helix", "mcp"]
TOOL_NAMES = ["memory_search", "memory_context", "memory_get", "memory_about", "memory_write", "memory_forget"]
INITIALIZE_PARAMS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


def create_client(mode="auto", list_roots_callback=None, **environment):
    parameters = StdioServerParameters(command=SERVER_COMMAND[0], args=SERVER_COMMAND[1:], env=os.environ | environment)
    return Client(parameters, mode=mode, list_roots_callback=list_roots_callback)


def encode_request(request_id, method, **params):
    return json.dumps(
        {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}, ensure_ascii=False
    ).encode()


def encode_tool_call(request_id, tool, **arguments):
    return encode_request(request_id, "tools/call", name=tool, arguments=arguments)


class ServerConnection:
    def __init__(self, process):
        self.process = process

    def send_line(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send_request(self, line):
        self.send_line(line)
        return json.loads(self.process.stdout.readline())

    def call_tool(self, request_id, tool, **arguments):
        return self.send_request(encode_tool_call(request_id, tool, **arguments))["result"]

    def close_connection(self):
        """Close stdin and wait for the exit. Return the remaining stdout messages and all of stderr."""
        stdout, stderr = self.process.communicate(timeout=60)
        assert self.process.returncode == 0
        return [json.loads(line) for line in stdout.splitlines()], stderr.decode(errors="replace")


@contextmanager
def start_server(command=SERVER_COMMAND, **environment):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | environment, **pipes) as process:
        try:
            connection = ServerConnection(process)
            assert (
                connection.send_request(encode_request(0, "initialize", **INITIALIZE_PARAMS))["result"]["serverInfo"][
                    "name"
                ]
                == "helix"
            )
            connection.send_line(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}')
            yield connection
        finally:
            process.kill()


def build_patched_command(code):
    """Return a server command that first runs `code` in its process."""
    return [sys.executable, "-c", f"{code}\nfrom helix.__main__ import main\nmain()", "mcp"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_sdk_client_calls_every_tool(tmp_path, mode):
    async def run_client():
        async with create_client(mode, HELIX_PROJECT=str(create_repository(tmp_path / "shop"))) as agent:

            async def call_tool(tool, **arguments):
                result = await agent.call_tool(tool, arguments)
                assert not result.is_error, result
                return result.structured_content

            tool_list = await agent.list_tools()
            assert [tool.name for tool in tool_list.tools] == TOOL_NAMES
            assert len(tool_list.model_dump_json(by_alias=True, exclude_none=True).encode()) < 5000
            assert [tool.annotations.read_only_hint for tool in tool_list.tools] == [True] * 4 + [False] * 2
            text = "Billing moved to Postgres 17"
            write_result = await call_tool("memory_write", text=text, type="decision", origin="user", scope="global")
            memory_id = write_result["id"]
            with Helix.open() as store:
                stored = store.get(memory_id)
                assert (stored.origin, stored.scope) == ("agent", "project:example.com/acme/shop")
            for content in (
                await call_tool("memory_search", query="which database does billing use?"),
                await call_tool("memory_context"),
                await call_tool("memory_context", query="billing database"),
                await call_tool("memory_get", id=memory_id[:8]),
                await call_tool("memory_about", name="Postgres"),
            ):
                assert [(memory["id"], memory["text"]) for memory in content["memories"]] == [(memory_id, text)]
            assert (await call_tool("memory_forget", id=memory_id))["status"] == "forgotten"
            assert (await call_tool("memory_search", query="billing"))["memories"] == []
            assert (await agent.call_tool("memory_get", {"id": memory_id})).is_error
            with pytest.raises(MCPError, match="no such tool"):
                await agent.call_tool("memory_erase", {"id": memory_id})

    asyncio.run(run_client())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_server_started_in_user_home_uses_client_root(tmp_path, monkeypatch, mode):
    add_route(shop := create_repository(tmp_path / "my shöp"), tmp_path / "work")
    with Helix.open(tmp_path / "work") as routed_store:
        routed_store.remember("The blog uses Redis", scope="project:blog")
    monkeypatch.chdir(os.environ["HOME"])
    root_directories = [tmp_path / "gone", shop]

    async def list_roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=directory.as_uri()) for directory in root_directories])

    async def run_client():
        async with create_client(mode, list_roots) as agent:
            await asyncio.gather(
                *(agent.call_tool("memory_write", {"text": f"Use {technology}"}) for technology in ("Go", "NATS"))
            )
            root_directories[:] = [tmp_path]
            return (await agent.call_tool("memory_search", {"query": "Redis"})).structured_content["memories"]

    assert sorted(memory["text"] for memory in asyncio.run(run_client())) == ["Use Go", "Use NATS"]
    with Helix.open(tmp_path / "work") as routed_store:
        assert {memory.scope for memory in routed_store.memories()} == {"project:blog", "project:example.com/acme/shop"}


@pytest.mark.parametrize(
    "roots_response", [{"error": {"code": -32601, "message": "no"}}, {"result": {"roots": [{"uri": "/a"}]}}]
)
def test_server_serves_client_whose_roots_request_fails(monkeypatch, roots_response):
    monkeypatch.chdir(os.environ["HOME"])
    monkeypatch.setitem(INITIALIZE_PARAMS, "capabilities", {"roots": {}})
    with start_server() as connection:
        roots_request = connection.send_request(encode_tool_call(1, "memory_context"))
        assert roots_request["method"] == "roots/list"
        response = connection.send_request(
            json.dumps({"jsonrpc": "2.0", "id": roots_request["id"]} | roots_response).encode()
        )
        assert not response["result"]["isError"]
        assert not connection.call_tool(2, "memory_context")["isError"]


@pytest.mark.programs
@pytest.mark.skipif(not shutil.which("mcp-inspector"), reason="needs @modelcontextprotocol/inspector from npm")
def test_inspector_calls_every_tool(tmp_path):
    entry = {
        "command": SERVER_COMMAND[0],
        "args": SERVER_COMMAND[1:],
        "env": {k: v for k, v in os.environ.items() if "HELIX" in k},
    }
    (config := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"helix": entry}}))

    def run_inspector(*arguments):
        command = [shutil.which("mcp-inspector"), "--cli", "--config", config, "--server", "helix", *arguments]
        process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=False)
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    def call_tool(tool, argument):
        return run_inspector("--method", "tools/call", "--tool-name", tool, "--tool-arg", argument)["structuredContent"]

    assert [tool["name"] for tool in run_inspector("--method", "tools/list", "--strict")["tools"]] == TOOL_NAMES
    memory_id = call_tool("memory_write", "text=Billing moved to Postgres 17")["id"]
    tool_arguments = ["query=billing", "budget=300", f"id={memory_id}", "name=Postgres"]
    for tool, argument in zip(TOOL_NAMES, tool_arguments, strict=False):
        assert [memory["id"] for memory in call_tool(tool, argument)["memories"]] == [memory_id]
    assert call_tool("memory_forget", f"id={memory_id}")["status"] == "forgotten"


def test_secrets_appear_in_no_response_or_log():
    key, card, hexadecimal = generate_api_key(2), generate_card_number(2), os.urandom(16).hex()
    with Helix.open() as store:
        stored = store.remember(f"Docker deploys with {key} and pays with card {card}")
    lines = [
        encode_tool_call(1, "memory_write", text=f"The token is {key}", tags=[key]),
        encode_tool_call(2, "memory_write", text="fine", type=key),
        encode_tool_call(3, "memory_write", text={key: key}, **{key: 1}),
        encode_tool_call(4, "memory_search", query=f"deploy {key} {card}"),
        encode_tool_call(5, "memory_search", query="deploy", limit=key),
        encode_tool_call(6, "memory_context", query=f"Docker deploys with {key}"),
        encode_tool_call(7, "memory_get", id=stored.id),
        encode_tool_call(8, "memory_get", id=hexadecimal),
        encode_tool_call(9, "memory_forget", id=key),
        encode_tool_call(10, "memory_about", name=key),
        encode_tool_call(11, key),
        encode_request(12, key),
        encode_request(13, "tools/call", name=[key]),
        f'{{"jsonrpc": "2.0", "id": 14, "method": "tools/call", "params": "{key}"}}'.encode(),
        f"{{{key}".encode(),
    ]
    with start_server() as connection:
        responses = [connection.send_request(line) for line in lines]
        output = json.dumps([responses, connection.close_connection()], ensure_ascii=False)
    assert "Docker deploys with ‹SECRET:" in output
    for secret in (key, card, hexadecimal):
        assert not any(secret[start : start + 8] in output for start in range(len(secret) - 7))


def test_malformed_request_returns_error_and_server_continues():
    with start_server() as connection:
        for line, code in [
            (b"not json", -32700),
            (b"\xff\xfe", -32700),
            (b"[" * 100_000, -32700),
            (b"[]", -32600),
            (b'{"id": 1}', -32600),
            (b'{"id": 1, "method": 7}', -32600),
            (b'{"id": 1, "method": "ping"}', -32600),
            (b"x" * (MAX_LINE_BYTES + 9), -32600),
            (encode_request(1, "nonsense"), -32601),
            (encode_request(1, "tools/call"), -32602),
        ]:
            assert connection.send_request(line)["error"]["code"] == code
        for line in (
            encode_tool_call(2, "memory_search"),
            encode_tool_call(2, "memory_search", query=" "),
            encode_tool_call(2, "memory_write", text=7),
        ):
            assert connection.send_request(line)["result"]["isError"]
        assert connection.send_request(b"\xef\xbb\xbf" + encode_request(3, "ping") + b"\r")["result"] == {}


def test_mempalace_225_stdout_excludes_python_and_native_output():
    noisy_patch = """
import os, helix.agents.mcp.backend as backend
original_handle_call = backend.McpBackend.handle_call
def handle_call_noisily(self, call):
    os.write(1, b"native noise"); print("python noise", flush=True)
    return original_handle_call(self, call)
backend.McpBackend.handle_call = handle_call_noisily
"""
    with start_server(build_patched_command(noisy_patch)) as connection:
        assert connection.call_tool(1, "memory_context")["structuredContent"]["memories"] == []
        remaining_messages, stderr = connection.close_connection()
    assert remaining_messages == []
    assert "native noisepython noise" in stderr


def test_mempalace_2229_text_survives_windows_code_page():
    text = "数据库 café → naïve 🙂"
    with start_server(PYTHONIOENCODING="cp1252", PYTHONUTF8="0", LC_ALL="C") as connection:
        assert connection.call_tool(1, "memory_write", text=text)["structuredContent"]["text"] == text


def test_mcp_memory_service_561_handshake_does_not_wait_for_models():
    blocking_patch = (
        "import threading, helix.models.runtime as r; r.OnnxNetwork.load_model = lambda _: threading.Event().wait()"
    )
    with start_server(build_patched_command(blocking_patch)) as connection:
        assert len(connection.send_request(encode_request(1, "tools/list"))["result"]["tools"]) == 6
        assert not connection.call_tool(2, "memory_context")["isError"]
        assert connection.close_connection()[0] == []


def test_servers_4797_concurrent_servers_lose_no_writes_when_stdin_closes():
    with start_server() as first, start_server() as second:
        for name, connection in (("first", first), ("second", second)):
            for number in range(1, 11):
                connection.send_line(
                    encode_tool_call(number, "memory_write", text=f"note {number} of the {name} server")
                )
        responses = first.close_connection()[0] + second.close_connection()[0]
    with Helix.open() as store:
        stored_ids = {memory.id for memory in store.memories()}
    assert len(stored_ids) == 20
    assert {response["result"]["structuredContent"]["id"] for response in responses} == stored_ids


def test_store_open_failure_is_reported_until_repaired(tmp_path):
    with Helix.open() as store:
        identity_path = store.home / "home.json"
    identity_path.rename(tmp_path / "aside")
    with start_server() as connection:
        assert "home.json is missing" in connection.call_tool(1, "memory_context")["content"][0]["text"]
        (tmp_path / "aside").rename(identity_path)
        assert not connection.call_tool(2, "memory_context")["isError"]


def test_linked_folders_sync_in_background(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    with Helix.open() as store:
        key = store.recovery_key()
        store.link(folder)
    with Helix.join(tmp_path / "other", folder, key) as other_store, start_server() as connection:
        other_store.remember("Written on the other device")
        other_store.sync()
        deadline = time.monotonic() + 60
        while "other device" not in str(connection.send_request(encode_tool_call(1, "memory_context"))):
            assert time.monotonic() < deadline
            time.sleep(0.2)
        connection.send_line(encode_tool_call(2, "memory_write", text="Written by the agent"))
        [write_response], _ = connection.close_connection()
        other_store.sync()
        assert other_store.get(write_response["result"]["structuredContent"]["id"]).text == "Written by the agent"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot replace an open file")
def test_server_reopens_restored_home(tmp_path):
    with Helix.open() as store:
        home = store.home
    shutil.copytree(home, tmp_path / "backup")
    with start_server() as connection:
        connection.send_request(encode_tool_call(2, "memory_write", text="written before the restore"))
        shutil.rmtree(home)
        shutil.copytree(tmp_path / "backup", home)
        assert not connection.call_tool(3, "memory_write", text="written after the restore").get("isError")
        assert "Traceback" not in connection.close_connection()[1]
    with Helix.open() as store:
        assert [memory.text for memory in store.memories()] == ["written after the restore"]
