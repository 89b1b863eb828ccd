"""Typed reads and searches of an index's photos."""

import sys
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from itertools import batched, chain, islice

import numpy as np

from topcap_engine.common.arrays import Floats
from topcap_engine.common.errors import InvalidArgumentError
from topcap_engine.index.records import Record
from topcap_engine.index.serialization import (
    CAPTION_KEYS,
    FILE_KEYS,
    GRID_KEYS,
    HIT_KEYS,
    LABEL_KEYS,
    MODELS_ID_KEYS,
    ORDER_KEYS,
    UNSCORED_SORT_KEY,
    PhotoHit,
    PhotoPayload,
    deserialize_record,
)
from topcap_engine.store.base import Store
from topcap_engine.store.points import (
    CAPTIONS_VECTOR,
    CORRECTED_TAG,
    NO_FILTER,
    PHOTOS_COLLECTION,
    SORT_KEY_FIELD,
    TAGS_FIELD,
    UNCAPTIONED_TAG,
    UNREAD_TAG,
    Filter,
    HasValue,
    InRange,
    Query,
)

RECORD_BATCH_SIZE = 1024
MAX_COPIES = 16  # of one file, that `find_copies` returns
MIN_COPY_COSINE = 0.9  # allows for a vector from another device or precision
MAX_ID_DIGITS = 19

UNCAPTIONED = Filter((HasValue(TAGS_FIELD, [UNCAPTIONED_TAG]),))
CAPTIONED = Filter(must_not=UNCAPTIONED.must)
CORRECTED = Filter((HasValue(TAGS_FIELD, [CORRECTED_TAG]),))
UNREAD = Filter((HasValue(TAGS_FIELD, [UNREAD_TAG]),))
UNSCORED = UNCAPTIONED & Filter((InRange(SORT_KEY_FIELD, None, UNSCORED_SORT_KEY),))


class UnknownPhotoError(InvalidArgumentError):
    """No indexed photo has an id."""

    def __str__(self) -> str:
        return f"No indexed photo has the id {self.args[0]!r:.40}."


def parse_photo_id(text: str) -> int:
    """Convert an id of the public API to a stored one. If it is malformed, no photo has that."""
    text = str(text)
    return int(text) if text.isdecimal() and len(text) <= MAX_ID_DIGITS else 0


class PhotoRepository:
    """The photos of one revision of an index. `IndexWriter` changes them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._present_tags: set[str] = set()
        self.search_batch_size = store.search_batch_size

    def count(self, filter: Filter = NO_FILTER) -> int:
        """Return the number of photos that pass `filter`."""
        return self._store.count(PHOTOS_COLLECTION, filter)

    def count_values(self, field: str) -> dict[str, int]:
        """Return the number of photos that have each value of an indexed keyword field."""
        return self._store.count_values(field)

    def list_ids(self, filter: Filter = NO_FILTER) -> list[int]:
        """Return the ids that pass `filter` in ascending order, which is pseudorandom."""
        return self._store.list_ids(PHOTOS_COLLECTION, filter)

    def list_sorted_ids(self, filter: Filter, limit: int | None = None) -> list[int]:
        """Return the ids of the latest corrections, or of the least confident machine captions."""
        limit = min(limit or sys.maxsize, self.count() + 1)
        return self._store.list_sorted_ids(SORT_KEY_FIELD, filter, limit)

    def list_stale_ids(self, models_id: str) -> list[int]:
        """Return the ids of the photos that the models with `models_id` have not tagged."""
        return [photo.id for photo in self._scroll(MODELS_ID_KEYS) if photo.models_id != models_id]

    def iter_metadata(self) -> Iterator[PhotoPayload]:
        """Yield the file, captions and labels of every photo."""
        return self._scroll((*FILE_KEYS, *CAPTION_KEYS, *LABEL_KEYS))

    def iter_captions(self) -> Iterator[PhotoPayload]:
        """Yield only the captions of every photo."""
        return self._scroll(CAPTION_KEYS)

    def iter_files(self) -> Iterator[PhotoPayload]:
        """Yield only the file of every photo."""
        return self._scroll(FILE_KEYS)

    def iter_color_grids(self) -> Iterator[PhotoPayload]:
        """Yield only the color grid of every photo, in `details`."""
        return self._scroll(GRID_KEYS)

    def iter_sort_keys(self) -> Iterator[PhotoPayload]:
        """Yield only the sort key of every photo, in the pseudorandom order of their ids."""
        return self._scroll(ORDER_KEYS)

    def iter_payloads(self, ids: Sequence[int]) -> Iterator[PhotoPayload]:
        """Yield the photos with these ids, in order. Unknown ids are skipped."""
        for batch in batched(ids, RECORD_BATCH_SIZE):
            yield from self.load_hits(dict.fromkeys(batch, 0))

    def require_records(self, ids: Collection[str]) -> list[Record]:
        """Return the records with these public ids, in order, or raise `UnknownPhotoError`."""
        records = {r.id: r for r in self.iter_records(list(set(map(parse_photo_id, ids))))}
        if unknown_ids := [id for id in ids if parse_photo_id(id) not in records]:
            raise UnknownPhotoError(unknown_ids[0])
        return [records[parse_photo_id(id)] for id in ids]

    def iter_records(self, ids: Sequence[int] | None = None) -> Iterator[Record]:
        """Yield the records with these ids, or all records. Unknown ids are skipped."""
        for batch in batched(self.list_ids() if ids is None else ids, RECORD_BATCH_SIZE):
            points = self._store.retrieve(PHOTOS_COLLECTION, batch, vectors=True)
            yield from map(deserialize_record, points)

    def iter_captioned_records(
        self, limit: int | None = None, excluded_ids: Container[int] = ()
    ) -> Iterator[Record]:
        """Yield up to `limit` records that have a person's caption."""
        records = self.iter_records([id for id in self.list_ids() if id not in excluded_ids])
        return islice((record for record in records if record.human_captions), limit)

    def load_corrected_records(self) -> list[Record]:
        """Return the photos that have a correction."""
        return list(self.iter_records(self.list_ids(CORRECTED)))

    def load_hits(self, scores: Mapping[int, float]) -> list[PhotoHit]:
        """Return the photos with these ids and scores, in order. Unknown ids are skipped."""
        return self.load_hits_batch([scores])[0]

    def load_hits_batch(self, score_maps: Sequence[Mapping[int, float]]) -> list[list[PhotoHit]]:
        """Return what `load_hits` would for each map. A photo that several have is read once."""
        ids = list(dict.fromkeys(chain.from_iterable(score_maps)))
        points = self._store.retrieve(PHOTOS_COLLECTION, ids, vectors=False)
        payloads = {point.id: point.payload for point in points}
        return [
            [PhotoHit(id, payloads[id], score) for id, score in scores.items() if id in payloads]
            for scores in score_maps
        ]

    def search_batch(self, queries: Sequence[Query]) -> list[list[PhotoHit]]:
        """Return the nearest photos for each query, nearest first, with their color grids."""
        return [
            [PhotoHit(hit.id, hit.payload, hit.score) for hit in hits]
            for hits in self._store.search_batch(queries, (*HIT_KEYS, *GRID_KEYS))
        ]

    def search_scores(self, query: Query) -> dict[int, float]:
        """Return the similarity of each nearest photo by id. No payload is read, so it is fast."""
        return self.search_scores_batch([query])[0]

    def search_scores_batch(self, queries: Sequence[Query]) -> list[dict[int, float]]:
        """Return what `search_scores` would for each query."""
        return self._store.search_scores_batch(queries) if queries else []

    def select_most_relevant(
        self, vectors: Floats, score_maps: Sequence[Mapping[int, float]], limit: int
    ) -> list[list[PhotoHit]]:
        """Return, for each row, those of its scored photos whose captions are most relevant."""
        queries = [
            Query(
                np.append(vector, -1),
                limit,
                exact=True,
                allowed_ids=list(scores),
                vector_name=CAPTIONS_VECTOR,
            )
            for vector, scores in zip(vectors, score_maps, strict=True)
        ]
        hit_lists = self._store.search_batch(queries, HIT_KEYS)
        return [
            [PhotoHit(hit.id, hit.payload, scores[hit.id]) for hit in hits]
            for hits, scores in zip(hit_lists, score_maps, strict=True)
        ]

    def find_nearest_corrected(self, vectors: Floats) -> list[PhotoHit | None]:
        """Return the nearest photo that has a correction, for each row."""
        if not self._has_tag(CORRECTED_TAG):
            return [None] * len(vectors)
        queries = [Query(vector, 1, (CORRECTED_TAG,), exact=True) for vector in vectors]
        return [hits[0] if hits else None for hits in self.search_batch(queries)]

    def find_copies(self, record: Record) -> list[Record]:
        """Return the other records that have the image data of `record`."""
        query = Query(record.vector, MAX_COPIES, min_score=MIN_COPY_COSINE)
        copies = self.iter_records(list(self.search_scores(query).keys() - {record.id}))
        return [c for c in copies if not set(c.file.digests).isdisjoint(record.file.digests)]

    def find_similar_captioned(self, vector: Floats, min_similarity: float) -> set[int]:
        """Return the ids of all captioned photos with at least this cosine to `vector`."""
        limit = 16
        while True:
            query = Query(vector, limit, exact=True, excluded_tag=UNCAPTIONED_TAG)
            ids = {id for id, score in self.search_scores(query).items() if score >= min_similarity}
            if len(ids) < limit:
                return ids
            limit *= 4

    def has_uncaptioned(self) -> bool:
        """Return whether any photo lacks a person's caption."""
        return self._has_tag(UNCAPTIONED_TAG)

    def _has_tag(self, tag: str) -> bool:
        """Return whether any photo has `tag`.

        False is not cached, since a running writer may add such a photo at any time.
        """
        if tag not in self._present_tags and self.count(Filter((HasValue(TAGS_FIELD, [tag]),))):
            self._present_tags.add(tag)
        return tag in self._present_tags

    def _scroll(self, keys: Sequence[str]) -> Iterator[PhotoPayload]:
        points = self._store.scroll(PHOTOS_COLLECTION, keys)
        return (PhotoPayload(point.id, point.payload) for point in points)
