"""Score an index or a model on a dataset's test photos."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from topcap_engine.captioning.backends.factory import create_backend, select_decoder
from topcap_engine.captioning.backends.index import IndexBackend
from topcap_engine.captioning.captioner import Captioner, MachineCaptioner
from topcap_engine.captioning.presets import Method
from topcap_engine.common.errors import InvalidArgumentError, parse_choice
from topcap_engine.common.listing import Globs
from topcap_engine.common.photos import PhotoError
from topcap_engine.common.plurals import format_count
from topcap_engine.common.progress import logger, track_progress
from topcap_engine.generation.decoder import Decoder
from topcap_engine.generation.serialization import STARTER
from topcap_engine.index.index import Index, Location
from topcap_engine.retrieval.config import Strategy
from topcap_evaluation.evaluation_set import (
    HOLDOUT_SPLIT,
    EvaluationSet,
    build_evaluation_set,
    build_holdout_set,
    filter_unindexed,
    log_skipped_photos,
)
from topcap_evaluation.metrics import MIN_SCORED_PHOTOS, Scores, score_captions
from topcap_formats.readers.dataset import Dataset
from topcap_formats.readers.reader import read_dataset
from topcap_indexer.diff import sample_entries


def evaluate(
    dataset: str | os.PathLike[str],
    index: Location = None,
    *,
    split: str | None = None,
    photos: str | os.PathLike[str] | None = None,
    photo_column: str | None = None,
    caption_column: str | None = None,
    exclude: Globs = (),
    method: str | None = None,
    model: str | Path | None = None,
    strategy: str = "objects",
    limit: int | None = None,
    device: str = "auto",
) -> Scores:
    """Caption a dataset's test photos, and score the captions against its references.

    Photos that are in the index are held out of a temporary copy, so none can retrieve itself.

    Args:
        dataset: A directory of captioned photos, or a caption file.
        index: The index's directory or URL, or None for the default index.
        split: "train", "val", "test" (the default) or "all".
        photos: The directory of the photos, if they are not with their captions.
        photo_column: The header or one-based number of a table's column of photos.
        caption_column: The same for its captions.
        exclude: Globs of the files and directories to skip.
        method: "retrieve" or "generate". By default, the one that validated higher.
        model: "starter", or the path of a model or a bundle. It takes precedence over `index`.
        strategy: The neighbor search of `index`: "objects", "exact", "hnsw" or "lsh".
        limit: Score only this many photos, as a seeded sample.
        device: "cpu", "cuda", or "auto", which uses a GPU for a large job.

    Returns:
        BLEU-1 to BLEU-4, ROUGE-L and CIDEr-D, with their confidence intervals.

    Raises:
        InvalidArgumentError: An argument is unknown, the decoder was trained on these photos, or
            holding them out would leave the index empty.
        InvalidFileError: The dataset cannot be read, or has fewer than 2 readable photos.
        ModelError: The model is missing or corrupted.
        StoreError: The index is missing (`NoIndexError`), corrupted or unreachable.
    """
    requested_method = parse_choice(Method, method, "method") if method else None
    requested_strategy = parse_choice(Strategy, strategy, "strategy")
    read_test_data = partial(
        read_dataset,
        dataset,
        split,
        default_split="test",
        photos=photos,
        photo_column=photo_column,
        caption_column=caption_column,
        exclude=exclude,
    )
    if model is not None:
        with MachineCaptioner(method=method, model=model, device=device) as captioner:
            test_data = read_test_data()
            model_name = STARTER if model == STARTER else "file"
            return _score_captioner(captioner, test_data, model_name=model_name, limit=limit)
    with Index.open(index) as source_index:
        decoder = select_decoder(source_index, requested_method)
        test_data = read_test_data()
        with build_evaluation_set(
            source_index, test_data, limit, device=device, exclude_duplicates=decoder is None
        ) as test_set:
            if decoder is None:
                backend = create_backend(test_set.index, None, requested_method, requested_strategy)
                return test_set.score_backend(backend)
            return _score_decoder(test_set, decoder, strategy=requested_strategy, limit=limit)


def _score_decoder(
    test_set: EvaluationSet, decoder: Decoder, *, strategy: Strategy, limit: int | None
) -> Scores:
    """Score a decoder on the photos that are not indexed, or else on its validation photos.

    An indexed photo can be held out of the index, but not out of the decoder's training data.
    """
    index = test_set.index
    samples = [] if test_set.name == HOLDOUT_SPLIT else filter_unindexed(index, test_set.samples)
    if len(samples) >= MIN_SCORED_PHOTOS:
        if indexed_count := len(test_set.samples) - len(samples):
            excluded = format_count(indexed_count, "photo")
            logger.info("Excluding %s that the decoder may have learnt from.", excluded)
        backend = IndexBackend(index, strategy, decoder=decoder)
        return replace(test_set, samples=samples).score_backend(backend)
    if not decoder.model.validation_ids:
        raise InvalidArgumentError(
            "The index's decoder may have learnt from these photos, so they cannot test it. "
            "Score other photos, or use `method='retrieve'`."
        )
    logger.info("The decoder was trained on this dataset. Scoring its validation photos.")
    with build_holdout_set(index, decoder.model.validation_ids) as holdout_set:
        backend = IndexBackend(holdout_set.index, strategy, decoder=decoder)
        validation_set = replace(
            holdout_set, samples=holdout_set.samples[:limit], name="validation"
        )
        return validation_set.score_backend(backend)


def _score_captioner(
    captioner: Captioner, dataset: Dataset, *, model_name: str, limit: int | None
) -> Scores:
    log_skipped_photos(dataset.skipped)
    entries = sample_entries(dataset.entries, limit)
    results = captioner.caption_many([dataset.root / entry.path for entry in entries])
    tracked_results = track_progress(results, len(entries), "Captioning")
    captions, references = [], []
    for entry, result in zip(entries, tracked_results, strict=True):
        if isinstance(result, PhotoError):
            log_skipped_photos([str(result)])
        else:
            captions.append(result.text)
            references.append(entry.captions)
    settings = f"model:{model_name}|split:{dataset.split or 'all'}"
    return score_captions(captions, references, settings=settings)
