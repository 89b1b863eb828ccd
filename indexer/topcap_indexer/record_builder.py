"""Convert dataset entries to records, encoding only the photos and captions that are new."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from topcap_engine.common.arrays import Floats, Pixels
from topcap_engine.common.files import compute_file_digest
from topcap_engine.common.image_digest import compute_image_digest
from topcap_engine.common.photos import PhotoError, decode_photo, unwrap_single
from topcap_engine.common.prefetch import map_with_prefetch
from topcap_engine.encoders.caption_encoder import CaptionEncoder
from topcap_engine.encoders.devices import select_device
from topcap_engine.encoders.photo_encoder import DECODING_THREADS, PhotoEncoder
from topcap_engine.encoders.registry import EncoderSpec
from topcap_engine.encoders.word_encoder import load_word_encoder
from topcap_engine.index.color_grid import compute_color_grid
from topcap_engine.index.index import Index
from topcap_engine.index.records import PhotoDetails, PhotoFile, Record, compute_photo_id
from topcap_formats.embedded import read_capture_date
from topcap_formats.readers.dataset import Entry
from topcap_indexer.correction_matcher import CorrectionMatcher
from topcap_indexer.diff import IndexedPhotoState, build_captions


@dataclass(frozen=True)
class RecordBatch:
    """The result of `RecordBuilder.build_records`.

    Attributes:
        records: An untagged record for each entry whose photo is readable.
        encoded_count: The number of distinct photos that went through the encoder.
        skipped: An error message for each unreadable photo.
    """

    records: list[Record]
    encoded_count: int
    skipped: list[str]


class RecordBuilder:
    """Builds the records of a dataset's entries. Each encoder is loaded on first use.

    Args:
        index: The index whose stored vectors are reused.
        states: The state of each indexed photo, by id.
        entries: Every entry of the job, for selecting the device and calibrating the encoders.
        dataset_id: The id of the dataset.
        root: The directory that the entries' paths are relative to.
        device: "cpu", "cuda" or "auto".
        matcher: Finds the photos' corrections. Without it, the records have none.
    """

    def __init__(
        self,
        index: Index,
        states: Mapping[int, IndexedPhotoState],
        entries: Sequence[Entry],
        *,
        dataset_id: str,
        root: Path,
        device: str,
        matcher: CorrectionMatcher | None = None,
    ) -> None:
        self._matcher = matcher
        self._index = index
        self._ids_by_digest = {state.file.digest: photo_id for photo_id, state in states.items()}
        self._entries = entries
        self._dataset_id = dataset_id
        self._root = root
        self._device = select_device(device, len(entries))

    def build_records(
        self, entries: Sequence[Entry], *, encode_captions: bool = True
    ) -> RecordBatch:
        """Build the records of one batch of entries."""
        files: dict[Entry, PhotoFile] = {}
        skipped = []
        for entry in entries:
            try:
                files[entry] = read_photo_file(self._root, entry.path, self._dataset_id)
            except OSError as error:
                skipped.append(f"{self._root / entry.path}: {error.strerror}")

        stored_records = self._load_stored_records(files.values())
        contents_by_digest = {r.file.digest: (r.vector, r.details) for r in stored_records}
        new_files = [file for file in files.values() if file.digest not in contents_by_digest]
        encoded = self._encode_photos(new_files, skipped) if new_files else {}
        contents_by_digest |= encoded

        records = []
        for entry, file in files.items():
            if file.digest not in contents_by_digest:
                continue
            (vector, details), captions = contents_by_digest[file.digest], build_captions(entry)
            correction = self._matcher.find_correction(file, vector) if self._matcher else None
            record = Record(
                file=file,
                vector=vector,
                captions=(correction, *captions) if correction else captions,
                caption_vectors=None,
                labels=entry.labels,
                details=details,
            )
            records.append(record)
        if encode_captions and self._index.encoder.text:
            records = add_caption_vectors(
                records, stored_records, self._index.encoder, self._encode_captions
            )
        return RecordBatch(records, len(encoded), skipped)

    def _load_stored_records(self, files: Collection[PhotoFile]) -> list[Record]:
        """Load the records that have a file's digest (for its vector) or path (for captions')."""
        ids = {self._ids_by_digest.get(file.digest) for file in files}
        ids |= {compute_photo_id(self._dataset_id, file.path) for file in files}
        return list(self._index.photos.iter_records([id for id in ids if id is not None]))

    def _encode_photos(
        self, files: Sequence[PhotoFile], skipped: list[str]
    ) -> dict[str, tuple[Floats, PhotoDetails | None]]:
        """Return the readable photos' vectors and details by digest, and report the others."""
        details = []

        def iter_pixels() -> Iterator[Pixels]:
            paths = [self._root / file.path for file in files]
            for file, result in zip(files, decode_photos(self._index, paths), strict=True):
                if isinstance(result, PhotoError):
                    skipped.append(str(result))
                else:
                    details.append((file.digest, result[1]))
                    yield result[0]

        vectors = [unwrap_single([f]).vector for f in self._photo_encoder.encode(iter_pixels())]
        return {digest: (v, d) for v, (digest, d) in zip(vectors, details, strict=True)}

    def _encode_captions(self, texts: Sequence[str]) -> dict[str, Floats]:
        return self._caption_encoder.encode(texts)

    @cached_property
    def _photo_encoder(self) -> PhotoEncoder:
        calibration_photos = [self._root / entry.path for entry in self._entries]
        return PhotoEncoder(self._index.encoder, self._device, calibration_photos)

    @cached_property
    def _caption_encoder(self) -> CaptionEncoder:
        assert self._index.encoder.text
        return CaptionEncoder(self._index.encoder.text, self._device)


def decode_photos(
    index: Index, paths: Sequence[Path]
) -> Iterator[tuple[Pixels, PhotoDetails] | PhotoError]:
    """Yield each photo's input for the encoder and its details, from one decoding, or its error."""

    def decode(path: Path) -> tuple[Pixels, PhotoDetails] | PhotoError:
        try:
            pixels = decode_photo(path, index.encoder.image_size)
        except PhotoError as error:
            return error
        return pixels, PhotoDetails(read_capture_date(path), compute_color_grid(pixels))

    return map_with_prefetch(decode, paths, threads=DECODING_THREADS, prefetch=2 * DECODING_THREADS)


def read_photo_file(root: Path, relative_path: str, dataset_id: str) -> PhotoFile:
    """Read the metadata of a photo's file."""
    path = root / relative_path
    status = path.stat()
    return PhotoFile(
        dataset_id=dataset_id,
        path=relative_path,
        size=status.st_size,
        mtime_ns=status.st_mtime_ns,
        digest=compute_file_digest(path),
        image_digest=compute_image_digest(path),
    )


def add_caption_vectors(
    records: Sequence[Record],
    stored_records: Sequence[Record],
    encoder: EncoderSpec,
    encode_captions: Callable[[Sequence[str]], dict[str, Floats]],
) -> list[Record]:
    """Return the records with caption vectors. Only texts not in `stored_records` are encoded."""
    vectors_by_text = {
        caption.text: vector
        for record in stored_records
        if record.caption_vectors is not None
        for caption, vector in zip(record.captions, record.caption_vectors, strict=True)
    }
    if encoder.uses_word_encoder:
        for captions in (record.human_captions for record in records):
            pending_texts = [text for text in captions if text not in vectors_by_text]
            if pending_texts and load_word_encoder().can_encode(captions):
                vectors_by_text |= load_word_encoder().encode(pending_texts)
    new_texts = [
        text for record in records for text in record.human_captions if text not in vectors_by_text
    ]
    if new_texts:
        vectors_by_text |= encode_captions(new_texts)

    def attach_vectors(record: Record) -> Record:
        vectors = [vectors_by_text[text] for text in record.human_captions]
        return replace(record, caption_vectors=np.stack(vectors)) if vectors else record

    return list(map(attach_vectors, records))
