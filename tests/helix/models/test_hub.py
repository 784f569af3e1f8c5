"""Fetching and converting models."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from helix.events.errors import ModelUnavailable
from helix.models import convert, hub
from helix.models.reranker import Reranker


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment}, check=False)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HELIX_MODELS", str(tmp_path / "models"))


def test_offline_download_fails_quickly_with_one_line(tmp_path, empty_cache):
    code = (
        "from helix import HelixError; from helix.models import hub\n"
        "try: hub.fetch_default_models()\n"
        "except HelixError as error: print(type(error).__name__, error)"
    )
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        start = time.monotonic()
        result = run_python(
            code, HF_ENDPOINT=f"http://127.0.0.1:{bound_socket.getsockname()[1]}", HF_HOME=str(tmp_path / "hf")
        )
    assert result.stdout.startswith("ModelUnavailable") and result.stdout.count("\n") == 1
    assert result.stderr == ""
    assert time.monotonic() - start < 15  # the client's own retries take longer
    assert not any(model.is_installed for model in hub.DEFAULT_MODELS)


def test_interrupted_conversion_installs_nothing_and_concurrent_installs_convert_once(empty_cache, monkeypatch):
    original_convert_model, calls = convert.convert_model, []

    def convert_with_one_interrupt(source_directory, output_directory, head):
        calls.append(output_directory)
        if len(calls) == 1:
            (output_directory / "weights.bin").write_bytes(b"half")
            raise KeyboardInterrupt
        original_convert_model(source_directory, output_directory, head)

    monkeypatch.setattr(convert, "convert_model", convert_with_one_interrupt)
    with pytest.raises(KeyboardInterrupt):
        hub.install_model(hub.RERANKER)
    assert not hub.RERANKER.is_installed
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(hub.install_model, [hub.RERANKER] * 3))
    assert len(calls) == 2
    assert [path for path in hub.get_model_cache_directory().iterdir() if path.is_dir()] == [hub.RERANKER.directory]
    relevant_score, unrelated_score = Reranker().score_passages(
        "what do cats eat?", ["Cats eat fish.", "The build is green."]
    )
    assert relevant_score > unrelated_score


def test_fetch_model_installs_other_defaults_and_ignores_their_failures(empty_cache, monkeypatch):
    def install_model(model):
        if model is hub.RERANKER:
            raise ModelUnavailable("the network went away")
        model.directory.mkdir(parents=True, exist_ok=True)

    monkeypatch.setattr(hub, "install_model", install_model)
    hub.fetch_model(hub.EMBEDDER)
    assert [model.is_installed for model in hub.DEFAULT_MODELS] == [True, True, False]


def test_corrupt_model_error_names_directory_to_delete(empty_cache):
    hub.RERANKER.directory.mkdir(parents=True)
    with pytest.raises(ModelUnavailable, match="Delete"):
        Reranker().score_passages("a", ["b"])


def test_unwritable_cache_error_names_environment_variable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HELIX_MODELS", str(tmp_path / "file" / "models"))
    with pytest.raises(ModelUnavailable, match="HELIX_MODELS"):
        hub.fetch_model(hub.EMBEDDER)


def test_installed_model_loads_without_download_libraries_or_telemetry(tmp_path, monkeypatch):
    hub.fetch_model(hub.EMBEDDER)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    code = (
        "import sys; from helix.models.embedder import load_embedder\n"
        "embedder = load_embedder(); assert 'onnxruntime' not in sys.modules\n"
        "embedder.embed(['hello']); print({'huggingface_hub', 'onnx', 'torch'} & set(sys.modules))"
    )
    result = run_python(code, HOME=str(tmp_path), XDG_CACHE_HOME=str(tmp_path))
    assert result.stdout == "set()\n", result.stderr
    assert not list(tmp_path.iterdir())  # the runtime's telemetry would store a device ID here
