"""Recall at 1 of text search: how often a caption retrieves its own photo first."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from topcap_engine.common.arrays import Floats, normalize_rows
from topcap_engine.common.photos import decode_photo
from topcap_engine.common.progress import track_batches, track_progress
from topcap_engine.encoders.caption_encoder import CaptionEncoder
from topcap_engine.encoders.registry import FULL_SIGLIP, EncoderSpec
from topcap_engine.encoders.torch_modules import TorchNetwork
from topcap_engine.search.searcher import Searcher

TORCH_BATCH_SIZE = 32

type TextQueries = Sequence[tuple[str, Path]]  # each caption, with its photo


def compute_search_recall(index_directory: Path, queries: TextQueries) -> float:
    """Compute the recall at 1 of `Searcher.search`, as a percentage."""
    with Searcher(index_directory) as searcher:
        return 100 * fmean(
            searcher.search(text, limit=1)[0].path == photo
            for text, photo in track_progress(queries, len(queries), "Searching")
        )


def compute_exact_recall(queries: TextQueries) -> float:
    """Compute the same for exhaustive search with SigLIP in torch, in float32 with every token."""
    encoder = FULL_SIGLIP
    assert encoder.text
    photos = sorted({photo for _, photo in queries})
    photo_vectors = _encode_photos(encoder, photos)
    caption_encoder = CaptionEncoder(encoder.text)
    caption_encoder.network = TorchNetwork(encoder.text, "cpu")
    text_vectors = caption_encoder.encode([text for text, _ in queries], full_padding=True)
    return 100 * fmean(
        photos[np.argmax(photo_vectors @ text_vectors[text])] == photo for text, photo in queries
    )


def _encode_photos(encoder: EncoderSpec, photos: Sequence[Path]) -> Floats:
    """Return float32 unit vectors from torch: (photos, dimension)."""
    network = TorchNetwork(encoder.photo, "cpu")
    vectors = []
    for batch in track_batches(photos, TORCH_BATCH_SIZE, "Encoding in float32"):
        pixels = np.stack([decode_photo(photo, encoder.image_size) for photo in batch])
        vectors.append(normalize_rows(network(pixels)[0]))
    return np.concatenate(vectors)
