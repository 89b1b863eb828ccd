"""Copy an index between a directory, a server and an archive, without encoding anything."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import is_zipfile

from topcap_engine.common.errors import InvalidArgumentError, InvalidFileError
from topcap_engine.common.plurals import format_count
from topcap_engine.common.progress import track_batches
from topcap_engine.encoders.registry import get_encoder_spec
from topcap_engine.generation.serialization import deserialize_model
from topcap_engine.index.archive import (
    IndexSnapshot,
    open_archive,
    translate_archive_errors,
    write_archive,
)
from topcap_engine.index.artifacts import DECODER_FILENAME, MANIFEST_FILENAME, MODELS_FILENAME
from topcap_engine.index.correction_files import CorrectionFiles, StoredFile
from topcap_engine.index.index import Index
from topcap_engine.index.manifest import Manifest
from topcap_engine.index.photo_repository import RECORD_BATCH_SIZE
from topcap_engine.index.serialization import deserialize_record
from topcap_engine.index.writer import IndexWriter, open_store_writer
from topcap_engine.models.index_models import IndexModels
from topcap_engine.store.base import Store
from topcap_engine.store.factory import open_store
from topcap_engine.store.points import PHOTOS_COLLECTION, Point


def copy_index(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    replace: bool = False,
    shards: int | None = None,
    replicas: int | None = None,
    before_commit: Callable[[IndexWriter], None] = lambda _: None,
) -> int:
    """Copy an index, and return its number of photos. `topcap.copy_index` documents the arguments.

    `before_commit` can change a copy in a directory or on a server before readers see it.
    """
    exists_error = InvalidArgumentError(
        f"{destination} already exists. Use `replace=True` to overwrite it."
    )
    with open_snapshot(source) as snapshot:
        if _has_archive_name(destination):
            if Path(destination).exists() and not replace:
                raise exists_error
            return write_archive(snapshot, Path(destination))

        store = open_store(destination, shards, replicas)
        if store.location == snapshot.location:
            raise InvalidArgumentError(
                f"The source and the destination are the same index: {source}."
            )
        with open_store_writer(
            store, create_manifest=lambda: snapshot.manifest, replace_existing=replace
        ) as writer:
            if not writer.is_new:
                raise exists_error
            writer.import_snapshot(snapshot)
            before_commit(writer)
            writer.optimize()
            return writer.index.photos.count()


@contextmanager
def open_snapshot(source: str | os.PathLike[str]) -> Iterator[VerifiedSnapshot]:
    """Open an index or an archive, to read all of it."""
    if _is_archive(source):
        with open_archive(Path(source)) as snapshot:
            yield VerifiedSnapshot(snapshot, str(source))
    else:
        with Index.open(source) as index, index.block_writers():
            yield VerifiedSnapshot(_StoreSnapshot(index._store), index.location)


class VerifiedSnapshot:
    """An `IndexSnapshot` that raises `InvalidFileError` unless it is whole, before its last photo.

    Attributes:
        location: The path or URL that it is read from.
        manifest: Its settings.
    """

    def __init__(self, snapshot: IndexSnapshot, location: str) -> None:
        self.location = location
        self._snapshot = snapshot
        self.read = snapshot.read
        self.iter_correction_files = snapshot.iter_correction_files
        with translate_archive_errors(location):
            self.manifest = Manifest.from_bytes(self._require_document(MANIFEST_FILENAME))
            IndexModels.from_bytes(self._require_document(MODELS_FILENAME))
        if decoder := snapshot.read(DECODER_FILENAME):
            deserialize_model(decoder, f"The decoder of {location}")

    def iter_pages(self, collection: str) -> Iterator[list[Point]]:
        """Yield every point with its vectors, a page at a time."""
        pages = self._snapshot.iter_pages(collection)
        return self._verify_photos(pages) if collection == PHOTOS_COLLECTION else pages

    def _verify_photos(self, pages: Iterator[list[Point]]) -> Iterator[list[Point]]:
        expected_shape = (get_encoder_spec(self.manifest.encoder).dimension,)
        dataset_ids = {dataset.id for dataset in self.manifest.datasets}
        ids: set[int] = set()
        for page in pages:
            with translate_archive_errors(self.location):
                for record in map(deserialize_record, page):
                    if record.vector.shape != expected_shape:
                        raise ValueError(f"{record.file.path} has a vector of another encoder")
                    if record.file.dataset_id not in dataset_ids:
                        raise ValueError(f"the manifest lacks the dataset of {record.file.path}")
            ids.update(point.id for point in page)
            yield page
        expected_count = self.manifest.committed_photo_count
        if len(ids) < max(expected_count, 1):
            total = format_count(expected_count, "photo") if expected_count else "photos"
            raise InvalidFileError(
                f"{self.location} is incomplete: it holds {len(ids)} of its {total}. "
                "The destination is unchanged."
            )

    def _require_document(self, name: str) -> bytes:
        if (content := self.read(name)) is None:
            raise ValueError(f"it has no {name}")
        return content


@dataclass(frozen=True)
class _StoreSnapshot:
    """The `IndexSnapshot` of a store."""

    store: Store

    def read(self, name: str) -> bytes | None:
        return self.store.read(name)

    def iter_pages(self, collection: str) -> Iterator[list[Point]]:
        ids = self.store.list_ids(collection)
        for batch in track_batches(ids, RECORD_BATCH_SIZE, f"Copying {collection}"):
            yield self.store.retrieve(collection, batch, vectors=True)

    def iter_correction_files(self) -> Iterator[StoredFile]:
        return CorrectionFiles(self.store.corrections_directory).export_files()


def _has_archive_name(location: str | os.PathLike[str]) -> bool:
    return str(location).lower().endswith(".zip") and "://" not in str(location)


def _is_archive(source: str | os.PathLike[str]) -> bool:
    """Return whether `source` is an archive, or a bundle with any name."""
    return _has_archive_name(source) or is_zipfile(source)
