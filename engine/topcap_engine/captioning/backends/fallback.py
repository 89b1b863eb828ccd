"""Combine two backends, for an index whose own captions do not suit every photo."""

from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from topcap_engine.captioning.backends.evidence import PhotoEvidence
from topcap_engine.captioning.backends.index import IndexBackend
from topcap_engine.captioning.backends.standalone import StandaloneBackend
from topcap_engine.captioning.results import Gist, Result
from topcap_engine.common.arrays import Floats
from topcap_engine.encoders.registry import BackboneSpec
from topcap_engine.index.index import Index
from topcap_engine.models.caption_style import Technique
from topcap_engine.retrieval.config import Strategy
from topcap_engine.retrieval.neighbors import (
    find_nearest_similarities,
    get_similar_scene_threshold,
    is_similar_correction,
)


@dataclass(frozen=True)
class FallbackBackend:
    """A `CaptionBackend` that uses `fallback` for the photos that `index` does not cover."""

    index: Index
    primary: IndexBackend
    fallback: StandaloneBackend

    reads_grid = False
    attention_decoder = None

    @property
    def encoder(self) -> BackboneSpec:
        """The encoder whose vectors both backends read."""
        return self.primary.encoder

    @property
    def batch_size(self) -> int:
        """The larger of the two batch sizes."""
        return max(self.primary.batch_size, self.fallback.batch_size)

    @property
    def signature(self) -> str:
        """The settings that a score depends on."""
        return self.primary.signature

    def compute_captions(self, vectors: Floats) -> list[Result]:
        """Return a caption for each row, always with the primary backend's evidence."""
        batches = map(np.stack, batched(vectors, self.batch_size))
        return [result for batch in batches for result in self._caption_batch(batch)]

    def compute_gists(self, vectors: Floats) -> list[Gist]:
        """Return the primary backend's gist for each row."""
        return self.primary.compute_gists(vectors)

    def list_strategy_variants(self) -> list[tuple[Strategy | None, FallbackBackend]]:
        """Return each variant of the primary backend, with the same fallback."""
        variants = self.primary.list_strategy_variants()
        return [(strategy, replace(self, primary=variant)) for strategy, variant in variants]

    def _caption_batch(self, vectors: Floats) -> list[Result]:
        evidence = self.primary.collect_evidence(vectors)
        similarities = find_nearest_similarities(self.index, vectors)
        is_covered = list(map(self._is_covered, evidence, similarities, strict=True))
        rows = [row for row, flag in enumerate(is_covered) if flag or self._prefers_index]
        composed = self.primary.compose_results([evidence[row] for row in rows])
        results = {
            row: result
            for row, result in zip(rows, composed, strict=True)
            if is_covered[row] or not result.is_low_confidence
        }
        remaining = [item for row, item in enumerate(evidence) if row not in results]
        generated = iter(self._generate_results(remaining))
        return [results.get(row) or next(generated) for row in range(len(evidence))]

    @property
    def _prefers_index(self) -> bool:
        """Whether the index also describes any other photo for which it has enough confidence."""
        style = self.index.models.style
        if style and style.validation:
            return style.validation.choice is not Technique.STARTER
        return bool(style and style.choice)

    def _generate_results(self, evidence: list[PhotoEvidence]) -> list[Result]:
        if not evidence:
            return []
        rows = (item.detections.tag_probabilities for item in evidence)
        results = self.fallback.compute_captions(
            np.stack([item.vector for item in evidence]), [row for row in rows if row is not None]
        )
        return [
            replace(
                result,
                objects=item.detections.objects,
                filter=item.retrieved.filter_objects,
                neighbours=item.neighbors,
            )
            for result, item in zip(results, evidence, strict=True)
        ]

    def _is_covered(self, evidence: PhotoEvidence, nearest_similarity: float) -> bool:
        """Return whether the index's own captions should describe a photo, at any confidence."""
        index, style = self.index, self.index.models.style
        if not (style and style.validation):
            return nearest_similarity >= get_similar_scene_threshold(index)
        if nearest_similarity >= index.encoder.duplicate_threshold:
            return True
        corrected = evidence.nearest_corrected
        return corrected is not None and is_similar_correction(index, corrected, nearest_similarity)
