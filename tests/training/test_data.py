from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.indexes import copy_index_directory
from topcap_engine.index.index import Index
from topcap_engine.index.records import Author, Caption
from topcap_engine.index.writer import open_writer
from topcap_training.data import corpus, features
from topcap_training.data.corpus import read_corpus
from topcap_training.data.features import extract_features
from topcap_training.data.synthetic_embeddings import EmbeddingSynthesizer


def test_synthetic_vectors_have_the_noise_of_real_ones():
    rng = np.random.default_rng(0)
    text_vectors, matrix = rng.normal(size=(2000, 8)), rng.normal(size=(8, 8))
    noiseless = text_vectors @ matrix + 3
    photo_vectors = noiseless + rng.normal(scale=0.5, size=noiseless.shape)
    synthesizer = EmbeddingSynthesizer.fit(text_vectors, photo_vectors)
    noise = synthesizer.sample_vectors(np.arange(2000), rng) - noiseless
    assert noise.mean() == pytest.approx(0, abs=0.03)
    assert noise.std() == pytest.approx(0.5, rel=0.05)


def test_corpus_excludes_machine_captions(sample_index, tmp_path):
    location = copy_index_directory(sample_index, tmp_path / "index")
    with open_writer(location) as writer:
        record = next(writer.index.photos.iter_records())
        captions = record.captions[0], Caption("Oh", Author.MACHINE)
        writer.upsert_records([replace(record, captions=captions)])
    with Index.open(location) as index:
        training_captions = read_corpus(index, (), "cpu").captions
    assert len(training_captions) == 19
    assert "Oh" not in training_captions


def test_extra_captions_are_encoded_once(sample_index, tmp_path, monkeypatch):
    encoded_captions = []

    def encode_captions(captions):
        encoded_captions.extend(captions)
        return {caption: np.full(768, 1 / len(caption)) for caption in captions}

    encoder = SimpleNamespace(encode=encode_captions)
    monkeypatch.setattr(corpus, "CaptionEncoder", lambda *_: encoder)
    monkeypatch.setenv("TOPCAP_CACHE", str(tmp_path))
    groups = [("A quokka", "One quokka"), ("A wombat on a lawn",)]
    with Index.open(sample_index) as index:
        first, second = (read_corpus(index, groups, "cpu").synthesizer for _ in range(2))
        indexed_captions = read_corpus(index, (), "cpu").captions  # their vectors are estimates
    assert encoded_captions == [*indexed_captions, "A quokka", "One quokka", "A wombat on a lawn"]
    assert len(first.predicted_vectors) == 12
    assert np.array_equal(first.predicted_vectors, second.predicted_vectors)


def test_features_are_encoded_only_on_a_cache_miss(tmp_path, monkeypatch):
    encoded_values = []

    def encode_photos(paths):
        """Return a grid that is filled with the number in each file."""
        for path in paths:
            encoded_values.append(value := int(path.read_text()))
            yield SimpleNamespace(select_features=lambda grid, value=value: np.full((16, 4), value))

    def extract_values(*values):
        paths = [tmp_path / f"{value}.jpg" for value in values]
        for path in paths:
            path.write_text(path.stem)
        return extract_features("mobilenet", paths, "cpu", grid=True).mean(axis=(1, 2)).tolist()

    monkeypatch.setattr(features, "PhotoEncoder", lambda *_: SimpleNamespace(encode=encode_photos))
    monkeypatch.setenv("TOPCAP_CACHE", str(tmp_path / "cache"))
    assert extract_values(1, 2, 1) == [1, 2, 1]
    assert extract_values(3, 2) == [3, 2]
    assert extract_values(1, 3) == [1, 3]
    assert encoded_values == [1, 2, 3]

    for entry in (tmp_path / "cache").rglob("*.safetensors"):
        entry.write_text("junk")
    assert extract_values(2) == [2]
    assert encoded_values == [1, 2, 3, 2]
