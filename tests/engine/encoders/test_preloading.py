import pytest

from topcap_engine.common.errors import ModelError
from topcap_engine.encoders import encoder_cache
from topcap_engine.encoders.photo_encoder import PhotoEncoder
from topcap_engine.encoders.preloading import preload_default_encoder
from topcap_engine.encoders.registry import ENCODERS
from topcap_engine.encoders.runtime import MODEL_FILENAME, get_model_cache_directory, select_variant

SPEC = ENCODERS["siglip"]


@pytest.fixture
def loaded_specs(tmp_path, monkeypatch):
    """The spec of each attempt to load an encoder from an empty model cache."""
    monkeypatch.setenv("TOPCAP_CACHE", str(tmp_path))
    specs = []

    def load_encoder(spec, device):
        specs.append(spec)
        return PhotoEncoder(spec, device)

    monkeypatch.setattr(encoder_cache, "PhotoEncoder", load_encoder)
    return specs


def write_corrupted_model():
    path = get_model_cache_directory(SPEC.photo) / select_variant() / MODEL_FILENAME
    path.parent.mkdir(parents=True)
    path.write_text("junk")


def test_encoder_that_is_not_built_is_not_downloaded(loaded_specs, tmp_path):
    with preload_default_encoder(1):
        pass
    assert loaded_specs == list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("photo_count", "expected"), [(1, [SPEC]), (32, [])])
def test_only_a_single_stream_job_preloads(loaded_specs, photo_count, expected):
    write_corrupted_model()
    with preload_default_encoder(photo_count):
        pass
    assert loaded_specs == expected


def test_error_is_raised_when_the_job_requests_the_encoder(loaded_specs):
    write_corrupted_model()
    with preload_default_encoder(1), pytest.raises(ModelError, match="cannot be loaded"):
        encoder_cache.get_encoder_cache().get_photo_encoder(SPEC)
