"""Build the shipped files of SigLIP's encoders: the adapter, the templates and the word encoder."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

from topcap_engine.common.arrays import Ints
from topcap_engine.common.errors import ModelError
from topcap_engine.common.files import write_atomically
from topcap_engine.common.listing import list_photos
from topcap_engine.common.photos import decode_photo
from topcap_engine.encoders.caption_encoder import CaptionEncoder
from topcap_engine.encoders.caption_tokenizer import CaptionTokenizer
from topcap_engine.encoders.conversion import convert_model, quantize_model
from topcap_engine.encoders.downloads import download_model
from topcap_engine.encoders.registry import ENCODERS, FULL_SIGLIP, EncoderSpec, PretrainedModelSpec
from topcap_engine.encoders.runtime import (
    CALIBRATION_SAMPLE_COUNT,
    MODEL_FILENAME,
    QUANTIZATION_SAMPLE_COUNT,
    Variant,
)
from topcap_engine.encoders.template import CHECKPOINT_FILENAME, get_template_path
from topcap_engine.encoders.torch_modules import ADAPTER_PATH
from topcap_engine.encoders.word_encoder import WORD_ENCODER_PATH
from topcap_formats.readers.extra_captions import read_extra_captions
from topcap_training.encoder_templates.adapter import fit_adapter
from topcap_training.encoder_templates.extraction import extract_template
from topcap_training.encoder_templates.word_distillation import (
    fit_word_encoder,
    load_word_features,
    select_vocabulary,
)

PHOTO_DIRECTORIES = ("coco/train", "diverse", "non-photos")
CAPTION_DIRECTORIES = ("coco-text", "caption-text")
ADAPTER_PHOTO_COUNT = 800
# The word encoder ships words of these, so they are the sources whose licenses allow that.
WORD_ENCODER_SOURCES = (
    "coco-text",
    "caption-text/cc3m.txt.gz",
    "caption-text/iapr.txt.gz",
    "caption-text/vizwiz.txt.gz",
)
WORD_ENCODER_CAPTION_COUNT = 8000


def build_encoders(data_directory: Path) -> None:
    """Build every file from seeded samples of the pictures and captions in `data_directory`."""
    assert FULL_SIGLIP.text
    build_adapter(data_directory)
    for encoder in (ENCODERS["siglip"], FULL_SIGLIP):
        build_photo_templates(encoder, data_directory)
    build_text_templates(FULL_SIGLIP.text, data_directory)
    build_word_encoder(FULL_SIGLIP.text, data_directory)


def build_adapter(data_directory: Path) -> None:
    """Fit and save the adapter, which the templates of the merging encoder include."""
    save_file(fit_adapter(_sample_photos(data_directory, ADAPTER_PHOTO_COUNT)), ADAPTER_PATH)


def build_photo_templates(encoder: EncoderSpec, data_directory: Path) -> None:
    """Convert and calibrate a photo encoder."""
    photos = _sample_photos(data_directory, QUANTIZATION_SAMPLE_COUNT)
    _build_variants(encoder.photo, [decode_photo(p, encoder.image_size)[None] for p in photos])


def build_text_templates(spec: PretrainedModelSpec, data_directory: Path) -> None:
    """Convert and calibrate a text encoder."""
    captions = read_extra_captions([data_directory / name for name in CAPTION_DIRECTORIES])
    tokenizer, samples = CaptionTokenizer(spec), _sample_items(captions, QUANTIZATION_SAMPLE_COUNT)
    _build_variants(spec, [tokenizer.build_input(caption)[None] for caption in samples])


def build_word_encoder(teacher: PretrainedModelSpec, data_directory: Path) -> None:
    """Distill and save the word encoder."""
    captions = read_extra_captions([data_directory / name for name in WORD_ENCODER_SOURCES])
    words = select_vocabulary(captions)
    vectors = CaptionEncoder(teacher).encode(_sample_items(captions, WORD_ENCODER_CAPTION_COUNT))
    word_encoder = fit_word_encoder(words, load_word_features(teacher, words), vectors)
    write_atomically(WORD_ENCODER_PATH, word_encoder.to_bytes())


def _sample_photos(data_directory: Path, count: int) -> list[Path]:
    paths, _ = list_photos([data_directory / name for name in PHOTO_DIRECTORIES])
    return _sample_items(paths, count)


def _sample_items[Item](items: Sequence[Item], count: int) -> list[Item]:
    indices = np.random.default_rng(0).choice(len(items), count, replace=False)
    return [items[index] for index in indices]


def _build_variants(spec: PretrainedModelSpec, samples: Sequence[Ints]) -> None:
    checkpoint_path = download_model(spec) / CHECKPOINT_FILENAME
    with tempfile.TemporaryDirectory() as directory:
        paths = {variant: Path(directory, variant, MODEL_FILENAME) for variant in Variant}
        convert_model(spec, samples[0], paths[Variant.FLOAT])
        for variant, path in paths.items():
            if variant is not Variant.FLOAT:
                quantize_model(
                    spec,
                    input_path=paths[Variant.FLOAT],
                    output_path=path,
                    calibration_inputs=samples[:CALIBRATION_SAMPLE_COUNT],
                    validation_inputs=samples[CALIBRATION_SAMPLE_COUNT:],
                    use_convolutions=variant is Variant.INT8_CONVOLUTIONS,
                    min_speedup=0,  # it may be for another kind of CPU
                )
            if not path.exists():
                raise ModelError(f"The {variant} variant of {spec.name} is too inaccurate.")
            extract_template(path, checkpoint_path).write(get_template_path(spec.name, variant))
