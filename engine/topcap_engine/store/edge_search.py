"""Plan and run a nearest-neighbor search of a Qdrant Edge shard.

Qdrant checks a filter at every step of a graph search. That makes each step slower, and misses
neighbors if the photos that pass are not connected. Here the graph is searched without the filter,
and only its results are filtered. If the filter passes too few photos for that to be faster, they
are scanned.
"""

from dataclasses import replace
from math import ceil
from typing import cast

import qdrant_edge as edge

from topcap_engine.store.edge_schema import (
    build_filter,
    build_post_filter_request,
    build_query_request,
)
from topcap_engine.store.hnsw_config import FULL_SCAN_THRESHOLD
from topcap_engine.store.points import Query

MIN_EF = 230  # for the top 90 of a million photos: recall 0.94, in an unfiltered search's time
# A graph search costs as much for each unit of ef as a scan does for this many photos.
SCANNED_PHOTOS_PER_EF = 20
CANDIDATES_PER_HIT = 1.4  # a margin for the pass rate, and for quantization error
MAX_CANDIDATE_GROWTH = 4  # from one attempt to the next


def search_shard(shard: edge.EdgeShard, query: Query) -> dict[int, float]:
    """Return the scores of the nearest photos by id, nearest first."""
    return cast(dict[int, float], {hit.id: hit.score for hit in _plan_and_search(shard, query)})


def _plan_and_search(shard: edge.EdgeShard, query: Query) -> list[edge.ScoredPoint]:
    """Search by the plan that the filter's cardinality selects."""
    if query.exact or query.allowed_ids is not None or not (filter := query.build_filter()):
        return shard.query(build_query_request(query))
    match_count = shard.count(edge.CountRequest(exact=False, filter=build_filter(filter)))
    if (hits := _search_graph(shard, query, match_count)) is not None:
        return hits
    # Qdrant scans the quantized vectors only below its threshold, and the count is an estimate.
    is_exact = match_count >= FULL_SCAN_THRESHOLD or bool(query.filter)
    return shard.query(build_query_request(replace(query, exact=is_exact)))


def _search_graph(
    shard: edge.EdgeShard, query: Query, match_count: int
) -> list[edge.ScoredPoint] | None:
    """Filter more and more of the nearest photos, or return None once a scan would be faster."""
    max_ef = match_count / SCANNED_PHOTOS_PER_EF
    if max_ef < MIN_EF:
        return None
    # `any_tags` are the query photo's own objects, which most of its neighbors have too.
    pass_rate = 1 if query.any_tags else match_count / shard.count(edge.CountRequest(exact=False))
    target_count = CANDIDATES_PER_HIT * query.limit
    candidate_count = ceil(target_count / pass_rate)
    while candidate_count <= max_ef:
        ef = max(MIN_EF, candidate_count)
        hits = shard.query(build_post_filter_request(query, candidate_count, ef))
        if len(hits) == query.limit:
            return [hit for hit in hits if query.min_score is None or hit.score >= query.min_score]
        growth = min(MAX_CANDIDATE_GROWTH, target_count / max(1, len(hits)))
        candidate_count = ceil(growth * candidate_count)
    return None
