"""Evaluation sets: photos with references, and an index that contains none of those photos."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from topcap_engine.captioning.backends.base import CaptionBackend
from topcap_engine.captioning.backends.factory import load_starter_backend, uses_starter
from topcap_engine.captioning.backends.index import IndexBackend
from topcap_engine.captioning.results import Result
from topcap_engine.common.arrays import Floats
from topcap_engine.common.errors import TopcapError
from topcap_engine.common.plurals import format_count
from topcap_engine.common.progress import logger, track_batches
from topcap_engine.index.index import Index
from topcap_engine.index.manifest import CORRECTIONS_DATASET_ID
from topcap_engine.retrieval.identity import IDENTICAL_THRESHOLD
from topcap_evaluation.holdout import (
    MAX_HOLDOUT_PHOTOS,
    build_filtered_index,
    find_near_duplicates,
    select_holdout_entries,
    select_holdout_ids,
)
from topcap_evaluation.metrics import MIN_SCORED_PHOTOS, Scores, score_captions
from topcap_formats.readers.dataset import Dataset, Entry
from topcap_formats.readers.reader import read_dataset
from topcap_indexer.diff import load_photo_states, sample_entries
from topcap_indexer.record_builder import RecordBuilder

HOLDOUT_SPLIT = "held-out"  # the name of a set whose photos were taken from the index
VALIDATION_RATIO = 0.1
SAMPLE_BATCH_SIZE = 64


@dataclass(frozen=True)
class EvaluationSample:
    """A photo to caption.

    Attributes:
        vector: Its vector, or its grid for a backend that reads one.
        references: The captions that people wrote for it.
        path: Its file.
    """

    vector: Floats
    references: tuple[str, ...]
    path: Path


@dataclass(frozen=True)
class EvaluationSet:
    """Photos to caption, and the index to caption them from.

    Attributes:
        index: An index that contains none of the photos.
        samples: The photos.
        name: The split's name, for the scores' signature.
        validation_ids: The photos' ids, if they were selected from an index.
    """

    index: Index
    samples: list[EvaluationSample]
    name: str
    validation_ids: tuple[int, ...] = ()

    @cached_property
    def retrieval_cider(self) -> float:
        """The CIDEr of retrieval alone, which is a decoder's baseline."""
        return self.score_backend(IndexBackend(self.index)).cider

    @cached_property
    def starter_cider(self) -> float | None:
        """The starter's CIDEr, if the index uses it without a decoder."""
        if not uses_starter(self.index):
            return None
        return self.score_backend(load_starter_backend()).cider

    def compute_captions(self, backend: CaptionBackend) -> list[Result]:
        """Caption every sample."""
        vectors = [sample.vector for sample in self.samples]
        batches = track_batches(vectors, SAMPLE_BATCH_SIZE, "Captioning")
        return [result for batch in batches for result in backend.compute_captions(np.stack(batch))]

    def score_backend(self, backend: CaptionBackend, results: Sequence[Result] = ()) -> Scores:
        """Score a backend's captions, which are computed unless `results` is given."""
        return score_captions(
            [result.text for result in results or self.compute_captions(backend)],
            [sample.references for sample in self.samples],
            settings=f"{backend.signature}|split:{self.name}",
        )


@contextmanager
def build_evaluation_set(
    index: Index,
    dataset: Dataset,
    limit: int | None = None,
    device: str = "auto",
    *,
    exclude_duplicates: bool = True,
) -> Iterator[EvaluationSet]:
    """Select and encode a dataset's photos, and exclude their duplicates from the index.

    If the index was built from this dataset, a sample of the indexed photos is held out.

    Args:
        index: The index to evaluate. It is not modified.
        dataset: The photos and their references.
        limit: The maximum number of photos.
        device: "cpu", "cuda" or "auto".
        exclude_duplicates: If False, the set uses `index` itself, duplicates included.
    """
    log_skipped_photos(dataset.skipped)
    states = load_photo_states(index)
    holdout_entries = select_holdout_entries(dataset, states, limit)
    is_holdout = holdout_entries is not None
    entries = sample_entries(dataset.entries, limit) if holdout_entries is None else holdout_entries
    builder = RecordBuilder(index, states, entries, dataset_id="", root=dataset.root, device=device)
    samples = _encode_samples(builder, entries, dataset.root)

    excluded_ids: set[int] = set()
    if exclude_duplicates:
        min_similarity = index.encoder.duplicate_threshold if is_holdout else IDENTICAL_THRESHOLD
        vectors = [sample.vector for sample in samples]
        excluded_ids = find_near_duplicates(index, vectors, min_similarity)
    if excluded_ids and is_holdout:
        duplicate_count = max(0, len(excluded_ids) - len(samples))
        logger.info(
            "Holding out %s, with %s.",
            format_count(len(samples), "indexed photo"),
            format_count(duplicate_count, "near-duplicate"),
        )
    elif excluded_ids:
        copies = format_count(len(excluded_ids), "indexed copy", "indexed copies")
        logger.info("Excluding %s of the photos being scored.", copies)

    name = HOLDOUT_SPLIT if is_holdout else dataset.split or "all"
    with (
        build_filtered_index(index, index.manifest, excluded_ids)
        if excluded_ids
        else nullcontext(index)
    ) as filtered_index:
        yield EvaluationSet(filtered_index, samples, name)


@contextmanager
def build_holdout_set(index: Index, ids: Sequence[int]) -> Iterator[EvaluationSet]:
    """Build a set of the indexed photos with these ids, and exclude them and their duplicates."""
    records = sorted(index.photos.iter_records(ids), key=lambda record: record.id)
    samples = [
        EvaluationSample(
            record.vector, tuple(record.human_captions), index.resolve_path(record.file)
        )
        for record in records
    ]
    vectors = [sample.vector for sample in samples]
    excluded_ids = find_near_duplicates(index, vectors, index.encoder.duplicate_threshold)
    with build_filtered_index(index, index.manifest, excluded_ids) as filtered_index:
        yield EvaluationSet(filtered_index, samples, HOLDOUT_SPLIT, validation_ids=tuple(ids))


def build_validation_set(index: Index, device: str) -> AbstractContextManager[EvaluationSet]:
    """Build a set of the indexed dataset's validation split, or else of held-out photos.

    Raises:
        InvalidArgumentError: Photos must be held out, and too few have captions.
    """
    dataset = _read_validation_split(index)
    if dataset and len(dataset.entries) >= MIN_SCORED_PHOTOS:
        return build_evaluation_set(index, dataset, MAX_HOLDOUT_PHOTOS, device=device)
    records = index.photos.iter_captioned_records(round(MAX_HOLDOUT_PHOTOS / VALIDATION_RATIO))
    captioned_count = sum(1 for _ in records)
    holdout_ids = select_holdout_ids(index, round(VALIDATION_RATIO * captioned_count))
    return build_holdout_set(index, holdout_ids)


def filter_unindexed(index: Index, samples: Sequence[EvaluationSample]) -> list[EvaluationSample]:
    """Return the samples whose photo is not in the index under any path."""
    return [
        sample
        for sample in samples
        if not find_near_duplicates(index, [sample.vector], IDENTICAL_THRESHOLD)
    ]


def log_skipped_photos(messages: Iterable[str]) -> None:
    """Log a warning for each photo that cannot be scored."""
    for message in messages:
        logger.warning("Skipped %s", message)


def _encode_samples(
    builder: RecordBuilder, entries: Sequence[Entry], root: Path
) -> list[EvaluationSample]:
    references_by_path = {entry.path: entry.captions for entry in entries}
    samples = []
    for entry_batch in track_batches(entries, SAMPLE_BATCH_SIZE, "Encoding"):
        batch = builder.build_records(entry_batch, encode_captions=False)
        log_skipped_photos(batch.skipped)
        for record in batch.records:
            path = record.file.path
            samples.append(EvaluationSample(record.vector, references_by_path[path], root / path))
    return samples


def _read_validation_split(index: Index) -> Dataset | None:
    """Read the validation split, if the index holds only the training split of one dataset."""
    sources = [source for source in index.manifest.datasets if source.id != CORRECTIONS_DATASET_ID]
    if len(sources) != 1 or sources[0].split != "train":
        return None
    (source,) = sources
    try:
        return read_dataset(source.origin, "val", photos=source.root)
    except TopcapError:
        logger.info("%s has no readable validation split.", source.origin)
        return None
