"""Convert a pretrained model to OpenVINO IR, and quantize it if that is accurate and faster."""

import io
import json
import logging
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
import torch

from topcap_engine.common.arrays import Floats, Ints, normalize_rows
from topcap_engine.common.progress import logger
from topcap_engine.common.telemetry import disable_telemetry
from topcap_engine.encoders.pointwise_convolutions import (
    replace_linear_layers,
    shift_activations_to_unsigned,
)
from topcap_engine.encoders.registry import PretrainedModelSpec
from topcap_engine.encoders.torch_modules import load_module

with disable_telemetry():
    import nncf
    import openvino as ov

# Cosine similarities between int8 and float vectors. A mean of 0.99 costs under 1 CIDEr point.
MIN_MEAN_COSINE = 0.985
MIN_SAMPLE_COSINE = 0.93
SMOOTH_QUANT_ALPHA = 0.6  # with NNCF's default, 0.95, SigLIP fails validation
# Outliers in the MLPs of SigLIP's penultimate layer and of its head cause most of the int8 error.
# After merging they have few tokens, so leaving their output layers in float costs little.
FLOAT_MLP_INDICES = (-3, -1)
MIN_MEASURABLE_SECONDS = 1e-6
VALIDATION_REPORT_FILENAME = "check.json"


def convert_model(spec: PretrainedModelSpec, example_input: Ints, output_path: Path) -> None:
    """Trace a model on `example_input`, a batch of one, and save it as OpenVINO IR."""
    module = load_module(spec)
    # torch.export treats a dimension of size 1 as static.
    batch = torch.from_numpy(np.concatenate([example_input, example_input]))
    dynamic_axes = (0, batch.ndim - 1) if spec.reads_text else (0,)
    with _suppress_output(), _create_directory_atomically(output_path.parent) as directory:
        dynamic_shape = dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC)
        program = torch.export.export(module, (batch,), dynamic_shapes=[dynamic_shape])
        with disable_telemetry():
            model = ov.convert_model(program)
        model.reshape([-1 if axis in dynamic_axes else n for axis, n in enumerate(batch.shape)])
        ov.save_model(model, directory / output_path.name)


def quantize_model(
    spec: PretrainedModelSpec,
    *,
    input_path: Path,
    output_path: Path,
    calibration_inputs: Sequence[Ints],
    validation_inputs: Sequence[Ints],
    use_convolutions: bool = False,
    min_speedup: float = 1,
) -> None:
    """Calibrate an int8 model, and save it only if it agrees with the float model and is faster.

    The validation report is saved in either case, so that a rejected model is not tried again.

    Args:
        spec: The pretrained model.
        input_path: The result of `convert_model`.
        output_path: The int8 model's file, in a directory that this function creates.
        calibration_inputs: The batches that determine the activation ranges.
        validation_inputs: The batches on which the two models' vectors are compared.
        use_convolutions: Whether to rewrite linear layers for a CPU with slow int8 matrix products.
        min_speedup: The speed that it must exceed, relative to float. On ARM, int8 is simulated.
    """
    with _suppress_output(), _create_directory_atomically(output_path.parent) as directory:
        model = ov.Core().read_model(input_path)
        if use_convolutions and not spec.reads_text:
            # With dynamic shapes, the transposes take a fifth of the inference time.
            model.reshape(list(calibration_inputs[0].shape))
        float_vectors, float_seconds = _run_model(model, validation_inputs)
        with disable_telemetry():
            int8_model = nncf.quantize(
                model,
                nncf.Dataset(calibration_inputs),
                subset_size=len(calibration_inputs),
                model_type=nncf.ModelType.TRANSFORMER if spec.is_transformer else None,
                ignored_scope=_select_float_scope(spec, model, use_convolutions),
                advanced_parameters=nncf.AdvancedQuantizationParameters(
                    smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(
                        matmul=SMOOTH_QUANT_ALPHA
                    )
                ),
            )
        if use_convolutions:
            replace_linear_layers(int8_model)
            if spec.merges_tokens:  # the other templates keep the vectors that indexes hold
                shift_activations_to_unsigned(int8_model)
        int8_vectors, int8_seconds = _run_model(int8_model, validation_inputs)
        cosines, speedup = (float_vectors * int8_vectors).sum(axis=1), float_seconds / int8_seconds
        mean_cosine, min_cosine = float(cosines.mean()), float(cosines.min())
        is_accurate = mean_cosine >= MIN_MEAN_COSINE and min_cosine >= MIN_SAMPLE_COSINE
        is_accepted = is_accurate and speedup > min_speedup
        if is_accepted:
            ov.save_model(int8_model, directory / output_path.name)
        report = {"mean": mean_cosine, "worst": min_cosine, "speedup": speedup, "kept": is_accepted}
        (directory / VALIDATION_REPORT_FILENAME).write_text(json.dumps(report))
    logger.info(
        "int8 has %.1f times the speed of float, at a cosine of %.3f (minimum %.3f): "
        "using the %s model.",
        speedup,
        mean_cosine,
        min_cosine,
        "int8" if is_accepted else "float",
    )


def _select_float_scope(
    spec: PretrainedModelSpec, model: ov.Model, use_convolutions: bool
) -> nncf.Scope:
    """Return the operations that are not quantized."""
    if not spec.merges_tokens:
        return nncf.Scope(types=["ScaledDotProductAttention"] if use_convolutions else [])
    operations = model.get_ordered_ops()
    layers = [
        node
        for node in operations
        if node.get_type_name() == "MatMul" and _is_constant(node.input_value(1))
    ]
    mlp_size = max(node.input_value(1).get_shape()[-1] for node in layers)
    mlp_outputs = [node for node in layers if node.input_value(1).get_shape()[-1] == mlp_size]
    quantized = {node.friendly_name for node in layers} - {
        mlp_outputs[index].friendly_name for index in FLOAT_MLP_INDICES
    }
    return nncf.Scope(
        names=[node.friendly_name for node in operations if node.friendly_name not in quantized],
        validate=False,
    )


def _is_constant(value: ov.Output) -> bool:
    node = value.get_node()
    return node.get_type_name() != "Parameter" and all(map(_is_constant, node.input_values()))


def _run_model(model: ov.Model, batches: Sequence[Ints]) -> tuple[Floats, float]:
    """Return the unit vectors of `batches`, and the CPU time of the faster half of them.

    Other programs do not add CPU time, and the slower half includes compiling each new shape.
    """
    compiled_model = ov.Core().compile_model(model, "CPU")
    vectors, durations = [], []
    for batch in batches:
        start_time = time.process_time()
        vectors.append(compiled_model(batch)[0])
        durations.append(time.process_time() - start_time)
    seconds = sum(sorted(durations)[: len(durations) // 2])
    return normalize_rows(np.concatenate(vectors)), max(seconds, MIN_MEASURABLE_SECONDS)


@contextmanager
def _create_directory_atomically(destination: Path) -> Iterator[Path]:
    """Yield a temporary directory, and rename it to `destination` unless another process has."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as temp_parent:
        directory = Path(temp_parent, destination.name)
        directory.mkdir()
        yield directory
        try:
            directory.rename(destination)
        except OSError:
            if not destination.exists():
                raise


@contextmanager
def _suppress_output() -> Iterator[None]:
    """Suppress the exporter's internal warnings, and the progress bars that NNCF prints."""
    nncf.set_log_level(logging.ERROR)
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        yield
