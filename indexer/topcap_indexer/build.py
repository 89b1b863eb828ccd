"""Build or update an index from a dataset."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from topcap_engine.common.errors import InvalidArgumentError, InvalidFileError, require_extra
from topcap_engine.common.files import Paths
from topcap_engine.common.listing import Globs, format_skipped_files
from topcap_engine.common.plurals import format_count
from topcap_engine.common.progress import logger
from topcap_engine.encoders.registry import get_encoder_spec
from topcap_engine.index.index import Index, Location
from topcap_engine.index.manifest import CORRECTIONS_DATASET_ID, Manifest, Preset
from topcap_engine.index.writer import open_writer
from topcap_formats.readers.dataset import Dataset, Entry
from topcap_formats.readers.extra_captions import read_extra_captions
from topcap_formats.readers.reader import read_dataset
from topcap_indexer.diff import load_photo_states, match_source, sample_entries, select_partition
from topcap_indexer.options import DatasetOptions, IndexOptions
from topcap_indexer.report import IndexReport

with require_extra("Indexing"):
    from topcap_indexer.fitting.starter_fallback import require_starter_encoder
    from topcap_indexer.sync import IndexUpdater
    from topcap_indexer.verbs.model import load_word2vec


@dataclass(frozen=True)
class _DatasetJob:
    """A dataset that has been read, and the entries of it to index."""

    dataset: Dataset
    options: DatasetOptions
    entries: list[Entry]


def build_index(
    dataset: str | os.PathLike[str] | None = None,
    index: Location = None,
    *,
    encoder: str | None = None,
    preset: str | None = None,
    split: str | None = None,
    photos: str | os.PathLike[str] | None = None,
    photo_column: str | None = None,
    caption_column: str | None = None,
    exclude: Globs = (),
    extra_captions: Paths = (),
    limit: int | None = None,
    part: str | None = None,
    add: bool = False,
    replace: bool = False,
    refit: bool = False,
    prune: bool = False,
    force: bool = False,
    captioned_only: bool = False,
    strict: bool = False,
    shards: int | None = None,
    replicas: int | None = None,
    device: str = "auto",
) -> IndexReport:
    """Index a dataset, or bring its index up to date. An interrupted run resumes.

    Args:
        dataset: A directory of photos, or a caption file. With None, every dataset of the index is
            read again, with the options that it was last indexed with.
        index: The index's directory or URL, or None for the default index.
        encoder: "siglip", "siglip-full", "fc7" or "mobilenet". A new index defaults to "siglip".
        preset: "default", or "paper" for the published top-object k-NN.
        split: "train" (the default), "val", "test" or "all".
        photos: The directory of the photos, if they are not with their captions.
        photo_column: The header or one-based number of a table's column of photos.
        caption_column: The same for its captions.
        exclude: Globs of the files and directories to skip.
        extra_captions: Files or directories of captions without photos, for the verb table.
        limit: Index only this many photos, as a seeded sample.
        part: Index one partition, such as "2/3", so that several machines can share the work.
        add: Add the dataset to an index of another dataset.
        replace: Build a new index. The old one stays readable until it is finished.
        refit: Fit the models and tag the photos again.
        prune: Remove the photos and captions that the dataset no longer has.
        force: Let `prune` remove over half of a dataset, or what looks like an unmounted drive.
        captioned_only: Skip the photos that have no caption.
        strict: Raise an error instead of skipping a photo.
        shards: The number of shards of an index on a server. `replace` keeps it by default.
        replicas: The same for its replicas, of which each needs a node.
        device: "cpu", "cuda", or "auto", which uses a GPU for a large job.

    Returns:
        The counts of added, updated, removed and skipped photos.

    Raises:
        InvalidArgumentError: The arguments conflict with each other or with the index.
        InvalidFileError: The dataset cannot be read.
        MissingDependencyError: The `all` extra, or gensim for `preset="paper"`, is missing.
        StoreError: The index is corrupted, unwritable or locked (`BusyError`).
    """
    start_time = time.perf_counter()
    options = IndexOptions(
        encoder=encoder,
        preset=preset,
        part=part,
        add=add,
        replace=replace,
        refit=refit,
        prune=prune,
        force=force,
        strict=strict,
        shards=shards,
        replicas=replicas,
        device=device,
    )
    dataset_options = DatasetOptions(
        photo_column=photo_column,
        caption_column=caption_column,
        exclude=(exclude,) if isinstance(exclude, str) else tuple(exclude),
        captioned_only=captioned_only,
        limit=limit,
    )
    report = IndexReport()
    if dataset is not None:
        jobs = [_read_job(dataset, split, photos, dataset_options, part)]
    elif split or photos or part or add or replace or dataset_options != DatasetOptions():
        raise InvalidArgumentError(
            "`add=True`, `replace=True` and the options that select photos or captions need a "
            "dataset. Without one, each indexed dataset is read as it was last time."
        )
    else:
        jobs = _read_indexed_datasets(index, report, strict=strict)
    for job in jobs:
        report.record_skipped(job.dataset.skipped, strict=strict)
    report.skipped_files = dict(sum((Counter(j.dataset.skipped_files) for j in jobs), Counter()))
    if report.skipped_files:
        logger.warning("%s", format_skipped_files(report.skipped_files))
    _run_jobs(jobs, index, read_extra_captions(extra_captions), options, report)
    report.seconds = round(time.perf_counter() - start_time, 2)
    return report


def _read_job(
    path: str | os.PathLike[str],
    split: str | None,
    photos: str | os.PathLike[str] | None,
    options: DatasetOptions,
    part: str | None = None,
) -> _DatasetJob:
    dataset = read_dataset(
        path,
        split,
        photos=photos,
        photo_column=options.photo_column,
        caption_column=options.caption_column,
        exclude=options.exclude,
        uncaptioned=not options.captioned_only,
    )
    suffix = f" in its {dataset.split} split" if dataset.split else ""
    total = format_count(len(dataset.entries), "photo")
    logger.info("Read %s (%s): %s%s.", dataset.path, dataset.layout, total, suffix)
    entries = sample_entries(select_partition(dataset.entries, part), options.limit)
    return _DatasetJob(dataset, options, entries)


def _read_indexed_datasets(
    location: Location, report: IndexReport, *, strict: bool
) -> list[_DatasetJob]:
    """Read the datasets of an index. One that cannot be read is skipped, if another can."""
    with Index.open(location) as index:
        sources = [s for s in index.manifest.datasets if s.id != CORRECTIONS_DATASET_ID]
    jobs, errors = [], []
    for source in sources:
        options = DatasetOptions.from_json(source.options)
        try:
            jobs.append(_read_job(source.origin, source.split, source.root, options))
        except (InvalidFileError, InvalidArgumentError) as error:
            errors.append(f"the dataset {source}: {error}")
    if not jobs:
        raise InvalidFileError(f"Cannot read {'; '.join(errors) or 'any dataset of the index'}")
    report.record_skipped(errors, strict=strict)
    return jobs


def _run_jobs(
    jobs: Sequence[_DatasetJob],
    location: Location,
    extra_captions: list[str],
    options: IndexOptions,
    report: IndexReport,
) -> None:
    """Index the jobs. There are several only if the index exists."""
    with open_writer(
        location,
        create_manifest=partial(_create_manifest, options, jobs[0].entries),
        replace_existing=options.replace,
        can_resume=partial(_can_resume, jobs[0].dataset, options.build_manifest()),
        shards=options.shards,
        replicas=options.replicas,
    ) as writer:
        index = writer.index
        report.index = index.location
        if not writer.is_new:
            options.check_compatibility(index)
            _require_dependencies(index.manifest)
        for job in jobs:
            updater = IndexUpdater(writer, job.dataset, options, report)
            updater.sync_photos(job.entries, job.options)
        if extra_captions and extra_captions != index.artifacts.load_extra_captions():
            writer.save_extra_captions(extra_captions)
        updater.update_models()
        writer.optimize()


def _create_manifest(options: IndexOptions, entries: Sequence[Entry]) -> Manifest:
    """Return a new index's settings, after the checks that would otherwise fail after encoding."""
    manifest = options.build_manifest()
    if not any(entry.captions for entry in entries):
        require_starter_encoder(get_encoder_spec(manifest.encoder).name)
    _require_dependencies(manifest)
    return manifest


def _require_dependencies(manifest: Manifest) -> None:
    if manifest.preset == Preset.PAPER:
        load_word2vec()


def _can_resume(dataset: Dataset, manifest: Manifest, index: Index) -> bool:
    """Return whether an unfinished index has the same dataset, encoder and preset."""
    if (index.manifest.encoder, index.manifest.preset) != (manifest.encoder, manifest.preset):
        return False
    if index.manifest.datasets and not match_source(dataset, index, load_photo_states(index)):
        return False
    logger.info(
        "Continuing an unfinished index of %s.", format_count(index.photos.count(), "photo")
    )
    return True
