"""The starter's recipe. An interrupted run resumes, since every step is cached or checkpointed."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from topcap_engine.common.files import write_atomically
from topcap_engine.encoders.caption_encoder import CaptionEncoder
from topcap_engine.encoders.devices import select_device
from topcap_engine.generation.architectures import Architecture
from topcap_engine.generation.model import DecoderModel
from topcap_engine.generation.serialization import STARTER_FILE, load_model
from topcap_engine.index.bundle import Bundle
from topcap_engine.index.index import Index
from topcap_engine.models.open_vocabulary import TAG_ENCODER, WEIGHTS_FILE, read_tags
from topcap_evaluation.evaluation_set import EvaluationSample, EvaluationSet, build_validation_set
from topcap_formats.readers.extra_captions import read_caption_groups
from topcap_formats.readers.reader import read_dataset
from topcap_indexer.build import build_index
from topcap_training.architectures import TRAINING_SPECS, ModelSize
from topcap_training.config import RunOptions
from topcap_training.data.corpus import Corpus, read_corpus
from topcap_training.data.features import extract_features
from topcap_training.pipeline import TrainingConfig, train_with_checkpoint
from topcap_training.starter.captions import remove_complaints
from topcap_training.starter.tag_classifier import fit_open_vocabulary

TEACHER_DIRECTORY = Path(__file__).parents[2] / "starter_data"
BASE_CONFIG = TRAINING_SPECS[Architecture.DEFAULT].configs[ModelSize.TEACHER]
POINTER_CONFIG = replace(BASE_CONFIG, copies_tags=True, max_batch_size=128, scst_epoch_ratio=0.4)
POINTER_EPOCHS = 4
OPEN_WORLD_VALIDATION_PHOTOS = 250


def build_starter(data_directory: Path, work_directory: Path, device: str = "auto") -> None:
    """Train a decoder on COCO, fit the open vocabulary, and then teach the decoder to copy it.

    Args:
        data_directory: Holds `coco/`, `coco-text/`, `nocaps/` and the teacher's pictures.
        work_directory: Receives an index of COCO, and the decoder of the first step.
        device: "auto", "cpu" or "cuda".
    """
    options = RunOptions.from_arguments(minutes=None, epochs=None, seed=0, device=device)
    index_directory, base_path = work_directory / "index", work_directory / "base.zip"
    build_index(data_directory / "coco", index_directory, encoder="siglip-full", device=device)
    with Index.open(index_directory) as index, build_validation_set(index, device) as validation:
        if not base_path.exists():
            corpus = read_corpus(index, read_caption_groups(data_directory / "coco-text"), device)
            _train_model(TrainingConfig(BASE_CONFIG, options), corpus, validation, base_path)

        corpus = _read_open_world_corpus(index, data_directory, device)
        _write_open_vocabulary(corpus, index, device)
        config = TrainingConfig(
            POINTER_CONFIG,
            replace(options, epochs=POINTER_EPOCHS),
            pretrained_model=load_model(base_path),
        )
        samples = [*validation.samples, *_read_open_world_samples(data_directory, device)]
        _train_model(config, corpus, replace(validation, samples=samples), STARTER_FILE)


def _read_open_world_corpus(index: Index, data_directory: Path, device: str) -> Corpus:
    """Read COCO's photos, the teacher's captions of other pictures, and its imagined scenes."""
    dataset = read_dataset(TEACHER_DIRECTORY / "photo_captions.jsonl", photos=data_directory)
    photos = {dataset.root / entry.path: entry.captions for entry in dataset.entries}
    scenes = read_caption_groups(TEACHER_DIRECTORY / "scene_captions.jsonl")
    return read_corpus(index, scenes, device, extra_photos=photos)


def _read_open_world_samples(data_directory: Path, device: str) -> list[EvaluationSample]:
    """Read photos of nocaps' validation split, which only select the checkpoint."""
    dataset = read_dataset(data_directory / "nocaps", "val")
    entries = dataset.entries[:OPEN_WORLD_VALIDATION_PHOTOS]
    paths = [dataset.root / entry.path for entry in entries]
    vectors = extract_features(TAG_ENCODER, paths, device)
    references = [entry.captions for entry in entries]
    return list(map(EvaluationSample, vectors, references, paths, strict=True))


def _write_open_vocabulary(corpus: Corpus, index: Index, device: str) -> None:
    tags, text_model = read_tags(), index.encoder.text
    assert text_model
    encoder = CaptionEncoder(text_model, select_device(device, len(tags)))
    photo_vectors = corpus.features.astype(np.float32)
    vocabulary = fit_open_vocabulary(tags, encoder.encode, photo_vectors, corpus.groups)
    write_atomically(WEIGHTS_FILE, vocabulary.serialize_weights())


def _train_model(
    config: TrainingConfig, corpus: Corpus, validation: EvaluationSet, output_path: Path
) -> None:
    corpus = replace(corpus, groups=list(map(remove_complaints, corpus.groups)))
    cache_directory = validation.index.cache_directory
    with train_with_checkpoint(config, corpus, validation, cache_directory) as model:
        Bundle(_keep_verb_table(model, config.pretrained_model)).write(output_path)


def _keep_verb_table(model: DecoderModel, base: DecoderModel | None) -> DecoderModel:
    """Give `model` the verb table of `base`, which was fitted to four times as many captions."""
    if not (base and base.auxiliary_models and model.auxiliary_models):
        return model
    models = replace(model.auxiliary_models, verb_table=base.auxiliary_models.verb_table)
    return replace(model, auxiliary_models=models)
