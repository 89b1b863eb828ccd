"""The `Store` contract, for the embedded store, qdrant-client in process, and a real server."""

import numpy as np
import pytest

from topcap_engine.common.errors import IndexCorruptedError, StoreError
from topcap_engine.store.factory import open_store
from topcap_engine.store.points import (
    CAPTIONS_VECTOR,
    DIRECTORIES_FIELD,
    PHOTO_VECTOR,
    PHOTOS_COLLECTION,
    SORT_KEY_FIELD,
    VERBS_COLLECTION,
    WORDS_FIELD,
    Filter,
    HasId,
    HasValue,
    HasWord,
    InRange,
    Point,
    Query,
    hash_to_id,
)
from topcap_engine.store.server_documents import CHUNK_BYTES, DOCUMENTS_COLLECTION

DIMENSIONS = {PHOTO_VECTOR: 2, CAPTIONS_VECTOR: 3}
MAX_ID = 2**63 - 1


def create_point(id, tags=(), mentions=()):
    """Return a point whose photo vector is at an angle of `id` / 100 radians."""
    payload = {"tags": [*tags, *mentions], "mentions": list(mentions), "text": f"né {id}"}
    payload |= {
        WORDS_FIELD: f"né {id}",
        SORT_KEY_FIELD: -id / 10,
        DIRECTORIES_FIELD: ["a", str(id)],
    }
    vectors = {
        PHOTO_VECTOR: np.array([np.cos(id / 100), np.sin(id / 100)]),
        CAPTIONS_VECTOR: np.array([id, 0.0, 0.0]),
    }
    return Point(id, payload, vectors)


def search_hits(store, query, fields):
    return store.search_batch([query], fields)[0]


def search_ids(store, vector=(1.0, 0.0), **options):
    return [hit.id for hit in search_hits(store, Query(np.array(vector), 10, **options), ())]


class StoreContract:
    @pytest.fixture
    def store(self, location):
        store = open_store(location).get_next_generation()
        store.create(DIMENSIONS)
        points = [
            create_point(0),
            create_point(20, tags=["dog"]),
            create_point(40, mentions=["dog"]),
            create_point(60, tags=["cat"]),
        ]
        store.upsert(PHOTOS_COLLECTION, points)
        store.optimize()
        store.publish()
        yield store
        store.close()

    def test_search_returns_nearest_first_with_requested_fields(self, store):
        hits = search_hits(store, Query(np.array([2.0, 0.0]), 2, exact=True), ["text"])
        points = [create_point(0), create_point(20, tags=["dog"])]
        expected = [(point.id, self.select_hit_fields(point.payload, ["text"])) for point in points]
        assert [(hit.id, hit.payload) for hit in hits] == expected
        assert [hit.score for hit in hits] == pytest.approx([1, np.cos(0.2)], abs=2e-3)

    def test_search_without_fields_returns_no_payload(self, store):
        assert [hit.payload for hit in search_hits(store, Query(np.array([1.0, 0.0]), 2), ())] == [
            {},
            {},
        ]

    def test_search_batch_returns_the_hits_of_each_query_in_order(self, store):
        allowed_id_lists = [[60], [], [0, 20]] * store.search_batch_size
        queries = [Query(np.array([1.0, 0.0]), 9, allowed_ids=ids) for ids in allowed_id_lists]
        hit_lists = store.search_batch(queries, ())
        assert [[hit.id for hit in hits] for hits in hit_lists] == allowed_id_lists
        assert store.search_batch([], ()) == []

    def test_payload_values_round_trip_exactly(self, store):
        payload = {
            "integers": [MAX_ID, -1, 0],
            "floats": [0.1 + 0.2, -1.7e9 - 1e-6, 1e-7],
            "nested": [{"text": 'a "猫"\n\\ 🐈', "correction": True, "previous": {}}],
            "labels": None,
            "tags": [],
        }
        store.upsert(PHOTOS_COLLECTION, [Point(1, payload, create_point(1).vectors)])
        (hit,) = search_hits(store, Query(np.array([1.0, 0.0]), 1, allowed_ids=[1]), list(payload))
        (point,) = store.retrieve(PHOTOS_COLLECTION, [1], vectors=False)
        assert hit.payload == point.payload == payload

    def test_search_applies_filters(self, store):
        assert search_ids(store) == [0, 20, 40, 60]
        assert search_ids(store, any_tags=("dog", "cat")) == [20, 40, 60]
        assert search_ids(store, any_tags=("dog",), tag_field="mentions") == [40]
        assert search_ids(store, any_tags=("bird",)) == []
        assert search_ids(store, allowed_ids=[60, 0]) == [0, 60]
        assert search_ids(store, allowed_ids=[]) == []
        assert search_ids(store, filter=Filter((HasValue("mentions", ["dog"]),))) == [40]
        assert search_ids(store, min_score=np.cos(0.3)) == [0, 20]
        assert search_ids(store, excluded_tag="dog") == [0, 60]

    @pytest.mark.parametrize(
        ("filter", "expected_ids"),
        [
            (Filter(), [0, 20, 40, 60]),
            (Filter((HasWord(WORDS_FIELD, ["né"]), HasWord(WORDS_FIELD, ["2", "40"]))), [40]),
            (Filter((InRange(SORT_KEY_FIELD, -4, -2),)), [20, 40]),
            (Filter(must_not=(Filter((HasValue("tags", ["dog"]), HasId([0, 20]))),)), [0, 40, 60]),
            (Filter((HasId([]),)), []),
            (Filter(must_not=(HasId([]),)), [0, 20, 40, 60]),
        ],
    )
    def test_listing_and_counting_apply_filter(self, store, filter, expected_ids):
        assert store.list_ids(PHOTOS_COLLECTION, filter) == expected_ids
        assert store.count(PHOTOS_COLLECTION, filter) == len(expected_ids)
        assert store.list_sorted_ids(SORT_KEY_FIELD, filter, 3) == expected_ids[::-1][:3]

    def test_count_values_omits_deleted_points(self, store):
        store.create_payload_indexes()
        store.delete(PHOTOS_COLLECTION, [20, 60])
        assert store.count_values(DIRECTORIES_FIELD) == {"a": 2, "0": 1, "40": 1}
        assert store.list_ids(PHOTOS_COLLECTION) == [0, 40]

    def test_captions_vector_is_compared_by_dot_product(self, store):
        options = {"vector_name": CAPTIONS_VECTOR, "exact": True, "allowed_ids": [20, 60]}
        assert search_ids(store, (1.0, 0.0, 0.0), **options) == [60, 20]

    def test_new_reader_sees_upsert_and_delete(self, store, location):
        store.upsert(PHOTOS_COLLECTION, [create_point(20, tags=["cat"])])
        store.delete(PHOTOS_COLLECTION, [60])
        reader = open_store(location)
        assert reader.count(PHOTOS_COLLECTION) == 3
        assert search_ids(reader, any_tags=("cat",)) == [20]

    def test_retrieve_returns_payload_and_vectors_of_existing_ids(self, store):
        expected = create_point(20, tags=["dog"])
        (actual,) = store.retrieve(PHOTOS_COLLECTION, [20, 99], vectors=True)
        assert actual.payload == expected.payload
        for name, vector in expected.vectors.items():
            # The embedded store keeps the captions vector in 8 bits.
            tolerance = 1e-3 if name == PHOTO_VECTOR else 0.01 * np.linalg.norm(vector)
            assert actual.vectors[name] == pytest.approx(vector, abs=tolerance)

    def test_scroll_pages_through_key_value_collection_in_id_order(self, store):
        ids = [*range(4500), MAX_ID]
        store.upsert(VERBS_COLLECTION, [Point(id, {"n": id, "other": 1}) for id in reversed(ids)])
        payloads = [point.payload for point in store.scroll(VERBS_COLLECTION, ["n"])]
        assert payloads == [{"n": id} for id in ids]
        assert store.retrieve(VERBS_COLLECTION, [MAX_ID], vectors=True)[0].vectors == {}

    def test_documents_round_trip(self, store):
        large_content = np.random.default_rng(0).bytes(2 * CHUNK_BYTES + 1)
        assert store.read("a") is None
        for content in (large_content, b"small", b""):
            store.write("a", content)
            assert store.read("a") == content

    def test_next_generation_is_invisible_until_published(self, store, location):
        next_generation = store.get_next_generation()
        assert next_generation.read("a") is None
        next_generation.create(DIMENSIONS)
        assert open_store(location).count(PHOTOS_COLLECTION) == 4
        next_generation.publish()
        assert open_store(location).count(PHOTOS_COLLECTION) == 0
        with pytest.raises(StoreError):
            store.count(PHOTOS_COLLECTION)

    def test_get_current_generation_returns_latest_published(self, store):
        store.write("a", b"old")
        next_generation = store.get_next_generation()
        next_generation.create(DIMENSIONS)
        next_generation.write("a", b"new")
        for current in (store.get_current_generation(), next_generation.get_current_generation()):
            assert current.read("a") == b"old"
            assert current.cache_directory == store.cache_directory

        next_generation.publish()
        current = store.get_current_generation()
        assert (current.read("a"), current.count(PHOTOS_COLLECTION)) == (b"new", 0)
        assert current.location == store.location
        # An `Index` detects a new generation by its cache directory.
        assert current.cache_directory == next_generation.cache_directory != store.cache_directory

    def test_discarding_next_generation_preserves_current(self, store):
        next_generation = store.get_next_generation()
        next_generation.create(DIMENSIONS)
        next_generation.write("a", b"a")
        next_generation.discard()
        assert next_generation.read("a") is None
        assert store.count(PHOTOS_COLLECTION) == 4


class TestEmbeddedStore(StoreContract):
    @pytest.fixture
    def location(self, tmp_path):
        return tmp_path

    def select_hit_fields(self, payload, fields):
        return payload  # reading all of it is faster than selecting fields


class TestServerStore(StoreContract):
    @pytest.fixture
    def location(self, url):
        return url

    def select_hit_fields(self, payload, fields):
        return {field: payload[field] for field in fields}

    def test_repeated_create_preserves_points(self, store):
        store.create(DIMENSIONS)
        assert store.count(PHOTOS_COLLECTION) == 4

    def test_document_with_missing_chunk_is_corrupted(self, store):
        store.write("a", b"content")
        ids = {point.id for point in store.scroll(DOCUMENTS_COLLECTION, ())}
        store.delete(DOCUMENTS_COLLECTION, list(ids - {hash_to_id("a")}))
        with pytest.raises(IndexCorruptedError, match="its a is incomplete"):
            store.read("a")
