"""The exact keys of every stored document and JSON object, which no Python rename may change."""

import io
import json
from pathlib import Path
from zipfile import ZipFile

import pytest
from safetensors import numpy as safetensors

import topcap
from tests.support.indexes import copy_index_directory
from topcap_training.architectures import TRAINING_SPECS
from topcap_training.export.decoder_graphs import export_decoder_graphs
from topcap_training.export.onnx_graphs import read_graph_weights
from topcap_training.networks.base import NetworkConfig
from topcap_training.report import FastReport

WEIGHT_NAMES = json.loads(Path(__file__).with_name("weight-names.json").read_text())
GIST_KEYS = "path caption confidence familiar objects verbs"
RESULT_KEYS = f"{GIST_KEYS} author method filter neighbours runners_up"


def assert_keys(document, expected):
    assert sorted(document) == sorted(expected.split())


@pytest.fixture(scope="module")
def index(sample_index, samples, tmp_path_factory):
    """The sample index with a correction."""
    index = copy_index_directory(sample_index, tmp_path_factory.mktemp("keys") / "index")
    topcap.correct(samples / "coins.png", "Greek drachmas", index)
    return index


@pytest.fixture(scope="module")
def training_report(index):
    return topcap.train(index, epochs=1, out=index.with_name("model.zip"))


@pytest.fixture(scope="module")
def archive(index):
    topcap.copy_index(index, index.with_name("archive.zip"))
    with ZipFile(index.with_name("archive.zip")) as archive:
        yield archive


def test_manifest_keys(archive):
    manifest = json.loads(archive.read("documents/manifest.json"))
    assert_keys(
        manifest, "format encoder preset sources changes_since_fit revision photos searchable"
    )
    assert_keys(manifest["sources"][0], "id origin root split options")
    assert_keys(
        manifest["sources"][0]["options"],
        "photo_column caption_column exclude captioned_only limit",
    )


def test_index_models_keys(archive):
    arrays = safetensors.load(archive.read("documents/models.safetensors"))
    assert_keys(
        arrays, "facts weights biases shares ngram_keys ngram_frequencies typical_photos crc"
    )
    assert_keys(
        json.loads(arrays["facts"].tobytes()),
        "id photos objects phrases rarity_photos is_english plain names unfamiliar_below "
        "from_starter style has_open_tags",
    )


def test_point_keys(archive):
    points = json.loads(archive.read("photos/000000.json"))
    for point in points:
        assert_keys(point, "id payload vectors")
        assert_keys(point["vectors"], "photo captions")
        assert_keys(
            point["payload"],
            "source path size modified digest image_digest captions caption_codes hubness labels "
            "objects mentions tags verbs particulars fit directories words sort_key color_grid "
            "taken",
        )
    captions = [caption for point in points for caption in point["payload"]["captions"]]
    assert {" ".join(sorted(c)) for c in captions} == {"author text", "author correction text time"}
    verb_point = json.loads(archive.read("verbs/000000.json"))[0]
    assert_keys(verb_point["payload"], "objects actions captions gist")


def test_model_keys(training_report):
    with ZipFile(io.BytesIO(Path(training_report.model).read_bytes())) as model:
        assert_keys(
            model.namelist(), "model.json begin.onnx step.onnx words.json detectors.safetensors"
        )
        metadata = json.loads(model.read("model.json"))
        assert_keys(json.loads(model.read("words.json")), "objects table verb_forms")
        assert_keys(safetensors.load(model.read("detectors.safetensors")), "weights biases shares")
    assert_keys(
        metadata,
        "format encoder architecture beams is_critical network data validation held_out vocabulary",
    )
    assert_keys(metadata["network"], "dimension words positions width layers slots tags")
    assert_keys(metadata["validation"], "photos cider retrieval_cider")
    assert_keys(
        metadata["vocabulary"],
        "words danglers particulars longest capital full_stop merges_articles",
    )


@pytest.mark.parametrize("architecture", WEIGHT_NAMES)
def test_onnx_weight_names(architecture):
    network = TRAINING_SPECS[architecture].network_class(
        NetworkConfig(8, 8, hidden_size=64, layer_count=1)
    )
    begin, step = export_decoder_graphs(network, grid=architecture in ("attention", "transformer"))
    expected = [f"network.{name}" for name in WEIGHT_NAMES[architecture]]
    assert sorted(read_graph_weights(begin) | read_graph_weights(step)) == expected


def test_caption_and_search_json_keys(index, samples):
    photo = samples / "motorcycle_right.png"
    with topcap.Captioner(index) as captioner, topcap.Searcher(index) as searcher:
        assert_keys(result := captioner.caption(photo).to_json(), RESULT_KEYS)
        assert_keys(captioner.gist(photo).to_json(), GIST_KEYS)
        assert_keys(captioner.compare(photo)[0].to_json(), f"{RESULT_KEYS} strategy milliseconds")
        assert_keys(
            searcher.search(photo)[0].to_json(),
            "path score caption author id captions corrected confidence runners_up objects "
            "capture_time",
        )
        report = topcap.write_captions(captioner, photo, "csv", out=index.with_name("out.csv"))
    assert_keys(result["objects"][0], "name probability kind")
    assert_keys(result["neighbours"][0], "path score captions id")
    assert_keys(result["runners_up"][0], "caption agreement")
    assert_keys(report.to_json(), "out written kept kept_human withheld failed skipped_files")


def test_report_json_keys(index, sample_dataset, training_report):
    assert_keys(
        info := topcap.describe(index).to_json(),
        "index format photos captions machine_captions encoder dimension preset datasets objects "
        "merges_tokens "
        "decoder style",
    )
    assert_keys(info["datasets"][0], "id origin root split options")
    entry = topcap.verbs("cat", index=index).to_json()
    assert_keys(entry, "objects actions captions gist verbs")
    assert_keys(entry["actions"][0], "verb probability")
    assert_keys(
        topcap.evaluate(sample_dataset, index).to_json(),
        "bleu1 bleu2 bleu3 bleu4 rouge_l cider intervals photos signature",
    )
    assert_keys(
        topcap.build_index(sample_dataset, index).to_json(),
        "index photos added updated unchanged removed encoded machine_captioned refitted skipped "
        "skipped_files seconds",
    )
    assert_keys(
        training_report.to_json(),
        "model photos validation_photos captions parameters cider retrieval_cider default seconds",
    )
    assert_keys(
        FastReport("fast.zip", 36, 4, 0.9, 1.0).to_json(),
        "model photos validation_photos cosine seconds",
    )
