"""The photos that were uploaded with a correction, which belong to no dataset of the user's."""

import hashlib
import io
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL.Image import Image

from topcap_engine.common.files import compute_file_digest
from topcap_engine.common.image_digest import compute_image_digest
from topcap_engine.common.photos import Photo, get_photo_path, open_image, unwrap_single
from topcap_engine.common.progress import logger
from topcap_engine.encoders.encoder_cache import get_encoder_cache
from topcap_engine.index.index import Index
from topcap_engine.index.manifest import CORRECTIONS_DATASET_ID, DatasetSource
from topcap_engine.index.records import PhotoFile, Record, compute_photo_id
from topcap_engine.index.writer import IndexWriter
from topcap_formats.readers.dataset import Entry
from topcap_indexer.correction_matcher import CorrectionMatcher
from topcap_indexer.record_builder import RecordBuilder, decode_photos, read_photo_file
from topcap_indexer.replacement import ReplacedIndex


def find_or_add_photo(writer: IndexWriter, photo: Photo, name: str | None) -> Record:
    """Return an indexed photo's record, or else store the photo and return an unsaved record."""
    index, path = writer.index, get_photo_path(photo)
    if path and (record := _find_by_path(index, path)):
        return record
    content, suffix = _serialize_photo(photo)
    encoder = get_encoder_cache().get_photo_encoder(index.encoder)
    vector = unwrap_single(encoder.encode([path or content])).vector
    digest, image_digest = hashlib.sha256(content).hexdigest(), compute_image_digest(content)
    record = Record(
        PhotoFile("", "", len(content), 0, digest, image_digest), vector, (), None, None
    )
    if copies := index.photos.find_copies(record):
        return copies[0]
    files = index.correction_files
    upload_path = files.save_upload(content, image_digest, name or str(path or ""), suffix)
    register_uploads(writer)
    _, details = unwrap_single(decode_photos(index, [files.directory / upload_path]))
    file = read_photo_file(files.directory, upload_path, CORRECTIONS_DATASET_ID)
    return replace(record, file=file, details=details)


def register_uploads(writer: IndexWriter) -> None:
    """Record the corrections directory in the manifest, as a dataset."""
    directory = str(writer.index.correction_files.directory)
    writer.save_dataset(DatasetSource(CORRECTIONS_DATASET_ID, directory, directory, split=None))


def build_missing_uploads(
    index: Index,
    indexed_files: Collection[PhotoFile],
    replaced: ReplacedIndex,
    matcher: CorrectionMatcher,
) -> list[Record]:
    """Return untagged records of the corrected uploads that a new index lacks."""
    directory = index.correction_files.directory
    indexed_digests = {digest for file in indexed_files for digest in file.digests}

    def is_missing(file: PhotoFile) -> bool:
        return indexed_digests.isdisjoint(file.digests) and bool(matcher.find_correction(file))

    paths = index.correction_files.list_uploads()
    entries = [
        Entry(path, (), None)
        for path in paths
        if is_missing(read_photo_file(directory, path, CORRECTIONS_DATASET_ID))
    ]
    builder = RecordBuilder(
        index,
        {},
        entries,
        dataset_id=CORRECTIONS_DATASET_ID,
        root=directory,
        device="cpu",
        matcher=matcher,
    )
    batch = builder.build_records(entries)
    for message in batch.skipped:
        logger.warning("Skipped %s", message)
    # The file is absent if it was uploaded to a server from another machine.
    fileless_records = [
        replace(record, tags=None)
        for record in replaced.corrected_records
        if record.file.dataset_id == CORRECTIONS_DATASET_ID
        and record.file.path not in paths
        and is_missing(record.file)
    ]
    if replaced.is_same_space:
        return batch.records + fileless_records
    for record in fileless_records:
        logger.warning("Skipped %s: the uploaded photo is missing", directory / record.file.path)
    return batch.records


def _find_by_path(index: Index, path: Path) -> Record | None:
    """Return the record of an unchanged file in a dataset, which saves encoding it."""
    path = Path(os.path.abspath(path))
    ids = [
        compute_photo_id(dataset.id, path.relative_to(dataset.root).as_posix())
        for dataset in index.manifest.datasets
        if path.is_relative_to(dataset.root)
    ]
    for record in index.photos.iter_records(ids):
        with suppress(OSError):
            if compute_file_digest(path) == record.file.digest:
                return record
    return None


def _serialize_photo(photo: Photo) -> tuple[bytes, str]:
    """Return the bytes and the suffix of a photo's file. An image or array is saved losslessly."""
    if not isinstance(photo, str | os.PathLike | bytes | Image | np.ndarray):
        with suppress(OSError):  # a pipe is not seekable
            photo.seek(0)
        photo = photo.read()
    with open_image(photo) as image:
        if isinstance(photo, Image | np.ndarray):
            image.save(stream := io.BytesIO(), "TIFF", compression="tiff_deflate")
            return stream.getvalue(), ".tif"
        suffix = f".{image.format}".lower() if image.format not in ("JPEG", "MPO", None) else ".jpg"
    return photo if isinstance(photo, bytes) else Path(photo).read_bytes(), suffix
