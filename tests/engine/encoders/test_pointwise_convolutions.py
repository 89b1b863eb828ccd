import numpy as np
import pytest
import torch

from topcap_engine.common.telemetry import disable_telemetry
from topcap_engine.encoders.pointwise_convolutions import (
    replace_linear_layers,
    shift_activations_to_unsigned,
)

with disable_telemetry():
    import nncf
    import openvino as ov


class ResidualMlp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2 = torch.nn.Linear(32, 64), torch.nn.Linear(64, 32)
        self.head = torch.nn.Linear(32, 8)

    def forward(self, tokens):
        hidden = tokens + self.fc2(torch.nn.functional.gelu(self.fc1(tokens), approximate="tanh"))
        return hidden, self.head(hidden.mean(1))


@pytest.fixture
def model():
    torch.manual_seed(0)
    dimensions = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    example = (torch.randn(2, 5, 32),)
    program = torch.export.export(ResidualMlp(), example, dynamic_shapes=[dimensions])
    with disable_telemetry():
        model = ov.convert_model(program)
    model.reshape([-1, -1, 32])
    return model


def compile_model(model):
    return ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def count_nodes(model, type_name):
    return sum(node.get_type_name() == type_name for node in model.get_ops())


@pytest.mark.parametrize("shape", [(1, 7, 32), (3, 32, 32)])
def test_rewritten_model_computes_the_same_outputs(model, shape):
    tokens = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = compile_model(model)(tokens).to_tuple()
    replace_linear_layers(model)
    for actual, reference in zip(compile_model(model)(tokens).to_tuple(), expected, strict=True):
        assert actual == pytest.approx(reference, abs=2e-3)
    assert (count_nodes(model, "Convolution"), count_nodes(model, "MatMul")) == (2, 1)


@pytest.fixture
def quantized(model):
    samples = list(np.random.default_rng(0).standard_normal((8, 1, 7, 32), np.float32))
    with disable_telemetry():
        quantized = nncf.quantize(
            model, nncf.Dataset(samples), subset_size=8, model_type=nncf.ModelType.TRANSFORMER
        )
    replace_linear_layers(quantized)
    return quantized


def test_unsigned_activations_give_the_same_outputs(model, quantized):
    tokens = np.random.default_rng(1).standard_normal((1, 7, 32), np.float32)
    shift_activations_to_unsigned(quantized)
    layers = [node.get_rt_info() for node in compile_model(quantized).get_runtime_model().get_ops()]
    convolutions = [layer for layer in layers if layer["layerType"].value == "Convolution"]
    assert [layer["runtimePrecision"].value for layer in convolutions] == ["u8", "u8"]
    errors = compile_model(quantized)(tokens)[0] - compile_model(model)(tokens)[0]
    assert np.abs(errors).mean() < 0.03


def test_quantized_mlp_runs_as_int8_convolutions_without_inner_transposes(quantized):
    assert count_nodes(quantized, "Transpose") == 2
    layers = [node.get_rt_info() for node in compile_model(quantized).get_runtime_model().get_ops()]
    convolutions = [layer for layer in layers if layer["layerType"].value == "Convolution"]
    assert [layer["runtimePrecision"].value[1:] for layer in convolutions] == ["8", "8"]
