"""Array type aliases, and the array operations that several stages share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import numpy as safetensors

type Floats = NDArray[np.floating]
type Ints = NDArray[np.integer]
type Keys = NDArray[np.uint64]
type Pixels = NDArray[np.uint8]

MIN_PARTITION_LENGTH = 500  # a shorter array is sorted as quickly as it is partitioned


def serialize_arrays(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Return the named arrays in the safetensors format."""
    # safetensors copies the buffer and ignores strides, which would corrupt a transposed array.
    return safetensors.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def normalize_rows(vectors: Floats) -> Floats:
    """Return float32 rows of unit L2 norm, so that a dot product is a cosine similarity."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(norms, 1e-12), dtype=np.float32)


def pool_features(features: Floats) -> Floats:
    """Mean-pool and normalize grids (photos, cells, dimension). Return vectors unchanged."""
    if features.ndim == 3:
        return normalize_rows(features.mean(axis=1, dtype=np.float32))
    return features


def sigmoid(logits: Floats) -> Floats:
    """Return 1 / (1 + exp(-logits)), in a form that cannot overflow."""
    return 0.5 * (1 + np.tanh(logits / 2))


def select_top_k(scores: Floats, count: int) -> Ints:
    """Return the indices of the `count` highest scores, highest first. The sort is stable."""
    negated = -scores
    if len(scores) < MIN_PARTITION_LENGTH or not 0 < count < len(scores) // 2:
        return np.argsort(negated, kind="stable")[:count]
    threshold = np.partition(negated, count - 1)[count - 1]
    candidates = np.flatnonzero(~(negated > threshold))  # unlike <=, true if the threshold is NaN
    return candidates[np.argsort(negated[candidates], kind="stable")[:count]]


def iter_slices(length: int, size: int) -> Iterator[slice]:
    """Yield consecutive slices of up to `size` items that cover `range(length)`."""
    return (slice(start, start + size) for start in range(0, length, size))


def compute_group_indices(groups: Sequence[Sized]) -> Ints:
    """Return the index of each item's group, for the concatenated items of `groups`."""
    return np.repeat(np.arange(len(groups)), list(map(len, groups)))


def sum_weights_by_key(
    key_groups: Iterable[Iterable[str]], weights: Iterable[float]
) -> dict[str, float]:
    """Return, for each key, the total weight of the groups that contain it at least once."""
    totals: dict[str, float] = {}
    for keys, weight in zip(key_groups, weights, strict=True):
        for key in dict.fromkeys(keys):
            totals[key] = totals.get(key, 0) + weight
    return totals


def search_sorted_keys(keys: Keys, sorted_keys: Keys) -> tuple[Ints, NDArray[np.bool_]]:
    """Return each key's index in `sorted_keys`, and a mask of the keys that are present."""
    indices = np.searchsorted(sorted_keys, keys)
    is_present = indices < len(sorted_keys)
    is_present[is_present] = sorted_keys[indices[is_present]] == keys[is_present]
    return indices, is_present
