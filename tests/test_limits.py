"""Input over a documented limit is rejected quickly with a clear error.

Each case runs in a subprocess with memory and CPU time limits.
"""

import subprocess
import sys
import zipfile
from compression import zstd
from pathlib import Path

import pytest

from helix import Helix
from helix.sync.packs import MAX_PACK_BYTES, Frame, append_checksum, encode_pack

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")

MB = 1 << 20
HUGE_FILE_BYTES = 800 * MB  # sparse on disk, and larger than the subprocess's RLIMIT_DATA
# RLIMIT_DATA counts thread stacks, and numpy would otherwise start one thread per core.
RESOURCE_LIMIT_SCRIPT = f"""
import os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_DATA, ({768 * MB}, {768 * MB}))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
"""
CLI_SCRIPT = "from helix.__main__ import main; main()"


def run_with_resource_limits(code, *arguments, stdin=subprocess.DEVNULL):
    command = [sys.executable, "-c", RESOURCE_LIMIT_SCRIPT + code, *map(str, arguments)]
    return subprocess.run(command, stdin=stdin, capture_output=True, encoding="utf-8", timeout=120, check=False)


def get_cli_error(*arguments, stdin=subprocess.DEVNULL):
    """Run the CLI with resource limits, assert that it fails briefly and without a traceback, and return its output."""
    result = run_with_resource_limits(CLI_SCRIPT, *arguments, stdin=stdin)
    output = result.stdout + result.stderr
    assert result.returncode > 0 and "Traceback" not in output and len(output) < 1000, output[-2000:]
    return output


def create_huge_file(name, prefix=b""):
    """Create a sparse file of HUGE_FILE_BYTES that starts with `prefix`, followed by zeros, and return its path."""
    with Path(name).open("wb") as file:
        file.write(prefix)
        file.truncate(HUGE_FILE_BYTES)
    return Path(name)


def test_resource_limits_stop_unbounded_read():
    assert "MemoryError" in run_with_resource_limits("open(sys.argv[1], 'rb').read()", create_huge_file("file")).stderr


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        ("store.remember('x' * 2_000_001)", "2,000,000"),
        ("store.recall('x' * 2_000_001)", "2,000,000"),
        ("store.context('x' * 2_000_001)", "2,000,000"),
        ("store.remember('x', scope='x' * 4097)", "4,096"),
        ("store.remember('x', source='x' * 100_000_000)", "4,096"),
        ("store.remember('x', tags=map(str, range(257)))", "256"),
        ("store.remember('x', audience=map(str, range(10**9)))", "256"),
        ("store.recall('x', k=10_001)", "10,000"),
        ("store.erase_subject(*(f'person{number}@example.com' for number in range(257)))", "256"),
        ("store.purge_secret('x' * 65_537)", "65,536"),
        ("store.outbound().mask(functools.reduce(lambda inner, _: [inner], range(101), 'x'))", "100"),
        ("loop = []; loop.append(loop); store.outbound().mask(loop)", "100"),
    ],
)
def test_call_over_limit_is_rejected_and_stores_nothing(call, limit):
    result = run_with_resource_limits(
        "import functools, helix\n"
        "store = helix.Helix.open()\n"
        f"try: {call}\n"
        "except helix.InvalidInput as error: print(error)\n"
        "assert not list(store.memories())"
    )
    assert result.returncode == 0, result.stderr
    assert limit in result.stdout and len(result.stdout) < 200


@pytest.mark.parametrize(("command", "limit"), [("add", "2,000,000"), ("redact", "64 MB")])
def test_oversized_stdin_is_rejected(command, limit):
    with create_huge_file("input").open("rb") as file:
        assert limit in get_cli_error(command, stdin=file)


def test_oversized_policy_is_rejected():
    Helix.open().close()
    assert "1 MB" in get_cli_error("policy", "set", create_huge_file("policy.toml"))


@pytest.mark.parametrize("parts", [("a = ", "[", ""), ("a", ".a", " = 1")], ids=["lists", "dotted key"])
def test_deeply_nested_policy_is_rejected(parts):
    Helix.open().close()
    Path("policy.toml").write_text(parts[0] + parts[1] * 400_000 + parts[2])
    assert "nested too deeply" in get_cli_error("policy", "set", "policy.toml")


def test_oversized_checkpoint_is_rejected():
    Helix.open().close()
    assert "exceeds the limit" in get_cli_error("audit", "verify", "--checkpoint", create_huge_file("checkpoint.txt"))


def test_oversized_document_is_rejected():
    assert "32 MB" in get_cli_error("import", create_huge_file("notes.md", b"word " * 2000))


@pytest.mark.parametrize(("name", "prefix"), [("a.jsonl", b'{"id": "'), ("a.json", b'[{"id": "')])
def test_oversized_record_is_rejected(name, prefix):
    assert "64 MB" in get_cli_error("import", create_huge_file(name, prefix + b"x" * 10_000))


@pytest.mark.parametrize(("name", "prefix"), [("a.jsonl", '{"id": '), ("a.json", '[{"id": ')])
def test_deeply_nested_json_is_rejected(name, prefix):
    Path(name).write_text(prefix + "[" * 1_000_000)
    assert "nested too deeply" in get_cli_error("import", name)


def test_zip_over_compression_ratio_limit_is_rejected():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive, archive.open("a.json", "w") as member:
        for _ in range(257):
            member.write(b" " * MB)
    assert "500 times" in get_cli_error("import", "a.zip")


def test_zip_over_file_count_limit_is_rejected():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.json", "")
        archive.filelist *= 200_001
    assert "200,000" in get_cli_error("import", "a.zip")


def test_zstandard_over_compression_ratio_limit_is_rejected():
    Path("a.jsonl.zst").write_bytes(zstd.compress(b"{") + zstd.compress(b"x" * 16 * MB) * 256)
    assert "500 times" in get_cli_error("import", "a.jsonl.zst")


def test_oversized_pack_is_skipped_and_not_modified(tmp_path):
    with Helix.open() as store:
        store.link(tmp_path)
    pack = create_huge_file(tmp_path / f"{'0' * 32}.pack", next(tmp_path.glob("*.pack")).read_bytes())
    result = run_with_resource_limits(CLI_SCRIPT, "sync")
    assert result.returncode == 0, result.stderr
    assert pack.stat().st_size == HUGE_FILE_BYTES
    assert pack.name in get_cli_error("audit", "verify", tmp_path)


def test_archive_with_oversized_pack_is_rejected():
    with Helix.open() as store:
        store.export("a.dna")
    archive_header = Path("a.dna").read_bytes()[:36]
    pack = encode_pack(archive_header[16:32], [Frame(bytes(32), b"", bytes(64), None)])
    preamble = pack[:16] + append_checksum(pack[16:52] + (MAX_PACK_BYTES + 1).to_bytes(4))
    assert "damaged or cut short at byte 36" in get_cli_error(
        "import", create_huge_file("a.dna", archive_header + preamble)
    )
