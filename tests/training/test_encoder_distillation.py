import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import topcap
from topcap_engine.common.arrays import normalize_rows
from topcap_engine.common.photos import decode_photo
from topcap_engine.encoders.devices import Device
from topcap_engine.encoders.photo_encoder import PhotoEncoder
from topcap_engine.encoders.registry import ENCODERS
from topcap_engine.index.bundle import Bundle
from topcap_training.encoder_distillation.examples import collect_examples, stack_teacher_vectors
from topcap_training.encoder_distillation.fit import predict_vectors
from topcap_training.encoder_distillation.network import StudentEncoder
from topcap_training.encoder_distillation.pretraining import (
    apply_update,
    compute_tag_loss,
    compute_update,
    load_pretrained_weights,
)
from topcap_training.encoder_distillation.regression import refit_head


def test_update_restores_the_final_state_and_omits_unchanged_tensors():
    torch.manual_seed(0)
    initial = {
        "kernel": torch.randn(4, 3, 2, 2),
        "bias": torch.randn(4),
        "frozen": torch.ones(2, 2),
    }
    difference = 0.01 * torch.randn(4, 3, 2, 2)
    difference[0] = 0
    final = initial | {"kernel": initial["kernel"] + difference, "bias": torch.randn(4)}
    update = compute_update(initial, final)
    assert "frozen" not in update
    assert update["kernel"].dtype == torch.int8
    tolerance = float(difference.abs().max()) / 250
    torch.testing.assert_close(apply_update(initial, update), final, atol=tolerance, rtol=0)


def test_tag_loss_is_lowest_at_the_targets():
    torch.manual_seed(0)
    targets = torch.nn.functional.normalize(torch.randn(8, 768))
    vectors = targets.clone().requires_grad_()
    loss = compute_tag_loss(vectors, targets)
    assert torch.autograd.grad(loss, vectors)[0].abs().max() < 1e-4
    assert compute_tag_loss(targets.roll(1, 0), targets) > loss


@pytest.mark.parametrize(("teacher", "is_pretrained"), [("siglip", True), ("mobilenet", False)])
def test_refitted_head_is_nearer_to_the_teacher_on_held_out_photos(coco, teacher, is_pretrained):
    examples = collect_examples(teacher, None, sorted((coco / "train").iterdir())[:40], "cpu")
    photos = [*examples.training, *examples.validation]
    examples = replace(examples, training=photos[:30], validation=photos[30:])
    targets = stack_teacher_vectors(examples.validation)
    student = StudentEncoder(examples.teacher_mean)
    mean_cosine = np.vecdot(predict_vectors(student, examples.validation), targets).mean()
    if is_pretrained:
        load_pretrained_weights(student)
    refit_head(student, examples, is_pretrained=is_pretrained)
    cosine = np.vecdot(predict_vectors(student, examples.validation), targets).mean()
    assert cosine > mean_cosine + 0.05


def test_fast_tier_needs_only_photos(onnxruntime, cli, coco, samples, tmp_path):
    photo_directory, bundle_path = tmp_path / "photos", tmp_path / "fast.zip"
    photo_directory.mkdir()
    for photo in sorted((coco / "train").iterdir())[:40]:
        shutil.copy(photo, photo_directory)
    shutil.copy(photo, photo_directory / "copy.jpg")
    (photo_directory / "broken.jpg").write_text("junk")
    options = ("--photos", photo_directory, "--epochs", 1, "--out", bundle_path, "--json")
    process = cli("distill", *options)
    (report,) = process.json
    assert (report["photos"], report["validation_photos"]) == (36, 4)
    assert report["cosine"] > 0.75
    assert "broken.jpg" in process.stderr
    assert bundle_path.stat().st_size < 25e6
    with topcap.Captioner(model=bundle_path) as captioner:
        assert "cat" in captioner.caption(samples / "chelsea.png").text
        # None of the 40 photos shows coffee, and it is not one of COCO's objects.
        assert "coffee" in [item.name for item in captioner.caption(samples / "coffee.png").objects]

    graph = Bundle.read(bundle_path).encoder_graph
    session = onnxruntime.InferenceSession(graph)
    vectors, _ = session.run(None, {"pixels": decode_photo(photo, 224)[None]})
    (expected,) = normalize_rows(vectors)
    for stream_count in (1, 2):
        spec = replace(ENCODERS["siglip"], photo=graph)
        results = PhotoEncoder(spec, Device("cpu", stream_count)).encode([photo] * 16)
        assert all(result.vector @ expected > 0.995 for result in results)
