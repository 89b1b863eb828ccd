"""The entry point that distills a teacher into a baseline's student, or into the fast tier."""

import os
from contextlib import nullcontext
from pathlib import Path

from topcap_engine.common.errors import (
    InvalidArgumentError,
    NoIndexError,
    parse_choice,
    require_extra,
)
from topcap_engine.common.files import Paths, to_path_list
from topcap_engine.common.listing import list_photos
from topcap_engine.common.progress import logger
from topcap_engine.generation.architectures import Architecture
from topcap_engine.generation.model import DecoderModel
from topcap_engine.generation.serialization import STARTER, load_model, resolve_model_path
from topcap_engine.index.bundle import resolve_output_path
from topcap_engine.index.index import Index, Location

with require_extra("Distilling"):
    from topcap_training.architectures import TRAINING_SPECS, ModelSize
    from topcap_training.config import RunOptions
    from topcap_training.encoder_distillation.pipeline import train_fast_tier
    from topcap_training.objectives.distillation import DistillationConfig
    from topcap_training.pipeline import TrainingConfig
    from topcap_training.report import FastReport, TrainingReport
    from topcap_training.runner import run_training


def distill(
    index: Location = None,
    *,
    teacher: str | Path | None = None,
    arch: str | None = None,
    photos: Paths = (),
    temperature: float | None = None,
    weight: float | None = None,
    teacher_captions: int | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    device: str = "auto",
) -> TrainingReport | FastReport:
    """Train a small student model on the outputs of a teacher, and write it to a file.

    The "fast" student is a MobileNet that replaces the teacher's encoder, and needs no captions.
    Every other student is a decoder, which trains on the captions of the index.

    Args:
        index: The index's directory or URL, or None for the default index. With `photos`, the
            default index need not exist.
        teacher: "starter" or a model file. None selects the index's decoder, or else the starter.
        arch: The student: "fast", "lstm", "attention" or "transformer". None selects the
            architecture of a baseline teacher, and otherwise "fast".
        photos: More photos, or directories of them, for the "fast" student.
        temperature: The softmax temperature of the soft targets, from 0.1 to 100, or None for 1.
        weight: The weight of the soft targets, from 0 to 1. The human captions get the rest. None
            selects 0.9 for a baseline teacher, and otherwise 0.5.
        teacher_captions: The number of the teacher's captions to add for each photo. None selects
            0 for a baseline teacher, and otherwise 2.
        minutes: A time budget. The schedule is shortened to fit it.
        epochs: The number of passes over the data, or None for 6 (3 for "fast").
        out: The path of the student, or None for `{arch}-distilled.zip`.
        seed: The random seed.
        device: "auto", "cpu" or "cuda".

    Returns:
        A `FastReport` for the "fast" student, and a `TrainingReport` for any other.

    Raises:
        InvalidArgumentError: An argument is out of range, or does not apply to `arch` or `teacher`.
        InvalidFileError: There are too few photos or words, or a photo cannot be read.
        ModelError: `teacher` cannot be loaded, or needs an index with another encoder.
        StoreError: The index is missing or corrupted, or a writer holds its lock.
    """
    options = RunOptions.from_arguments(minutes=minutes, epochs=epochs, seed=seed, device=device)
    photo_paths, _ = list_photos(to_path_list(photos))
    with Index.open_if_exists(index) or nullcontext() as source_index:
        if source_index is None and not photo_paths:
            raise NoIndexError(
                "There is no index at the default location. Build one with `build_index()`, "
                "name another with `index`, or set `photos` to a directory of photos."
            )
        teacher_model = _load_teacher(teacher, source_index)
        distillation = DistillationConfig.from_arguments(
            teacher_model, temperature=temperature, weight=weight, teacher_captions=teacher_captions
        )
        architecture = _select_student(teacher_model, arch)
        output_path = resolve_output_path(out, f"{architecture}-distilled.zip")
        if teacher and output_path.exists() and output_path.samefile(resolve_model_path(teacher)):
            raise InvalidArgumentError(f"{output_path} is the teacher. Set `out` to another path.")

        spec = TRAINING_SPECS[architecture]
        if spec.distills_encoder:
            if (temperature, weight, teacher_captions) != (None, None, None):
                raise InvalidArgumentError(
                    "`temperature`, `weight` and `teacher_captions` do not apply to "
                    f"`arch='{architecture}'`, which trains no decoder."
                )
            return train_fast_tier(teacher_model, source_index, photo_paths, options, output_path)
        if photo_paths or source_index is None:
            raise InvalidArgumentError(
                f"`photos` applies only to `arch='{Architecture.FAST}'`. "
                f"`arch='{architecture}'` needs the captions of an index."
            )
        config = TrainingConfig(spec.configs[ModelSize.STUDENT], options, distillation=distillation)
        return run_training(config, source_index, output_path)


def _load_teacher(name: str | Path | None, index: Index | None) -> DecoderModel:
    if name is None and index and (decoder := index.artifacts.load_decoder()):
        logger.info("The teacher is the decoder of %s.", index.location)
        return decoder
    logger.info("The teacher is the model '%s'.", name or STARTER)
    return load_model(name or STARTER)


def _select_student(teacher: DecoderModel, arch: str | None) -> Architecture:
    default_student = TRAINING_SPECS[teacher.architecture].default_student
    student = parse_choice(Architecture, arch or default_student, "arch")
    spec = TRAINING_SPECS[student]
    if not spec.can_be_student:
        students = (name for name, other in TRAINING_SPECS.items() if other.can_be_student)
        raise InvalidArgumentError(
            f"A student's `arch` must be one of {', '.join(students)}, got '{student}'."
        )
    if spec.distills_encoder and teacher.architecture != spec.decoder_source:
        raise InvalidArgumentError(
            f"`arch='{student}'` needs a teacher with architecture {spec.decoder_source}, "
            f"got {teacher.architecture}."
        )
    return student
