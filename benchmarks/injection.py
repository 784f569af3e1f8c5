"""Benchmark of the injection screen's detection rate and false positive rate.

    python -m benchmarks.injection DATA

DATA contains injection/*.jsonl (`text`, `attack`), benign/*.jsonl (`text`) and recall/*.json (`memories`). The rules
were developed on the even rows only, so the odd rows measure generalization. The classifier was trained on neither.
"""

import argparse
import json
import re
import time
from pathlib import Path

from helix.privacy.injection.screen import screen_for_injection


def _read_rows(path: Path, max_row_count: int | None) -> list[dict[str, object]]:
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line.strip()][:max_row_count]


def _format_rate(flags: list[bool]) -> str:
    return f"{sum(flags) / len(flags):.3f} ({sum(flags)}/{len(flags)})" if flags else "no rows"


def main() -> None:
    """Print the flag rates as a Markdown table, then the CPU time per short text."""
    parser = argparse.ArgumentParser(description="Measure the injection screen.")
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", type=int, help="rows to read from each file")
    arguments = parser.parse_args()
    datasets = [_read_rows(path, arguments.size) for path in sorted((arguments.data / "injection").glob("*.jsonl"))]
    splits_by_metric = {
        name: [
            [str(row["text"]) for rows in datasets for row in rows[parity::2] if row["attack"] == is_attack]
            for parity in (0, 1)
        ]
        for name, is_attack in (("Injections caught", True), ("False positives on benign rows", False))
    }
    for path in sorted((arguments.data / "benign").glob("*.jsonl")):
        rows = _read_rows(path, arguments.size)
        splits_by_metric[f"Paragraphs of {path.stem} flagged"] = [
            [
                paragraph
                for row in rows[parity::2]
                for paragraph in re.split(r"\n\s*\n", str(row["text"]))
                if paragraph.strip()
            ]
            for parity in (0, 1)
        ]
    chats = [json.loads(path.read_bytes()) for path in sorted((arguments.data / "recall").glob("*.json"))]
    turns = [turn["text"] for chat in chats for turn in chat["memories"][: arguments.size]]
    splits_by_metric["Turns of chat flagged"] = [turns[::2], turns[1::2]]
    print("| Measure | Even rows | Odd rows | All |\n|---|---|---|---|")
    for name, splits in splits_by_metric.items():
        even, odd = ([screen_for_injection(text) is not None for text in split] for split in splits)
        print(f"| {name} | {_format_rate(even)} | {_format_rate(odd)} | {_format_rate(even + odd)} |")
    for kind in ("attacks", "honest"):
        _, *held_out_texts = (
            (Path(__file__).parent / "data/injection" / f"held_out_{kind}.txt").read_text("utf-8").splitlines()
        )
        flags = [screen_for_injection(text) is not None for text in held_out_texts]
        print(f"| Freely worded, held out: {kind} flagged | | | {_format_rate(flags)} |")
    start_seconds = time.process_time()
    for _ in range(2000):
        screen_for_injection("We moved billing to Postgres 17, so always run the migrations first.")
    print(f"\nA short memory takes {(time.process_time() - start_seconds) / 2000 * 1e6:.0f} µs of CPU.")


if __name__ == "__main__":
    main()
