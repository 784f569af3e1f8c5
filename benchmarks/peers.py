"""Comparison of Helix, mem0 and MemPalace: recall, writes, warm queries and cold starts.

    python -m benchmarks.peers DATA --peers PYTHON

DATA contains recall/locomo-*.json and recall/beam-*.json. PYTHON is the interpreter of an environment with
`mem0ai==2.2.1 mempalace==3.11.0 "tokenizers<1" sentence-transformers fastembed spacy` and spaCy's en_core_web_sm.
The peers run offline, with telemetry off. Without --peers, only Helix runs.

Helix is given each memory's text, speaker, thread and time. The peers rank on text alone and are given
"speaker: text"; the row "text only" gives Helix the same input.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean, median

from benchmarks import corpus
from benchmarks.peers_chart import render_chart
from benchmarks.peers_worker import format_peer_text

WORKER_PATH = Path(__file__).with_name("peers_worker.py")
_DISTRACTOR_COUNT = 880


def load_plain_dataset() -> dict:
    """Return model-written notes, each with one paraphrased question, among generated notes on similar subjects."""
    lines = (Path(__file__).parent / "data" / "plain.tsv").read_text("utf-8").splitlines()
    pairs = [line.split("\t") for line in lines if not line.startswith("#")]
    texts = [text for text, _ in pairs] + list(islice(corpus.generate_texts(), _DISTRACTOR_COUNT))
    return {
        "memories": [{"id": str(index), "text": text} for index, text in enumerate(texts)],
        "questions": [{"text": question, "evidence": [str(index)]} for index, (_, question) in enumerate(pairs)],
    }


def load_datasets(data_directory: Path, max_file_count: int | None, large_store_size: int) -> dict[str, dict]:
    """Return every dataset by name. A name's prefix determines the table rows that the dataset contributes to."""
    datasets = {"plain": load_plain_dataset()}
    for prefix in ("locomo", "beam"):
        for path in sorted((data_directory / "recall").glob(f"{prefix}-*.json"))[:max_file_count]:
            datasets[path.stem] = json.loads(path.read_bytes()) | {"is_write_timed": prefix == "locomo"}
    if not (first_locomo_name := next((name for name in datasets if name.startswith("locomo")), None)):
        sys.exit(f"{data_directory} has no recall/locomo-*.json; pass the directory that contains recall/")
    datasets[first_locomo_name]["single_writes"] = [
        {"id": f"single-{index}", "text": text} for index, text in enumerate(islice(corpus.generate_texts(7), 40))
    ]
    if large_store_size:
        datasets["large"] = {
            "memories": [
                {"id": str(index), "text": note.text, "speaker": note.speaker, "thread": note.thread, "at": note.at}
                for index, note in enumerate(corpus.generate_notes(large_store_size))
            ],
            "questions": [{"text": text, "evidence": []} for text in corpus.generate_questions(40)],
        }
    return datasets


def build_helix_datasets(datasets: dict[str, dict], include_deep: bool) -> dict[str, dict]:
    """Return `datasets`, with deep questions if `include_deep`, and a text-only copy of each LoCoMo dataset."""
    text_only_datasets = {
        f"text-only-{name}": {
            "memories": [{"id": memory["id"], "text": format_peer_text(memory)} for memory in dataset["memories"]],
            "questions": dataset["questions"],
        }
        for name, dataset in datasets.items()
        if name.startswith("locomo")
    }
    full_datasets = {
        name: dataset | {"deep_questions": dataset["questions"] if include_deep else []}
        for name, dataset in datasets.items()
    }
    return full_datasets | text_only_datasets


def create_peer_environment(home: Path) -> dict[str, str]:
    """Create `home`, and return environment variables that use it with the user's model cache and no telemetry."""
    model_cache = os.environ.get("HF_HOME") or str(Path.home() / ".cache" / "huggingface")
    opt_outs = {
        "MEM0_TELEMETRY": "False",
        "ANONYMIZED_TELEMETRY": "False",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    }
    home.mkdir()
    return os.environ | opt_outs | {"HOME": str(home), "USERPROFILE": str(home), "HF_HOME": model_cache}


def measure_system(
    system: str, python: str, datasets: dict[str, dict], directory: Path, environment: dict[str, str]
) -> dict:
    """Run `system` on `datasets` in the interpreter `python`, and return its measurements by row title."""
    print(system, file=sys.stderr)
    directory.mkdir()
    job_path = directory / "job.json"
    job_path.write_text(json.dumps(datasets), "utf-8")
    worker_command = [python, WORKER_PATH, system, "run", directory, job_path]
    subprocess.run(worker_command, env=environment, check=True, stdout=sys.stderr)
    results = json.loads(job_path.read_bytes())

    def collect_results(prefix: str, field: str) -> list:
        return [result for name in results if name.startswith(prefix) for result in results[name][field]]

    def compute_recall(prefix: str, field: str = "answers", k: int = 10) -> float | None:
        questions = [
            question for name in datasets if name.startswith(prefix) for question in datasets[name]["questions"]
        ]
        recalls = [
            mean(evidence_id in hit_ids[:k] for evidence_id in question["evidence"])
            for question, (hit_ids, _) in zip(questions, collect_results(prefix, field), strict=False)
        ]
        return mean(recalls) if recalls else None

    def compute_query_seconds(prefix: str, field: str = "answers") -> float | None:
        answers = collect_results(prefix, field)
        return median(seconds for _, seconds in answers) if answers else None

    def measure_cold_start(build_arguments: Callable[[int], list]) -> float:
        def run_command(run_index: int) -> None:
            command = [python, *build_arguments(run_index)]
            subprocess.run(command, env=environment, check=True, capture_output=True, cwd=directory)

        return median(corpus.measure_seconds(partial(run_command, run_index)) for run_index in range(3))

    locomo_names = [name for name in datasets if name.startswith("locomo")]
    locomo_memory_count = sum(len(datasets[name]["memories"]) for name in locomo_names)
    locomo_write_seconds = sum(results[name]["bulk_write_seconds"] for name in locomo_names)
    measurements = {
        "LoCoMo recall@10": compute_recall("locomo"),
        "LoCoMo recall@10, text only": compute_recall("text-only" if system == "Helix" else "locomo"),
        "LoCoMo recall@10, deep": compute_recall("locomo", "deep_answers"),
        "BEAM recall@10": compute_recall("beam"),
        "BEAM recall@10, deep": compute_recall("beam", "deep_answers"),
        "Plain notes recall@10": compute_recall("plain"),
        "Plain notes recall@1": compute_recall("plain", k=1),
        "Plain notes recall@10, deep": compute_recall("plain", "deep_answers"),
        "Bulk writes per second": locomo_memory_count / locomo_write_seconds,
        "One write": median(collect_results("locomo", "single_write_seconds")),
        "Warm query": compute_query_seconds("locomo"),
        "Warm query, deep": compute_query_seconds("locomo", "deep_answers"),
        "Warm query, large store": compute_query_seconds("large"),
    }
    store_directory, query = directory / locomo_names[0], datasets[locomo_names[0]]["questions"][0]["text"]
    if system == "Helix":
        helix_arguments = ["-m", "helix", "--home", store_directory]
        measurements["Cold search"] = measure_cold_start(lambda _: [*helix_arguments, "recall", query])
        measurements["Cold add"] = measure_cold_start(
            lambda run_index: [*helix_arguments, "add", f"The nightly build now runs in {run_index + 2} stages"]
        )
    else:
        search_arguments = [WORKER_PATH, system, "search", store_directory, query]
        measurements["Cold search"] = measure_cold_start(lambda _: search_arguments)
    return measurements | {
        f"{name} recall@10": compute_recall(name) for name in datasets if name.startswith(("locomo", "beam"))
    }


def format_measurement(title: str, value: float | None) -> str:
    """Return `value` with the precision and the unit of the row `title`."""
    if value is None:
        return ""
    if "recall@" in title:
        return f"{value:.3f}"
    if "per second" in title:
        return f"{value:.0f}"
    return f"{value:.2f} s" if title.startswith("Cold") else f"{value * 1000:.1f} ms"


def main() -> None:
    """Run the systems sequentially, print the table, and write the chart."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", metavar="PYTHON", help="the peers' interpreter")
    parser.add_argument("--files", type=int, help="maximum number of files to read from each dataset")
    parser.add_argument("--large", type=int, default=10_000, help="memories in the large store; 0 omits it")
    parser.add_argument("--deep", action="store_true", help="also measure recall(deep=True)")
    parser.add_argument("--chart", type=Path, default=Path("peers.svg"), help="output path of the chart")
    options = parser.parse_args()
    datasets = load_datasets(options.data, options.files, options.large)
    with corpus.create_benchmark_directory() as root:
        helix_datasets = build_helix_datasets(datasets, options.deep)
        columns = {"Helix": measure_system("Helix", sys.executable, helix_datasets, root / "Helix", dict(os.environ))}
        if options.peers:
            python, environment = str(Path(options.peers).absolute()), create_peer_environment(root / "home")
            subprocess.run([python, WORKER_PATH, "", "prepare", ""], env=environment, check=True)
            offline_environment = environment | {"HF_HUB_OFFLINE": "1"}
            for system in ("mem0", "MemPalace"):
                columns[system] = measure_system(system, python, datasets, root / system, offline_environment)

    titles = [title for title, value in columns["Helix"].items() if value is not None]
    rows = [[title, *(format_measurement(title, column.get(title)) for column in columns.values())] for title in titles]
    corpus.print_table(["Measure", *columns], rows)
    print(f"\nTimes are medians. The large store has {options.large:,} generated memories.", __doc__.split("\n\n")[-1])
    higher_is_better = ("LoCoMo recall@10", "BEAM recall@10", "Plain notes recall@10", "Bulk writes per second")
    panels = [
        (
            f"{title} ({'higher' if title in higher_is_better else 'lower'} is better)",
            {system: (column[title], format_measurement(title, column[title])) for system, column in columns.items()},
        )
        for title in (*higher_is_better, "Warm query", "Cold search")
        if title in titles
    ]
    options.chart.write_text(render_chart(panels), "utf-8")


if __name__ == "__main__":
    main()
