import json
import os
import platform
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from topcap_engine.common.arrays import normalize_rows
from topcap_engine.common.photos import PhotoError, decode_photo
from topcap_engine.encoders import conversion
from topcap_engine.encoders.caption_encoder import CaptionEncoder
from topcap_engine.encoders.devices import CPU, Device
from topcap_engine.encoders.downloads import download_model
from topcap_engine.encoders.photo_encoder import PhotoEncoder
from topcap_engine.encoders.registry import ENCODERS, SENTENCE_MODEL
from topcap_engine.encoders.runtime import (
    QUANTIZATION_SAMPLE_COUNT,
    get_model_cache_directory,
    load_network,
)
from topcap_engine.encoders.torch_modules import TorchNetwork, pool_grid


@pytest.fixture
def photos(samples):
    return [samples / name for name in ("chelsea.png", "coffee.png", "rocket.jpg")]


def encode_vectors(encoder, photos):
    return np.stack([features.vector for features in encoder.encode(photos)])


@pytest.mark.parametrize("name", ENCODERS)
def test_converted_model_matches_torch(photos, name):
    spec = ENCODERS[name]
    pixels = np.stack([decode_photo(photo, spec.image_size) for photo in photos])
    expected_vectors, grids = TorchNetwork(spec.photo, "cpu")(pixels)
    vectors = encode_vectors(PhotoEncoder(spec), photos)
    assert vectors.shape == (3, spec.dimension)
    assert grids.shape[:2] == (3, 16)
    assert (vectors * normalize_rows(expected_vectors)).sum(axis=1).min() > 0.97


@pytest.mark.parametrize("size", [7, 8, 14])
def test_pool_grid_matches_adaptive_average_pooling(size):
    features = torch.randn(2, 3, size, size)
    expected = torch.nn.functional.adaptive_avg_pool2d(features, 4).flatten(2).transpose(1, 2)
    assert torch.allclose(pool_grid(features), expected, atol=1e-6)


def test_unreadable_photo_preserves_result_order(photos):
    encoder = PhotoEncoder(ENCODERS["mobilenet"], Device("cpu", streams=2))
    inputs = photos * 7
    inputs.insert(5, b"not a photo")
    results = list(encoder.encode(inputs))
    assert isinstance(results.pop(5), PhotoError)
    vectors = np.stack([result.vector for result in results])
    similarities = vectors @ encode_vectors(encoder, photos).T
    assert similarities.argmax(axis=1).tolist() == [0, 1, 2] * 7


def test_reduced_padding_preserves_caption_vectors_and_photo_ranking(photos):
    texts = ["A tabby cat looks at the camera.", "A cup of coffee.", "A rocket on its launch pad."]
    spec = ENCODERS["siglip"]
    encoder = CaptionEncoder(spec.text)
    actual = encoder.encode([*texts, "word " * 500])
    expected = encoder.encode(texts, full_padding=True)
    assert min(actual[text] @ expected[text] for text in texts) > 0.9
    caption_vectors = np.stack([actual[text] for text in texts])
    similarities = encode_vectors(PhotoEncoder(spec), photos) @ caption_vectors.T
    assert similarities.argmax(axis=1).tolist() == [0, 1, 2]


def test_sentence_vectors_match_sentence_transformers():
    directory = download_model(SENTENCE_MODEL)
    from sentence_transformers import SentenceTransformer  # slow, so not at collection time

    texts = ["A cat.", "A rocket stands on its launch pad at dawn."]
    expected = SentenceTransformer(str(directory), device="cpu", local_files_only=True).encode(
        texts
    )
    actual = CaptionEncoder(SENTENCE_MODEL).encode(texts)
    assert min(actual[text] @ row for text, row in zip(texts, expected, strict=True)) > 0.999


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 CPU")
def test_avx2_is_detected_as_slow_for_int8_matmul():
    script = "from topcap_engine.encoders.cpu_info import *; print(has_slow_int8_matmul())"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    stdout = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert stdout.strip() == "True"


def test_inaccurate_int8_model_is_rejected_and_not_retried(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("TOPCAP_CACHE", str(tmp_path))
    mobilenet = ENCODERS["mobilenet"]  # its int8 model is too inaccurate
    spec = replace(mobilenet, photo=replace(mobilenet.photo, quantize=True))
    samples = (photos * QUANTIZATION_SAMPLE_COUNT)[:QUANTIZATION_SAMPLE_COUNT]
    report_path = get_model_cache_directory(spec.photo) / "int8" / "check.json"

    PhotoEncoder(spec, samples=samples[:-1])
    assert not report_path.exists()
    assert PhotoEncoder(spec, samples=samples).network.precision != "int8"
    assert json.loads(report_path.read_text())["mean"] < conversion.MIN_MEAN_COSINE
    monkeypatch.delattr(conversion, "quantize_model")
    assert PhotoEncoder(spec, samples=samples).network.precision != "int8"


@pytest.mark.parametrize(("int8_seconds", "is_kept"), [(0.5, True), (1.1, False)])
def test_accurate_int8_model_is_kept_only_if_faster(int8_seconds, is_kept, tmp_path, monkeypatch):
    monkeypatch.setenv("TOPCAP_CACHE", str(tmp_path))
    monkeypatch.setattr(conversion, "load_module", lambda _: torch.nn.Linear(8, 8))
    run_model, durations = conversion._run_model, iter([1, int8_seconds])
    monkeypatch.setattr(conversion, "_run_model", lambda *a: (run_model(*a)[0], next(durations)))
    spec = replace(ENCODERS["mobilenet"].photo, quantize=True)
    samples = list(np.random.default_rng(0).random((QUANTIZATION_SAMPLE_COUNT, 1, 8), np.float32))
    network = load_network(spec, CPU, example_input=samples[0], load_samples=lambda: samples)
    assert (network.precision == "int8") is is_kept


def test_corrupted_compilation_cache_is_rebuilt(photos):
    spec = ENCODERS["mobilenet"]
    expected = encode_vectors(PhotoEncoder(spec), photos[:1])
    for path in get_model_cache_directory(spec.photo).rglob("*.blob"):
        content = path.read_bytes()
        path.unlink()
        path.write_bytes(content[: len(content) // 2])
    assert encode_vectors(PhotoEncoder(spec), photos[:1]) == pytest.approx(expected, abs=1e-3)
