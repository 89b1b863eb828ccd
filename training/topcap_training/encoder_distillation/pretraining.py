"""The shipped student, which was distilled from SigLIP on varied photos, and its recipe."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn import functional

from topcap_engine.common.files import write_atomically
from topcap_engine.common.listing import list_photos
from topcap_engine.models.open_vocabulary import load_open_vocabulary
from topcap_training.config import RunOptions
from topcap_training.encoder_distillation.examples import collect_examples
from topcap_training.encoder_distillation.fit import FitConfig, compute_cosine_loss, fit_student
from topcap_training.encoder_distillation.network import StudentEncoder

PRETRAINED_TEACHER = "siglip"
WEIGHTS_PATH = Path(__file__).with_name("student.safetensors")
TAG_LOSS_WEIGHT = 0.2  # relative to the cosine loss, which weights every direction equally
_SCALE_SUFFIX = ".scale"


def load_pretrained_weights(student: StudentEncoder) -> None:
    """Turn a new student of `PRETRAINED_TEACHER` into the shipped one."""
    student.load_state_dict(apply_update(student.state_dict(), load_file(WEIGHTS_PATH)))


def pretrain_student(photo_directories: list[Path], device: str = "auto") -> None:
    """Distill SigLIP on the photos below `photo_directories`, and write the shipped weights."""
    options = RunOptions.from_arguments(minutes=None, epochs=None, seed=0, device=device)
    config = FitConfig(
        default_epochs=6, learning_rate=6e-4, compute_loss=_compute_loss, is_pretrained=False
    )
    paths, _ = list_photos(photo_directories)
    examples = collect_examples(PRETRAINED_TEACHER, None, paths, options.device)
    student = StudentEncoder(examples.teacher_mean)
    fit_student(student, examples, config, options)
    initial_state = StudentEncoder(examples.teacher_mean).state_dict()
    write_atomically(WEIGHTS_PATH, save(compute_update(initial_state, student.cpu().state_dict())))
    examples.get_checkpoint_path(options).unlink()


def compute_tag_loss(vectors: Tensor, targets: Tensor) -> Tensor:
    """Return the mean cross-entropy between the softmaxes of two sets of vectors' tag logits."""
    vocabulary = load_open_vocabulary()
    weights, biases = (
        torch.as_tensor(array, device=targets.device)
        for array in (vocabulary.weights, vocabulary.biases)
    )
    with torch.autocast(targets.device.type, enabled=False):  # bfloat16 would reorder the tags
        logits, target_logits = (functional.linear(x, weights, biases) for x in (vectors, targets))
    return functional.cross_entropy(logits, target_logits.softmax(1))


def _compute_loss(vectors: Tensor, targets: Tensor) -> Tensor:
    tag_loss = compute_tag_loss(vectors, targets)
    return compute_cosine_loss(vectors, targets) + TAG_LOSS_WEIGHT * tag_loss


def compute_update(initial: Mapping[str, Tensor], final: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors that changed. A matrix or kernel is an int8 difference, scaled by row."""
    update = {}
    for name, tensor in final.items():
        if torch.equal(tensor, initial[name]):
            continue
        if tensor.ndim < 2:
            update[name] = tensor
            continue
        difference = (tensor - initial[name]).flatten(1)
        scale = difference.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
        update[name] = (difference / scale).round().to(torch.int8)
        update[name + _SCALE_SUFFIX] = scale
    return update


def apply_update(initial: Mapping[str, Tensor], update: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the state that `compute_update` was given as `final`, up to its rounding."""
    return {
        name: tensor + (update[name] * update[name + _SCALE_SUFFIX]).view_as(tensor)
        if name + _SCALE_SUFFIX in update
        else update.get(name, tensor)
        for name, tensor in initial.items()
    }
