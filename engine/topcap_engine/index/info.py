"""A summary of an index."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from topcap_engine.common.arrays import select_top_k
from topcap_engine.generation.model import ValidationScores
from topcap_engine.index.index import Index, Location
from topcap_engine.index.manifest import DatasetSource
from topcap_engine.models.caption_style import StyleValidation


@dataclass(frozen=True)
class IndexInfo:
    """An index's contents and settings.

    Attributes:
        index: Its directory or URL.
        format: Its stored format version.
        photos: The number of photos.
        captions: The number of captions that people wrote.
        machine_captions: The number of captions that topcap wrote.
        encoder: The name of its encoder.
        merges_tokens: Whether that is SigLIP with token merging, which "siglip-full" lacks.
        dimension: The size of its vectors.
        preset: "default" or "paper".
        datasets: The datasets that it was built from.
        objects: The objects that it knows, most prevalent first.
        decoder: The validation scores of its decoder, or None without one.
        style: The technique that validation selected at the last fit, and each one's score. It is
            None if there were too few captions to validate, and under the paper's preset.
    """

    index: str
    format: int
    photos: int
    captions: int
    machine_captions: int
    encoder: str
    merges_tokens: bool
    dimension: int
    preset: str
    datasets: tuple[DatasetSource, ...]
    objects: tuple[str, ...]
    decoder: ValidationScores | None
    style: StyleValidation | None

    def to_json(self) -> dict[str, Any]:
        """Return the object that `topcap info --json` prints."""
        return {
            "index": self.index,
            "format": self.format,
            "photos": self.photos,
            "captions": self.captions,
            "machine_captions": self.machine_captions,
            "encoder": self.encoder,
            "merges_tokens": self.merges_tokens,
            "dimension": self.dimension,
            "preset": self.preset,
            "datasets": [dataset.to_json() for dataset in self.datasets],
            "objects": self.objects,
            "decoder": self.decoder and self.decoder.to_json(),
            "style": self.style and self.style.to_json(),
        }


def describe(index: Location = None) -> IndexInfo:
    """Summarize an index.

    Args:
        index: Its directory or URL, or None for the default index.

    Returns:
        Its counts, settings, datasets and objects.

    Raises:
        NoIndexError: There is no index at that location.
        StoreError: The index is corrupted or cannot be reached.
    """
    with Index.open(index) as open_index:
        classifier = open_index.models.object_classifier
        by_prevalence = select_top_k(classifier.prevalence, len(classifier.names))
        decoder = open_index.artifacts.load_decoder()
        is_human_counts = Counter(
            flag for photo in open_index.photos.iter_captions() for flag in photo.is_human_caption
        )
        return IndexInfo(
            index=open_index.location,
            format=open_index.manifest.format_version,
            photos=open_index.photos.count(),
            captions=is_human_counts[True],
            machine_captions=is_human_counts[False],
            encoder=open_index.encoder.name,
            merges_tokens=open_index.encoder.photo.merges_tokens,
            dimension=open_index.encoder.dimension,
            preset=open_index.manifest.preset,
            datasets=open_index.manifest.datasets,
            objects=tuple(classifier.names[i] for i in by_prevalence),
            decoder=decoder.validation if decoder else None,
            style=style.validation if (style := open_index.models.style) else None,
        )
