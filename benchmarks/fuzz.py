"""Coverage-guided fuzzing of one of Helix's parsers. Requires atheris (`pip install atheris`).

python -m benchmarks.fuzz packs|events|policy|importers|queries [SECONDS]

A failing input is saved in tests/data/fuzz/, where tests/test_fuzzing.py replays it.
"""

import sys
from functools import partial
from pathlib import Path

import atheris

_TESTS_DIRECTORY = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(_TESTS_DIRECTORY / "support"))


def main(target_name: str, max_seconds: str = "600") -> None:
    """Fuzz the target `target_name` for `max_seconds`, starting from its seed inputs."""
    # Everything runs inside this block, so that lazily imported modules are instrumented too.
    with atheris.instrument_imports(include=["helix"], enable_loader_override=False):
        from fuzz_targets import FuzzTargets

        from benchmarks.corpus import create_benchmark_directory

        with create_benchmark_directory() as root:
            targets = FuzzTargets(root)
            corpus_directory = root / "corpus"
            corpus_directory.mkdir()
            for index, seed in enumerate(targets.build_seeds(target_name)):
                (corpus_directory / str(index)).write_bytes(seed)
                targets.run_target(target_name, seed)
            failure_directory = _TESTS_DIRECTORY / "data" / "fuzz"
            failure_directory.mkdir(parents=True, exist_ok=True)
            options = [
                f"-max_total_time={max_seconds}",
                "-timeout=20",
                f"-artifact_prefix={failure_directory / target_name}-",
                "-verbosity=0",
                "-print_final_stats=1",
            ]
            atheris.Setup([sys.argv[0], str(corpus_directory), *options], partial(targets.run_target, target_name))
            atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
