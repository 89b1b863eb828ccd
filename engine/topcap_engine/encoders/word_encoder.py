"""Estimate SigLIP's vector of a caption from its words, a thousand times faster than SigLIP does.

It ignores word order, and knows only common English words. That suffices to weight the references
of a consensus, but not for a query or a title, which the text encoder reads.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import numpy as safetensors

from topcap_engine.common.arrays import Floats, Ints, normalize_rows, serialize_arrays
from topcap_engine.text.tokens import tokenize

WORD_ENCODER_PATH = Path(__file__).with_name("siglip-words.safetensors")
MIN_CAPTION_COUNT = 2  # of one photo; an only caption is worth the text encoder's time
MIN_KNOWN_WORD_RATIO = 0.9  # below it, the captions are in another language or a jargon


@dataclass(frozen=True)
class WordEncoder:
    """Computes mean + (Σ embeddingᵢ / √n) × projection, over a caption's n distinct known words.

    Attributes:
        word_ids: The row of each known word.
        embeddings: (words, rank).
        projection: (rank, dimension).
        mean: The mean caption vector: (dimension,).
    """

    word_ids: Mapping[str, int]
    embeddings: Floats
    projection: Floats
    mean: Floats

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Parse the result of `to_bytes`."""
        arrays = safetensors.load(content)
        words = arrays.pop("words").tobytes().decode().split("\n")
        floats = {name: array.astype(np.float32) for name, array in arrays.items()}
        return cls({word: row for row, word in enumerate(words)}, **floats)

    def to_bytes(self) -> bytes:
        """Serialize it in float16."""
        floats = {"embeddings": self.embeddings, "projection": self.projection, "mean": self.mean}
        words = np.frombuffer("\n".join(self.word_ids).encode(), np.uint8)
        arrays = {name: array.astype(np.float16) for name, array in floats.items()}
        return serialize_arrays({"words": words, **arrays})

    def can_encode(self, captions: Sequence[str]) -> bool:
        """Return whether estimates can replace the vectors of one photo's captions."""
        if len(captions) < MIN_CAPTION_COUNT:
            return False
        is_known = [word in self.word_ids for caption in captions for word in tokenize(caption)]
        return bool(is_known) and sum(is_known) >= MIN_KNOWN_WORD_RATIO * len(is_known)

    def encode(self, captions: Iterable[str]) -> dict[str, Floats]:
        """Return a unit vector for each distinct caption."""
        vectors = {}
        for caption in captions:
            rows, weight = find_word_rows(caption, self.word_ids)
            offset = weight * self.embeddings[rows].sum(axis=0) @ self.projection
            vectors[caption] = normalize_rows(self.mean + offset)
        return vectors


def find_word_rows(caption: str, word_ids: Mapping[str, int]) -> tuple[Ints, float]:
    """Return the rows of a caption's n distinct known words, and their weight, 1 / √n."""
    rows = sorted({word_ids[word] for word in tokenize(caption) if word in word_ids})
    return np.array(rows, np.intp), max(len(rows), 1) ** -0.5


@cache
def load_word_encoder() -> WordEncoder:
    """Load the shipped encoder, once in a process."""
    return WordEncoder.from_bytes(WORD_ENCODER_PATH.read_bytes())
