"""Collect what an index knows about a batch of photos, before any caption is composed."""

from collections.abc import Sequence
from dataclasses import dataclass

from topcap_engine.captioning.results import Neighbour
from topcap_engine.common.arrays import Floats
from topcap_engine.common.errors import IndexCorruptedError, InvalidArgumentError, TopcapError
from topcap_engine.index.index import Index
from topcap_engine.index.records import Record
from topcap_engine.index.serialization import PhotoHit
from topcap_engine.models.object_detector import Detections
from topcap_engine.retrieval.config import RetrievalConfig, Strategy
from topcap_engine.retrieval.neighbors import (
    NeighborPhotos,
    find_neighbor_photos,
    is_similar_correction,
)

MAX_REPORTED_NEIGHBORS = 5


@dataclass(frozen=True, kw_only=True)
class PhotoEvidence:
    """A photo's objects and neighbors.

    Attributes:
        vector: Its vector: (dimension,).
        detections: Its objects.
        retrieved: Its neighbors.
        nearest_corrected: The nearest photo that has a correction, however distant.
        correction: The record of that photo, if it is similar enough for its caption to rank first.
        neighbors: The neighbors that a result reports.
    """

    vector: Floats
    detections: Detections
    retrieved: NeighborPhotos
    nearest_corrected: PhotoHit | None
    correction: Record | None
    neighbors: tuple[Neighbour, ...]


def collect_evidence(
    index: Index, vectors: Floats, strategy: Strategy, config: RetrievalConfig
) -> list[PhotoEvidence]:
    """Return the evidence of each row. The number of calls to the store is independent of them."""
    retrievals = find_neighbor_photos(index, vectors, strategy, config)
    for retrieved in retrievals:
        if not any(any(photo.is_human_caption) for photo in retrieved.photos):
            raise _create_empty_search_error(index)
    detections = index.models.object_detector.detect_objects(vectors)
    corrected_hits = index.photos.find_nearest_corrected(vectors)
    similar_ids = {
        row: hit.id
        for row, hit in enumerate(corrected_hits)
        if hit and is_similar_correction(index, hit, retrievals[row].photos[0].score)
    }
    records = {r.id: r for r in index.photos.iter_records(list(set(similar_ids.values())))}
    evidence = []
    for row, (retrieved, hit) in enumerate(zip(retrievals, corrected_hits, strict=True)):
        photos, correction = retrieved.photos, None
        if hit and row in similar_ids and (correction := records.get(hit.id)):
            photos = [hit, *(photo for photo in photos if photo.id != hit.id)]
        item = PhotoEvidence(
            vector=vectors[row],
            detections=detections[row],
            retrieved=retrieved,
            nearest_corrected=hit,
            correction=correction,
            neighbors=_build_neighbors(index, photos[:MAX_REPORTED_NEIGHBORS]),
        )
        evidence.append(item)
    return evidence


def _build_neighbors(index: Index, photos: Sequence[PhotoHit]) -> tuple[Neighbour, ...]:
    return tuple(
        Neighbour(index.resolve_path(hit.file), hit.score, tuple(hit.caption_texts), str(hit.id))
        for hit in photos
    )


def _create_empty_search_error(index: Index) -> TopcapError:
    if next(index.photos.iter_captioned_records(), None) or not index.photos.count():
        return IndexCorruptedError(index.location, "a search of it finds no photo")
    return InvalidArgumentError(f"The index at {index.location} holds no captions by people.")
