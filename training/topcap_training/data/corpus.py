"""A decoder's training data: an index's photos and captions, and captions without photos."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from topcap_engine.common.array_cache import ArrayCache, NamedArrays
from topcap_engine.common.arrays import Floats, Ints, compute_group_indices
from topcap_engine.common.errors import InvalidArgumentError
from topcap_engine.common.files import compute_fingerprint, get_cache_root
from topcap_engine.common.progress import track_batches
from topcap_engine.encoders.caption_encoder import CaptionEncoder
from topcap_engine.encoders.devices import select_device
from topcap_engine.encoders.registry import PretrainedModelSpec
from topcap_engine.encoders.word_encoder import load_word_encoder
from topcap_engine.index.index import Index
from topcap_engine.index.records import Record
from topcap_training.data.features import extract_features
from topcap_training.data.synthetic_embeddings import EmbeddingSynthesizer

MAX_PHOTOS = 150_000  # bounds the memory of training; all of COCO fits
GROUPS_PER_CACHE_ENTRY = 1000

type CaptionGroup = tuple[str, ...]  # the captions of one photo


@dataclass(frozen=True)
class Corpus:
    """Groups of captions. The first `len(features)` groups have photos, and the rest do not.

    Attributes:
        groups: The captions of each photo.
        features: (photos, feature_size) or (photos, cells, feature_size), in float16.
        paths: The file of each photo.
        synthesizer: Samples a photo vector for any group. It is None unless the index's text
            encoder can read the captions.
    """

    groups: list[CaptionGroup]
    features: Floats
    paths: list[Path]
    synthesizer: EmbeddingSynthesizer | None

    @cached_property
    def captions(self) -> list[str]:
        """All the captions, in the order of their groups."""
        return [caption for group in self.groups for caption in group]

    @cached_property
    def group_indices(self) -> Ints:
        """The index of each caption's group."""
        return compute_group_indices(self.groups)

    @cached_property
    def digest(self) -> str:
        """A hash of the captions and the features."""
        content = ascii(self.groups).encode() + self.features.tobytes()
        return hashlib.sha256(content).hexdigest()[:16]

    def sample_features(
        self, group_indices: Ints, synthetic_ratio: float, rng: np.random.Generator
    ) -> Floats:
        """Return photo features for each of these groups.

        They are synthetic for a group without a photo, and otherwise with probability
        `synthetic_ratio`.
        """
        photo_count = len(self.features)
        features = self.features[np.minimum(group_indices, photo_count - 1)]
        if self.synthesizer:
            is_replaced = rng.random(len(group_indices)) < synthetic_ratio
            is_synthetic = (group_indices >= photo_count) | is_replaced
            synthetic_groups = group_indices[is_synthetic]
            features[is_synthetic] = self.synthesizer.sample_vectors(synthetic_groups, rng)
        return features


class _CaptionedPhoto(NamedTuple):
    digest: str
    captions: CaptionGroup
    vector: Floats
    mean_caption_vector: Floats | None
    path: Path


def read_corpus(
    index: Index,
    extra_groups: Sequence[CaptionGroup],
    device: str,
    *,
    extra_photos: Mapping[Path, CaptionGroup] | None = None,
) -> Corpus:
    """Read an index's human captions and stored vectors.

    Args:
        index: The index.
        extra_groups: Captions without photos, to append.
        device: The device that encodes whatever is not in the index.
        extra_photos: Captioned photos to insert before `extra_groups`.
    """
    is_english = index.models.casing.is_english
    text_model = index.encoder.text if is_english else None
    if extra_groups and text_model is None:
        raise InvalidArgumentError(
            "`extra_captions` needs English captions, and an encoder with a text model, such as "
            f"siglip. This index has {index.encoder.name if is_english else 'another language'}."
        )
    records = index.photos.iter_captioned_records(MAX_PHOTOS)
    photos = [_convert_record(record, index) for record in records]
    photos.sort(key=lambda photo: (photo.digest, photo.captions))  # the same order on any machine
    _, groups, vectors, mean_caption_vectors, paths = zip(*photos, strict=True)
    features, synthesizer = np.stack(vectors), None
    if extra_photos:
        extra_features = extract_features(index.manifest.encoder, list(extra_photos), device)
        features, paths = np.vstack([features, extra_features]), (*paths, *extra_photos)
        extra_groups = [*extra_photos.values(), *extra_groups]
    if text_model:
        unencoded_groups = extra_groups
        if extra_groups and _has_estimated_vectors(index, groups):
            # One regression serves both, so they need the same encoder.
            mean_caption_vectors, unencoded_groups = (), [*groups, *extra_groups]
        new_vectors = _encode_caption_groups(text_model, unencoded_groups, device)
        text_vectors = np.vstack([*mean_caption_vectors, *new_vectors])
        synthesizer = EmbeddingSynthesizer.fit(text_vectors, features)
    return Corpus(
        groups=[*groups, *extra_groups],
        features=features,
        paths=list(paths),
        synthesizer=synthesizer,
    )


def _has_estimated_vectors(index: Index, groups: Sequence[CaptionGroup]) -> bool:
    return index.encoder.uses_word_encoder and any(map(load_word_encoder().can_encode, groups))


def _convert_record(record: Record, index: Index) -> _CaptionedPhoto:
    """Retain only what training needs, in float16."""
    vectors = record.caption_vectors
    return _CaptionedPhoto(
        digest=record.file.digest,
        captions=tuple(record.human_captions),
        vector=record.vector.astype(np.float16),
        mean_caption_vector=None if vectors is None else vectors.mean(axis=0).astype(np.float16),
        path=index.resolve_path(record.file),
    )


def _encode_caption_groups(
    text_model: PretrainedModelSpec, groups: Sequence[CaptionGroup], device: str
) -> list[Floats]:
    """Return the mean caption vector of each group, in batches of (groups, feature_size).

    Encoding is slow, so each batch is cached, and the encoder is loaded only on a cache miss.
    """
    encoder: CaptionEncoder | None = None

    def encode_batch(batch: Sequence[CaptionGroup]) -> NamedArrays:
        nonlocal encoder
        captions = [caption for group in batch for caption in group]
        if encoder is None:
            encoder = CaptionEncoder(text_model, select_device(device, len(groups)))
        vectors = encoder.encode(captions)
        means = [np.mean([vectors[caption] for caption in group], axis=0) for group in batch]
        return {"means": np.array(means, dtype=np.float16)}

    cache = ArrayCache(get_cache_root() / f"{text_model.name}-captions")
    entries = (
        cache.load_or_compute(compute_fingerprint(batch), ["means"], partial(encode_batch, batch))
        for batch in track_batches(groups, GROUPS_PER_CACHE_ENTRY, "Encoding the extra captions")
    )
    return [entry["means"] for entry in entries]
