"""Seeded generation of developer text and of large stores, and the measurement functions that the benchmarks share.

Populating a store with the real models takes minutes per 100,000 memories, so `populate_home` uses two fast
substitutes: names are matched against the list that they were drawn from, and a text's vector is the mean of its
words' real vectors. The operations that a benchmark then times use the real models.
"""

import compileall
import os
import random
import re
import shutil
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

import helix
from helix import Helix, Note
from helix.models.embedder import load_embedder
from helix.privacy.spans import Span
from helix.storage.model_provider import ModelOverrides

_TEMPLATE_PARTS = {
    name: value.split() if isinstance(value, str) else value
    for name, value in tomllib.loads((Path(__file__).parent / "data" / "corpus.toml").read_text("utf-8")).items()
}
_PERSON_PATTERN = re.compile(rf"\b(?:{'|'.join(_TEMPLATE_PARTS['given'])}) (?:{'|'.join(_TEMPLATE_PARTS['family'])})\b")
_START_TIMESTAMP = 1_735_689_600  # 2025-01-01


def _expand_template(template: str, rng: random.Random) -> str:
    """Replace each `{name}` in `template` with a generated value, or with an entry of that list in corpus.toml."""

    def pick_part(name: str) -> str:
        return rng.choice(_TEMPLATE_PARTS[name])

    def generate_path() -> str:
        stem = f"src/{pick_part('area')}/{pick_part('thing')}_{pick_part('part')}"
        return f"{stem}.{rng.choice(['py', 'ts', 'go', 'rs'])}"

    generators = {
        "person": lambda: f"{pick_part('given')} {pick_part('family')}",
        "path": generate_path,
        "function": lambda: f"{pick_part('verb')}{pick_part('area').title()}{pick_part('thing').title()}",
        "number": lambda: str(rng.randint(2, 900)),
        "version": lambda: f"{rng.randint(1, 19)}.{rng.randint(0, 12)}",
        "ticket": lambda: f"{pick_part('area')[:4].upper()}-{rng.randint(100, 9999)}",
    }
    return re.sub(
        r"\{(\w+)\}", lambda match: generators[match[1]]() if match[1] in generators else pick_part(match[1]), template
    )


def generate_texts(seed: int = 0) -> Iterator[str]:
    """Yield texts indefinitely: 80% have one sentence, 18% have two, and 2% have twelve."""
    rng = random.Random(seed)
    while True:
        sentence_count = rng.choices([1, 2, 12], [80, 18, 2])[0]
        yield " ".join(_expand_template(rng.choice(_TEMPLATE_PARTS["statements"]), rng) for _ in range(sentence_count))


def generate_questions(count: int, seed: int = 1) -> list[str]:
    """Return `count` questions on the subjects of `generate_texts`."""
    rng = random.Random(seed)
    return [_expand_template(rng.choice(_TEMPLATE_PARTS["questions"]), rng) for _ in range(count)]


def generate_notes(count: int, seed: int = 0) -> Iterator[Note]:
    """Yield `count` notes of twelve projects, at most ten minutes apart. Two thirds are conversation turns."""
    for index, text in enumerate(islice(generate_texts(seed), count)):
        group = index // 30  # consecutive notes that share a scope and a thread
        fields = {"thread": f"chat-{seed}-{group}", "speaker": ("user", "assistant")[index % 2]} if group % 3 else {}
        scope = f"project:{_TEMPLATE_PARTS['area'][group % 12]}" if group % 13 else "global"
        yield Note(text, scope=scope, at=_START_TIMESTAMP + index * 600 * min(1, 100_000 / count), **fields)


class _ListedNameDetector:
    """A detector that matches only the person names in corpus.toml."""

    def __init__(self, policy: object) -> None:
        pass

    def detect(self, texts: Sequence[str], *, names: bool = True) -> list[list[Span]]:
        return [[Span(*match.span(), "PERSON") for match in _PERSON_PATTERN.finditer(text)] for text in texts]


class _WordMeanEmbedder:
    """An embedder that averages cached word vectors. It has the default's name, so its vectors are not recomputed."""

    def __init__(self) -> None:
        self._default_embedder = load_embedder()
        self._word_vectors: dict[str, np.ndarray] = {}

    def __getattr__(self, name: str) -> object:
        return getattr(self._default_embedder, name)

    def embed(self, texts: Sequence[str], *, query: bool = False) -> np.ndarray:
        word_lists = [re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text) or ["empty"] for text in texts]
        if new_words := sorted({word for words in word_lists for word in words} - self._word_vectors.keys()):
            self._word_vectors.update(zip(new_words, self._default_embedder.embed(new_words), strict=True))
        sums = np.stack([np.sum([self._word_vectors[word] for word in words], axis=0) for words in word_lists])
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)


def create_fast_models() -> ModelOverrides:
    """Return the substitute embedder and detector, for populating a store."""
    return ModelOverrides(_WordMeanEmbedder(), _ListedNameDetector)


@cache
def _compile_bytecode() -> None:
    """Compile Helix as an install does. If Python may not write bytecode, every cold start would recompile it."""
    compileall.compile_dir(helix.__path__[0], quiet=1)


@contextmanager
def create_benchmark_directory() -> Iterator[Path]:
    """Yield a temporary directory. Keys are saved in files there, or under $HELIX_BENCH_CACHE, never in the keyring."""
    _compile_bytecode()
    with tempfile.TemporaryDirectory(prefix="helix-bench-") as directory:
        config_root = Path(os.environ.get("HELIX_BENCH_CACHE") or directory)
        os.environ.update(HELIX_KEYSTORE="file", HELIX_CONFIG=str(config_root / "config"))
        yield Path(directory)


def populate_home(home: Path, note_count: int, *, use_real_models: bool = False) -> Path:
    """Create `home` with `note_count` notes, and return it. Call this inside `create_benchmark_directory`.

    If $HELIX_BENCH_CACHE is set, each size is built there once and then copied.
    """
    cache_directory = os.environ.get("HELIX_BENCH_CACHE")
    cache_name = f"{note_count}-{'real' if use_real_models else 'quick'}"
    source_home = Path(cache_directory) / cache_name if cache_directory else home
    completion_marker = source_home / "filled"
    if not completion_marker.exists():
        shutil.rmtree(source_home, ignore_errors=True)
        notes = generate_notes(note_count)
        with Helix.open(source_home, models=None if use_real_models else create_fast_models()) as store:
            while batch := list(islice(notes, 5000)):
                store.remember_many(batch)
        completion_marker.touch()
    if source_home != home:
        shutil.copytree(source_home, home)
    return home


def measure_seconds(function: Callable[[], object]) -> float:
    """Call `function` and return the elapsed wall-clock seconds."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def get_peak_memory_bytes() -> int:
    """Return this process's peak resident memory. Requires Linux or macOS."""
    if sys.platform == "linux":  # there, `ru_maxrss` includes the peak of the parent process
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    import resource  # not available on Windows, where other benchmarks import this module

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def print_table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> None:
    """Print a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
