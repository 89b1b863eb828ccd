"""Train the student encoder to predict the vectors of the teacher's encoder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from topcap_engine.common.arrays import Floats, Ints, Pixels
from topcap_training.config import RunOptions
from topcap_training.encoder_distillation.examples import (
    Example,
    ExampleSet,
    stack_pixels,
    stack_teacher_vectors,
)
from topcap_training.encoder_distillation.network import FROZEN_CHUNK_SIZE, StudentEncoder
from topcap_training.precision import enable_mixed_precision
from topcap_training.trainer import Stage, Trainer

PHOTO_BATCH_SIZE = 32
WEIGHT_DECAY = 0.05
CROP_SIZE = 192  # of 224 pixels


def compute_cosine_loss(vectors: Tensor, targets: Tensor) -> Tensor:
    """Return the mean of 1 - cos(vector, target)."""
    return 1 - functional.cosine_similarity(vectors, targets).mean()


@dataclass(frozen=True, kw_only=True)
class FitConfig:
    """The hyperparameters of a run.

    Attributes:
        default_epochs: The passes over the photos, unless the run's options set them.
        learning_rate: The peak of the schedule.
        compute_loss: Maps the student's vectors and the teacher's to a scalar.
        is_pretrained: Whether the initial weights are a candidate. Then dropout is off, and the
            statistics of batch normalization are fixed.
    """

    default_epochs: int
    learning_rate: float
    compute_loss: Callable[[Tensor, Tensor], Tensor]
    is_pretrained: bool


FINE_TUNING = FitConfig(
    default_epochs=3, learning_rate=2e-4, compute_loss=compute_cosine_loss, is_pretrained=True
)


def fit_student(
    student: StudentEncoder, examples: ExampleSet, config: FitConfig, options: RunOptions
) -> float:
    """Leave `student` with the weights that validate best, and return their mean cosine."""
    validation_targets = stack_teacher_vectors(examples.validation)

    def compute_cosine_percent(candidate: StudentEncoder) -> float:
        vectors = predict_vectors(candidate, examples.validation)
        return 100 * float(np.vecdot(vectors, validation_targets).mean())

    def compute_loss(indices: Ints, rng: np.random.Generator) -> Iterator[Tensor]:
        """Compare the student's vectors of crops with the teacher's of the whole photos."""
        batch = [examples.training[index] for index in indices]
        crops = np.stack([_augment_photo(example.pixels, rng) for example in batch])
        targets = student.mean.new_tensor(stack_teacher_vectors(batch))
        vectors, _ = student(torch.from_numpy(crops).to(targets.device))
        yield config.compute_loss(vectors.float(), targets)

    example_count = len(examples.training)
    batch_size = min(PHOTO_BATCH_SIZE, example_count)
    stage = Stage(
        name="Encoder distillation",
        compute_loss=compute_loss,
        example_count=example_count,
        batch_size=batch_size,
        step_count=(options.epochs or config.default_epochs) * (example_count // batch_size),
        learning_rate=config.learning_rate,
        weight_decay=WEIGHT_DECAY,
    )
    trainer = Trainer(
        student.to(options.device).train(not config.is_pretrained),
        [stage],
        compute_cosine_percent,
        metric_name="cosine × 100",
        checkpoint_path=examples.get_checkpoint_path(options),
        seed=options.seed,
    )
    return trainer.fit(options.deadline, is_pretrained=config.is_pretrained) / 100


@torch.no_grad()
def predict_vectors(student: StudentEncoder, examples: Sequence[Example]) -> Floats:
    """Return the student's unit vectors: (examples, feature_size)."""
    device = student.mean.device
    outputs = []
    for batch in batched(examples, FROZEN_CHUNK_SIZE):
        with enable_mixed_precision(device.type):
            vectors, _ = student.eval()(stack_pixels(batch, device))
        outputs.append(vectors.float().cpu().numpy())
    return np.concatenate(outputs)


def _augment_photo(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Return a random square crop, mirrored with probability 0.5."""
    top, left = rng.integers(len(pixels) - CROP_SIZE + 1, size=2)
    crop = pixels[top : top + CROP_SIZE, left : left + CROP_SIZE]
    return crop[:, :: rng.choice([1, -1])]
