"""The cache of compiled decoder graphs never changes a result."""

from unittest.mock import Mock

import numpy as np
import pytest

from topcap_engine.common.arrays import normalize_rows
from topcap_engine.encoders import openvino_network
from topcap_engine.generation.decoder import Decoder
from topcap_engine.generation.serialization import STARTER, load_model

VECTORS = normalize_rows(np.random.default_rng(0).normal(size=(2, 768)))


def generate_hypotheses():
    return Decoder(load_model(STARTER)).generate_hypotheses(VECTORS)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPCAP_CACHE", str(tmp_path))
    return tmp_path / "decoders"


def test_only_a_missing_or_corrupted_entry_is_compiled(cache_directory, monkeypatch):
    compile_graph = Mock(wraps=openvino_network._compile_onnx_graph)
    monkeypatch.setattr(openvino_network, "_compile_onnx_graph", compile_graph)
    expected = generate_hypotheses()
    assert all(expected)
    assert (generate_hypotheses(), compile_graph.call_count) == (expected, 2)
    with min(cache_directory.iterdir()).open("r+b") as stream:
        stream.seek(1_000_000)
        stream.write(b"\x7f" * 4096)
    assert (generate_hypotheses(), compile_graph.call_count) == (expected, 3)


def test_oldest_entries_are_evicted(cache_directory, monkeypatch):
    monkeypatch.setattr(openvino_network, "MAX_CACHED_GRAPHS", 2)
    cache_directory.mkdir()
    (old_entry := cache_directory / "old.blob").touch()
    Decoder(load_model(STARTER))
    assert len(list(cache_directory.iterdir())) == 2
    assert not old_entry.exists()


def test_decoder_runs_without_a_writable_cache(cache_directory):
    cache_directory.touch()
    assert all(generate_hypotheses())


def test_decoder_does_not_create_the_cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPCAP_CACHE", str(tmp_path / "missing"))
    assert all(generate_hypotheses())
    assert not list(tmp_path.iterdir())
