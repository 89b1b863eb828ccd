from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import topcap
from topcap_engine.common.errors import InvalidArgumentError, InvalidFileError, NoIndexError
from topcap_engine.generation.serialization import load_model
from topcap_engine.generation.vocabulary import EOS_ID, SPECIAL_TOKENS, UNK_ID
from topcap_engine.index.index import Index
from topcap_training.data.corpus import read_corpus
from topcap_training.network_factory import load_network
from topcap_training.objectives.distillation import (
    DistillationConfig,
    DistillationObjective,
    SoftTargets,
    compute_distillation_loss,
)
from topcap_training.objectives.losses import PAD_ID, SAMPLES_PER_PHOTO
from topcap_training.stages import add_on_policy_stage
from topcap_training.trainer import Stage


@given(st.floats(0.5, 8), st.floats(0, 1))
def test_loss_has_hinton_gradient_and_ignores_padding(temperature, weight):
    torch.manual_seed(0)
    logits, teacher_logits = torch.randn(4, 6, requires_grad=True), torch.randn(4, 6)
    targets = torch.tensor([1, 5, 0, PAD_ID])
    probabilities, token_ids = (teacher_logits / temperature).softmax(1).sort()
    probabilities[3] = 0
    soft_targets = SoftTargets(token_ids, probabilities)
    actual = compute_distillation_loss(
        logits, targets, soft_targets, temperature=temperature, weight=weight
    )

    student, teacher = ((x[:3] / temperature).log_softmax(1) for x in (logits, teacher_logits))
    soft_loss = torch.nn.functional.kl_div(student, teacher, reduction="sum", log_target=True)
    hard_loss = torch.nn.functional.cross_entropy(logits[:3], targets[:3], reduction="sum")
    expected = (1 - weight) * hard_loss + weight * temperature**2 * soft_loss
    gradients = (torch.autograd.grad(loss, logits)[0] for loss in (actual, expected))
    assert torch.allclose(*gradients, atol=1e-4)


@pytest.fixture(scope="module")
def backpropagate_teacher_copy(sample_index):
    """Backpropagate a loss through a copy of the starter whose token ids are reversed."""
    teacher = load_model("starter")
    with Index.open(sample_index) as index:
        corpus = replace(read_corpus(index, (), "cpu"), synthesizer=None)
    words = teacher.vocabulary.words
    order = [EOS_ID, UNK_ID, *reversed(range(len(SPECIAL_TOKENS), len(words)))]
    vocabulary = replace(teacher.vocabulary, words=[words[id] for id in order])

    def backpropagate_loss(compute_loss, soft_target_weight):
        student = load_network(teacher)
        for parameter in (student.token_embedding, student.output_bias):
            parameter.data = parameter.data[order]
        student.tag_token_ids = torch.tensor(order)[
            student.tag_token_ids
        ]  # a reversal undoes itself
        config = DistillationConfig.from_arguments(teacher, weight=soft_target_weight)
        objective = DistillationObjective(
            corpus, vocabulary, student, config=config, teacher_features=corpus.features
        )
        torch.manual_seed(0)
        caption_indices = np.arange(objective.caption_count)
        sum(compute_loss(objective, caption_indices, np.random.default_rng(0))).backward()
        return student

    return backpropagate_loss


def test_soft_targets_give_teacher_copy_a_small_gradient(backpropagate_teacher_copy):
    hard_norm, soft_norm = (
        backpropagate_teacher_copy(
            DistillationObjective.compute_supervised_loss, weight
        ).feature_proj.weight.grad.norm()
        for weight in (0, 1)
    )
    assert soft_norm < 0.2 * hard_norm


def test_on_policy_loss_penalizes_only_unk_in_teacher_copy(backpropagate_teacher_copy):
    """The target is the copy's own distribution without UNK_ID, so no other logit may fall."""
    student = backpropagate_teacher_copy(DistillationObjective.compute_on_policy_loss, 1)
    gradient = student.output_bias.grad
    assert gradient[UNK_ID] > 0
    # The logit of a token that can be copied is not linear in its bias.
    gradient[student.tag_token_ids[student.tag_token_ids != UNK_ID]] = 0
    assert (gradient > 1e-4 * gradient[UNK_ID]).nonzero().flatten().tolist() == [UNK_ID]


def test_on_policy_stage_preserves_step_count():
    original = Stage(
        name="",
        compute_loss=None,
        example_count=30_000,
        batch_size=256,
        step_count=702,
        learning_rate=1,
    )
    objective = SimpleNamespace(compute_on_policy_loss=None, caption_count=30_000)
    supervised, on_policy = add_on_policy_stage(original, objective)
    assert supervised.step_count + on_policy.step_count == original.step_count
    assert 0 < SAMPLES_PER_PHOTO * on_policy.batch_size <= original.batch_size


@pytest.fixture(scope="module")
def attention_report(sample_index, tmp_path_factory):
    """The report of a teacher with the attention architecture."""
    path = tmp_path_factory.mktemp("models") / "teacher.zip"
    return topcap.train(sample_index, arch="attention", epochs=8, out=path)


def test_baseline_teacher_defaults_to_own_architecture(
    attention_report, sample_index, sample_dataset, monkeypatch
):
    monkeypatch.chdir(sample_dataset)
    teacher = attention_report.model
    report = topcap.distill(sample_index, teacher=teacher, epochs=2)
    assert report.model == "attention-distilled.zip"
    assert 3 * report.parameters < attention_report.parameters
    assert topcap.evaluate(sample_dataset, model=report.model).photos == 10
    with pytest.raises(InvalidArgumentError, match=r"exists\. Set `out`"):
        topcap.distill(sample_index, teacher=teacher)
    with pytest.raises(InvalidArgumentError, match="is the teacher"):
        topcap.distill(sample_index, teacher=teacher, out=teacher)
    with pytest.raises(InvalidArgumentError, match="architecture default, got attention"):
        topcap.distill(sample_index, teacher=teacher, arch="fast")


def test_explain_plots_attention(cli, attention_report, samples, tmp_path):
    options = ("--model", attention_report.model, "--explain", "--drawings", tmp_path)
    process = cli("caption", samples / "chelsea.png", *options)
    (plot_path,) = tmp_path.iterdir()
    assert f"Attention:  {plot_path}" in process.stdout
    assert np.asarray(Image.open(plot_path)).std() > 10


def test_starter_distills_into_lstm(sample_index, samples, tmp_path):
    path = tmp_path / "student.zip"
    topcap.distill(sample_index, teacher="starter", arch="lstm", epochs=8, out=path)
    assert load_model(path).encoder == "resnet50"
    with topcap.Captioner(model=path) as captioner:
        assert captioner.caption(samples / "chelsea.png").text
        with pytest.raises(topcap.TopcapError, match="arch='attention'"):
            captioner.draw_attention(samples / "chelsea.png", "A cat")


def test_missing_photo_is_named_in_error(sample_dataset, tmp_path):
    topcap.build_index(sample_dataset, tmp_path / "index", encoder="mobilenet")
    (sample_dataset / "coffee.png").unlink()
    with pytest.raises(InvalidFileError, match=r"coffee\.png.*prune=True"):
        topcap.train(tmp_path / "index", arch="transformer", out=tmp_path / "model.zip")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weight": 2}, "`weight` must be between 0 and 1, got 2"),
        ({"temperature": float("nan")}, "`temperature` must be between 0.1 and 100, got nan"),
        ({"teacher_captions": -1}, "`teacher_captions` must be at least 0, got -1"),
        ({"weight": 0.5}, "do not apply to `arch='fast'`"),
        ({"arch": "default"}, "one of fast, lstm, attention, transformer, got 'default'"),
        ({"arch": "gru"}, "`arch` must be one of .*, got 'gru'"),
    ],
)
def test_invalid_argument_is_rejected(sample_index, arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        topcap.distill(sample_index, **arguments)


def test_distill_needs_index_or_photos(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPCAP_INDEX", str(tmp_path / "index"))
    with pytest.raises(NoIndexError, match=r"no index.*`photos`"):
        topcap.distill()
