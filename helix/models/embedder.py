"""Embedders: the default on ONNX Runtime, and any other through sentence-transformers."""

import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from helix.events.errors import ModelUnavailable
from helix.models.hub import EMBEDDER
from helix.models.runtime import MAX_SEQUENCE_TOKENS, FloatArray, OnnxNetwork
from helix.projections.vectors import Embedder


class OnnxEmbedder:
    """The default embedding model, loaded on first use."""

    name = EMBEDDER.name

    def __init__(self) -> None:
        self.network = OnnxNetwork(EMBEDDER)

    def embed(self, texts: Sequence[str], *, query: bool = False) -> FloatArray:
        """Return a unit vector for each of `texts`, from its first 510 tokens. This model ignores `query`."""
        sequences = [self.network.tokenize_text(text).ids[:MAX_SEQUENCE_TOKENS] for text in texts]
        return np.array(self.network.run_inference(sequences, _compute_pooled_embedding), np.float32).reshape(
            len(texts), 384
        )


def _compute_pooled_embedding(hidden_states: FloatArray) -> FloatArray:
    """Return the mean of the tokens' `hidden_states`, normalized to unit length."""
    embedding: FloatArray = hidden_states.sum(axis=0)
    embedding /= np.linalg.norm(embedding)
    return embedding


class TransformersEmbedder:
    """Any sentence-transformers model, identified by name or directory and loaded on first use."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._lock = threading.Lock()
        self._model: Any = None

    def embed(self, texts: Sequence[str], *, query: bool = False) -> FloatArray:
        """Return a unit vector for each of `texts`, with the model's prompt for a `query` or for a document."""
        with self._lock:
            if self._model is None:
                self._model = self._load_model()
            encode = self._model.encode_query if query else self._model.encode_document
            return np.asarray(encode(list(texts), normalize_embeddings=True, show_progress_bar=False), np.float32)

    def _load_model(self) -> Any:
        from helix.models import download

        download.configure_client()
        try:
            from sentence_transformers import SentenceTransformer
            from transformers.utils.logging import disable_progress_bar
        except ImportError as error:
            raise ModelUnavailable(
                f"The model {self.name} needs sentence-transformers. Reinstall Helix with the [transformers] extra."
            ) from error
        if not (sys.stderr and sys.stderr.isatty()):
            disable_progress_bar()  # transformers draws its bars into pipes and log files too
        # Try the local copy first: by default, the library queries the hub for updates on every load.
        try:
            return SentenceTransformer(self.name, local_files_only=True)
        except Exception as error:  # the library propagates exceptions from several dependencies
            if Path(self.name).exists():
                raise ModelUnavailable(
                    f"The model {self.name} could not be loaded ({type(error).__name__}). "
                    "Check that the path is the directory of a sentence-transformers model."
                ) from error
        from huggingface_hub.errors import RemoteEntryNotFoundError, RepositoryNotFoundError

        try:
            # Only the library knows which repository a short name means, and which files a model needs.
            with suppress(RemoteEntryNotFoundError, RepositoryNotFoundError):
                download.check_connection(self.name if "/" in self.name else f"sentence-transformers/{self.name}")
            download.announce_download(self.name)
            return SentenceTransformer(self.name)
        except Exception as error:
            raise download.build_download_error(self.name, error) from error


def load_embedder(name: str | None = None) -> Embedder:
    """Return the process-wide embedder for the model `name`, or for the default model if `name` is None."""
    return _get_cached_embedder(name or EMBEDDER.name)


@cache
def _get_cached_embedder(name: str) -> Embedder:
    return OnnxEmbedder() if name == EMBEDDER.name else TransformersEmbedder(name)
