"""Select the indexed photos and captions to remove, among those that a dataset no longer has."""

import os
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from topcap_engine.common.errors import InvalidArgumentError
from topcap_engine.common.plurals import format_count
from topcap_engine.common.progress import logger
from topcap_engine.index.records import PhotoFile, compute_photo_id
from topcap_formats.readers.dataset import Entry
from topcap_indexer.diff import IndexedPhotoState

MAX_PRUNED_RATIO = 0.5  # of a dataset's photos or captions; a larger loss is probably an accident


def classify_unlisted_photos(
    states: Collection[IndexedPhotoState], listed_paths: Collection[str]
) -> tuple[list[PhotoFile], list[PhotoFile]]:
    """Split the indexed photos that a dataset no longer lists into (renamed, missing).

    A photo that was renamed without its captions counts as missing, so that they are retained.
    """
    listed = [state for state in states if state.file.path in listed_paths]
    listed_digests = {digest for state in listed for digest in state.file.digests}
    captioned_digests = {
        digest for state in listed if state.has_dataset_captions for digest in state.file.digests
    }
    renamed: list[PhotoFile] = []
    missing: list[PhotoFile] = []
    for state in states:
        if state.file.path not in listed_paths:
            digests = captioned_digests if state.has_dataset_captions else listed_digests
            has_renamed_copy = not digests.isdisjoint(state.file.digests)
            (renamed if has_renamed_copy else missing).append(state.file)
    return renamed, missing


def filter_caption_removals(
    entries: list[Entry], states: Mapping[int, IndexedPhotoState], dataset_id: str, *, prune: bool
) -> list[Entry]:
    """Drop the entries that would remove all the indexed captions of a photo.

    This protects the index from a missing caption file. With `prune`, those entries are dropped
    only if they exceed `MAX_PRUNED_RATIO` of the dataset's captioned photos.
    """
    captioned_ids = {
        photo_id
        for photo_id, state in states.items()
        if state.has_dataset_captions and state.file.dataset_id == dataset_id
    }
    retained_entries = [
        entry
        for entry in entries
        if entry.captions or compute_photo_id(dataset_id, entry.path) not in captioned_ids
    ]
    removal_count = len(entries) - len(retained_entries)
    if prune and removal_count <= MAX_PRUNED_RATIO * len(captioned_ids):
        return entries
    if removal_count:
        logger.warning(
            "Kept the captions of %s none. %s removes them.",
            format_count(removal_count, "photo that now has", "photos that now have"),
            "`force=True`" if prune else "`prune=True`",
        )
    return retained_entries


def select_prunable_files(
    missing_files: Collection[PhotoFile], root: Path, photo_count: int
) -> list[PhotoFile]:
    """Return the missing files that were deleted, without those that may be on an unmounted drive.

    Raises:
        InvalidArgumentError: They exceed `MAX_PRUNED_RATIO` of the dataset's `photo_count`.
    """
    is_unmounted = cache(_is_possibly_unmounted)
    deleted_files = [file for file in missing_files if not is_unmounted((root / file.path).parent)]
    if len(deleted_files) > MAX_PRUNED_RATIO * photo_count:
        raise InvalidArgumentError(
            f"`prune=True` would remove {len(deleted_files)} of this dataset's "
            f"{format_count(photo_count, 'photo')}, so none were removed. Check that every drive "
            f"under {root} is mounted, or add `force=True`."
        )
    if retained_count := len(missing_files) - len(deleted_files):
        logger.warning(
            "Kept %s whose directory is empty or inaccessible, as on an unmounted drive. "
            "`force=True` removes such photos.",
            format_count(retained_count, "photo"),
        )
    return deleted_files


def _is_possibly_unmounted(directory: Path) -> bool:
    """Return whether the nearest existing ancestor is an empty directory or a dangling link."""
    ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    try:
        return not os.listdir(ancestor)
    except OSError:
        return True
