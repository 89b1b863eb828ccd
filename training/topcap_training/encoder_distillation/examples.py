"""The training examples of encoder distillation: photos and the teacher's vectors of them."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from topcap_engine.common.arrays import Floats, Pixels
from topcap_engine.common.errors import InvalidFileError
from topcap_engine.common.files import compute_file_digest, get_cache_root
from topcap_engine.common.photos import PhotoError, decode_photo
from topcap_engine.common.prefetch import map_with_prefetch
from topcap_engine.common.progress import logger, track_progress
from topcap_engine.encoders.photo_encoder import DECODING_THREADS
from topcap_engine.index.index import Index
from topcap_evaluation.holdout import MIN_HOLDOUT_INDEX_SIZE
from topcap_training.checkpoint import get_checkpoint_path
from topcap_training.config import RunOptions
from topcap_training.data.corpus import MAX_PHOTOS
from topcap_training.data.features import extract_features
from topcap_training.encoder_distillation.network import STUDENT_BACKBONE

VALIDATION_RATIO = 0.1
MIN_VALIDATION_PHOTOS = 2
MAX_VALIDATION_PHOTOS = 200  # enough to estimate a mean cosine


@dataclass(frozen=True)
class Example:
    """A photo and the student's target for it."""

    digest: str
    pixels: Pixels  # memory-mapped from a temporary file
    teacher_vector: Floats


@dataclass(frozen=True)
class ExampleSet:
    """The examples of one run, and the name of the encoder that computed their targets."""

    teacher_encoder: str
    training: Sequence[Example]
    validation: Sequence[Example]

    @cached_property
    def teacher_mean(self) -> Floats:
        """The mean target of the training examples: (feature_size,)."""
        return stack_teacher_vectors(self.training).mean(axis=0)

    def get_checkpoint_path(self, options: RunOptions) -> Path:
        """Return the path of the checkpoint of a run on these examples."""
        digests = [example.digest for example in (*self.validation, *self.training)]
        return get_checkpoint_path(get_cache_root(), digests, self.teacher_encoder, options)


class _DecodedPhoto(NamedTuple):
    path: Path
    pixels: Pixels


def collect_examples(
    teacher_encoder: str, index: Index | None, extra_paths: Sequence[Path], device: str
) -> ExampleSet:
    """Return an example for each distinct photo, split by digest, which is pseudorandom."""
    paths = list(extra_paths)
    vectors: dict[str, Floats] = {}
    if index:
        for record in index.photos.iter_records(index.photos.list_ids()[:MAX_PHOTOS]):
            paths.append(index.resolve_path(record.file))
            if index.encoder.name == teacher_encoder:
                vectors[record.file.digest] = record.vector.astype(np.float16)

    photos = _decode_to_disk(paths[:MAX_PHOTOS])
    if len(photos) < MIN_HOLDOUT_INDEX_SIZE:
        raise InvalidFileError(
            f"The fast tier needs at least {MIN_HOLDOUT_INDEX_SIZE} photos, got {len(photos)}."
        )
    if pending := {digest: photo.path for digest, photo in photos.items() if digest not in vectors}:
        features = extract_features(teacher_encoder, list(pending.values()), device)
        vectors.update(zip(pending, features, strict=True))
    examples = [Example(key, photos[key].pixels, vectors[key]) for key in sorted(photos)]
    count = round(VALIDATION_RATIO * len(examples))
    count = max(MIN_VALIDATION_PHOTOS, min(MAX_VALIDATION_PHOTOS, count))
    return ExampleSet(teacher_encoder, training=examples[count:], validation=examples[:count])


def stack_pixels(examples: Sequence[Example], device: torch.device) -> torch.Tensor:
    """Return the photos on `device`: (examples, size, size, 3)."""
    return torch.from_numpy(np.stack([example.pixels for example in examples])).to(device)


def stack_teacher_vectors(examples: Sequence[Example]) -> Floats:
    """Return the targets in float32: (examples, feature_size)."""
    return np.stack([example.teacher_vector for example in examples], dtype=np.float32)


def _decode_to_disk(paths: Sequence[Path]) -> dict[str, _DecodedPhoto]:
    """Return the readable photos by digest, so that no epoch decodes them or holds them in RAM."""
    get_cache_root().mkdir(parents=True, exist_ok=True)
    paths_by_digest: dict[str, Path] = {}
    decoded = map_with_prefetch(
        _try_decode_photo, paths, threads=DECODING_THREADS, prefetch=DECODING_THREADS
    )
    tracked = track_progress(decoded, len(paths), "Decoding")
    with tempfile.TemporaryFile(dir=get_cache_root()) as file:
        for path, pixels in zip(paths, tracked, strict=True):
            if pixels is None:
                continue
            digest = compute_file_digest(path)
            if digest not in paths_by_digest:
                paths_by_digest[digest] = path
                file.write(pixels.tobytes())
        if not paths_by_digest:  # an empty file cannot be mapped
            return {}
        file.flush()
        size = STUDENT_BACKBONE.image_size
        all_pixels = np.memmap(file, np.uint8, "r", shape=(len(paths_by_digest), size, size, 3))
    return {
        digest: _DecodedPhoto(path, pixels)
        for (digest, path), pixels in zip(paths_by_digest.items(), all_pixels, strict=True)
    }


def _try_decode_photo(path: Path) -> Pixels | None:
    try:
        return decode_photo(path, STUDENT_BACKBONE.image_size)
    except PhotoError as error:
        logger.warning("Skipped %s", error)
        return None
