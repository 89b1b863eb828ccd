"""Run a network on the CPU with OpenVINO."""

import hashlib
import io
import os
import threading
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Self

import numpy as np
from filelock import FileLock

from topcap_engine.common.arrays import Floats, Ints
from topcap_engine.common.errors import ModelError
from topcap_engine.common.files import compute_fingerprint, get_cache_root, write_atomically
from topcap_engine.encoders.cpu_info import get_platform_key
from topcap_engine.encoders.openvino_runtime import ov

MAX_CACHED_GRAPHS = 8  # two for each decoder; the starter's take 16 MB

_CHECKSUM_BYTES = 4
# OpenVINO initializes its NumPy conversions on first use, and deadlocks if two threads race there.
_numpy_conversion_lock = threading.Lock()


class OpenVinoNetwork:
    """A compiled OpenVINO model. It is thread-safe, and runs up to `stream_count` calls at once."""

    def __init__(
        self, model: ov.CompiledModel, stream_count: int, precision: str | None = None
    ) -> None:
        self.precision = precision or model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self._has_static_shape = model.input(0).get_partial_shape().is_static
        self._idle_requests: SimpleQueue[ov.InferRequest] = SimpleQueue()
        for _ in range(stream_count):
            self._idle_requests.put(model.create_infer_request())

    @classmethod
    def from_file(cls, path: Path, stream_count: int, precision: str | None = None) -> Self:
        """Compile a converted encoder. Float layers run in bf16 or f16 if the CPU supports it."""
        config = {
            "CACHE_DIR": str(path.with_name("compiled")),  # loading is 7 times as fast as compiling
            "NUM_STREAMS": stream_count,
            "ENABLE_CPU_PINNING": False,  # so that its threads can share cores with the decoders
        }
        try:
            with FileLock(path.with_suffix(".lock")):  # OpenVINO's cache is not written atomically
                return cls(ov.Core().compile_model(path, "CPU", config), stream_count, precision)
        except RuntimeError as error:
            raise ModelError(
                f"The converted model in {path.parent} cannot be loaded. "
                "Delete that directory, and the model will be converted again."
            ) from error

    @classmethod
    def from_onnx_encoder(cls, graph: bytes, stream_count: int) -> Self:
        """Compile a bundle's encoder. Nothing is written, so the disk may be read-only."""
        config = {"NUM_STREAMS": stream_count, "ENABLE_CPU_PINNING": False}
        # With two streams, the CPU plugin decompresses weights incorrectly unless they are folded.
        return cls(_compile_onnx_graph(graph, config, fold_constants=True), stream_count)

    @classmethod
    def from_onnx_decoder(cls, graph: bytes) -> Self:
        """Compile a decoder's graph for one thread, in float32 on every CPU."""
        config = {
            "INFERENCE_NUM_THREADS": 1,
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_PRECISION_HINT": "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        return cls(_load_or_compile_graph(graph, config), stream_count=1)

    def __call__(self, *inputs: Ints | Floats) -> list[Floats]:
        """Return the outputs for a batch. A model with a static shape runs one row at a time."""
        if not self._has_static_shape:
            return self._run_inference(*inputs)
        row_outputs = [self._run_inference(row[None]) for row in inputs[0]]
        return [np.concatenate(outputs) for outputs in zip(*row_outputs, strict=True)]

    def _run_inference(self, *inputs: Ints | Floats) -> list[Floats]:
        request = self._idle_requests.get()
        try:
            with _numpy_conversion_lock:
                request.start_async(list(inputs), share_inputs=True)
            request.wait()
            with _numpy_conversion_lock:
                return [tensor.data.copy() for tensor in request.output_tensors]
        finally:
            self._idle_requests.put(request)


def _load_or_compile_graph(graph: bytes, config: Mapping[str, object]) -> ov.CompiledModel:
    """Load a graph's compiled form from the cache, which is 4 times as fast as compiling it.

    Unlike OpenVINO's own cache, this one is atomic, checksummed and bounded, and may be read-only.
    """
    key = compute_fingerprint((hashlib.sha256(graph).digest(), config, get_platform_key()))
    path = get_cache_root() / "decoders" / f"{key}.blob"
    with suppress(OSError, RuntimeError):
        content = path.read_bytes()
        if content[:_CHECKSUM_BYTES] == _compute_checksum(blob := content[_CHECKSUM_BYTES:]):
            return ov.Core().import_model(io.BytesIO(blob), "CPU", dict(config))
    model = _compile_onnx_graph(graph, config, fold_constants=False)
    if not get_cache_root().is_dir():  # a device that only runs a bundle gets no cache
        return model
    blob = model.export_model().getvalue()
    with suppress(OSError):
        write_atomically(path, _compute_checksum(blob) + blob)
        paths = sorted(path.parent.glob("*.blob"), key=os.path.getmtime)
        for old_path in paths[:-MAX_CACHED_GRAPHS]:
            old_path.unlink()
    return model


def _compute_checksum(blob: bytes) -> bytes:
    return zlib.crc32(blob).to_bytes(_CHECKSUM_BYTES)


def _compile_onnx_graph(
    graph: bytes, config: Mapping[str, object], *, fold_constants: bool
) -> ov.CompiledModel:
    core = ov.Core()
    try:
        model = core.read_model(graph)
        if fold_constants:
            from openvino.passes import ConstantFolding, Manager

            pass_manager = Manager()
            pass_manager.register_pass(ConstantFolding())
            pass_manager.run_passes(model)
        return core.compile_model(model, "CPU", config)
    except RuntimeError as error:
        raise ModelError("The model's ONNX graph cannot be loaded. Train it again.") from error
