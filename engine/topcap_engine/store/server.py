"""The server store: collections on a Qdrant server or cluster.

    NAME                an alias of the current generation's photos
    NAME.1.photos       a generation, with NAME.1.verbs and NAME.1.documents

Several machines may write at once, because a point's id depends only on its photo.
"""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Self

from platformdirs import user_data_path
from qdrant_client import QdrantClient, models

from topcap_engine.common.errors import StoreError
from topcap_engine.common.files import get_cache_root
from topcap_engine.store.connection import Connection, split_url
from topcap_engine.store.points import (
    COLLECTIONS,
    INDEXED_FIELDS,
    MAX_COUNTED_VALUES,
    NO_FILTER,
    PHOTOS_COLLECTION,
    VERBS_COLLECTION,
    Filter,
    Hit,
    Point,
    Query,
    convert_record,
    hash_to_id,
)
from topcap_engine.store.server_collection import Layout, ServerCollection
from topcap_engine.store.server_documents import (
    DOCUMENT_INDEXED_FIELDS,
    DOCUMENTS_COLLECTION,
    ServerDocuments,
)
from topcap_engine.store.server_schema import build_filter, build_query_request

SCROLL_PAGE_SIZE = 2048


@dataclass(frozen=True)
class ServerStore:
    """A `Store` on a server. `requested_layout` applies to the photos of a new generation."""

    connection: Connection
    name: str
    generation: int
    requested_layout: Layout

    search_batch_size = 16  # a response then has about 7 MB of payloads

    @classmethod
    def from_url(cls, url: str, shards: int | None = None, replicas: int | None = None) -> Self:
        """Connect to the current generation of the index at `http://host:6333/NAME`."""
        server_url, name = split_url(url)
        store = cls(Connection(server_url), name, 0, Layout(shards, replicas))
        alias_target = store._get_alias_target()
        generation = store._parse_generation(alias_target) if alias_target else 0
        if generation is None or name in store._list_collections():
            raise StoreError(f"{url} is a collection that topcap did not make. Use another name.")
        return replace(store, generation=generation)

    @property
    def location(self) -> str:
        """The URL of the index."""
        return f"{self.connection.server_url}/{self.name}"

    @property
    def cache_directory(self) -> Path:
        """The directory for derived data, in this machine's cache."""
        return get_cache_root() / "servers" / str(hash_to_id(self.location)) / str(self.generation)

    @property
    def corrections_directory(self) -> Path:
        """The directory for corrections, in this user's data directory."""
        return user_data_path("topcap") / "corrections" / str(hash_to_id(self.location))

    def close(self) -> None:
        """Do nothing: no file or lock is held between requests."""

    def write_checksums(self) -> None:
        """Do nothing: the server owns its files."""

    # Locks

    def lock_for_writing(self) -> AbstractContextManager[None]:
        """Return a no-op context manager. The server serializes writes itself."""
        return nullcontext()

    def block_writers(self) -> AbstractContextManager[None]:
        """Return a no-op context manager. A Qdrant server has no lock that blocks writers."""
        return nullcontext()

    # Generations

    def get_current_generation(self) -> Self:
        """Return the generation that is published now, which may be later than this one."""
        alias_target = self._get_alias_target()
        generation = self._parse_generation(alias_target) if alias_target else None
        return self if generation is None else replace(self, generation=generation)

    def get_next_generation(self) -> Self:
        """Return the generation after this one, which may be absent or partly built."""
        return replace(self, generation=self.generation + 1)

    def describe_layout_conflict(self) -> str | None:
        """Return this generation's shards and replicas, if they are not the requested ones."""
        requested = self.requested_layout
        if requested == Layout():
            return None
        actual = self._photos.get_layout()
        if actual.apply_defaults(requested) == requested.apply_defaults(actual):
            return None
        return f"`shards={actual.shards}` and `replicas={actual.replicas}`"

    def create(self, dimensions: Mapping[str, int]) -> None:
        """Create the collections, keeping any that another machine created with `dimensions`.

        What the requested layout leaves unspecified is taken from the published generation.
        """
        if self._photos.exists() and self._photos.get_dimensions() != dimensions:
            self.discard()
        published_layout = self.get_current_generation()._photos.get_layout()
        self._photos.create(dimensions, self.requested_layout.apply_defaults(published_layout))
        single_shard = Layout(shards=1, replicas=self._photos.get_layout().replicas)
        for collection in (VERBS_COLLECTION, DOCUMENTS_COLLECTION):
            self._get_collection(collection).create({}, single_shard)
        self.create_payload_indexes()  # before any upload, or the HNSW graph gets no edges for tags

    def create_payload_indexes(self) -> None:
        """Create those of the payload indexes that are missing."""
        self._photos.create_payload_indexes(INDEXED_FIELDS)
        self._documents.collection.create_payload_indexes(DOCUMENT_INDEXED_FIELDS)

    def discard(self) -> None:
        """Delete this generation."""
        self._delete_generations(lambda generation: generation == self.generation)

    def publish(self) -> None:
        """Point the alias at this generation atomically, and delete the earlier generations."""
        operations: list[models.AliasOperations] = []
        if self._get_alias_target():
            old_alias = models.DeleteAlias(alias_name=self.name)
            operations.append(models.DeleteAliasOperation(delete_alias=old_alias))
        new_alias = models.CreateAlias(collection_name=self._photos.name, alias_name=self.name)
        operations.append(models.CreateAliasOperation(create_alias=new_alias))
        self.connection.send_request(lambda client: client.update_collection_aliases(operations))
        self._delete_generations(lambda generation: generation < self.generation)

    def optimize(self) -> None:
        """Do nothing: the server optimizes its collections in the background."""

    def is_optimized(self) -> bool:
        """Return whether the server has finished building the photos' search structures."""
        status = self._photos.call(QdrantClient.get_collection).status
        return status is not models.CollectionStatus.YELLOW

    # Documents

    def read(self, name: str) -> bytes | None:
        """Return the content of a document, or None if it does not exist."""
        return self._documents.read(name)

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a document atomically."""
        self._documents.write(name, content)

    # Points

    def upsert(self, collection: str, points: Sequence[Point]) -> None:
        """Add points, or replace those with the same ids."""
        self._get_collection(collection).upsert(points)

    def delete(self, collection: str, ids: Sequence[int]) -> None:
        """Delete the points with these ids."""
        self._get_collection(collection).delete(ids)

    def count(self, collection: str, filter: Filter = NO_FILTER) -> int:
        """Return the number of points that pass `filter`."""
        response = self._get_collection(collection).call(
            QdrantClient.count, count_filter=build_filter(filter), exact=True
        )
        return int(response.count)

    def count_values(self, field: str) -> dict[str, int]:
        """Return the number of photos that have each value of an indexed keyword field."""
        response = self._photos.call(
            QdrantClient.facet, field, limit=MAX_COUNTED_VALUES, exact=True
        )
        return {hit.value: hit.count for hit in response.hits if hit.count}

    def list_ids(self, collection: str, filter: Filter = NO_FILTER) -> list[int]:
        """Return the ids of the points that pass `filter`, in ascending order."""
        return [point.id for point in self.scroll(collection, (), filter)]

    def list_sorted_ids(self, field: str, filter: Filter, limit: int) -> list[int]:
        """Return the ids of the photos that pass `filter` and have the lowest values of `field`."""
        records, _ = self._photos.call(
            QdrantClient.scroll,
            build_filter(filter),
            limit=limit,
            order_by=field,
            with_payload=False,
        )
        return [record.id for record in records]

    def retrieve(self, collection: str, ids: Sequence[int], *, vectors: bool) -> list[Point]:
        """Return the points with these ids, in any order. Unknown ids are skipped."""
        return self._get_collection(collection).retrieve(ids, vectors=vectors)

    def scroll(
        self, collection: str, fields: Sequence[str], filter: Filter = NO_FILTER
    ) -> Iterator[Point]:
        """Yield every point in order of id, with only these payload fields."""
        offset = None
        while True:
            records, offset = self._get_collection(collection).call(
                QdrantClient.scroll,
                build_filter(filter),
                limit=SCROLL_PAGE_SIZE,
                offset=offset,
                with_payload=list(fields) or False,
            )
            yield from map(convert_record, records)
            if offset is None:
                return

    def search_scores_batch(self, queries: Sequence[Query]) -> list[dict[int, float]]:
        """Return the score of each query's hits by id, nearest first."""
        return [{hit.id: hit.score for hit in hits} for hits in self.search_batch(queries, ())]

    def search_batch(self, queries: Sequence[Query], fields: Sequence[str]) -> list[list[Hit]]:
        """Return the hits of each query, with one request for `search_batch_size` queries."""
        requests = (build_query_request(query, fields) for query in queries)
        return [
            [Hit(hit.id, hit.score, hit.payload or {}) for hit in response.points]
            for batch in batched(requests, self.search_batch_size)
            for response in self._photos.call(QdrantClient.query_batch_points, batch)
        ]

    # Collections

    @property
    def _photos(self) -> ServerCollection:
        return self._get_collection(PHOTOS_COLLECTION)

    @property
    def _documents(self) -> ServerDocuments:
        return ServerDocuments(self._get_collection(DOCUMENTS_COLLECTION), self.location)

    def _get_collection(self, collection: str) -> ServerCollection:
        return ServerCollection(self.connection, f"{self.name}.{self.generation}.{collection}")

    def _parse_generation(self, full_name: str) -> int | None:
        """Return the generation of a collection, or None if it is not one of this index's."""
        suffixes = "|".join((*COLLECTIONS, DOCUMENTS_COLLECTION))
        match = re.fullmatch(rf"{self.name}\.(\d+)\.(?:{suffixes})", full_name)
        return int(match[1]) if match else None

    def _get_alias_target(self) -> str | None:
        aliases = self.connection.send_request(lambda client: client.get_aliases()).aliases
        return {alias.alias_name: alias.collection_name for alias in aliases}.get(self.name)

    def _list_collections(self) -> list[str]:
        """Return the full name of every collection on the server."""
        response = self.connection.send_request(lambda client: client.get_collections())
        return [collection.name for collection in response.collections]

    def _delete_generations(self, should_delete: Callable[[int], bool]) -> None:
        for full_name in self._list_collections():
            generation = self._parse_generation(full_name)
            if generation is not None and should_delete(generation):
                ServerCollection(self.connection, full_name).call(QdrantClient.delete_collection)
                cache_directory = replace(self, generation=generation).cache_directory
                shutil.rmtree(cache_directory, ignore_errors=True)
