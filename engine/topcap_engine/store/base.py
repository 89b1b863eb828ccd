"""The interface between an index and its storage."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from topcap_engine.store.points import NO_FILTER, Filter, Hit, Point, Query


class Store(Protocol):
    """One generation of an index: its photo and verb collections, and its documents.

    A new or replacement index is built as the next generation. Readers see the complete previous
    generation until the next is published.

    Any method may raise `StoreError`, or its subclass `BusyError` or `IndexCorruptedError`.
    """

    @property
    def location(self) -> str:
        """The directory or URL of the index."""

    @property
    def cache_directory(self) -> Path:
        """A local directory for this generation's derived data."""

    @property
    def corrections_directory(self) -> Path:
        """A local directory for corrections and their photos, which all generations share."""

    @property
    def search_batch_size(self) -> int:
        """The number of queries that it is fastest to pass to `search_batch`."""

    def close(self) -> None:
        """Release open files and locks. A later call acquires them again."""

    def lock_for_writing(self) -> AbstractContextManager[None]:
        """Return a context that holds the writer lock, which does not block readers."""

    def write_checksums(self) -> None:
        """Write the checksums that earlier writes removed, if the store has any."""

    def block_writers(self) -> AbstractContextManager[None]:
        """Return a context in which no writer can start, if the store supports that."""

    def get_current_generation(self) -> Store:
        """Return the generation that is published now, which may be later than this one."""

    def get_next_generation(self) -> Store:
        """Return the generation after this one, which may be absent or partly built."""

    def describe_layout_conflict(self) -> str | None:
        """Return this generation's shards and replicas, if the store was opened with others."""

    def create(self, dimensions: Mapping[str, int]) -> None:
        """Create this generation's collections. `dimensions` has the photos' vectors, by name."""

    def create_payload_indexes(self) -> None:
        """Create those of the photos' payload indexes that are missing."""

    def discard(self) -> None:
        """Delete this generation."""

    def publish(self) -> None:
        """Make this generation the current one, and delete the earlier ones."""

    def optimize(self) -> None:
        """Build the search structures, where a collection is large enough to need them."""

    def read(self, name: str) -> bytes | None:
        """Return the content of a document, or None if it does not exist."""

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a document atomically."""

    def upsert(self, collection: str, points: Sequence[Point]) -> None:
        """Add points, or replace those with the same ids."""

    def delete(self, collection: str, ids: Sequence[int]) -> None:
        """Delete the points with these ids."""

    def count(self, collection: str, filter: Filter = NO_FILTER) -> int:
        """Return the number of points that pass `filter`."""

    def count_values(self, field: str) -> dict[str, int]:
        """Return the number of photos that have each value of an indexed keyword field."""

    def list_ids(self, collection: str, filter: Filter = NO_FILTER) -> list[int]:
        """Return the ids of the points that pass `filter`, in ascending order."""

    def list_sorted_ids(self, field: str, filter: Filter, limit: int) -> list[int]:
        """Return the ids of the photos that pass `filter` and have the lowest values of `field`."""

    def retrieve(self, collection: str, ids: Sequence[int], *, vectors: bool) -> list[Point]:
        """Return the points with these ids, in any order. Unknown ids are skipped."""

    def scroll(self, collection: str, fields: Sequence[str]) -> Iterator[Point]:
        """Yield every point in order of id, with only these payload fields."""

    def search_scores_batch(self, queries: Sequence[Query]) -> list[dict[int, float]]:
        """Return the score of each query's hits by id, nearest first. No payload is read."""

    def search_batch(self, queries: Sequence[Query], fields: Sequence[str]) -> list[list[Hit]]:
        """Return each query's hits, nearest first, with at least these payload fields."""
