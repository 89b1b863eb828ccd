"""Caption indexed photos as if each were new, in memory, to validate a style."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topcap_engine.common.arrays import Floats, compute_group_indices, select_top_k
from topcap_engine.encoders.registry import EncoderSpec
from topcap_engine.index.records import Record
from topcap_engine.models.term_model import TermModel
from topcap_engine.retrieval.config import RetrievalConfig
from topcap_engine.retrieval.neighbors import NeighborCaptions
from topcap_indexer.fitting.tagging import HUBNESS_TEMPERATURE, iter_hubness_terms
from topcap_indexer.fitting.term_model import fit_term_model, get_human_caption_vectors
from topcap_indexer.fitting.term_vocabulary import TermVocabulary

MAX_VALIDATION_PHOTOS = 200
FOLD_RATIO = 0.1  # of the photos, that one term model is fitted without
MIN_REMAINING_PHOTOS = 5


@dataclass(frozen=True)
class HeldOutPhoto:
    """An indexed photo, and a term model that was fitted without it and its near-duplicates."""

    position: int
    record: Record
    terms: TermModel


class LeaveOneOut:
    """An exact neighbor search that never finds a photo itself or its near-duplicates.

    Args:
        records: The captioned photos, in an order that does not depend on their content.
        entities: The entities in each one's captions.
        encoder: The encoder of their vectors.
    """

    def __init__(
        self, records: Sequence[Record], entities: Sequence[Sequence[str]], encoder: EncoderSpec
    ) -> None:
        self._records, self._entities = records, entities
        vectors = np.stack([record.vector for record in records])
        caption_counts = [len(record.human_captions) for record in records]
        self._starts = np.cumsum([0, *caption_counts])
        self._captions = [text for record in records for text in record.human_captions]
        cosines = vectors @ vectors.T
        self._cosines = cosines[:MAX_VALIDATION_PHOTOS].copy()
        self._is_distinct = cosines < encoder.duplicate_threshold

        # As `compute_hubness`, but without the query's own term, which would penalize its matches.
        vector_groups = list(map(get_human_caption_vectors, records))
        reference_counts = np.repeat(self._is_distinct.sum(axis=1).clip(1), caption_counts)
        self._hubness = np.zeros((len(self._cosines), len(self._captions)))
        for rows, terms in iter_hubness_terms(vector_groups, vectors, self._is_distinct):
            sums = terms.sum(axis=1, dtype=float) - terms[:, :MAX_VALIDATION_PHOTOS].T
            means = (1 + np.maximum(sums, 0)) / reference_counts[rows]
            self._hubness[:, rows] = HUBNESS_TEMPERATURE * np.log(means)
        relevance = vectors[:MAX_VALIDATION_PHOTOS] @ np.concatenate(vector_groups).T
        self._relevance = relevance - self._hubness
        relevance_sums = np.add.reduceat(self._relevance, self._starts[:-1], axis=1)
        self._mean_relevance = relevance_sums / caption_counts

    def select_photos(self, vocabulary: TermVocabulary) -> list[HeldOutPhoto]:
        """Return up to `MAX_VALIDATION_PHOTOS` photos. Those of one fold share a term model."""
        fold_size = max(1, round(FOLD_RATIO * len(self._records)))
        positions = np.arange(len(self._cosines))
        photos = []
        for fold in np.split(positions, positions[fold_size::fold_size]):
            remaining = np.flatnonzero(self._is_distinct[fold].all(axis=0))
            records = [self._records[i] for i in remaining.tolist()]
            if len(records) >= MIN_REMAINING_PHOTOS:
                terms = fit_term_model(vocabulary, records)
                photos += [HeldOutPhoto(i, self._records[i], terms) for i in fold.tolist()]
        return photos

    def find_neighbors(self, position: int, config: RetrievalConfig) -> NeighborCaptions:
        """Return what `retrieve_neighbors` would for a photo, without the object filter."""
        cosines, relevance = self._cosines[position], self._relevance[position]
        others = np.flatnonzero(self._is_distinct[position])
        photos = others[select_top_k(cosines[others], config.neighbor_count)]
        if config.rerank_top_k:
            means = self._mean_relevance[position, photos]
            photos = photos[np.sort(select_top_k(means, config.rerank_top_k))]
        groups = [range(self._starts[i], self._starts[i + 1]) for i in photos.tolist()]
        rows = [row for group in groups for row in group]
        zeros: Floats = np.zeros(len(rows))
        return NeighborCaptions(
            similarities=cosines[photos].astype(float),
            entities=[self._entities[i] for i in photos.tolist()],
            captions=[self._captions[row] for row in rows],
            photo_indices=compute_group_indices(groups),
            relevance_scores=relevance[rows] if config.rerank_top_k else zeros,
            hubness=self._hubness[position, rows] if config.rerank_top_k else zeros,
        )
