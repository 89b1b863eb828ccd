"""Find the correction of a photo that is being indexed."""

import numpy as np

from topcap_engine.common.arrays import Floats
from topcap_engine.index.index import Index
from topcap_engine.index.records import Caption, PhotoFile, Record
from topcap_engine.retrieval.identity import IDENTICAL_THRESHOLD
from topcap_indexer.replacement import ReplacedIndex


class CorrectionMatcher:
    """Matches photos with corrections, which it first backs up to the corrections directory.

    A correction belongs to every file with the same image data. It also follows a photo that was
    retouched or saved again under the same path.

    Args:
        index: The index that is being written.
        replaced: The index that it replaces.
    """

    def __init__(self, index: Index, replaced: ReplacedIndex) -> None:
        records = [*replaced.corrected_records, *index.photos.load_corrected_records()]
        self._files = index.correction_files
        self._encoder = index.encoder
        self._is_same_encoder = replaced.is_same_encoder
        self._is_same_space = replaced.is_same_space
        self._records_by_id = {record.id: record for record in records}
        self._records_by_digest = {record.file.digests[0]: record for record in records}
        # Without an image digest, only its vector identifies a photo after a metadata edit.
        self._undigested = [
            record for record in records if self._is_same_space and not record.file.image_digest
        ]
        self._undigested_vectors = np.array([record.vector for record in self._undigested])
        for record in records:
            assert record.correction
            self._files.back_up(record.file, record.correction)

    def find_correction(self, file: PhotoFile, vector: Floats | None = None) -> Caption | None:
        """Return the latest correction of a photo. Without `vector`, only its digests match."""
        record = next(filter(None, map(self._records_by_digest.get, file.digests)), None)
        saved = self._files.load(file)
        if saved is None and vector is not None:
            record = self._find_edited_record(file, vector)
            saved = self._files.load(record.file) if record else None
        if saved is None or not saved.text:
            return None
        self._files.back_up(file, saved)
        return record.correction if record and record.correction == saved else saved

    def _find_edited_record(self, file: PhotoFile, vector: Floats) -> Record | None:
        if record := self._records_by_id.get(file.photo_id):
            if not (self._is_same_encoder or record.file.image_digest):
                return record
            if self._is_same_space and record.vector @ vector >= self._encoder.duplicate_threshold:
                return record
        if self._undigested:
            cosines = self._undigested_vectors @ vector
            if cosines.max() >= IDENTICAL_THRESHOLD:
                return self._undigested[cosines.argmax()]
        return None
