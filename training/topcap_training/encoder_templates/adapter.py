"""Fit the adapter with which SigLIP merges tokens. It needs photos, and no captions."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from topcap_engine.common.photos import decode_photo
from topcap_engine.common.progress import track_batches
from topcap_engine.encoders.downloads import download_model
from topcap_engine.encoders.registry import FULL_SIGLIP
from topcap_engine.encoders.token_merging import standardize_features
from topcap_engine.encoders.torch_modules import MERGE_SCHEDULE, SiglipVisionEncoder

PHOTO_BATCH_SIZE = 4
IMPORTANCE_PHOTO_COUNT = 160  # each gives 196 examples to a regression with 768 weights
RIDGE_PENALTY = 0.01
LEARNING_RATE = 4e-4


def fit_adapter(photos: Sequence[Path]) -> dict[str, Tensor]:
    """Return the parameters in which the merging encoder differs from the published one."""
    torch.manual_seed(0)
    directory = download_model(FULL_SIGLIP.photo)
    teacher = SiglipVisionEncoder(directory).eval().requires_grad_(False)
    student = SiglipVisionEncoder(directory, MERGE_SCHEDULE).eval().requires_grad_(False)
    importances = _fit_importances(teacher, photos[:IMPORTANCE_PHOTO_COUNT])
    student.load_state_dict(student.state_dict() | importances)
    return importances | _distill_biases(teacher, student, photos)


def _fit_importances(teacher: SiglipVisionEncoder, photos: Sequence[Path]) -> dict[str, Tensor]:
    """Regress the logarithm of each token's sensitivity on its standardized features.

    A token's sensitivity is the norm of the gradient of a random projection of the output with
    respect to those features. Both sides are centered within a photo.
    """
    inputs: dict[int, list[Tensor]] = {index: [] for index in MERGE_SCHEDULE}
    targets: dict[int, list[Tensor]] = {index: [] for index in MERGE_SCHEDULE}
    for batch in track_batches(photos, PHOTO_BATCH_SIZE, "Measuring sensitivities"):
        vectors, features = _encode_with_features(teacher, _decode_batch(batch))
        gradients = torch.autograd.grad(vectors, features, torch.randn_like(vectors))
        for index, x, gradient in zip(MERGE_SCHEDULE, features, gradients, strict=True):
            inputs[index].append(standardize_features(x.detach()))
            targets[index].append((gradient.norm(dim=-1) * x.detach().std(-1)).log())
    return {
        f"mergers.{index}.importance": _solve_ridge(torch.cat(x), torch.cat(targets[index]))
        for index, x in inputs.items()
    }


def _encode_with_features(
    teacher: SiglipVisionEncoder, pixels: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Return the unit vectors, and the tokens that each merge would receive, with gradients."""
    features: list[Tensor] = []

    def record_features(_: nn.Module, inputs: tuple[Tensor]) -> None:
        features.append(inputs[0].requires_grad_())

    with ExitStack() as hooks:
        for index in MERGE_SCHEDULE:
            mlp_norm = teacher.model.encoder.layers[index].layer_norm2
            hooks.enter_context(mlp_norm.register_forward_pre_hook(record_features))
        return functional.normalize(teacher(pixels)[0]), features


def _solve_ridge(inputs: Tensor, targets: Tensor) -> Tensor:
    """Return the weights for `inputs` (photos, tokens, channels) and `targets` (photos, tokens)."""
    x, y = ((values - values.mean(1, keepdim=True)).flatten(0, 1) for values in (inputs, targets))
    covariance = x.T @ x / len(x) + RIDGE_PENALTY * torch.eye(x.shape[1])
    return torch.linalg.solve(covariance, x.T @ y / len(x))


def _distill_biases(
    teacher: SiglipVisionEncoder, student: SiglipVisionEncoder, photos: Sequence[Path]
) -> dict[str, Tensor]:
    """Minimize 1 - cos(student, teacher) for one epoch, and return the trained parameters."""
    parameters = _select_biases(student)
    optimizer = torch.optim.Adam([p.requires_grad_() for p in parameters.values()], LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(photos) // PHOTO_BATCH_SIZE)
    for batch in track_batches(photos, PHOTO_BATCH_SIZE, "Distilling"):
        pixels = _decode_batch(batch)
        loss = 1 - functional.cosine_similarity(student(pixels)[0], teacher(pixels)[0]).mean()
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
    return {name: parameter.detach() for name, parameter in parameters.items()}


def _select_biases(student: SiglipVisionEncoder) -> Mapping[str, nn.Parameter]:
    """Return the biases and normalization gains after the first merge, which cost no time.

    The matrices stay as they are published, so that a template can be built from the checkpoint.
    """
    model = student.model
    modules = [*model.encoder.layers[min(MERGE_SCHEDULE) + 1 :], model.post_layernorm, model.head]
    vectors = {p for module in modules for p in module.parameters() if p.ndim == 1}
    return {name: p for name, p in student.named_parameters() if p in vectors}


def _decode_batch(photos: Sequence[Path]) -> Tensor:
    return torch.from_numpy(np.stack([decode_photo(p, FULL_SIGLIP.image_size) for p in photos]))
