"""Tokenization and inference for a converted model on ONNX Runtime."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from helix.events.errors import ModelUnavailable
from helix.models.hub import ModelSpec, fetch_model
from helix.projections.arrays import FloatArray as FloatArray

MAX_SEQUENCE_TOKENS = 510  # BERT's 512 positions, minus the two special tokens
_BATCH_TOKENS = 384  # keeps a batch's activations in one core's CPU cache
_MAX_THREAD_COUNT = 8


class _LoadedModel(NamedTuple):
    session: Any
    tokenizer: Any
    start_token_id: int
    separator_token_id: int


class OnnxNetwork:
    """A thread-safe model, loaded on first use.

    Each batch runs on one thread, and batches run in parallel. That scales better than intra-operator parallelism, and
    leaves no thread pool spinning while the process is idle.
    """

    def __init__(self, model: ModelSpec) -> None:
        self.model = model
        self._lock = threading.Lock()
        self._loaded_model: _LoadedModel | None = None

    def load_model(self) -> _LoadedModel:
        """Return the loaded model, downloading and loading it first if necessary."""
        with self._lock:
            if self._loaded_model is None:
                self._loaded_model = _load_model(self.model)
            return self._loaded_model

    def read_config(self) -> dict[str, Any]:
        """Return the model's published `config.json`."""
        return dict(json.loads((fetch_model(self.model) / "config.json").read_bytes()))

    def tokenize_text(self, text: str) -> Any:
        """Return the untruncated `tokenizers.Encoding` of `text`, without special tokens."""
        # A lone surrogate becomes one "?", so the offsets remain valid for `text`.
        return self.load_model().tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False)

    def run_inference(
        self,
        sequences: Sequence[Sequence[int]],
        postprocess: Callable[[FloatArray], FloatArray],
        *,
        first_sequence: Sequence[int] = (),
    ) -> list[FloatArray]:
        """Return `postprocess(output)` for each of the token ID `sequences`, in order.

        The output has a row for each token and for the special token at each end. With `first_sequence`, each sequence
        is the second of a pair. A sequence or a pair must not exceed `MAX_SEQUENCE_TOKENS`.
        """
        session, _, start_id, separator_id = self.load_model()
        prefix = [start_id, *first_sequence, separator_id] if first_sequence else [start_id]
        results: dict[int, FloatArray] = {}

        def run_batch(batch: list[int]) -> None:
            ids = np.array([[*prefix, *sequences[index], separator_id] for index in batch], np.int32)
            positions = np.tile(np.arange(ids.shape[1], dtype=np.int32), (len(batch), 1))
            types = (positions >= len(prefix)).astype(np.int32) if first_sequence else np.zeros_like(ids)
            outputs = session.run(None, {"ids": ids, "types": types, "positions": positions})[0]
            results.update(zip(batch, map(postprocess, outputs), strict=True))

        batches = list(_group_by_length([len(sequence) for sequence in sequences]))
        if len(batches) == 1:
            run_batch(batches[0])
        elif batches:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)) as pool:
                list(pool.map(run_batch, batches))
        return [results[index] for index in range(len(sequences))]


def _group_by_length(lengths: list[int]) -> Iterator[list[int]]:
    """Yield batches of indices with equal `lengths`, longest first, so that no padding or attention mask is needed."""
    for length, group in groupby(sorted(range(len(lengths)), key=lambda index: -lengths[index]), lengths.__getitem__):
        while batch := list(islice(group, max(1, _BATCH_TOKENS // (length + 2)))):
            yield batch


def _load_model(model: ModelSpec) -> _LoadedModel:
    directory = fetch_model(model)
    # ONNX Runtime reports usage to its vendor unless told not to, and reads this when it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # shapes rarely repeat
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(directory / "model.onnx", options, providers=["CPUExecutionProvider"])
        tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    except Exception as error:  # both libraries raise plain exceptions
        raise ModelUnavailable(f"The model {model.name} is corrupt. Delete {directory} to fetch it again.") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # tokenize "[SEP]" in the input as ordinary text
    return _LoadedModel(session, tokenizer, *tokenizer.encode("").ids)
