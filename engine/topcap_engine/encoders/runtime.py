"""Load a pretrained model: with OpenVINO on the CPU, after a one-time conversion, or with torch."""

import platform
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from topcap_engine.common.arrays import Floats, Ints
from topcap_engine.common.errors import require_extra
from topcap_engine.common.files import get_cache_root
from topcap_engine.common.progress import logger
from topcap_engine.encoders.cpu_info import has_slow_int8_matmul
from topcap_engine.encoders.devices import Device
from topcap_engine.encoders.downloads import download_model, is_downloaded
from topcap_engine.encoders.openvino_network import OpenVinoNetwork
from topcap_engine.encoders.registry import PretrainedModelSpec
from topcap_engine.encoders.template import CHECKPOINT_FILENAME, EncoderTemplate, get_template_path

MODEL_FILENAME = "model.xml"
CALIBRATION_SAMPLE_COUNT = 64
VALIDATION_SAMPLE_COUNT = 32  # held out of the calibration, to validate the int8 model
QUANTIZATION_SAMPLE_COUNT = CALIBRATION_SAMPLE_COUNT + VALIDATION_SAMPLE_COUNT


class Variant(StrEnum):
    """A form of a converted model, and its directory in the cache."""

    INT8 = "int8"
    INT8_CONVOLUTIONS = "int8-convolutions"  # for a CPU with slow int8 matrix products
    FLOAT = "float"


class Network(Protocol):
    """A loaded model."""

    @property
    def precision(self) -> str:
        """The numeric type of its matrix products."""

    def __call__(self, batch: Ints, /) -> list[Floats]:
        """Return the outputs for a batch."""


def get_model_cache_directory(spec: PretrainedModelSpec) -> Path:
    """Return the directory of a model's converted files."""
    return get_cache_root() / spec.name


def is_built(spec: PretrainedModelSpec) -> bool:
    """Return whether the cache holds the variant of a model with templates for this CPU."""
    directory = get_model_cache_directory(spec)
    return directory.is_dir() and (directory / select_variant() / MODEL_FILENAME).exists()


def load_network(
    model: PretrainedModelSpec | bytes,
    device: Device,
    *,
    example_input: Ints,
    load_samples: Callable[[], Sequence[Ints]] = tuple,
) -> Network:
    """Return the fastest form of a model on `device`.

    Args:
        model: A pretrained model, or the ONNX graph of a bundle's encoder.
        device: The device and its number of streams.
        example_input: A batch of one, with which the model is traced.
        load_samples: Returns real inputs for int8 quantization, and is not called once that has
            been tried, nor for a model with templates. With fewer than `QUANTIZATION_SAMPLE_COUNT`,
            the float model is used.
    """
    if isinstance(model, bytes):
        return OpenVinoNetwork.from_onnx_encoder(model, device.streams)
    if device.name != "cpu":
        with require_extra("Running on a GPU"):
            from topcap_engine.encoders.torch_modules import TorchNetwork

            return TorchNetwork(model, device.name)

    directory = get_model_cache_directory(model)
    paths = {variant: directory / variant / MODEL_FILENAME for variant in Variant}
    if model.has_templates:
        variant = _build_from_template(model, paths)
    else:
        variant = _convert_with_torch(model, paths, example_input, load_samples)
    precision = None if variant is Variant.FLOAT else "int8"
    return OpenVinoNetwork.from_file(paths[variant], device.streams, precision)


def select_variant() -> Variant:
    """Return the variant of a transformer that is fastest on this CPU."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return Variant.FLOAT  # on ARM, OpenVINO only simulates int8
    return Variant.INT8_CONVOLUTIONS if has_slow_int8_matmul() else Variant.INT8


def _build_from_template(spec: PretrainedModelSpec, paths: Mapping[Variant, Path]) -> Variant:
    variant = select_variant()
    if paths[variant].exists():
        return variant
    cached_variants = [other for other, path in paths.items() if path.exists()]
    if cached_variants and not is_downloaded(spec, CHECKPOINT_FILENAME):
        return cached_variants[0]  # it was copied from another machine, perhaps to an offline one
    checkpoint_path = download_model(spec) / CHECKPOINT_FILENAME
    logger.info("Building %s for this CPU. This happens once.", spec.name)
    template = EncoderTemplate.read(get_template_path(spec.name, variant))
    template.build_model(checkpoint_path, paths[variant])
    return variant


def _convert_with_torch(
    spec: PretrainedModelSpec,
    paths: Mapping[Variant, Path],
    example_input: Ints,
    load_samples: Callable[[], Sequence[Ints]],
) -> Variant:
    float_path, int8_path = paths[Variant.FLOAT], paths[Variant.INT8]
    if not int8_path.parent.exists():  # the directory exists even if the int8 model was rejected
        with require_extra(f"Converting {spec.repository} on its first use"):
            if not float_path.parent.exists():
                from topcap_engine.encoders.conversion import convert_model

                logger.info("Converting %s for this CPU. This happens once.", spec.name)
                convert_model(spec, example_input, float_path)
            samples = load_samples() if spec.quantize else ()
            if len(samples) >= QUANTIZATION_SAMPLE_COUNT:
                from topcap_engine.encoders.conversion import quantize_model

                logger.info("Quantizing %s to int8. This happens once.", spec.name)
                quantize_model(
                    spec,
                    input_path=float_path,
                    output_path=int8_path,
                    calibration_inputs=samples[:CALIBRATION_SAMPLE_COUNT],
                    validation_inputs=samples[CALIBRATION_SAMPLE_COUNT:],
                )
    return Variant.INT8 if int8_path.exists() else Variant.FLOAT
