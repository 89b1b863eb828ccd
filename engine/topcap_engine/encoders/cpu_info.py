"""The capabilities of this CPU, as OpenVINO reports them."""

import os
from contextlib import suppress
from functools import cache

import numpy as np

from topcap_engine.common.files import compute_fingerprint, get_cache_root, write_atomically
from topcap_engine.encoders.openvino_runtime import ov


def get_cpu_name() -> str:
    """Return the processor's model name."""
    return ov.Core().get_property("CPU", "FULL_DEVICE_NAME")


@cache
def get_platform_key() -> str:
    """Return a cache key for what depends on OpenVINO's version and the CPU's instruction sets."""
    instruction_sets = np.show_config("dicts")["SIMD Extensions"]
    limits = [os.environ.get(f"{prefix}_MAX_CPU_ISA") for prefix in ("ONEDNN", "DNNL")]
    return compute_fingerprint((ov.get_version(), get_cpu_name(), instruction_sets, limits))


@cache
def get_int8_matmul_kernel() -> str:
    """Return the name of the kernel that OpenVINO selects for an int8 matrix product.

    It is `brgemm_*` on an x86 CPU with VNNI or AMX, and `jit_gemm_*` on one without.
    """
    path = get_cache_root() / "int8-kernels" / get_platform_key()
    with suppress(OSError, UnicodeError):
        return path.read_text("ascii")
    kernel = _probe_int8_matmul_kernel()
    with suppress(OSError):
        write_atomically(path, kernel.encode())
    return kernel


def _probe_int8_matmul_kernel() -> str:
    """Compile a small model, which works on every platform and respects `ONEDNN_MAX_CPU_ISA`."""
    ops = ov.opset13
    size, low, high = 64, np.float32(0), np.float32(1)
    activations = ops.parameter([size, size], np.float32)
    quantized = ops.fake_quantize(activations, low, high, low, high, levels=256)
    weights = ops.convert(ops.constant(np.ones((size, size), np.int8)), np.float32)
    product = ops.matmul(quantized, ops.multiply(weights, np.float32(0.5)), False, True)
    compiled = ov.Core().compile_model(ov.Model([product], [activations]), "CPU")
    nodes = (node.get_rt_info() for node in compiled.get_runtime_model().get_ordered_ops())
    kernels = {node["layerType"].value: node["primitiveType"].value for node in nodes}
    return next((name for layer, name in kernels.items() if "FullyConnected" in layer), "unknown")


def has_slow_int8_matmul() -> bool:
    """Return whether int8 matrix products run no faster than float32 ones, as with AVX2 alone."""
    return get_int8_matmul_kernel().startswith("jit_gemm")
