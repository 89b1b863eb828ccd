"""Tag photos with the fitted models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from topcap_engine.common.arrays import Floats, compute_group_indices, iter_slices
from topcap_engine.common.progress import track_batches
from topcap_engine.encoders.registry import EncoderSpec
from topcap_engine.index.photo_repository import RECORD_BATCH_SIZE
from topcap_engine.index.records import Record, Tags
from topcap_engine.index.writer import IndexWriter
from topcap_engine.models.index_models import IndexModels
from topcap_engine.models.object_detector import select_open_tags
from topcap_engine.models.open_vocabulary import TagKind
from topcap_indexer.fitting.entities import find_entities
from topcap_indexer.verbs.parsing import list_objects, list_verbs, parse_caption

HUBNESS_TEMPERATURE = 0.018  # on validation, 0.01 and 0.03 are 1 to 2 CIDEr worse
HUBNESS_BLOCK_SIZE = 512  # captions; bounds the memory of their cosines
# Low, since a false negative excludes a photo from a search, and a false positive costs little.
MIN_TAG_PROBABILITY = 0.3


def retag_index(writer: IndexWriter) -> list[int]:
    """Tag the captioned photos whose tags are stale, and return the ids of the uncaptioned ones."""
    index = writer.index
    stale_ids = index.photos.list_stale_ids(index.models.id)
    uncaptioned_ids = []
    for id_batch in track_batches(stale_ids, RECORD_BATCH_SIZE, "Tagging"):
        records = list(index.photos.iter_records(id_batch))
        uncaptioned_ids += [record.id for record in records if not record.human_captions]
        captioned = [record for record in records if record.human_captions]
        writer.upsert_records(tag_records(captioned, index.models, index.encoder))
    return uncaptioned_ids


def tag_records(
    records: Sequence[Record], models: IndexModels, encoder: EncoderSpec
) -> list[Record]:
    """Return copies of the records, with the tags that `models` computes."""
    if not records:
        return []
    object_lists = _list_photo_objects(records, models)
    hubness_by_record = compute_hubness(records, models, encoder)
    tagged_records = []
    for record, objects, hubness in zip(records, object_lists, hubness_by_record, strict=True):
        sentences = [
            parse_caption(caption.text, models.phrase_matcher) for caption in record.captions
        ]
        tags = Tags(
            models_id=models.id,
            objects=objects,
            mentions=tuple(list_objects(*sentences)),
            verbs=tuple(list_verbs(*sentences)) if models.casing.is_english else (),
            entities=tuple(find_entities(record.human_captions, models.casing)),
            hubness=tuple(round(value, 5) for value in hubness.tolist()),
        )
        tagged_records.append(replace(record, tags=tags))
    return tagged_records


def _list_photo_objects(records: Sequence[Record], models: IndexModels) -> list[tuple[str, ...]]:
    """Return each photo's detected objects, and the open tags that it shows or a person named."""
    classifier, vectors = models.object_classifier, np.stack([record.vector for record in records])
    detections = classifier.predict_probabilities(vectors) >= MIN_TAG_PROBABILITY
    name_lists = [list(compress(classifier.names, is_detected)) for is_detected in detections]
    if vocabulary := models.object_detector.open_vocabulary:
        probabilities = vocabulary.predict_probabilities(vectors)
        for names, record, row in zip(name_lists, records, probabilities, strict=True):
            names += (tag.name for tag in select_open_tags(vocabulary, row))
            if models.casing.is_english:
                named_tags = vocabulary.find_tags(record.human_captions)
                names += (tag.name for tag in named_tags if tag.kind is not TagKind.COLOR)
    return [tuple(dict.fromkeys(names)) for names in name_lists]


def compute_hubness(
    records: Sequence[Record], models: IndexModels, encoder: EncoderSpec
) -> list[Floats]:
    """Compute τ log mean exp(cos(caption, photo) / τ) for each record's captions: (captions,).

    The mean is over the reference photos, without near-duplicates of the record's own. Some
    captions are similar to many photos, and would rank first for all of them without this term.
    """
    empty_group = np.zeros((0, encoder.dimension), np.float32)
    vector_groups = [
        empty_group if record.caption_vectors is None else record.caption_vectors
        for record in records
    ]
    caption_counts = list(map(len, vector_groups))
    references = models.hubness_reference_vectors.astype(np.float32, copy=False)
    photo_cosines = np.stack([record.vector for record in records]) @ references.T
    is_distinct = photo_cosines < encoder.duplicate_threshold
    sums = np.zeros(sum(caption_counts))
    for rows, terms in iter_hubness_terms(vector_groups, references, is_distinct):
        sums[rows] = terms.sum(axis=1)
    # A pseudocount at cosine 0 keeps the mean defined if every reference photo is a duplicate.
    means = (1 + sums) / (1 + np.repeat(is_distinct.sum(axis=1), caption_counts))
    return np.split(HUBNESS_TEMPERATURE * np.log(means), np.cumsum(caption_counts)[:-1])


def iter_hubness_terms(
    vector_groups: Sequence[Floats], references: Floats, is_distinct: NDArray[np.bool_]
) -> Iterator[tuple[slice, Floats]]:
    """Yield each block of captions, with its exp(cos(caption, reference) / τ): (rows, references).

    Args:
        vector_groups: The caption vectors of each photo: (captions, dimension).
        references: The reference photos' vectors: (references, dimension).
        is_distinct: A photo's terms are 0 where this is false: (photos, references).
    """
    caption_vectors = np.concatenate(vector_groups)
    photo_indices = compute_group_indices(vector_groups)
    for rows in iter_slices(len(caption_vectors), HUBNESS_BLOCK_SIZE):
        terms = caption_vectors[rows] @ references.T
        terms /= HUBNESS_TEMPERATURE
        np.exp(terms, out=terms)
        terms *= is_distinct[photo_indices[rows]]
        yield rows, terms
