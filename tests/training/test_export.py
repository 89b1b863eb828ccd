import shutil
from zipfile import ZipFile

import numpy as np
import onnx
import pytest
from google.protobuf.message import Message

import topcap
from tests.support.indexes import copy_index_directory
from topcap_engine.common.arrays import normalize_rows
from topcap_engine.common.errors import InvalidArgumentError, ModelError
from topcap_engine.common.photos import decode_photo
from topcap_engine.encoders import torch_modules
from topcap_engine.encoders.photo_encoder import PhotoEncoder
from topcap_engine.encoders.registry import ENCODERS
from topcap_engine.generation.serialization import load_model
from topcap_engine.generation.vocabulary import EOS_ID
from topcap_engine.index.bundle import Bundle


@pytest.fixture(scope="module")
def graphs(mobilenet_index, tmp_path_factory):
    """The serialized graphs of a bundle, by name."""
    directory = tmp_path_factory.mktemp("export")
    with pytest.MonkeyPatch.context() as monkeypatch:  # the shared cache may hold an older graph
        monkeypatch.setenv("TOPCAP_CACHE", str(directory / "cache"))
        path = topcap.export(directory / "bundle.zip", index=mobilenet_index)
    with ZipFile(path) as archive:
        return {name: archive.read(f"{name}.onnx") for name in ("encoder", "begin", "step")}


def iter_text_fields(message):
    """Yield the name and value of every string in a protobuf message, except tensor data."""
    for field, content in message.ListFields():
        is_scalar = isinstance(content, Message | str | bytes | int | float)
        for value in [content] if is_scalar else content:
            if isinstance(value, Message):
                yield from iter_text_fields(value)
            elif isinstance(value, str | bytes) and field.name != "raw_data":
                yield field.name, str(value)


def test_graphs_are_standard_onnx_and_match_encoder(onnxruntime, graphs, samples):
    for graph in graphs.values():
        onnx.checker.check_model(graph, full_check=True)
    encoder, init, step = map(onnxruntime.InferenceSession, graphs.values())
    vectors, _ = encoder.run(None, {"pixels": decode_photo(samples / "chelsea.png", 224)[None]})
    (expected,) = PhotoEncoder(ENCODERS["mobilenet"]).encode([samples / "chelsea.png"])
    assert normalize_rows(vectors)[0] @ expected.vector > 0.98
    context, state = init.run(None, {"vectors": normalize_rows(vectors)})
    inputs = {"words": np.array([EOS_ID]), "context": context, "state": state}
    _, log_probabilities, *_ = step.run(None, inputs)
    assert 0 < np.exp(log_probabilities).sum() <= 1


def test_graphs_contain_no_source_paths(graphs):
    for graph in graphs.values():
        fields = list(iter_text_fields(onnx.load_from_string(graph)))
        assert {"producer_name", "op_type", "dim_param"} <= {name for name, _ in fields}
        markers = ".py", "/", "\\"
        assert not [(name, text) for name, text in fields if any(m in text for m in markers)]


def test_bundle_with_index_captions_like_index(cli, mobilenet_index, samples, tmp_path):
    index, bundle_path = (
        copy_index_directory(mobilenet_index, tmp_path / "index"),
        tmp_path / "a.bundle",
    )
    cli("export", "--index", index, "--with-index", "--out", bundle_path)
    photo = samples / "motorcycle_right.png"
    with topcap.Captioner(index, method="retrieve") as captioner:
        expected = captioner.caption(photo)
    shutil.rmtree(index)
    with topcap.Captioner(model=bundle_path, method="retrieve") as captioner:
        actual = captioner.caption(photo)
    assert (actual.text, actual.neighbours[0].path) == (expected.text, expected.neighbours[0].path)
    assert topcap.copy_index(bundle_path, tmp_path / "restored") == 10


def test_export_caches_encoder_graph(mobilenet_index, tmp_path, monkeypatch):
    first_path = topcap.export(tmp_path / "a.zip", index=mobilenet_index)
    monkeypatch.setattr(torch_modules, "load_module", lambda _: pytest.fail("loaded the module"))
    second_path = topcap.export(tmp_path / "b.zip", index=mobilenet_index)
    assert Bundle.read(second_path).encoder_graph == Bundle.read(first_path).encoder_graph


def test_bundle_rejects_cuda(tmp_path):
    Bundle(load_model("starter"), encoder_graph=b"unused").write(path := tmp_path / "a.zip")
    with pytest.raises(InvalidArgumentError, match="runs only on the CPU"):
        topcap.Captioner(model=path, device="cuda")


def test_export_rejects_index_without_decoder(sample_index, tmp_path):
    with pytest.raises(InvalidArgumentError, match=r"no decoder.*`with_index=True`"):
        topcap.export(tmp_path / "a.zip", index=sample_index)


def test_export_rejects_model_of_another_encoder(mobilenet_index, tmp_path):
    with pytest.raises(ModelError, match="reads siglip features, not mobilenet"):
        topcap.export(tmp_path / "a.zip", model="starter", index=mobilenet_index, with_index=True)


def test_export_does_not_replace_archive(mobilenet_index, tmp_path):
    topcap.copy_index(mobilenet_index, tmp_path / "backup.zip")
    with pytest.raises(InvalidArgumentError, match="is not a model"):
        topcap.export(tmp_path / "backup.zip", index=mobilenet_index)
