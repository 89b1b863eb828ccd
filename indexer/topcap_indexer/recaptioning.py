"""Change the first caption of indexed photos."""

from collections.abc import Sequence
from dataclasses import replace

from topcap_engine.common.errors import require_extra
from topcap_engine.encoders.encoder_cache import get_encoder_cache
from topcap_engine.index.records import Caption, Record
from topcap_engine.index.writer import IndexWriter
from topcap_indexer.record_builder import add_caption_vectors

with require_extra("Correcting a caption"):
    from topcap_indexer.fitting.tagging import tag_records
    from topcap_indexer.machine_captions import write_machine_captions


def write_first_captions(
    writer: IndexWriter, changes: Sequence[tuple[Record, Caption | None]]
) -> None:
    """Give each photo a new correction or machine caption, or neither for None.

    The dataset's captions are retained. A photo that is left with no caption gets a machine's.
    """
    index, records = writer.index, []
    for record, caption in changes:
        captions = record.dataset_captions
        if caption and (caption.is_correction or not captions):
            captions = (caption, *captions)
        records.append(replace(record, captions=captions, caption_vectors=None))
    if text_spec := index.encoder.text:
        records = add_caption_vectors(
            records,
            [record for record, _ in changes],
            index.encoder,
            lambda texts: get_encoder_cache().get_caption_encoder(text_spec).encode(texts),
        )
    tagged_records = tag_records(records, index.models, index.encoder)
    writer.update_captions(tagged_records, change_count=len(records))
    # After the write, or else the removed correction would be the nearest caption.
    write_machine_captions(writer, [record.id for record in records if not record.captions])
