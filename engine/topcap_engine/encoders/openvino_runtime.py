"""Import OpenVINO without its model converter, which takes as long to import as the rest."""

import sys
from importlib import import_module

from topcap_engine.common.telemetry import disable_telemetry

__all__ = ["ov"]

_CONVERTER_MODULE = "openvino.tools.ovc"


def _load_converter_attribute(name: str) -> object:
    """Serve as `openvino.__getattr__`, so that `openvino.convert_model` works on first use."""
    if name != "convert_model":
        raise AttributeError(f"module 'openvino' has no attribute '{name}'")
    with disable_telemetry():
        return import_module(_CONVERTER_MODULE).convert_model


if "openvino" not in sys.modules:
    sys.modules[_CONVERTER_MODULE] = None  # type: ignore[assignment]  # OpenVINO then skips it
    try:
        with disable_telemetry():
            vars(import_module("openvino"))["__getattr__"] = _load_converter_attribute
    finally:
        del sys.modules[_CONVERTER_MODULE]

import openvino as ov  # noqa: E402
