"""Fit the student's head to a collection in closed form, which gradient descent only approaches."""

import torch
from torch import Tensor

from topcap_engine.common.progress import track_batches
from topcap_training.encoder_distillation.examples import (
    ExampleSet,
    stack_pixels,
    stack_teacher_vectors,
)
from topcap_training.encoder_distillation.network import (
    FROZEN_CHUNK_SIZE,
    HEAD_OUTPUT_SCALE,
    StudentEncoder,
)

# Both were chosen on validation, with 10 to 6,000 photos.
RIDGE_PENALTY = 3000
PRIOR_WEIGHT = 0.7
MAX_REGRESSION_PHOTOS = 20_000  # bounds the memory of the features
MIN_FEATURE_VARIANCE = 0.01  # so that a feature which few photos activate is not amplified


@torch.no_grad()
def refit_head(student: StudentEncoder, examples: ExampleSet, *, is_pretrained: bool) -> None:
    """Set the head to a ridge regression that shrinks towards `PRIOR_WEIGHT` × the current head.

    A student that is not pretrained first takes its features' statistics from `examples`.
    """
    photos = examples.training[:MAX_REGRESSION_PHOTOS]
    device = student.eval().mean.device
    batches = track_batches(photos, FROZEN_CHUNK_SIZE, "Fitting the head")
    features = torch.cat([student.extract_features(stack_pixels(b, device))[0] for b in batches])
    if not is_pretrained:
        student.norm.running_mean = features.mean(0)
        student.norm.running_var = features.var(0) + MIN_FEATURE_VARIANCE
    inputs, head = student.norm(features), student.head
    targets = inputs.new_tensor(stack_teacher_vectors(photos))

    # The cosine loss leaves the norm of the head's output arbitrary.
    prior = PRIOR_WEIGHT * head.weight.T / head(inputs).norm(dim=1).mean()
    weights = prior + _solve_ridge(inputs - inputs.mean(0), targets - inputs @ prior)
    head.weight.copy_(weights.T / HEAD_OUTPUT_SCALE)
    head.bias.copy_((targets - inputs @ weights).mean(0) / HEAD_OUTPUT_SCALE)


def _solve_ridge(inputs: Tensor, targets: Tensor) -> Tensor:
    """Return (XᵀX + `RIDGE_PENALTY` I)⁻¹ XᵀY, for centered `inputs` X."""
    penalty = RIDGE_PENALTY * torch.eye(inputs.shape[1], device=inputs.device)
    return torch.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ targets)
