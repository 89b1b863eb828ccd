"""Each `format-N.tar.xz` holds the sample dataset as a release stored it. Never regenerate one."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import topcap
from tests.support.datasets import create_photo
from topcap_engine.captioning.backends.standalone import StandaloneBackend
from topcap_engine.encoders.photo_encoder import PhotoEncoder
from topcap_engine.encoders.registry import ENCODERS
from topcap_engine.generation.decoder import Decoder
from topcap_engine.generation.serialization import load_model
from topcap_engine.index.index import Index
from topcap_engine.index.writer import open_writer
from topcap_formats.readers.reader import read_dataset
from topcap_training.export.decoder_graphs import load_weights
from topcap_training.network_factory import load_network


def extract_fixture(name, directory):
    with tarfile.open(Path(__file__).with_name(f"format-{name}.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def format_1(tmp_path):
    return extract_fixture(1, tmp_path / "stored")


@pytest.mark.parametrize("form", ["index", "archive.zip"])
def test_format_1_opens_and_can_be_updated(form, format_1, sample_dataset):
    index = format_1 / "index"
    assert topcap.describe(index).format == 1
    if form != "index":
        topcap.copy_index(format_1 / form, index := format_1 / "restored")
    assert topcap.describe(index).captions == 20
    assert topcap.verbs("cat", index=index).actions[0].verb == "see"
    assert topcap.build_index(sample_dataset, index).encoded == 0
    with topcap.Captioner(index) as captioner:
        assert "coins" in captioner.caption(sample_dataset / "coins.png").text


@pytest.mark.parametrize("form", ["index", "archive.zip"])
@pytest.mark.parametrize("name", ["2", "2-edge-0.10", "3", "3-merged"])
def test_stored_index_keeps_machine_captions_and_corrections(name, form, tmp_path, samples):
    index = extract_fixture(name, tmp_path) / "index"
    assert topcap.describe(index).format == int(name[0])
    if form != "index":
        topcap.copy_index(tmp_path / form, index := tmp_path / "restored")
    info = topcap.describe(index)
    assert (info.photos, info.captions, info.machine_captions) == (11, 21, 1)
    with topcap.Captioner(index) as captioner:
        assert captioner.caption(samples / "coins.png").text == "Greek drachmas"


@pytest.mark.parametrize(("name", "merges_tokens"), [("3", False), ("3-merged", True)])
def test_index_keeps_its_siglip_variant_for_new_photos(name, merges_tokens, tmp_path):
    index = extract_fixture(name, tmp_path) / "index"
    photo = create_photo(tmp_path / "added" / "new.png", seed=0)
    topcap.build_index(photo.parent, index, add=True, encoder="siglip")
    info = topcap.describe(index)
    assert (info.encoder, info.merges_tokens) == ("siglip", merges_tokens)
    encoder = PhotoEncoder(ENCODERS["siglip" if merges_tokens else "siglip-full"])
    (expected,) = encoder.encode([photo])
    with Index.open(index) as opened_index:
        (added,) = (r for r in opened_index.photos.iter_records() if r.file.path == "new.png")
    assert added.vector @ expected.vector > 0.999


def test_replacing_with_the_merging_encoder_keeps_the_decoder(tmp_path, sample_dataset):
    index = extract_fixture("3", tmp_path / "stored") / "index"
    with open_writer(index) as writer:
        writer.save_decoder(load_model("starter"))
    topcap.build_index(sample_dataset, index, replace=True)
    assert topcap.describe(index).merges_tokens
    with topcap.Captioner(index, method="generate") as captioner:
        assert captioner.caption(sample_dataset / "coins.png").text == "Greek drachmas"


def load_caption_vectors(location):
    """Return the vector of each caption of the sample dataset, by text."""
    with Index.open(location) as index:
        return {
            text: vector
            for record in index.photos.iter_captioned_records()
            for text, vector in zip(record.human_captions, record.caption_vectors, strict=True)
        }


def test_format_2_and_3_caption_vectors_agree_and_mix_in_one_index(tmp_path, samples):
    old, new = (extract_fixture(name, tmp_path / name) / "index" for name in ("2-model-2", "3"))
    old_vectors, new_vectors = load_caption_vectors(old), load_caption_vectors(new)
    shared_texts = old_vectors.keys() & new_vectors.keys()
    # Each fixture's text encoder was quantized separately, to a cosine of 0.98 or more.
    assert min(old_vectors[text] @ new_vectors[text] for text in shared_texts) > 0.95

    topcap.correct(samples / "coffee.png", "A flat white", old)
    assert topcap.describe(old).format == 3
    mixed_vectors = load_caption_vectors(old)
    assert min(vector @ mixed_vectors[text] for text, vector in old_vectors.items()) > 0.99
    with topcap.Captioner(old) as captioner:
        assert captioner.caption(samples / "coffee.png").text == "A flat white"


def test_stored_model_output_is_unchanged(format_1):
    with Index.open(format_1 / "index") as index:
        (coffee,) = (
            r for r in index.photos.iter_captioned_records() if r.file.path == "coffee.png"
        )
    (result,) = StandaloneBackend(load_model(format_1 / "model.zip")).compute_captions(
        coffee.vector[None]
    )
    assert result.text == "In."
    assert result.objects[0].probability == pytest.approx(0.2488, abs=1e-3)


def test_training_continues_from_a_stored_model(format_1, tmp_path):
    topcap.train(
        format_1 / "index", start=format_1 / "model.zip", epochs=1, out=tmp_path / "new.zip"
    )
    old, new = (load_weights(load_model(f)) for f in (format_1 / "model.zip", tmp_path / "new.zip"))
    assert new.keys() == old.keys()
    for name in ("feature_proj.weight", "layers.0.fc1.weight"):
        assert torch.cosine_similarity(new[name].flatten(), old[name].flatten(), dim=0) > 0.9


@pytest.fixture
def model_2(tmp_path):
    return extract_fixture("2-model-2", tmp_path)


@pytest.mark.parametrize("form", ["index", "archive.zip"])
def test_index_with_a_style_keeps_its_tags_corrections_and_upload(form, model_2):
    index = model_2 / "index"
    if form != "index":
        topcap.copy_index(model_2 / form, index := model_2 / "restored")
    with topcap.Searcher(index) as searcher:
        corrected = {photo.path.name: photo for photo in searcher.browse(corrected=True).photos}
        assert [match.path.name for match in searcher.search(objects="spacecraft")] == [
            "rocket.jpg"
        ]
    assert corrected["coins.png"].caption == "Greek drachmas"
    assert corrected["equation.png"].caption == "A handwritten equation"
    assert corrected["equation.png"].path.is_relative_to(index)
    assert corrected["equation.png"].path.is_file()


def test_model_format_2_copies_its_own_tags(model_2):
    with Index.open(model_2 / "index") as index:
        vectors = {record.file.path: record.vector for record in index.photos.iter_records()}
    model = load_model(model_2 / "model.zip")
    batch = np.stack([vectors["astronaut.png"], vectors["coffee.png"]])
    hypotheses = Decoder(model).generate_hypotheses(batch)
    captions = [max(items, key=lambda item: item.log_probability).text for items in hypotheses]
    assert captions == ["An astronaut.", "A coffee cup."]
    assert load_network(model).config.tag_count == 10


@pytest.mark.parametrize("log", ["data/topcap/authorship.jsonl", "new/.topcap-machine-captions"])
def test_either_stored_log_identifies_machine_captions(log, model_2, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(model_2 / "data"))
    (model_2 / log).unlink()
    assert (model_2 / "new" / "a.txt").read_text().strip()
    (entry,) = read_dataset(model_2 / "new", uncaptioned=True).entries
    assert entry.captions == ()
