"""The embedded store: Qdrant Edge shards and plain files in a directory.

topcap.json     the pointer to the current generation
locks/          the lock files
corrections/    corrections and their photos
data-1/         a generation: one shard for each collection, the documents, and cache/
"""

import json
import shutil
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import cast

import qdrant_edge as edge
from filelock import FileLock, Timeout

from topcap_engine.common.errors import BusyError, StoreError
from topcap_engine.common.files import write_atomically
from topcap_engine.common.progress import logger
from topcap_engine.store.disk import (
    CACHE_DIRECTORY_NAME,
    create_cached_copy,
    get_unwritable_reason,
    has_free_space,
    list_data_files,
    require_free_space,
)
from topcap_engine.store.edge_schema import (
    build_filter,
    build_point,
    create_key_value_shard,
    create_payload_indexes,
    create_photo_shard,
)
from topcap_engine.store.edge_search import search_shard
from topcap_engine.store.hnsw_config import FULL_SCAN_THRESHOLD
from topcap_engine.store.points import (
    COLLECTIONS,
    MAX_COUNTED_VALUES,
    NO_FILTER,
    PHOTOS_COLLECTION,
    VERBS_COLLECTION,
    Filter,
    Hit,
    Point,
    Query,
    convert_record,
)
from topcap_engine.store.shards import ShardManager

POINTER_FILENAME = "topcap.json"
LOCK_DIRECTORY_NAME = "locks"
TRASH_DIRECTORY_NAME = ".topcap-discarded"
WRITER_LOCK_TIMEOUT_SECONDS = 1  # outlasts a correction by another process
SCROLL_PAGE_SIZE = 2048
# Upper estimates, for the free space check.
BYTES_PER_POINT = {PHOTOS_COLLECTION: 40_000, VERBS_COLLECTION: 1000}


class EmbeddedStore:
    """A `Store` in the directory `root`. `generation` defaults to the current one.

    If `root` is read-only or its disk is full, the current generation is read from a cached copy.
    """

    _generation: int
    _directory: Path

    search_batch_size = 8  # consecutive queries find Qdrant's code and data in the CPU's cache

    def __init__(self, root: Path, generation: int | None = None) -> None:
        self.location = str(root)
        self._root = root
        self._pointer_path = root / POINTER_FILENAME
        self._select_generation(self._read_pointer() if generation is None else generation)
        self._unwritable_reason = get_unwritable_reason(root)
        lock_directory = root / LOCK_DIRECTORY_NAME
        if self._unwritable_reason and generation is None and self._directory.is_dir():
            self._directory = create_cached_copy(self._directory, self._unwritable_reason)
            lock_directory = self._directory / LOCK_DIRECTORY_NAME
        self._shards = ShardManager(self.location, lock_directory)
        weakref.finalize(self, self._shards.release_lease)

    @property
    def cache_directory(self) -> Path:
        """The directory for derived data, inside this generation."""
        return self._directory / CACHE_DIRECTORY_NAME

    @property
    def corrections_directory(self) -> Path:
        """The directory for corrections, beside the generations."""
        return self._root / "corrections"

    def close(self) -> None:
        """Close the open shards and release their lock."""
        self._shards.release_lease()

    # Locks

    def write_checksums(self) -> None:
        """Write the checksums of the shards that have been modified, which closes them."""
        self._shards.write_missing_checksums([self._directory / name for name in COLLECTIONS])

    def block_writers(self) -> AbstractContextManager[None]:
        """Return a context that holds the writer lock. A cached copy needs none."""
        return nullcontext() if self._unwritable_reason else self.lock_for_writing()

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Hold the writer lock.

        Raises:
            BusyError: Another writer holds the lock.
        """
        if self._unwritable_reason:
            raise StoreError(f"Cannot write to {self._root}: {self._unwritable_reason}.")
        if not self._pointer_path.exists() and any(
            path.name != LOCK_DIRECTORY_NAME for path in self._root.glob("[!.]*")
        ):
            raise StoreError(
                f"{self._root} holds other files and is not an index. "
                "Set `index` to a new or empty directory."
            )
        try:
            lock = FileLock(self._root / LOCK_DIRECTORY_NAME / "writer").acquire(
                WRITER_LOCK_TIMEOUT_SECONDS
            )
        except Timeout:
            raise BusyError(
                f"Another process is writing to {self._root}. Try again when it has finished."
            ) from None
        with lock:
            if not self._pointer_path.exists():
                self._write_pointer(0)
            self._select_generation(self._read_pointer())
            yield

    # Generations

    def get_current_generation(self) -> EmbeddedStore:
        """Return the generation that is published now, which may be later than this one."""
        return EmbeddedStore(self._root)

    def get_next_generation(self) -> EmbeddedStore:
        """Return the generation after this one, which may be absent or partly built."""
        return EmbeddedStore(self._root, self._generation + 1)

    def describe_layout_conflict(self) -> str | None:
        """Return None: a directory has no shards or replicas to request."""
        return None

    def create(self, dimensions: Mapping[str, int]) -> None:
        """Replace this generation with empty collections."""
        self.discard()
        require_free_space(self._root, 0)
        with self._shards.lock_exclusively():
            create_photo_shard(self._directory / PHOTOS_COLLECTION, dimensions)
            create_key_value_shard(self._directory / VERBS_COLLECTION)

    def create_payload_indexes(self) -> None:
        """Create those of the photos' payload indexes that are missing."""
        require_free_space(self._root, 0)
        with self._shards.open_for_writing(self._directory / PHOTOS_COLLECTION) as shard:
            create_payload_indexes(shard)

    def discard(self) -> None:
        """Delete this generation."""
        if not _is_generation(self._directory) and self._directory.exists():
            raise StoreError(f"topcap did not make {self._directory}. Move it, and try again.")
        with self._shards.lock_exclusively():
            self._delete_generation(self._directory)

    def publish(self) -> None:
        """Make this generation the current one, and delete the earlier ones."""
        with self._shards.lock_exclusively():
            self._write_pointer(self._generation)
            for generation in range(1, self._generation):
                if _is_generation(directory := self._get_directory(generation)):
                    self._delete_generation(directory)

    def optimize(self) -> None:
        """Merge segments and build the HNSW graph, if there is space for a copy of each shard."""
        for collection in COLLECTIONS:
            directory = self._directory / collection
            with self._shards.open_for_writing(directory) as shard:
                shard_bytes = sum(path.stat().st_size for path in list_data_files(directory))
                if has_free_space(directory, shard_bytes):
                    shard.optimize()
                elif shard.count(edge.CountRequest()) > FULL_SCAN_THRESHOLD:
                    logger.warning(
                        "There is too little disk space to optimize the index. Searches stay slow "
                        "until you free some and run `build_index()` again."
                    )

    def _select_generation(self, generation: int) -> None:
        self._generation = generation
        self._directory = self._get_directory(generation)

    def _get_directory(self, generation: int) -> Path:
        return self._root / f"data-{generation}"

    def _delete_generation(self, directory: Path) -> None:
        """Rename a generation and then delete it, so that a crash leaves no partial generation."""
        trash_directory = self._root / TRASH_DIRECTORY_NAME
        shutil.rmtree(trash_directory, ignore_errors=True)
        if directory.exists():
            shutil.rmtree(directory.rename(trash_directory))

    def _read_pointer(self) -> int:
        """Return the number of the current generation, which is 0 before the first is published."""
        segments_pattern = f"data-*/{PHOTOS_COLLECTION}/segments"
        try:
            if not self._pointer_path.exists() and not any(self._root.glob(segments_pattern)):
                return 0
            return int(json.loads(self._pointer_path.read_bytes())["generation"])
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            # Not an IndexCorruptedError: its remedy, replacing the index, needs the pointer too.
            raise StoreError(
                f"{self._pointer_path} is corrupted or missing. "
                "Restore it from a backup, or build a new index in another directory."
            ) from error

    def _write_pointer(self, generation: int) -> None:
        write_atomically(self._pointer_path, json.dumps({"generation": generation}).encode())

    # Documents

    def read(self, name: str) -> bytes | None:
        """Return the content of a document, or None if it does not exist."""
        path = self._directory / name
        return path.read_bytes() if path.exists() else None

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a document atomically."""
        write_atomically(self._directory / name, content)

    # Points

    def upsert(self, collection: str, points: Sequence[Point]) -> None:
        """Add points, or replace those with the same ids."""
        edge_points = list(map(build_point, points))
        require_free_space(self._root, BYTES_PER_POINT[collection] * len(points))
        self._update_shard(collection, edge.UpdateOperation.upsert_points(edge_points))

    def delete(self, collection: str, ids: Sequence[int]) -> None:
        """Delete the points with these ids."""
        self._update_shard(collection, edge.UpdateOperation.delete_points(list(ids)))

    def count(self, collection: str, filter: Filter = NO_FILTER) -> int:
        """Return the number of points that pass `filter`."""
        with self._shards.open_for_reading(self._directory / collection) as shard:
            return shard.count(edge.CountRequest(filter=build_filter(filter)))

    def count_values(self, field: str) -> dict[str, int]:
        """Return the number of photos that have each value of an indexed keyword field."""
        with self._shards.open_for_reading(self._directory / PHOTOS_COLLECTION) as shard:
            response = shard.facet(edge.FacetRequest(field, MAX_COUNTED_VALUES, exact=True))
        return {str(hit.value): hit.count for hit in response.hits if hit.count}

    def list_ids(self, collection: str, filter: Filter = NO_FILTER) -> list[int]:
        """Return the ids of the points that pass `filter`, in ascending order."""
        with self._shards.open_for_reading(self._directory / collection) as shard:
            request = edge.ScrollRequest(
                limit=shard.count(edge.CountRequest(exact=False)) + 1,
                filter=build_filter(filter),
                with_payload=False,
            )
            return [cast(int, record.id) for record in shard.scroll(request)[0]]

    def list_sorted_ids(self, field: str, filter: Filter, limit: int) -> list[int]:
        """Return the ids of the photos that pass `filter` and have the lowest values of `field`."""
        request = edge.ScrollRequest(
            limit=limit,
            filter=build_filter(filter),
            with_payload=False,
            order_by=edge.OrderBy(field),
        )
        with self._shards.open_for_reading(self._directory / PHOTOS_COLLECTION) as shard:
            return [cast(int, record.id) for record in shard.scroll(request)[0]]

    def retrieve(self, collection: str, ids: Sequence[int], *, vectors: bool) -> list[Point]:
        """Return the points with these ids, in any order. Unknown ids are skipped."""
        with self._shards.open_for_reading(self._directory / collection) as shard:
            records = shard.retrieve(list(ids), with_payload=True, with_vector=vectors)
            return list(map(convert_record, records))

    def scroll(self, collection: str, fields: Sequence[str]) -> Iterator[Point]:
        """Yield every point in order of id, with only these payload fields."""
        offset = None
        while True:
            request = edge.ScrollRequest(
                offset, SCROLL_PAGE_SIZE, with_payload=list(fields) or False, with_vector=False
            )
            with self._shards.open_for_reading(self._directory / collection) as shard:
                records, offset = shard.scroll(request)
            yield from map(convert_record, records)
            if offset is None:
                return

    def search_scores_batch(self, queries: Sequence[Query]) -> list[dict[int, float]]:
        """Return the score of each query's hits by id, nearest first."""
        with self._shards.open_for_reading(self._directory / PHOTOS_COLLECTION) as shard:
            return [search_shard(shard, query) for query in queries]

    def search_batch(self, queries: Sequence[Query], fields: Sequence[str]) -> list[list[Hit]]:
        """Return the hits of each query, with their whole payloads unless `fields` is empty."""
        with self._shards.open_for_reading(self._directory / PHOTOS_COLLECTION) as shard:
            score_maps = [search_shard(shard, query) for query in queries]
            # Edge returns payloads twice as fast by id as within a query.
            ids = {id for scores in score_maps for id in scores} if fields else set()
            records = shard.retrieve(list(ids), with_payload=True, with_vector=False)
        payloads = {record.id: record.payload for record in records}
        return [
            [Hit(id, score, payloads.get(id) or {}) for id, score in scores.items()]
            for scores in score_maps
        ]

    def _update_shard(self, collection: str, operation: edge.UpdateOperation) -> None:
        with self._shards.open_for_writing(self._directory / collection) as shard:
            shard.update(operation)


def _is_generation(directory: Path) -> bool:
    """Return whether `directory` has a shard or no file, unlike one that a user made."""
    has_shard = any((directory / name / "segments").is_dir() for name in COLLECTIONS)
    return has_shard or (directory.is_dir() and not any(map(Path.is_file, directory.rglob("*"))))
