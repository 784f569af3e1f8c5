"""Benchmark of the detectors' recall, false positives and speed, compared with a baseline.

    python -m benchmarks.redaction DATA --baseline PYTHON

DATA contains `pii/`, `benign/` and `injection/`. PYTHON is the interpreter of an environment with presidio-analyzer,
detect-secrets and spaCy's en_core_web_lg. Both systems scan one text per call, after a warm-up.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.redaction_secrets import SecretCase, generate_cases, is_secret_leaked
from helix.privacy.injection.screen import screen_for_injection
from helix.privacy.redactor import Redactor

Row = dict[str, Any]
_UNSTRUCTURED_KINDS = ("PERSON", "ADDRESS", "OPTIONAL")
# Each is a prefix and the unit that is repeated after it.
_REPETITIVE_INPUTS = [
    *(("", unit) for unit in ("a", "1 ", "a@", "eyJa-", "://a:", "%25", "key,b\n", 'password: "', "\u200b1")),
    ("BEGIN " + "PRIVATE KEY", "\\"),
    ("password=", "aB3_"),
]
_WARM_UP_TEXT = "Maria Lopez of Zorvex paid with 4111 1111 1111 1111; call +44 20 7946 0958."


class ScanResult(NamedTuple):
    """The masked character offsets of each text in a dataset, and the total scan time."""

    masked_offsets: list[set[int]]
    seconds: float


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--baseline", metavar="PYTHON", help="the baseline's interpreter; omit to measure only Helix")
    parser.add_argument("--secrets", type=int, default=2100, help="number of secrets to generate")
    parser.add_argument("--rows", type=int, help="maximum number of rows to read from each file")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    pii_datasets, benign_datasets, injection_datasets = (
        _read_datasets(options.data / name, options.rows) for name in ("pii", "benign", "injection")
    )
    if not (pii_datasets and benign_datasets and injection_datasets):
        parser.error(f"{options.data} must contain .jsonl files in pii/, benign/ and injection/")
    secret_cases = list(generate_cases(options.secrets, options.seed))
    texts_by_dataset = {name: [row["text"] for row in rows] for name, rows in (pii_datasets | benign_datasets).items()}
    texts_by_dataset["secrets"] = [case.text for case in secret_cases]
    results_by_system = {"Baseline": _run_baseline(options.baseline, texts_by_dataset)} if options.baseline else {}
    results_by_system["Helix"] = _run_helix(texts_by_dataset)

    columns = [
        dict(_compute_metrics(results, secret_cases, pii_datasets, benign_datasets))
        for results in results_by_system.values()
    ]
    helix_column = columns[-1]
    helix_column.update(_measure_injection_screen(injection_datasets, texts_by_dataset.get("agent_files", [])))
    helix_column.update(_measure_repetitive_inputs())
    print(f"| Measure | {' | '.join(results_by_system)} |\n|{'---|' * (len(results_by_system) + 1)}")
    for title in helix_column:
        print(f"| {title} | {' | '.join(column.get(title, '') for column in columns)} |")


def _read_datasets(directory: Path, max_row_count: int | None) -> dict[str, list[Row]]:
    """Return the rows of each .jsonl file in `directory`, by file stem."""
    return {
        path.stem: [json.loads(line) for line in path.read_bytes().splitlines() if line][:max_row_count]
        for path in sorted(directory.glob("*.jsonl"))
    }


def _run_helix(texts_by_dataset: dict[str, list[str]]) -> dict[str, ScanResult]:
    redactor = Redactor()
    redactor.scan(_WARM_UP_TEXT)
    results = {}
    for name, texts in texts_by_dataset.items():
        start_time = time.perf_counter()
        span_lists = [redactor.scan(text) for text in texts]
        results[name] = _build_scan_result(span_lists, time.perf_counter() - start_time)
    return results


def _run_baseline(python: str, texts_by_dataset: dict[str, list[str]]) -> dict[str, ScanResult]:
    command = [python, "-I", str(Path(__file__).with_name("redaction_baseline.py"))]
    stdin = json.dumps(texts_by_dataset).encode()
    output = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout
    return {name: _build_scan_result(span_lists, seconds) for name, (span_lists, seconds) in json.loads(output).items()}


def _build_scan_result(span_lists: Sequence[Sequence[Sequence[Any]]], seconds: float) -> ScanResult:
    masked_offsets = [{offset for span in spans for offset in range(span[0], span[1])} for spans in span_lists]
    return ScanResult(masked_offsets, seconds)


def _is_secret_caught(case: SecretCase, masked_offsets: set[int]) -> bool:
    masked_text = "".join("\0" if offset in masked_offsets else character for offset, character in enumerate(case.text))
    return not is_secret_leaked(case.secret, masked_text)


def _compute_metrics(
    results: dict[str, ScanResult],
    secret_cases: list[SecretCase],
    pii_datasets: dict[str, list[Row]],
    benign_datasets: dict[str, list[Row]],
) -> Iterator[tuple[str, str]]:
    """Yield (title, value) for each table row that is computed from one system's `results`."""
    secret_outcomes = [
        (case.category, _is_secret_caught(case, masked_offsets))
        for case, masked_offsets in zip(secret_cases, results["secrets"].masked_offsets, strict=True)
    ]
    yield "Planted secrets caught", _format_rate([is_caught for _, is_caught in secret_outcomes])
    for category in dict(secret_outcomes):
        outcomes = [is_caught for case_category, is_caught in secret_outcomes if case_category == category]
        yield f"Planted secrets caught: {category}", _format_rate(outcomes)
    kind_filters: dict[str, Callable[[str], bool]] = {
        "structured data": lambda kind: kind not in _UNSTRUCTURED_KINDS,
        "names": lambda kind: kind == "PERSON",
        "addresses": lambda kind: kind == "ADDRESS",
    }
    for name, rows in pii_datasets.items():
        scanned_rows = list(zip(rows, results[name].masked_offsets, strict=True))
        for group, is_in_group in kind_filters.items():
            outcomes = [
                all(offset in masked_offsets for offset in range(start, end) if row["text"][offset].isalnum())
                for row, masked_offsets in scanned_rows
                for start, end, kind in row["spans"]
                if is_in_group(kind)
            ]
            if outcomes:
                yield f"{name}: {group} caught", _format_rate(outcomes)
        precision_outcomes = [
            any(start <= offset < end for start, end, _ in row["spans"])
            for row, masked_offsets in scanned_rows
            for offset in masked_offsets
        ]
        yield f"{name}: precision", _format_rate(precision_outcomes)
    for name, rows in benign_datasets.items():
        masked_count = sum(map(len, results[name].masked_offsets))
        yield f"{name}: masked", f"{masked_count / sum(len(row['text']) for row in rows):.3%}"
    kilobytes_by_dataset = {
        name: sum(len(row["text"].encode()) for row in rows) / 1000 for name, rows in benign_datasets.items()
    }
    for name, kilobytes in kilobytes_by_dataset.items():
        yield f"{name}: speed", f"{kilobytes / results[name].seconds:.0f} KB/s"
    total_seconds = sum(results[name].seconds for name in benign_datasets)
    yield "All benign sets: speed", f"{sum(kilobytes_by_dataset.values()) / total_seconds:.0f} KB/s"


def _measure_injection_screen(datasets: dict[str, list[Row]], agent_files: list[str]) -> Iterator[tuple[str, str]]:
    """Yield (title, flag rate) for the attack rows, the benign rows, and the paragraphs of `agent_files`."""
    outcomes = [
        (row["attack"], screen_for_injection(row["text"]) is not None) for rows in datasets.values() for row in rows
    ]
    paragraphs = [paragraph for text in agent_files for paragraph in text.split("\n\n") if paragraph.strip()]
    paragraph_flags = [screen_for_injection(paragraph) is not None for paragraph in paragraphs]
    yield "Injections caught", _format_rate([flag for is_attack, flag in outcomes if is_attack])
    yield "False positives on benign rows", _format_rate([flag for is_attack, flag in outcomes if not is_attack])
    yield "Paragraphs of agent files flagged", _format_rate(paragraph_flags)


def _measure_repetitive_inputs() -> Iterator[tuple[str, str]]:
    """Yield the lowest speed on worst-case inputs at two sizes. The speeds are equal if scanning takes linear time."""
    for kilobytes in (10, 80):
        durations = []
        for prefix, unit in _REPETITIVE_INPUTS:
            start_time = time.perf_counter()
            Redactor().detect([prefix + unit * (kilobytes * 1000 // len(unit))], names=False)
            durations.append(time.perf_counter() - start_time)
        yield f"Slowest repetitive text of {kilobytes} KB, without names", f"{kilobytes / max(durations):.0f} KB/s"


def _format_rate(outcomes: list[bool]) -> str:
    return f"{sum(outcomes) / len(outcomes):.3f}" if outcomes else "no cases"


if __name__ == "__main__":
    main()
