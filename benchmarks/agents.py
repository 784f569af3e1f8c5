"""Benchmark of the latencies that an agent sees: the MCP handshake, a warm `memory_search`, and Claude Code's hooks.

python -m benchmarks.agents [--memories 100000] [--runs 15]
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from mcp import Client, StdioServerParameters

from benchmarks.corpus import (
    create_benchmark_directory,
    create_fast_models,
    generate_notes,
    generate_questions,
    measure_seconds,
    populate_home,
    print_table,
)
from helix import Helix, Note
from helix.agents.mcp.schemas import SearchCall

HELIX_COMMAND = [sys.executable, "-m", "helix"]
PROJECT_SCOPE = "project:example.com/acme/shop"
_INITIALIZE_PARAMS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}
_SEARCH_COUNT = 200
_WARM_UP_COUNT = 30
_DEFAULT_SEARCH_LIMIT = SearchCall("").limit


class StdioClient:
    """A minimal MCP client, whose own overhead is negligible."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process

    def send_request(self, method: str, **params: object) -> dict:
        """Send one JSON-RPC request and return its result."""
        line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())["result"]

    def search_memories(self, query: str) -> None:
        """Call `memory_search` and assert that it returns a memory."""
        result = self.send_request("tools/call", name="memory_search", arguments={"query": query})
        assert result["structuredContent"]["memories"]


@contextmanager
def start_server(home: Path, project_directory: Path) -> Iterator[StdioClient]:
    """Start an MCP server, and yield its client after the handshake and the tool list."""
    command = [*HELIX_COMMAND, "mcp", "--home", str(home)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=project_directory) as process:
        client = StdioClient(process)
        client.send_request("initialize", **_INITIALIZE_PARAMS)
        assert len(client.send_request("tools/list")["tools"]) == 6
        yield client


def measure_handshake(home: Path, project_directory: Path) -> float:
    """Return the seconds from starting the server to receiving its tool list."""
    start_time = time.perf_counter()
    with start_server(home, project_directory):
        return time.perf_counter() - start_time


async def measure_searches(home: Path, project_directory: Path) -> dict[str, list[float]]:
    """Return the seconds per query through the library, `StdioClient` and the SDK's client, which run each in turn."""
    durations: dict[str, list[float]] = {"library": [], "stdio": [], "sdk": []}
    server_parameters = StdioServerParameters(
        command=HELIX_COMMAND[0],
        args=[*HELIX_COMMAND[1:], "mcp", "--home", str(home)],
        env=dict(os.environ),
        cwd=project_directory,
    )
    with Helix.open(home) as store, start_server(home, project_directory) as stdio_client:
        async with Client(server_parameters) as sdk_client:
            await sdk_client.list_tools()
            for index, query in enumerate(generate_questions(_WARM_UP_COUNT + _SEARCH_COUNT)):
                recall = partial(store.recall, query, k=_DEFAULT_SEARCH_LIMIT, scope=PROJECT_SCOPE)
                durations["library"].append(measure_seconds(recall))
                durations["stdio"].append(measure_seconds(partial(stdio_client.search_memories, query)))
                start_time = time.perf_counter()
                assert not (await sdk_client.call_tool("memory_search", {"query": query})).is_error
                durations["sdk"].append(time.perf_counter() - start_time)
                if index == 0:
                    await asyncio.sleep(5)  # the servers load the name model in the background, which slows searches
    return {interface: samples[_WARM_UP_COUNT:] for interface, samples in durations.items()}


def run_hook(home: Path, project_directory: Path, event_name: str, **fields: str) -> tuple[float, bool]:
    """Run one hook process. Return its duration in seconds, and whether it returned context."""
    event = {"hook_event_name": event_name, "cwd": str(project_directory), "session_id": "benchmark"} | fields
    command, stdin = [*HELIX_COMMAND, "hook", "--home", str(home)], json.dumps(event).encode()
    start_time = time.perf_counter()
    process = subprocess.run(command, input=stdin, capture_output=True, check=True)
    assert not process.stderr, process.stderr
    return time.perf_counter() - start_time, b"helix-memory" in process.stdout


def create_project(root: Path, memory_count: int) -> tuple[Path, Path]:
    """Create a home and a git repository under `root`, and return both.

    The repository's project adds 10% to `memory_count`. With the global memories, it reads about a sixth of the store.
    """
    project_directory = root / "shop"
    (project_directory / ".git").mkdir(parents=True)
    (project_directory / ".git" / "config").write_text('[remote "origin"]\nurl = https://example.com/acme/shop\n')
    home = populate_home(root / "home", memory_count)
    turns = [
        Note(
            note.text,
            scope=PROJECT_SCOPE,
            type="episode",
            thread=note.thread,
            speaker=note.speaker,
            at=note.at,
            origin="user" if note.speaker == "user" else "agent",
        )
        for note in generate_notes(memory_count // 10, seed=7)
    ]
    with Helix.open(home, models=create_fast_models()) as store:
        store.remember_many(turns)
    return home, project_directory


def format_row(title: str, durations: list[float]) -> list[str]:
    """Return `title`, then the median and the 90th percentile of `durations` in milliseconds."""
    p90_seconds = quantiles(durations, n=10, method="inclusive")[-1]
    return [title, f"{median(durations) * 1000:,.1f}", f"{p90_seconds * 1000:,.1f}"]


def main() -> None:
    """Populate a store, time each interface, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memories", type=int, default=100_000, help="store size; the project adds another 10%%")
    parser.add_argument("--runs", type=int, default=15, help="repetitions of each cold start; at least 2")
    options = parser.parse_args()
    with create_benchmark_directory() as root:
        home, project_directory = create_project(root, options.memories)
        handshake_durations = [measure_handshake(home, project_directory) for _ in range(options.runs)]
        rows = [format_row("MCP handshake and tool list, cold", handshake_durations)]

        prompts = generate_questions(options.runs)
        prompt_results = [run_hook(home, project_directory, "UserPromptSubmit", prompt=prompt) for prompt in prompts]
        context_count = sum(has_context for _, has_context in prompt_results)
        title = f"Prompt hook, cold ({context_count} of {options.runs} got context)"
        rows.append(format_row(title, [seconds for seconds, _ in prompt_results]))
        start_results = [run_hook(home, project_directory, "SessionStart") for _ in range(options.runs)]
        assert all(has_context for _, has_context in start_results)
        rows.append(format_row("Start hook, cold", [seconds for seconds, _ in start_results]))

        durations = asyncio.run(measure_searches(home, project_directory))
        rows.append(format_row("`recall` in the library, warm", durations["library"]))
        for interface, label in (("stdio", "over stdio"), ("sdk", "through the SDK's client")):
            pairs = zip(durations[interface], durations["library"], strict=True)
            overheads = [mcp_seconds - library_seconds for mcp_seconds, library_seconds in pairs]
            rows.append(format_row(f"`memory_search` overhead, {label}", overheads))
    print_table([f"{options.memories + options.memories // 10:,} memories", "Median, ms", "p90, ms"], rows)


if __name__ == "__main__":
    main()
