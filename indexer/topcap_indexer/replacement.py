"""Carry what a rebuild cannot compute, from a replaced index to the new one."""

from dataclasses import dataclass, field
from typing import Self

from topcap_engine.common.errors import ModelError, StoreError
from topcap_engine.common.progress import logger
from topcap_engine.generation.model import DecoderModel
from topcap_engine.index.index import Index
from topcap_engine.index.manifest import CORRECTIONS_DATASET_ID
from topcap_engine.index.records import Record
from topcap_engine.index.writer import IndexWriter
from topcap_formats.readers.dataset import Dataset
from topcap_indexer.diff import load_photo_states, match_source


@dataclass
class ReplacedIndex:
    """What could be read from the index that a new generation replaces, which may be corrupted.

    Attributes:
        corrected_records: Its photos that have a correction.
        is_same_encoder: Whether it has the encoder of the new index.
        is_same_space: Whether its vectors approximate those of the new index's encoder.
        dataset_id: The id that it has for the dataset that is being indexed.
        decoder: Its decoder, if the vector space and the dataset are the same.
    """

    corrected_records: list[Record] = field(default_factory=list)
    is_same_encoder: bool = True
    is_same_space: bool = True
    dataset_id: str | None = None
    decoder: DecoderModel | None = None

    @classmethod
    def read(cls, writer: IndexWriter, dataset: Dataset | None = None) -> Self:
        """Read the index that `writer` replaces. The result is empty if there is none."""
        replaced = cls()
        try:
            if index := writer.open_replaced_index():
                with index:
                    replaced.is_same_encoder = index.encoder == writer.index.encoder
                    replaced.is_same_space = index.encoder.name == writer.index.encoder.name
                    replaced.corrected_records = index.photos.load_corrected_records()
                    if dataset:
                        replaced._read_dataset_and_decoder(index, dataset)
        except (StoreError, ModelError) as error:
            logger.info("Part of the replaced index cannot be read (%s).", error.args[-1])
        return replaced

    def _read_dataset_and_decoder(self, index: Index, dataset: Dataset) -> None:
        source = match_source(dataset, index, load_photo_states(index))
        self.dataset_id = source.id if source else None
        decoder = index.artifacts.load_decoder()
        dataset_ids = {stored.id for stored in index.manifest.datasets} - {CORRECTIONS_DATASET_ID}
        if self.is_same_space and dataset_ids == {self.dataset_id}:
            self.decoder = decoder
        elif decoder:
            logger.warning(
                "The old decoder is for another encoder or dataset. `train()` makes a new one."
            )
