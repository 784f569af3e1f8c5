"""The default models, their cache directory, and their one-time download."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from helix.events.errors import ModelUnavailable

# Part of a converted model's directory name. Increment it whenever the output of `convert_model` changes.
CONVERSION_FORMAT_VERSION = 3
_MODEL_FILE_NAMES = ("config.json", "tokenizer.json", "model.safetensors")


@dataclass(frozen=True)
class ModelSpec:
    """A published model at one commit. Its `head` scores nothing (an encoder), each token, or a pair of texts."""

    name: str
    revision: str
    head: Literal["none", "tokens", "pair"]

    @property
    def directory(self) -> Path:
        """The directory of the converted model. It exists only once the conversion is complete."""
        return (
            get_model_cache_directory()
            / f"{self.name.replace('/', '--')}-{self.revision[:12]}-v{CONVERSION_FORMAT_VERSION}"
        )

    @property
    def is_installed(self) -> bool:
        """Whether the model can be used without the network."""
        return self.directory.is_dir()


EMBEDDER = ModelSpec("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41", "none")
NER = ModelSpec("dslim/distilbert-NER", "dfa2838a127384aabb82ed7719e16dab84c42a2a", "tokens")
RERANKER = ModelSpec("cross-encoder/ms-marco-MiniLM-L6-v2", "233902d25c440f23af6f7d6e94d2946bac0bee0a", "pair")
DEFAULT_MODELS = (EMBEDDER, NER, RERANKER)


def get_model_cache_directory() -> Path:
    """Return the directory of converted models, which all of this user's homes share."""
    if configured_path := os.environ.get("HELIX_MODELS"):
        return Path(configured_path).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("helix-store", appauthor=False)


def fetch_default_models() -> None:
    """Install every missing default model, so that no later operation needs the network."""
    for model in DEFAULT_MODELS:
        install_model(model)


def fetch_model(model: ModelSpec) -> Path:
    """Return the directory of `model`. If it is missing, install it and, if possible, the other default models."""
    if not model.is_installed:
        install_model(model)
        with suppress(ModelUnavailable):
            fetch_default_models()
    return model.directory


def install_model(model: ModelSpec) -> None:
    """Download and convert `model`, unless it is already installed."""
    if model.is_installed:
        return
    from filelock import FileLock

    from helix.models.convert import convert_model

    directory = model.directory
    partial_directory = directory.with_name(f"{directory.name}.partial")
    # Deleted only on success, so that a retry can resume the download.
    download_directory = directory.with_name(f"{directory.name}.download")
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_name(f"{directory.name}.lock")):
            if not model.is_installed:
                source_directory = _download_model(model, download_directory)
                # Only the lock holder writes here, so any existing files are from an interrupted conversion.
                shutil.rmtree(partial_directory, ignore_errors=True)
                partial_directory.mkdir()
                convert_model(source_directory, partial_directory, model.head)
                for path in partial_directory.iterdir():
                    with path.open("rb+") as file:
                        os.fsync(file.fileno())
                partial_directory.rename(directory)
                shutil.rmtree(download_directory, ignore_errors=True)
    except OSError as error:
        raise ModelUnavailable(
            f"Cannot write the model {model.name} to {directory.parent} ({error.strerror}). "
            "Free some space, or set HELIX_MODELS to a writable directory."
        ) from error


def _download_model(model: ModelSpec, download_directory: Path) -> Path:
    """Return the directory of the publisher's files: in the user's Hugging Face cache, or else `download_directory`."""
    from helix.models.download import announce_download, build_download_error, check_connection, configure_client

    configure_client()
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        paths = [try_to_load_from_cache(model.name, name, revision=model.revision) for name in _MODEL_FILE_NAMES]
        if not all(isinstance(path, str) for path in paths):
            check_connection(model.name, revision=model.revision, token=False)
            announce_download(model.name)
            paths = [
                hf_hub_download(model.name, name, revision=model.revision, token=False, local_dir=download_directory)
                for name in _MODEL_FILE_NAMES
            ]
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        raise build_download_error(model.name, error) from error
    return Path(str(paths[0])).parent
