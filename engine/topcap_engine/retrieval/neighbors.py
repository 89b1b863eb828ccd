"""Retrieve a photo's nearest neighbors and their captions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from topcap_engine.common.arrays import Floats, Ints, compute_group_indices
from topcap_engine.common.errors import IndexCorruptedError
from topcap_engine.index.index import Index
from topcap_engine.index.serialization import PhotoHit, deserialize_caption_vectors
from topcap_engine.retrieval.config import RetrievalConfig, Strategy
from topcap_engine.store.points import UNCAPTIONED_TAG, Query

MAX_VALID_COSINE = 1.1  # allows for quantization error
SIMILAR_SCENE_MARGIN = 0.08  # below the encoder's cosine for duplicates: 0.85 for SigLIP
CORRECTION_ADVANTAGE = 0.02  # in cosine, that a corrected photo has over the nearest one


@dataclass(frozen=True, kw_only=True)
class NeighborCaptions:
    """The captions that people wrote for a photo's neighbors, which are ordered nearest first."""

    similarities: Floats  # (photos,) each one's cosine to the query
    entities: Sequence[Sequence[str]]  # of each photo
    captions: list[str]
    photo_indices: Ints  # (captions,) positions in `similarities`
    relevance_scores: Floats  # (captions,) cos(query, caption) - hubness; 0 without a text model
    hubness: Floats  # (captions,) each one's similarity to photos in general


@dataclass(frozen=True, kw_only=True)
class NeighborPhotos:
    """The neighbors that a search of an index found."""

    filter_objects: tuple[str, ...]
    photos: list[PhotoHit]  # scored by cosine, nearest first


@dataclass(frozen=True, kw_only=True)
class RetrievalResult(NeighborPhotos, NeighborCaptions):
    """A photo's neighbors, and their captions."""


def retrieve_neighbors(
    index: Index, vector: Floats, strategy: Strategy, config: RetrievalConfig
) -> RetrievalResult:
    """Find the captioned photos nearest to `vector` (dimension,), and score their captions."""
    (neighbors,) = find_neighbor_photos(index, vector[None], strategy, config)
    captions = collect_captions(neighbors.photos, vector, config)
    return RetrievalResult(**vars(neighbors), **vars(captions))


def find_neighbor_photos(
    index: Index, vectors: Floats, strategy: Strategy, config: RetrievalConfig
) -> list[NeighborPhotos]:
    """Find the captioned photos nearest to each row. Each step is one call to the store."""
    queries = [build_query(index, vector, strategy, config) for vector in vectors]
    if index.photos.has_uncaptioned():
        queries = [replace(query, excluded_tag=UNCAPTIONED_TAG) for query in queries]
    score_maps = search_neighbors(index, queries, config)
    if config.rerank_top_k:
        photo_lists = index.photos.select_most_relevant(vectors, score_maps, config.rerank_top_k)
    else:
        photo_lists = index.photos.load_hits_batch(score_maps)
    return [
        NeighborPhotos(filter_objects=query.any_tags, photos=_sort_tagged_photos(index, photos))
        for query, photos in zip(queries, photo_lists, strict=True)
    ]


def build_query(index: Index, vector: Floats, strategy: Strategy, config: RetrievalConfig) -> Query:
    """Build the store query of a strategy."""
    limit = config.neighbor_count
    if strategy is Strategy.OBJECTS:
        objects = select_filter_objects(index, vector, config)
        return Query(vector, limit, objects, config.tag_field, config.exact)
    if strategy is Strategy.LSH:
        from topcap_engine.retrieval.lsh import load_lsh_index  # FAISS is in an extra

        return load_lsh_index(index, limit).build_query(vector, limit)
    return Query(vector, limit, exact=strategy is Strategy.EXACT)


def select_filter_objects(index: Index, vector: Floats, config: RetrievalConfig) -> tuple[str, ...]:
    """Return the top objects of a photo, of which a neighbor must have at least one."""
    top_objects = index.models.object_classifier.select_top_objects(
        vector,
        config.max_filter_objects,
        min_probability=config.min_probability,
        max_prevalence=config.max_prevalence,
    )
    return tuple(found.name for found in top_objects)


def search_neighbors(
    index: Index, queries: Sequence[Query], config: RetrievalConfig
) -> list[dict[int, float]]:
    """Return each k-NN's cosines by id. If too few photos pass a filter, add unfiltered ones."""
    score_maps = index.photos.search_scores_batch(queries)
    unfiltered_queries = {
        row: replace(query, any_tags=())
        for row, query in enumerate(queries)
        if query.any_tags and len(score_maps[row]) < config.min_filtered_hits
    }
    unfiltered_maps = index.photos.search_scores_batch(list(unfiltered_queries.values()))
    for row, unfiltered_scores in zip(unfiltered_queries, unfiltered_maps, strict=True):
        for photo_id, score in unfiltered_scores.items():
            if len(score_maps[row]) < queries[row].limit:
                score_maps[row].setdefault(photo_id, score)
    return score_maps


def find_nearest_similarities(index: Index, vectors: Floats) -> list[float]:
    """Return the cosine of the nearest captioned photo to each row, or -1 if there is none."""
    queries = [Query(vector, 1, excluded_tag=UNCAPTIONED_TAG) for vector in vectors]
    return [max(s.values(), default=-1) for s in index.photos.search_scores_batch(queries)]


def get_similar_scene_threshold(index: Index) -> float:
    """Return the cosine from which two photos show a similar scene or product."""
    return index.encoder.duplicate_threshold - SIMILAR_SCENE_MARGIN


def is_similar_correction(index: Index, corrected: PhotoHit, nearest_similarity: float) -> bool:
    """Return whether a corrected photo is of a similar scene, and none is clearly nearer."""
    threshold = max(get_similar_scene_threshold(index), nearest_similarity - CORRECTION_ADVANTAGE)
    return corrected.score >= threshold


def _sort_tagged_photos(index: Index, photos: Sequence[PhotoHit]) -> list[PhotoHit]:
    """Return the photos that have been tagged, nearest first. Reject an impossible cosine."""
    for photo in photos:
        if not abs(photo.score) < MAX_VALID_COSINE:
            cause = f"point {photo.id} has cosine similarity {photo.score}, outside [-1, 1]"
            raise IndexCorruptedError(index.location, cause)
    return sorted((photo for photo in photos if photo.is_tagged), key=lambda photo: -photo.score)


def collect_captions(
    photos: Sequence[PhotoHit], vector: Floats, config: RetrievalConfig
) -> NeighborCaptions:
    """Flatten the photos' captions. Their relevance to `vector` is 0 unless `config` reranks."""
    texts_by_photo = [photo.caption_texts for photo in photos]
    texts = [text for photo_texts in texts_by_photo for text in photo_texts]
    photo_indices = compute_group_indices(texts_by_photo)
    relevance = hubness = np.zeros(len(texts))
    caption_vectors = deserialize_caption_vectors(
        photos if config.rerank_top_k else (), len(vector)
    )
    if caption_vectors is not None:
        hubness = np.array([value for photo in photos for value in photo.hubness])
        # vecdot stays on this thread. matmul would wake a pool that competes with the encoder.
        relevance = np.vecdot(caption_vectors, vector) - hubness
    human = np.flatnonzero([flag for photo in photos for flag in photo.is_human_caption])
    return NeighborCaptions(
        similarities=np.array([photo.score for photo in photos]),
        entities=[photo.entities for photo in photos],
        captions=[texts[i] for i in human.tolist()],
        photo_indices=photo_indices[human],
        relevance_scores=relevance[human],
        hubness=hubness[human],
    )
