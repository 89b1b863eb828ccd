"""List an index's photos in order, without a query."""

import math
import re
from enum import StrEnum
from itertools import batched, islice

import numpy as np

from topcap_engine.common.array_cache import NamedArrays
from topcap_engine.common.arrays import Ints
from topcap_engine.index.index import Index
from topcap_engine.index.photo_repository import CORRECTED, UNCAPTIONED
from topcap_engine.store.points import NO_FILTER, SORT_KEY_FIELD, Filter, HasId, InRange

ID_BATCH_SIZE = 4096  # Qdrant counts a batch's matches several times faster than it lists them
# Qdrant sorts all the photos that pass a filter, but reads an unfiltered order lazily. With more
# matches than this, an early page is faster to select from the start of that order.
MAX_SORTED_PHOTOS = 20_000
MAX_SKIPPED_PHOTOS = 5000  # listing more, only to skip them, is slower than counting them
KEY_SAMPLE_SIZE = 2048
_NUMBER_PATTERN = re.compile(r"\d+")


class Order(StrEnum):
    """The order of a listing."""

    PATH = "path"
    REVIEW = "review"  # only machine captions, least confident first
    RECENT = "recent"  # only corrections, latest first

    @property
    def filter(self) -> Filter:
        """The photos that it applies to."""
        return {Order.REVIEW: UNCAPTIONED, Order.RECENT: CORRECTED}.get(self, NO_FILTER)


def list_ordered_ids(
    index: Index, order: Order, filter: Filter, offset: int = 0, limit: int | None = None
) -> list[int]:
    """Return the ids of up to `limit` photos that pass `filter`, after the first `offset`."""
    if order is not Order.PATH:
        return _list_by_sort_key(index, filter & order.filter, offset, limit)
    ids = _get_ids_by_path(index)
    if filter and limit and offset > len(ids) / 2:  # the page is nearer to the end
        remaining_count = max(0, index.photos.count(filter) - offset)
        limit = min(limit, remaining_count)
        return _select_page(index, ids[::-1].tolist(), filter, remaining_count - limit, limit)[::-1]
    if filter and limit:
        return _select_page(index, ids.tolist(), filter, offset, limit)
    if filter:
        ids = ids[np.isin(ids, np.array(index.photos.list_ids(filter), np.int64))]
    return ids[offset:][:limit].tolist()


def _list_by_sort_key(index: Index, filter: Filter, offset: int, limit: int | None) -> list[int]:
    if offset > MAX_SKIPPED_PHOTOS:
        filter, offset = _exclude_earlier_photos(index, filter, offset)
    elif limit and index.photos.count(filter) > MAX_SORTED_PHOTOS:
        prefix_length = 4 * (offset + limit)
        while prefix_length <= MAX_SORTED_PHOTOS:
            prefix = index.photos.list_sorted_ids(NO_FILTER, prefix_length)
            if len(ids := _select_page(index, prefix, filter, offset, limit)) == limit:
                return ids
            prefix_length *= 4
    return index.photos.list_sorted_ids(filter, limit and offset + limit)[offset:]


def _exclude_earlier_photos(index: Index, filter: Filter, offset: int) -> tuple[Filter, int]:
    """Return a narrower filter and a smaller offset that select the same page.

    Qdrant's sorted listing has no offset, but can start at a key. A sample gives a key shortly
    before the page, and a count gives the exact number of photos before that key.
    """
    keys_by_id, sampling_rate = index.get_cached("sort-key-sample", lambda: _sample_keys(index))
    matching_ids = index.photos.list_ids(Filter((HasId(list(keys_by_id)),)) & filter)
    keys = sorted(keys_by_id[id] for id in matching_ids)
    expected_rank = min(offset * sampling_rate, len(keys))
    rank = int(expected_rank - 3 * math.sqrt(expected_rank))  # less three standard deviations
    while rank > 0:
        earlier = InRange(SORT_KEY_FIELD, None, math.nextafter(keys[rank], -math.inf))
        if (earlier_count := index.photos.count(filter & Filter((earlier,)))) <= offset:
            later = InRange(SORT_KEY_FIELD, keys[rank], None)
            return filter & Filter((later,)), offset - earlier_count
        rank //= 2
    return filter, offset


def _sample_keys(index: Index) -> tuple[dict[int, float], float]:
    """Return the sort keys of some random photos by id, and the fraction that was sampled."""
    photos = list(islice(index.photos.iter_sort_keys(), KEY_SAMPLE_SIZE))
    keys_by_id = {photo.id: photo.sort_key for photo in photos if photo.sort_key is not None}
    return keys_by_id, len(photos) / max(1, index.photos.count())


def _select_page(
    index: Index, ordered_ids: list[int], filter: Filter, offset: int, limit: int
) -> list[int]:
    """Filter `ordered_ids` in batches, until the page is full."""
    ids: list[int] = []
    for batch in batched(ordered_ids, ID_BATCH_SIZE):
        batch_filter = Filter((HasId(batch),)) & filter
        match_count = index.photos.count(batch_filter)
        if offset < match_count:
            matching_ids = set(index.photos.list_ids(batch_filter))
            ids += [id for id in batch if id in matching_ids][offset:]
        if len(ids) >= limit:
            break
        offset = max(0, offset - match_count)
    return ids[:limit]


def _get_ids_by_path(index: Index) -> Ints:
    """Return every id in order of path. Qdrant sorts only by numbers."""

    def sort_ids(_: object) -> NamedArrays:
        roots = {dataset.id: dataset.root for dataset in index.manifest.datasets}
        files = ((photo.id, photo.file) for photo in index.photos.iter_files())
        keys = {id: _build_sort_key(f"{roots.get(f.dataset_id)}/{f.path}") for id, f in files}
        return {"ids": np.array(sorted(keys, key=keys.__getitem__), np.int64)}

    return index.get_cached_arrays("path-order", ["ids"], sort_ids, reads_captions=False)["ids"]


def _build_sort_key(path: str) -> str:
    """Sort as a file manager does: by directory, without case, and 2.jpg before 10.jpg."""
    return _NUMBER_PATTERN.sub(lambda m: m[0].zfill(20), path.casefold()).replace("/", "\0")
