"""Benchmark of every operation through each interface: `python -m benchmarks.matrix [SIZE...]`.

The library and the MCP server are warm. Each command and hook is a new process. All cells are medians.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median

from benchmarks.agents import HELIX_COMMAND, PROJECT_SCOPE, create_project, run_hook, start_server
from benchmarks.corpus import (
    create_benchmark_directory,
    generate_questions,
    generate_texts,
    measure_seconds,
    print_table,
)
from helix import Helix, Note

Cell = tuple[str, str, float]  # operation, interface, median seconds
_CELL_BUDGET_SECONDS = 1.5


def measure_median(operation: Callable[[], object], max_run_count: int = 30, warm_up_count: int = 0) -> float:
    """Return the median seconds of `operation`, repeated up to `max_run_count` times or `_CELL_BUDGET_SECONDS`."""
    for _ in range(warm_up_count):
        operation()
    durations = [measure_seconds(operation)]
    while len(durations) < max_run_count and sum(durations) < _CELL_BUDGET_SECONDS:
        durations.append(measure_seconds(operation))
    return median(durations)


class InputFactory:
    """A source of unused texts, questions, memory ids and paths, so that no run repeats another's input."""

    def __init__(self, store: Helix, directory: Path) -> None:
        self._directory, self._file_numbers = directory, count()
        self.take_text = generate_texts(seed=11).__next__
        self.take_question = cycle(generate_questions(500, seed=12)).__next__
        notes = (Note(f"{self.take_text()} ({index})", scope=PROJECT_SCOPE) for index in range(400))
        self.take_id = iter([memory.id for memory in store.remember_many(notes)]).__next__
        self.retained_id = self.take_id()  # read and edited, but never forgotten or erased

    def allocate_path(self, suffix: str) -> Path:
        """Return an unused file path that ends in `suffix`."""
        return self._directory / f"file{next(self._file_numbers)}{suffix}"

    def write_document(self) -> Path:
        """Write a new Markdown file of 20 sections, and return its path."""
        sections = (f"# Part {index}\n\n{self.take_text()}\n" for index in range(20))
        (path := self.allocate_path(".md")).write_text("\n".join(sections), encoding="utf-8")
        return path


def measure_library(store: Helix, inputs: InputFactory) -> Iterator[Cell]:
    """Yield a cell for each library operation."""
    forgotten_ids: list[str] = []
    gate = store.outbound()
    fast_operations = {
        "remember": lambda: store.remember(inputs.take_text(), scope=PROJECT_SCOPE),
        "recall": lambda: store.recall(inputs.take_question(), scope=PROJECT_SCOPE),
        "recall, deep": lambda: store.recall(inputs.take_question(), scope=PROJECT_SCOPE, deep=True),
        "context for a prompt": lambda: store.context(inputs.take_question(), scope=PROJECT_SCOPE),
        "context at the start": lambda: store.context(scope=PROJECT_SCOPE),
        "get": lambda: store.get(inputs.retained_id),
        "list the latest 20": lambda: list(islice(store.memories(scope=PROJECT_SCOPE, newest_first=True), 20)),
        "reveal": lambda: store.reveal(inputs.retained_id),
        "about a technology": lambda: store.about("Kafka", scope=PROJECT_SCOPE, limit=20),
        "edit": lambda: store.edit(inputs.retained_id, inputs.take_text()),
        "summarize 5": lambda: store.summarize([inputs.take_id() for _ in range(5)]),
        "forget": lambda: forgotten_ids.extend(store.forget(inputs.take_id())),
        "restore": lambda: store.restore(forgotten_ids.pop() if forgotten_ids else store.forget(inputs.take_id())[0]),
        "review": store.review,
        "mask a text": lambda: gate.mask(inputs.take_text()),
        "import a 20-section file": lambda: store.import_files(inputs.write_document()),
        "sync, nothing new": store.sync,
        "status": store.status,
    }
    slow_operations = {
        "about a person, everything": lambda: store.about("Maria Lopez"),
        "erase": lambda: store.erase(inputs.take_id()),
        "preview a subject's erasure": lambda: store.erase_subject("Maria Lopez", dry_run=True),
        "export .dna": lambda: store.export(inputs.allocate_path(".dna")),
        "verify": store.verify,
    }
    for name, operation in fast_operations.items():
        yield name, "library", measure_median(operation, warm_up_count=1)
    for name, operation in slow_operations.items():
        yield name, "library", measure_median(operation, max_run_count=3)


def measure_cli(home: Path, project_directory: Path, inputs: InputFactory) -> Iterator[Cell]:
    """Yield a cell for each command."""

    def run_command(*arguments: object) -> None:
        command, environment = [*HELIX_COMMAND, *map(str, arguments)], os.environ | {"HELIX_HOME": str(home)}
        subprocess.run(command, cwd=project_directory, env=environment, capture_output=True, check=True)

    operations = {
        "help": lambda: run_command("--help"),
        "remember": lambda: run_command("add", inputs.take_text()),
        "recall": lambda: run_command("recall", inputs.take_question()),
        "context for a prompt": lambda: run_command("context", inputs.take_question()),
        "context at the start": lambda: run_command("context"),
        "get": lambda: run_command("show", inputs.retained_id),
        "list the latest 20": lambda: run_command("list", "-n", 20),
        "about a technology": lambda: run_command("about", "Kafka"),
        "edit": lambda: run_command("edit", inputs.retained_id, inputs.take_text()),
        "forget": lambda: run_command("forget", inputs.take_id()),
        "import a 20-section file": lambda: run_command("import", inputs.write_document()),
        "sync, nothing new": lambda: run_command("sync"),
        "status": lambda: run_command("status"),
        "erase": lambda: run_command("erase", "--yes", inputs.take_id()),
    }
    for name, operation in operations.items():
        yield name, "CLI", measure_median(operation, max_run_count=5)


def measure_agent_interfaces(home: Path, project_directory: Path, inputs: InputFactory) -> Iterator[Cell]:
    """Yield a cell for each MCP tool and each hook."""
    with start_server(home, project_directory) as client:

        def call_tool(tool_name: str, **arguments: object) -> None:
            assert not client.send_request("tools/call", name=tool_name, arguments=arguments).get("isError")

        tool_operations = {
            "remember": lambda: call_tool("memory_write", text=inputs.take_text()),
            "recall": lambda: call_tool("memory_search", query=inputs.take_question()),
            "context for a prompt": lambda: call_tool("memory_context", query=inputs.take_question()),
            "context at the start": lambda: call_tool("memory_context"),
            "get": lambda: call_tool("memory_get", id=inputs.retained_id),
            "about a technology": lambda: call_tool("memory_about", name="Kafka"),
            "forget": lambda: call_tool("memory_forget", id=inputs.take_id()),
        }
        time.sleep(2)  # the server loads its models in the background
        for name, operation in tool_operations.items():
            yield name, "MCP", measure_median(operation, warm_up_count=1)
    hook_operations = {
        "context for a prompt": lambda: run_hook(
            home, project_directory, "UserPromptSubmit", prompt=inputs.take_question()
        ),
        "context at the start": lambda: run_hook(home, project_directory, "SessionStart"),
    }
    for name, operation in hook_operations.items():
        yield name, "hook", measure_median(operation, max_run_count=5)


def measure_interfaces(memory_count: int) -> Iterator[Cell]:
    """Yield every cell for a new store of `memory_count` memories."""
    with create_benchmark_directory() as root:
        home, project_directory = create_project(root, memory_count)
        with Helix.open(home) as store:
            inputs = InputFactory(store, root)
            store.link(root / "shared")
            yield from measure_library(store, inputs)
        yield from measure_cli(home, project_directory, inputs)
        yield from measure_agent_interfaces(home, project_directory, inputs)


def main(sizes: list[int]) -> None:
    """Print the table, with one value per store size in each cell."""
    cells: dict[str, dict[str, list[str]]] = {}
    for size in sizes:
        for operation, interface, seconds in measure_interfaces(size):
            milliseconds = f"{seconds * 1e3:.1f}" if seconds < 0.01 else f"{seconds * 1e3:,.0f}"
            cells.setdefault(operation, {}).setdefault(interface, []).append(milliseconds)
    interfaces = ["library", "CLI", "MCP", "hook"]
    print_table(
        [f"Milliseconds at {' / '.join(f'{size:,}' for size in sizes)} memories", *interfaces],
        [[name, *(" / ".join(row.get(interface, ())) for interface in interfaces)] for name, row in cells.items()],
    )


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [1000, 10_000, 100_000])
