"""Telemetry stays off, and the host program's environment stays unchanged."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from topcap_engine.common.telemetry import _OPT_OUT_VARIABLES, disable_telemetry
from topcap_engine.encoders.downloads import download_model
from topcap_engine.encoders.registry import SENTENCE_MODEL

# Telemetry events go to a list instead of the network, and any socket use is an error.
SCRIPT_PROLOGUE = """
import os
import sys

from openvino_telemetry.utils.sender import TelemetrySender

def reject_network_access(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo"), event

sys.addaudithook(reject_network_access)
events = []
TelemetrySender.send = lambda self, backend, message: events.append(message)
initial_environment = dict(os.environ)
"""

# The last two lines check that the stub does record an event without the opt-out.
SCRIPT_EPILOGUE = """
assert not events, events
from openvino.tools.ovc.telemetry_utils import init_ovc_telemetry
init_ovc_telemetry("control").send_event("category", "action", "label")
assert events
"""

IMPORT_SCRIPT = """
from topcap import Captioner, Searcher

assert "openvino.tools.ovc" not in sys.modules
assert callable(sys.modules["openvino"].convert_model)
assert os.environ == initial_environment
"""

CONVERSION_SCRIPT = """
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from topcap_engine.encoders import conversion, runtime, torch_modules
from topcap_engine.encoders.devices import CPU
from topcap_engine.encoders.registry import ENCODERS

torch_modules.download_model = lambda _: None
torch_modules._MODULE_LOADERS["timm"] = lambda _: torch.nn.Linear(8, 8)
conversion.quantize_model = partial(conversion.quantize_model, min_speedup=0)  # a tiny model
spec = replace(ENCODERS["mobilenet"].photo, quantize=True)
samples = list(np.random.default_rng(0).random((96, 1, 8), np.float32))
network = runtime.load_network(spec, CPU, example_input=samples[0], load_samples=lambda: samples)
assert network.precision == "int8"
network(samples[0])

from huggingface_hub import constants

assert constants.HF_HUB_DISABLE_TELEMETRY
assert not any(name in os.environ for name in sys.argv[1:])
"""


@pytest.fixture
def clean_environment(monkeypatch):
    """Remove every variable that disables a library's telemetry."""
    for name in (*_OPT_OUT_VARIABLES, "CI", "TF_BUILD", "JENKINS_URL", "NNCF_DEV"):
        monkeypatch.delenv(name, raising=False)
    for name in ("DISABLE_TELEMETRY", "DO_NOT_TRACK"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.usefixtures("clean_environment")
@pytest.mark.parametrize("script", [IMPORT_SCRIPT, CONVERSION_SCRIPT], ids=["import", "conversion"])
def test_process_sends_no_telemetry_and_preserves_environment(script, tmp_path):
    command = [sys.executable, "-c", SCRIPT_PROLOGUE + script + SCRIPT_EPILOGUE]
    # OpenVINO reads the user's consent from the home directory, and assumes it if there is no file.
    environment = os.environ | {"HOME": str(tmp_path), "TOPCAP_CACHE": str(tmp_path / "cache")}
    subprocess.run([*command, *_OPT_OUT_VARIABLES], env=environment, check=True, timeout=600)


def test_download_disables_telemetry_of_already_imported_hub_client(monkeypatch, tmp_path):
    from huggingface_hub import constants

    def fake_snapshot_download(*_, **__):
        assert constants.HF_HUB_DISABLE_TELEMETRY
        return str(tmp_path)

    monkeypatch.setattr("huggingface_hub.snapshot_download", fake_snapshot_download)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    assert download_model(SENTENCE_MODEL) == tmp_path
    assert not constants.HF_HUB_DISABLE_TELEMETRY


@pytest.mark.usefixtures("clean_environment")
def test_overlapping_threads_do_not_block_and_last_exit_restores_environment(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    initial_environment = dict(os.environ)
    worker_entered, main_exited = threading.Event(), threading.Event()

    def read_variables_after_main_exits():
        with disable_telemetry():
            worker_entered.set()
            assert main_exited.wait(30)
            return {os.environ.get(name) for name in _OPT_OUT_VARIABLES}

    with ThreadPoolExecutor(1) as executor:
        with disable_telemetry():
            future = executor.submit(read_variables_after_main_exits)
            assert worker_entered.wait(30)
        main_exited.set()
        assert future.result() == {"1"}
    assert os.environ == initial_environment
