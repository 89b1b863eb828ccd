"""Synchronize an index with a dataset."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from topcap_engine.common.errors import InvalidArgumentError, InvalidFileError
from topcap_engine.common.plurals import format_count
from topcap_engine.common.progress import logger, track_batches
from topcap_engine.index.index import Index
from topcap_engine.index.manifest import DatasetSource
from topcap_engine.index.photo_repository import UNSCORED
from topcap_engine.index.records import Record, compute_photo_id
from topcap_engine.index.writer import IndexWriter
from topcap_engine.models.index_models import IndexModels
from topcap_formats.readers.dataset import Dataset, Entry
from topcap_indexer.correction_matcher import CorrectionMatcher
from topcap_indexer.diff import (
    IndexedPhotoState,
    compute_dataset_id,
    is_up_to_date,
    load_photo_states,
    match_source,
)
from topcap_indexer.fitting.fit import has_stale_style, refit_index
from topcap_indexer.fitting.starter_fallback import should_use_starter
from topcap_indexer.fitting.tagging import retag_index, tag_records
from topcap_indexer.machine_captions import write_machine_captions
from topcap_indexer.migration import migrate_photos
from topcap_indexer.options import DatasetOptions, IndexOptions
from topcap_indexer.pruning import (
    classify_unlisted_photos,
    filter_caption_removals,
    select_prunable_files,
)
from topcap_indexer.record_builder import RecordBuilder
from topcap_indexer.replacement import ReplacedIndex
from topcap_indexer.report import IndexReport
from topcap_indexer.uploads import build_missing_uploads, register_uploads

WRITE_BATCH_SIZE = 256  # photos; the most work that an interruption loses
REFIT_CHANGE_RATIO = 0.25  # changed photos, over the photos at the last fit


def is_fit_stale(index: Index, captioned_count: int) -> bool:
    """Return whether an index has changed enough for its models to be fitted again."""
    models, photo_count = index.models, index.photos.count()
    # The growth is checked too, since concurrent writers to a server overwrite the count.
    change_count = max(index.manifest.changes_since_fit, photo_count - models.photo_count)
    if change_count > REFIT_CHANGE_RATIO * models.photo_count:
        return True
    if has_stale_style(models, index.manifest, captioned_count):
        return True
    use_starter = should_use_starter(index.encoder.name, captioned_count, photo_count)
    return use_starter != models.from_starter


class IndexUpdater:
    """The steps of one indexing run. Each leaves a state from which a later run can resume."""

    def __init__(
        self, writer: IndexWriter, dataset: Dataset, options: IndexOptions, report: IndexReport
    ) -> None:
        self._writer = writer
        self._index = writer.index
        self._dataset = dataset
        self._options = options
        self._report = report
        # No reader has seen a new index, so what an interrupted run left there needs no guard.
        self._prune = options.prune or writer.is_new
        self._force = options.force or writer.is_new
        self._states = load_photo_states(writer.index)
        self._replaced = ReplacedIndex.read(writer, dataset)
        self._matcher = CorrectionMatcher(writer.index, self._replaced)

    def sync_photos(self, entries: Sequence[Entry], dataset_options: DatasetOptions) -> None:
        """Add and update the photos of `entries`, and remove those that the dataset dropped."""
        dataset_id, root = self._register_dataset(dataset_options), self._dataset.root
        stale_entries = [
            entry
            for entry in entries
            if not is_up_to_date(
                entry, root, self._states.get(compute_photo_id(dataset_id, entry.path))
            )
        ]
        if not (self._prune and self._force):
            stale_entries = filter_caption_removals(
                stale_entries, self._states, dataset_id, prune=self._prune
            )
        self._report.unchanged += len(entries) - len(stale_entries)
        builder = RecordBuilder(
            self._index,
            self._states,
            stale_entries,
            dataset_id=dataset_id,
            root=root,
            device=self._options.device,
            matcher=self._matcher,
        )
        for entry_batch in track_batches(stale_entries, WRITE_BATCH_SIZE, "Indexing"):
            batch = builder.build_records(entry_batch)
            self._report.record_skipped(batch.skipped, strict=self._options.strict)
            self._report.encoded += batch.encoded_count
            self._write_records(batch.records)
        self._remove_unlisted_photos(dataset_id)
        if self._writer.is_new and self._states:
            self._restore_user_data()
        migrate_photos(self._writer)

    def update_models(self) -> None:
        """Fit the models if they are missing or stale, then tag and caption the photos."""
        self._report.photos = self._index.photos.count()
        if not self._report.photos:
            raise InvalidFileError(f"None of the photos in {self._dataset.path} could be read.")
        captioned_count = sum(state.is_captioned for state in self._states.values())
        self._report.refitted = not self._models or is_fit_stale(self._index, captioned_count)
        if self._report.refitted:
            refit_index(self._writer)
        uncaptioned_ids = sorted(
            {*retag_index(self._writer), *self._index.photos.list_ids(UNSCORED)}
        )
        write_machine_captions(self._writer, uncaptioned_ids)
        self._report.machine_captioned = len(uncaptioned_ids)

    @cached_property
    def _models(self) -> IndexModels | None:
        """The models from before this run, or None if there are none or they will be replaced."""
        is_usable = not self._options.refit and self._index.artifacts.has_models()
        return self._index.models if is_usable else None

    def _restore_user_data(self) -> None:
        files = [state.file for state in self._states.values()]
        if uploads := build_missing_uploads(self._index, files, self._replaced, self._matcher):
            register_uploads(self._writer)
            self._write_records(uploads)
        if self._replaced.decoder:
            self._writer.save_decoder(self._replaced.decoder)

    def _register_dataset(self, options: DatasetOptions) -> str:
        """Record the dataset in the manifest, and return its id."""
        dataset, index = self._dataset, self._index
        existing = match_source(dataset, index, self._states)
        if not (existing or self._options.add or self._writer.is_new):
            raise InvalidArgumentError(
                f"The index at {index.location} holds another dataset: "
                f"{', '.join(map(str, index.manifest.datasets))}. Use `add=True` to add this one, "
                "`replace=True` to rebuild the index, or `index` to build another."
            )
        dataset_id = (
            existing.id if existing else self._replaced.dataset_id or compute_dataset_id(dataset)
        )
        if existing and options.limit:  # a small run must not exclude indexed photos from a refresh
            limit = DatasetOptions.from_json(existing.options).limit
            options = replace(options, limit=limit and max(limit, options.limit))
        source = DatasetSource(
            dataset_id, str(dataset.path), str(dataset.root), dataset.split, options.to_json()
        )
        self._writer.save_dataset(source)
        return dataset_id

    def _write_records(self, records: Sequence[Record]) -> None:
        change_count = sum(map(self._update_state, records))
        captioned = [record for record in records if record.human_captions]
        uncaptioned = [record for record in records if not record.human_captions]
        if self._models:
            captioned = tag_records(captioned, self._models, self._index.encoder)
        self._writer.upsert_records([*captioned, *uncaptioned], change_count=change_count)

    def _update_state(self, record: Record) -> bool:
        """Count a record in the report, and return whether it is new or changed."""
        old = self._states.get(record.id)
        new = IndexedPhotoState.from_metadata(record.file, record.captions, record.labels)
        self._states[record.id] = new
        if old is None:
            self._report.added += 1
        elif (old.file.digest, old.content_hash) != (new.file.digest, new.content_hash):
            self._report.updated += 1
        else:
            self._report.unchanged += 1  # only its modification time differs
            return False
        return True

    def _remove_unlisted_photos(self, dataset_id: str) -> None:
        """Remove the old entries of renamed photos, and missing photos if pruning."""
        states = [state for state in self._states.values() if state.file.dataset_id == dataset_id]
        listed_paths = {entry.path for entry in self._dataset.entries}
        renamed, missing = classify_unlisted_photos(states, listed_paths)
        if missing and not self._prune:
            logger.info(
                "Kept %s that the dataset no longer has. `prune=True` removes such photos.",
                format_count(len(missing), "photo"),
            )
            missing = []
        elif not self._force:
            missing = select_prunable_files(missing, self._dataset.root, len(states) - len(renamed))
        ids_to_delete = [file.photo_id for file in (*renamed, *missing)]
        if ids_to_delete:
            self._writer.delete_photos(ids_to_delete, change_count=len(missing))
        for photo_id in ids_to_delete:
            del self._states[photo_id]
        self._report.removed += len(ids_to_delete)
