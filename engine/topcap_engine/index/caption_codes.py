"""The 4-bit codes in which a payload stores caption vectors.

A text vector has a few components that are ten times larger than the rest. Those are stored
separately, so that the 16 levels need only span the rest. The error, 9% of a vector's norm, is less
than that of the int8 text encoder. Encoding a decoded vector adds none.
"""

from functools import cache

import numpy as np

from topcap_engine.common.arrays import Floats, normalize_rows, select_top_k

OUTLIER_COUNT = 8  # it is part of the stored format
MAX_LEVEL = 7.5  # the levels are -7.5, -6.5, …, 7.5
MAX_OUTLIER_RATIO = 1000  # to the highest level, so that an outlier fits in a float16
# The two levels in each byte, low bits first: (256, 2).
_LEVEL_PAIRS = (np.stack(np.divmod(np.arange(256), 16)[::-1], axis=1) - MAX_LEVEL).astype(
    np.float32
)


def encode_caption_vectors(vectors: Floats) -> bytes:
    """Return a code for the direction of each row of `vectors`: (captions, even dimension)."""
    order = np.empty((len(vectors), OUTLIER_COUNT + 1), np.intp)
    for row, magnitudes in enumerate(np.abs(vectors)):
        order[row] = select_top_k(magnitudes, OUTLIER_COUNT + 1)
    largest = np.take_along_axis(vectors, order, axis=1)
    peaks = np.maximum(np.abs(largest[:, -1:]), np.abs(largest[:, :1]) / MAX_OUTLIER_RATIO)
    scales = MAX_LEVEL / peaks
    levels = np.round(np.clip(scales * vectors, -MAX_LEVEL, MAX_LEVEL) + MAX_LEVEL).astype(np.uint8)
    codes = np.empty(len(vectors), _build_code_dtype(vectors.shape[1]))
    codes["levels"] = levels[:, 0::2] | levels[:, 1::2] << 4
    codes["outlier_indices"] = order[:, :-1]
    codes["outliers"] = scales * largest[:, :-1]
    return codes.tobytes()


def decode_caption_vectors(content: bytes, dimension: int) -> Floats:
    """Convert the codes of one photo, or those of several concatenated, to unit rows."""
    codes = np.frombuffer(content, _build_code_dtype(dimension))
    vectors = _LEVEL_PAIRS.take(codes["levels"], axis=0).reshape(-1, dimension)
    np.put_along_axis(vectors, codes["outlier_indices"], codes["outliers"], axis=1)
    return normalize_rows(vectors)


def decode_int8_caption_vectors(content: bytes, dimension: int) -> Floats:
    """Do the same for the codes of formats 1 and 2, which have a signed byte for each component."""
    return normalize_rows(np.frombuffer(content, np.int8).reshape(-1, dimension).astype(np.float32))


@cache
def _build_code_dtype(dimension: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("levels", "u1", dimension // 2),
            ("outlier_indices", "<u2", OUTLIER_COUNT),
            ("outliers", "<f2", OUTLIER_COUNT),
        ]
    )
