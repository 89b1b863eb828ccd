"""Every plan returns the exact neighbors. The planner's constants are scaled to a small shard."""

from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from topcap_engine.common.arrays import normalize_rows
from topcap_engine.store import edge_search
from topcap_engine.store.embedded import EmbeddedStore
from topcap_engine.store.points import (
    PHOTO_VECTOR,
    PHOTOS_COLLECTION,
    TAGS_FIELD,
    Filter,
    HasValue,
    Point,
    Query,
)

PHOTO_COUNT = 1000
DIMENSION = 256
VECTOR = np.eye(DIMENSION)[0]


def create_point(id, noise):
    """Return a point whose cosine to `VECTOR` falls as its id rises."""
    conditions = {"near": id < 500, "far": id >= 500, "fifth": id % 5 == 0, "rare": id % 100 == 0}
    cosine = 0.99 ** (id + 1)
    vector = np.append(cosine, np.sqrt(1 - cosine**2) * noise)
    tags = [tag for tag, is_met in conditions.items() if is_met]
    return Point(id, {TAGS_FIELD: tags}, {PHOTO_VECTOR: vector})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    noises = normalize_rows(np.random.default_rng(0).normal(size=(PHOTO_COUNT, DIMENSION - 1)))
    with closing(EmbeddedStore(tmp_path_factory.mktemp("store"), generation=1)) as store:
        store.create({PHOTO_VECTOR: DIMENSION})
        store.upsert(PHOTOS_COLLECTION, [create_point(*item) for item in enumerate(noises)])
        yield store


@pytest.mark.parametrize(
    ("options", "expected_ids", "expected_candidate_counts"),
    [
        ({"any_tags": ("near",)}, range(10), [16]),
        ({"any_tags": ("near",), "min_score": 0.965}, range(3), [16]),
        ({"any_tags": ("fifth",)}, range(0, 50, 5), [16, 64]),
        ({"any_tags": ("far",)}, range(500, 510), [16, 64]),
        ({"any_tags": ("rare",)}, range(0, 1000, 100), []),
        ({"any_tags": ("unknown",)}, [], []),
        ({"filter": Filter((HasValue(TAGS_FIELD, ["fifth"]),))}, range(0, 50, 5), [80]),
        ({"excluded_tag": "fifth"}, [1, 2, 3, 4, 6, 7, 8, 9, 11, 12], [20]),
    ],
    ids=["common", "min-score", "retry", "retry-then-scan", "rare", "none", "sparse", "excluded"],
)
def test_plan_follows_cardinality(
    store, monkeypatch, options, expected_ids, expected_candidate_counts
):
    build_request = Mock(wraps=edge_search.build_post_filter_request)
    monkeypatch.setattr(edge_search, "build_post_filter_request", build_request)
    monkeypatch.setattr(edge_search, "MIN_EF", 16)
    monkeypatch.setattr(edge_search, "CANDIDATES_PER_HIT", 1.6)
    monkeypatch.setattr(edge_search, "SCANNED_PHOTOS_PER_EF", 2)
    monkeypatch.setattr(edge_search, "FULL_SCAN_THRESHOLD", 32)
    query = Query(VECTOR, 10, **options)
    hits, exact_hits = store.search_batch([query, replace(query, exact=True)], ())
    assert [hit.id for hit in hits] == list(expected_ids)
    assert hits == exact_hits
    assert [call.args[1] for call in build_request.call_args_list] == expected_candidate_counts
