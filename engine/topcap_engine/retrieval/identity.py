"""Recognize a photo that an index holds with a person's caption.

A cosine cannot tell a resized copy from the next shot of a burst, or from the same product in
another color. It only selects the candidates, and their bytes or color grids decide.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from topcap_engine.common.arrays import Floats, Pixels
from topcap_engine.common.files import compute_file_digest
from topcap_engine.common.photos import Photo, PhotoError, decode_photo, get_photo_path
from topcap_engine.encoders.photo_encoder import PhotoFeatures
from topcap_engine.index.color_grid import compute_color_grid, match_color_grids
from topcap_engine.index.index import Index
from topcap_engine.index.serialization import PhotoHit
from topcap_engine.store.points import UNCAPTIONED_TAG, Query

MAX_CANDIDATES = 16
IDENTICAL_THRESHOLD = 0.99  # the cosine from which two vectors are probably of one photo
CANDIDATE_MARGIN = 0.18  # below the cosine of duplicates; a small copy can have only 0.81
MAX_DECODED_CANDIDATES = 2  # in an index that an earlier release wrote, which has no grids
DECODING_MARGIN = 0.04  # replaces CANDIDATE_MARGIN there, or most new photos would cause decoding
SAME_PIXELS_COSINE = 0.9995  # one input encoded twice, with the rounding of a stored vector


def find_indexed_copies(
    index: Index, photos: Sequence[Photo], features: Sequence[PhotoFeatures]
) -> list[PhotoHit | None]:
    """Return the captioned photo that each photo is, or is a resized or re-encoded copy of."""
    candidate_lists = _search_candidates(index, [item.vector for item in features])
    return list(map(partial(_select_copy, index), photos, features, candidate_lists, strict=True))


def _select_copy(
    index: Index, photo: Photo, features: PhotoFeatures, candidates: Sequence[PhotoHit]
) -> PhotoHit | None:
    if not candidates:
        return None
    if candidates[0].score >= index.encoder.duplicate_threshold:
        path, digest = get_photo_path(photo), _compute_digest(photo)
        if same_files := [hit for hit in candidates if hit.file.digest == digest]:
            # Copies of one file can have different captions.
            return min(same_files, key=lambda hit: not _is_at_path(index, hit, path))
    if candidates[0].score >= SAME_PIXELS_COSINE:
        return candidates[0]
    grid = compute_color_grid(features.pixels)
    min_score = index.encoder.duplicate_threshold - DECODING_MARGIN
    for rank, hit in enumerate(candidates):
        indexed_grid = hit.details.color_grid if hit.details else None
        if indexed_grid is None and rank < MAX_DECODED_CANDIDATES and hit.score >= min_score:
            indexed_grid = _read_color_grid(index, index.resolve_path(hit.file))
        if indexed_grid and match_color_grids(_to_array(grid), _to_array(indexed_grid)[None])[0]:
            return hit
    return None


def _search_candidates(index: Index, vectors: Sequence[Floats]) -> list[list[PhotoHit]]:
    """Return the captioned near-duplicates of each vector, nearest first."""
    excluded_tag = UNCAPTIONED_TAG if index.photos.has_uncaptioned() else None
    queries = [Query(vector, MAX_CANDIDATES, excluded_tag=excluded_tag) for vector in vectors]
    threshold = index.encoder.duplicate_threshold - CANDIDATE_MARGIN
    score_maps = [
        {id: score for id, score in scores.items() if score >= threshold}
        for scores in index.photos.search_scores_batch(queries)
    ]
    hit_lists = index.photos.load_hits_batch(score_maps)
    return [[hit for hit in hits if any(hit.is_human_caption)] for hits in hit_lists]


def _is_at_path(index: Index, hit: PhotoHit, path: Path | None) -> bool:
    return path is not None and index.resolve_path(hit.file).resolve() == path.resolve()


def _compute_digest(photo: Photo) -> str | None:
    """Return the SHA-256 of a photo that is given as bytes or as a readable file."""
    if isinstance(photo, bytes):
        return hashlib.sha256(photo).hexdigest()
    with suppress(OSError):
        return compute_file_digest(path) if (path := get_photo_path(photo)) else None
    return None


def _read_color_grid(index: Index, photo: Photo) -> bytes | None:
    """Decode a photo and return its color grid, or None if it is unreadable."""
    with suppress(PhotoError):
        return compute_color_grid(decode_photo(photo, index.encoder.image_size))
    return None


def _to_array(color_grid: bytes) -> Pixels:
    return np.frombuffer(color_grid, np.uint8)
