"""Fit an index's models to a sample of its photos."""

import uuid
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched, chain

import numpy as np

from topcap_engine.common.arrays import Floats, compute_group_indices, iter_slices
from topcap_engine.common.errors import IndexCorruptedError
from topcap_engine.common.progress import logger
from topcap_engine.encoders.registry import EncoderSpec, get_encoder_spec
from topcap_engine.index.index import Index
from topcap_engine.index.manifest import Manifest, Preset
from topcap_engine.index.records import Record
from topcap_engine.index.writer import IndexWriter
from topcap_engine.models.index_models import IndexModels
from topcap_engine.models.open_vocabulary import TAG_ENCODER
from topcap_engine.models.term_model import TermModel
from topcap_engine.models.verb_table import VerbEntry
from topcap_engine.text.ngrams import IdfTable, Ngrams
from topcap_engine.text.object_phrases import ObjectPhraseMatcher
from topcap_engine.text.tokens import tokenize
from topcap_indexer.fitting.entities import learn_casing
from topcap_indexer.fitting.object_classifier import fit_object_classifier
from topcap_indexer.fitting.object_vocabulary import (
    TokenizedCaptions,
    build_phrase_matcher,
    find_nouns,
    mine_objects,
)
from topcap_indexer.fitting.starter_fallback import (
    build_fallback_models,
    list_starter_verb_entries,
    should_use_starter,
)
from topcap_indexer.fitting.style import MAX_STYLE_PHOTOS, MIN_STYLE_PHOTOS, fit_style
from topcap_indexer.verbs.table import fit_verb_table

MAX_FIT_PHOTOS = 20_000  # bounds the time and memory of fitting, for an index of any size
MAX_REFERENCE_PHOTOS = 4000  # the sample for hubness and for the out-of-distribution threshold
BLOCK_SIZE = 256  # photos; bounds the memory of their n-grams and cosines
STYLE_GROWTH_RATIO = 1.25  # of the captioned photos, that makes a style stale
OOD_PERCENTILE = 1
MAX_OOD_THRESHOLD_INCREASE = 0.2  # over the encoder's default, for an index of very similar photos


def refit_index(writer: IndexWriter) -> None:
    """Fit and save the index's models and verb table."""
    writer.save_fit(*compute_fit(writer.index))


def compute_fit(index: Index) -> tuple[IndexModels, list[VerbEntry]]:
    """Fit the index's models and verb table. It only reads, so it needs no writer lock."""
    records = sample_fit_records(index)
    models = fit_index_models(index, records, index.manifest)
    if models.from_starter:
        return models, list_starter_verb_entries()
    captions = [text for record in records for text in record.human_captions]
    return models, fit_verb_table(index, models, captions)


def has_stale_style(models: IndexModels, manifest: Manifest, captioned_count: int) -> bool:
    """Return whether a fit predates styles, or the captions have outgrown its style."""
    if manifest.preset == Preset.PAPER:
        return False
    if models.style is None:
        return True
    fitted_count = models.style.photo_count
    return fitted_count < min(captioned_count / STYLE_GROWTH_RATIO, MAX_STYLE_PHOTOS) or (
        fitted_count < MIN_STYLE_PHOTOS <= captioned_count
    )


def sample_fit_records(index: Index, excluded_ids: Container[int] = ()) -> list[Record]:
    """Return the captioned photos to fit to, sorted so that every machine fits the same models."""
    records = [
        replace(record, caption_vectors=None)
        for record in index.photos.iter_captioned_records(MAX_FIT_PHOTOS, excluded_ids)
    ]
    return sorted(records, key=lambda record: record.file.digest)


def fit_index_models(
    index: Index, records: Sequence[Record], manifest: Manifest, excluded_count: int = 0
) -> IndexModels:
    """Fit every model but the verb table.

    Args:
        index: The index that holds `records`.
        records: The result of `sample_fit_records`.
        manifest: The settings to fit for.
        excluded_count: The number of the index's photos that are held out.
    """
    photo_count = index.photos.count() - excluded_count
    if should_use_starter(index.encoder.name, len(records), photo_count):
        models = build_fallback_models(index, records, MAX_REFERENCE_PHOTOS)
    else:
        logger.info("Fitting the object classifier and the verb table.")
        models = fit_models(records, manifest, photo_count)
    if manifest.preset == Preset.PAPER:
        return models
    style_ids = [record.id for record in records[:MAX_STYLE_PHOTOS]]
    style_records = sorted(index.photos.iter_records(style_ids), key=lambda r: r.file.digest)
    style = fit_style(style_records, models, index.encoder, _load_previous_terms(index))
    return replace(models, style=style, has_open_tags=index.encoder.name == TAG_ENCODER)


def fit_models(records: Sequence[Record], manifest: Manifest, photo_count: int) -> IndexModels:
    """Fit the object vocabulary, the object classifier and the word statistics.

    Args:
        records: The captioned photos to fit to.
        manifest: The index's settings.
        photo_count: The number of photos in the whole index.
    """
    encoder = get_encoder_spec(manifest.encoder)
    vectors = np.stack([record.vector for record in records])
    caption_groups = [[tokenize(text) for text in record.human_captions] for record in records]
    texts = [text for record in records for text in record.human_captions]
    casing = learn_casing(texts)

    labeled_dataset_ids = {
        record.file.dataset_id for record in records if record.labels is not None
    }
    unlabeled_groups = [
        captions
        for record, captions in zip(records, caption_groups, strict=True)
        if record.file.dataset_id not in labeled_dataset_ids
    ]
    nouns = () if casing.is_english else find_nouns(texts, casing)
    coco_only = manifest.preset == Preset.PAPER
    mined_names = mine_objects(unlabeled_groups, casing, coco_only=coco_only, nouns=nouns)
    label_names = {label for record in records for label in record.labels or ()}
    object_names = sorted(label_names.union(mined_names))
    phrase_matcher = build_phrase_matcher(object_names)
    labels = [
        _find_mentions(captions, phrase_matcher) if record.labels is None else set(record.labels)
        for record, captions in zip(records, caption_groups, strict=True)
    ]

    ngram_batches = (
        (Ngrams.from_tokens(list(chain(*groups))), compute_group_indices(groups))
        for groups in batched(caption_groups, BLOCK_SIZE)
    )
    return IndexModels(
        id=uuid.uuid4().hex[:12],
        photo_count=photo_count,
        object_classifier=fit_object_classifier(vectors, labels, object_names),
        phrase_matcher=phrase_matcher,
        idf_table=IdfTable.from_batches(ngram_batches),
        casing=casing,
        ood_threshold=compute_ood_threshold(vectors, encoder),
        hubness_reference_vectors=vectors[: MAX_REFERENCE_PHOTOS if encoder.text else 0],
    )


def compute_ood_threshold(vectors: Floats, encoder: EncoderSpec) -> float:
    """Return the nearest-neighbor cosine below which a photo is out of distribution.

    It is a low percentile of that cosine over `vectors` (photos, dimension), without duplicates.
    """
    sample = vectors[:MAX_REFERENCE_PHOTOS]
    nearest_cosines = np.zeros(len(sample), vectors.dtype)
    for rows in iter_slices(len(sample), BLOCK_SIZE):
        cosines = sample[rows] @ vectors.T
        cosines[cosines >= encoder.duplicate_threshold] = 0
        nearest_cosines[rows] = cosines.max(axis=1)
    threshold = np.percentile(nearest_cosines, OOD_PERCENTILE)
    min_threshold = encoder.ood_threshold
    return float(np.clip(threshold, min_threshold, min_threshold + MAX_OOD_THRESHOLD_INCREASE))


def _load_previous_terms(index: Index) -> TermModel | None:
    with suppress(IndexCorruptedError):  # a fit is the remedy for corrupted models
        models = index.artifacts.load_models()
        return models.style.terms if models and models.style else None
    return None


def _find_mentions(captions: TokenizedCaptions, phrase_matcher: ObjectPhraseMatcher) -> set[str]:
    return {name for tokens in captions for name in phrase_matcher.find_mentions(tokens)}
