"""Fast fake models for the simulator, the fuzzers and other tests that run the rest of Helix thousands of times."""

import re
import zlib

import numpy as np

from helix.privacy.spans import Span
from helix.storage.model_provider import ModelOverrides

_SENSITIVE_VALUE_PATTERN = re.compile(r"(?P<PERSON>\bName\w+ Family\w+)|(?P<SECRET>\bkey_\w+)")


class FakeEmbedder:
    """An embedder that counts words in 16 hash buckets."""

    name = "hashed-words"

    def embed(self, texts, *, query=False):
        vectors = np.full((len(texts), 16), 0.01, np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in text.split():
                vector[zlib.crc32(word.encode()) % 16] += 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class FakeDetector:
    """A detector that reports only "NameX FamilyY" as a PERSON and "key_Z" as a SECRET."""

    def __init__(self, policy):
        pass

    def detect(self, texts, *, names=True):
        return [
            [Span(*match.span(), match.lastgroup) for match in _SENSITIVE_VALUE_PATTERN.finditer(text)]
            for text in texts
        ]


FAKE_MODELS = ModelOverrides(FakeEmbedder(), FakeDetector)
