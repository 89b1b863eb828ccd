"""Build the fast tier: the teacher's decoder, with a student encoder in place of its own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from topcap_engine.common.errors import ModelError
from topcap_engine.generation.architectures import Architecture
from topcap_engine.generation.model import DecoderModel
from topcap_engine.index.bundle import Bundle
from topcap_engine.index.index import Index
from topcap_training.config import RunOptions
from topcap_training.encoder_distillation.examples import collect_examples
from topcap_training.encoder_distillation.fit import FINE_TUNING, fit_student
from topcap_training.encoder_distillation.network import (
    STUDENT_BACKBONE,
    DeviationScaler,
    StudentEncoder,
)
from topcap_training.encoder_distillation.pretraining import (
    PRETRAINED_TEACHER,
    load_pretrained_weights,
)
from topcap_training.encoder_distillation.regression import refit_head
from topcap_training.export.onnx_graphs import serialize_encoder
from topcap_training.export.standalone import make_standalone
from topcap_training.report import FastReport

BEAM_WIDTH = 2  # on validation, one beam loses 1.7 CIDEr and three gain nothing


def train_fast_tier(
    teacher: DecoderModel,
    index: Index | None,
    extra_paths: Sequence[Path],
    options: RunOptions,
    output_path: Path,
) -> FastReport:
    """Distill the teacher's encoder on the index's photos and `extra_paths`, and write a bundle."""
    teacher = _ensure_standalone(teacher, index)
    examples = collect_examples(teacher.encoder, index, extra_paths, device=options.device)
    with torch.random.fork_rng([]):
        student = StudentEncoder(examples.teacher_mean)
        if is_pretrained := teacher.encoder == PRETRAINED_TEACHER:
            load_pretrained_weights(student)
        refit_head(student.to(options.device), examples, is_pretrained=is_pretrained)
        cosine = fit_student(student, examples, FINE_TUNING, options)

    encoder = DeviationScaler(student.cpu(), examples.teacher_mean)
    model = replace(teacher, architecture=Architecture.FAST, beam_width=BEAM_WIDTH, validation=None)
    Bundle(model, serialize_encoder(encoder, STUDENT_BACKBONE.image_size)).write(output_path)
    examples.get_checkpoint_path(options).unlink()
    return FastReport(
        model=str(output_path),
        photos=len(examples.training),
        validation_photos=len(examples.validation),
        cosine=cosine,
        seconds=options.elapsed_seconds,
    )


def _ensure_standalone(teacher: DecoderModel, index: Index | None) -> DecoderModel:
    """Return `teacher`, with the index's auxiliary models if it has none of its own."""
    if teacher.auxiliary_models:
        return teacher
    remedy = "This teacher works only inside its index. Set `index` to that one."
    if index is None:
        raise ModelError(remedy)
    teacher.require_encoder(index.encoder.name, remedy)
    return make_standalone(teacher, index)
