"""Group the indexed photos that are copies of each other.

They are compared by their color grids. An encoder's vectors put the shots of a burst, or one
product in two colors, nearer than a photo and its copy at half the size.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from topcap_engine.common.arrays import Floats, Ints, Pixels, iter_slices
from topcap_engine.common.plurals import format_count
from topcap_engine.common.progress import logger
from topcap_engine.index.color_grid import (
    COLOR_GRID_SIZE,
    MAX_RMS,
    compute_max_rms,
    match_color_grids,
)
from topcap_engine.index.index import Index, Location
from topcap_engine.index.photo_repository import UNREAD
from topcap_engine.index.writer import open_queued_writer
from topcap_indexer.migration import migrate_photos

COARSE_GRID_SIZE = 8
BLOCK_SIZE = 256  # photos whose candidates are found with one matrix product


@dataclass(frozen=True)
class DuplicateGroup:
    """Copies of one photo, largest file first.

    Attributes:
        paths: Their files.
        ids: Their ids in the index.
    """

    paths: tuple[Path, ...]
    ids: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        """Return the object that `topcap duplicates --json` prints."""
        return {"paths": list(map(str, self.paths)), "ids": list(self.ids)}


def find_duplicates(index: Location = None) -> list[DuplicateGroup]:
    """Group the identical, resized and re-saved copies of each photo. No file is changed.

    Args:
        index: The index's directory or URL, or None for the default index.

    Returns:
        The groups of two or more photos, in order of their first paths.

    Raises:
        StoreError: The index is missing (`NoIndexError`), corrupted or unreachable.
    """
    with Index.open(index) as open_index:
        if not open_index.manifest.is_searchable or open_index.photos.count(UNREAD):
            with open_queued_writer(index) as writer:
                migrate_photos(writer)
        photos = open_index.photos.iter_color_grids()
        grids_by_id = {p.id: details.color_grid for p in photos if (details := p.details)}
        if unread_count := open_index.photos.count() - len(grids_by_id):
            logger.warning(
                "Skipped %s with a missing or changed file.", format_count(unread_count, "photo")
            )
        ids = np.array(list(grids_by_id), np.int64)
        grids = np.frombuffer(b"".join(grids_by_id.values()), np.uint8)
        rows_by_group = group_color_grids(grids.reshape(-1, 3 * COLOR_GRID_SIZE**2))
        groups = [_build_group(open_index, ids[rows].tolist()) for rows in rows_by_group]
    return sorted((group for group in groups if len(group.paths) > 1), key=lambda g: g.paths)


def group_color_grids(grids: Pixels) -> Iterator[Ints]:
    """Yield the rows of each group of two or more matching grids: (photos, cells × 3).

    A row joins the first group with a member that it matches.
    """
    coarse = _downsample(grids)
    order = np.argsort(coarse.mean(axis=1), kind="stable")
    grids, is_free = grids[order], np.ones(len(grids), bool)
    for position, candidates in _iter_candidates(grids, coarse[order], is_free):
        members = [position]
        for member in members:  # it grows
            candidates = candidates[is_free[candidates]]
            matches = candidates[match_color_grids(grids[member], grids[candidates])]
            is_free[matches] = False
            members += matches.tolist()
        if len(members) > 1:
            yield order[members]


def _downsample(grids: Pixels) -> Floats:
    """Average blocks of cells, which cannot increase the root mean square of a difference."""
    size, factor = COARSE_GRID_SIZE, COLOR_GRID_SIZE // COARSE_GRID_SIZE
    blocks = grids.reshape(-1, size, factor, size, factor, 3)
    return blocks.mean(axis=(2, 4), dtype=np.float32).reshape(-1, 3 * size**2)


def _iter_candidates(
    grids: Pixels, coarse: Floats, is_free: NDArray[np.bool_]
) -> Iterator[tuple[int, Ints]]:
    """Yield each free row with the later ones whose coarse grids match, if there are any.

    The rows are sorted by their means, which cannot differ by more than the root mean square.
    """
    means, half_norms = coarse.mean(axis=1), (coarse**2).sum(axis=1) / 2
    for block in iter_slices(len(coarse), BLOCK_SIZE):
        start = block.start
        window = slice(start, np.searchsorted(means, means[block][-1] + MAX_RMS, "right"))
        products = coarse[block] @ coarse[window].T - half_norms[window]
        max_half_distances = coarse.shape[1] * compute_max_rms(grids[block]) ** 2 / 2
        is_near = products >= (half_norms[block] - max_half_distances)[:, None]
        for row, row_is_near in enumerate(is_near):
            if is_free[start + row] and row_is_near[row + 1 :].any():
                yield start + row, start + row + 1 + np.flatnonzero(row_is_near[row + 1 :])


def _build_group(index: Index, ids: list[int]) -> DuplicateGroup:
    """Omit a deleted file and a second path to one file, which would make the last look spare."""
    photos = sorted(index.photos.iter_payloads(ids), key=lambda p: (-p.file.size, p.file.path))
    members: dict[str, tuple[Path, str]] = {}
    for photo in photos:
        path = index.resolve_path(photo.file)
        if path.is_file():
            members.setdefault(os.path.realpath(path), (path, str(photo.id)))
    return DuplicateGroup(
        tuple(path for path, _ in members.values()), tuple(id for _, id in members.values())
    )
