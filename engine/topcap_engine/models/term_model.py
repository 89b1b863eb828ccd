"""Predict the terms that a collection's authors would use for a photo."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from topcap_engine.common.arrays import Floats, Ints, normalize_rows
from topcap_engine.text.terms import Terms, merge_phrases, split_words

MIN_SYNONYM_COSINE = 0.7  # of centered text vectors: "shoe" and "shoes", but not "heels"
SPLIT_CACHE_SIZE = 1 << 14  # captions; photos in one directory tend to share neighbors


@dataclass(frozen=True, eq=False)
class TermModel:
    """One linear classifier for each frequent term, and the terms that can replace each other.

    Attributes:
        spellings: The usual spelling of each term, most frequent first.
        weights: (terms, dimension)
        biases: (terms,)
        counts: The number of photos whose captions have each term: (terms,).
        idf: log(captions / captions with the term): (terms,).
        is_entity: Whether each is a name, date or number: (terms,).
        is_required: Whether most captions have the term or a substitute: (terms,).
        substitute_pairs: The (term, substitute) indices, sorted: (pairs, 2).
        text_vectors: The text encoder's vectors of the first terms, which the next fit reuses.
        is_list_style: Whether the captions are titles or tags, which can do without any term.
    """

    spellings: tuple[str, ...]
    weights: Floats
    biases: Floats
    counts: Ints
    idf: Floats
    is_entity: NDArray[np.bool_]
    is_required: NDArray[np.bool_]
    substitute_pairs: Ints
    text_vectors: Floats
    is_list_style: bool

    def predict_logits(self, vector: Floats) -> Floats:
        """Return the log-odds that a photo's caption has each term: (dimension,) to (terms,)."""
        # vecdot stays on this thread. matmul would wake a pool that competes with the encoder.
        return np.asarray(np.vecdot(self.weights, vector) + self.biases)

    @cached_property
    def keys(self) -> list[str]:
        """The `Term.key` of each term."""
        return [" ".join(word.key for word in split_words(text)) for text in self.spellings]

    @cached_property
    def ids(self) -> dict[str, int]:
        """The index of each term, by key."""
        return {key: term_id for term_id, key in enumerate(self.keys)}

    @cached_property
    def substitutes(self) -> list[Ints]:
        """The indices of the terms that can replace each term."""
        terms, substitutes = self.substitute_pairs.T
        return np.split(substitutes, np.searchsorted(terms, np.arange(1, len(self.spellings))))

    @cached_property
    def is_synonym(self) -> NDArray[np.bool_]:
        """Whether two of the encoded terms mean the same or share a head: (terms, terms)."""
        vectors = self.text_vectors.astype(np.float32)
        meanings = normalize_rows(vectors - vectors.mean(axis=0))
        heads = np.array([key.rpartition(" ")[2] for key in self.keys[: len(vectors)]])
        return np.asarray((meanings @ meanings.T >= MIN_SYNONYM_COSINE) | (heads[:, None] == heads))

    @cached_property
    def split_terms(self) -> Callable[[str], Terms]:
        """A function that splits a caption into this model's terms."""
        ids = self.ids
        return lru_cache(SPLIT_CACHE_SIZE)(lambda text: merge_phrases(split_words(text), ids))

    def to_document(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Return its stored metadata and arrays."""
        return {"spellings": self.spellings, "is_list_style": self.is_list_style}, {
            "term_weights": self.weights.astype(np.float16),
            "term_biases": self.biases.astype(np.float32),
            "term_counts": self.counts.astype(np.int32),
            "term_idf": self.idf.astype(np.float32),
            "term_is_entity": self.is_entity,
            "term_is_required": self.is_required,
            "term_substitutes": self.substitute_pairs.astype(np.int16),
            "term_text_vectors": self.text_vectors.astype(np.float16),
        }

    @classmethod
    def from_document(cls, metadata: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Parse the result of `to_document`."""
        return cls(
            spellings=tuple(metadata["spellings"]),
            weights=arrays["term_weights"].astype(np.float32),
            biases=arrays["term_biases"],
            counts=arrays["term_counts"],
            idf=arrays["term_idf"],
            is_entity=arrays["term_is_entity"],
            is_required=arrays["term_is_required"],
            substitute_pairs=arrays["term_substitutes"].astype(np.intp),
            text_vectors=arrays["term_text_vectors"],
            is_list_style=metadata["is_list_style"],
        )
