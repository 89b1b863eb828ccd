"""The specifications of the pretrained models. To add a timm model, add it to `ENCODERS`."""

from dataclasses import dataclass, replace
from typing import Literal

from topcap_engine.common.errors import InvalidArgumentError

GRID_SIZE = 4  # a photo's local features are pooled to GRID_SIZE × GRID_SIZE cells


@dataclass(frozen=True)
class PretrainedModelSpec:
    """A pretrained network: its source, and how it is converted."""

    name: str  # of its directory in the model cache; change it when the conversion changes
    repository: str  # on Hugging Face
    revision: str  # pinned, so that every machine computes the same vectors
    architecture: Literal["siglip-photo", "siglip-merged-photo", "siglip-text", "sentence", "timm"]
    quantize: bool = True

    @property
    def is_transformer(self) -> bool:
        """Whether most of its time is spent in linear layers."""
        return self.architecture != "timm"

    @property
    def has_templates(self) -> bool:
        """Whether the package has its converted and calibrated graphs, so it needs no torch."""
        return self.architecture.startswith("siglip")

    @property
    def merges_tokens(self) -> bool:
        """Whether it approximates the published model, with fewer tokens in its later layers."""
        return self.architecture == "siglip-merged-photo"

    @property
    def reads_text(self) -> bool:
        """Whether its input is a token sequence of variable length."""
        return self.architecture in ("siglip-text", "sentence")


@dataclass(frozen=True, kw_only=True)
class BackboneSpec:
    """A vision model that maps a photo to a vector and a grid of features."""

    name: str  # of its vector space: a model reads the vectors of any backbone with this name
    dimension: int
    photo: PretrainedModelSpec | bytes  # or the ONNX graph of a bundle's encoder
    image_size: int = 224


@dataclass(frozen=True, kw_only=True)
class EncoderSpec(BackboneSpec):
    """A backbone that an index can use, with its similarity thresholds and its text model."""

    photo: PretrainedModelSpec
    # In any index, a photo is out of distribution if its nearest neighbor's cosine is below this:
    # about the 1st percentile for everyday photos against a few thousand others.
    ood_threshold: float
    # The cosine above which two photos are treated as copies, or as shots of one burst.
    duplicate_threshold: float
    text: PretrainedModelSpec | None = None  # encodes captions into the space of the photos
    uses_word_encoder: bool = False  # in place of `text`, for a photo with several captions


_SIGLIP_REPOSITORY = "google/siglip-base-patch16-224"
_SIGLIP_REVISION = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"

FULL_SIGLIP = EncoderSpec(
    name="siglip",
    dimension=768,
    photo=PretrainedModelSpec(
        name="siglip-photo-1",
        repository=_SIGLIP_REPOSITORY,
        revision=_SIGLIP_REVISION,
        architecture="siglip-photo",
    ),
    text=PretrainedModelSpec(
        name="siglip-text-1",
        repository=_SIGLIP_REPOSITORY,
        revision=_SIGLIP_REVISION,
        architecture="siglip-text",
    ),
    ood_threshold=0.6,
    duplicate_threshold=0.93,
)

ENCODERS = {
    "siglip": replace(
        FULL_SIGLIP,
        photo=replace(
            FULL_SIGLIP.photo, name="siglip-merged-photo-1", architecture="siglip-merged-photo"
        ),
        uses_word_encoder=True,
    ),
    "siglip-full": FULL_SIGLIP,
    "fc7": EncoderSpec(
        name="fc7",
        dimension=4096,
        photo=PretrainedModelSpec(
            name="vgg16-1",
            repository="timm/vgg16.tv_in1k",
            revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
            architecture="timm",
        ),
        ood_threshold=0.39,
        duplicate_threshold=0.87,
    ),
    "mobilenet": EncoderSpec(
        name="mobilenet",
        dimension=1280,
        photo=PretrainedModelSpec(
            name="mobilenetv3-1",
            repository="timm/mobilenetv3_large_100.ra_in1k",
            revision="96f46a1c52932f27492dff66c72378eb99b443a7",
            architecture="timm",
            quantize=False,  # in int8 it is no faster, and its cosine to float is 0.85
        ),
        ood_threshold=0.23,
        duplicate_threshold=0.8,
    ),
}
DEFAULT_ENCODER = "siglip"

# Compares a query with captions, for an encoder that has no text model. License: Apache-2.0.
SENTENCE_MODEL = PretrainedModelSpec(
    name="minilm-1",
    repository="sentence-transformers/all-MiniLM-L6-v2",
    revision="1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    architecture="sentence",
    quantize=False,
)

# The frozen backbones of the distillation paper's three captioners.
BACKBONES = {
    backbone.name: backbone
    for backbone in [
        BackboneSpec(
            name="resnet50",
            dimension=2048,
            photo=PretrainedModelSpec(
                name="resnet50-1",
                repository="timm/resnet50.a1_in1k",
                revision="767268603ca0cb0bfe326fa87277f19c419566ef",
                architecture="timm",
            ),
        ),
        BackboneSpec(
            name="inception",
            dimension=2048,
            photo=PretrainedModelSpec(
                name="inceptionv3-1",
                repository="timm/inception_v3.tv_in1k",
                revision="393d84cc85c467d8fbc0dc81a65c04e87a32572c",
                architecture="timm",
            ),
            image_size=299,
        ),
        BackboneSpec(
            name="efficientnet",
            dimension=1280,
            photo=PretrainedModelSpec(
                name="efficientnetb0-1",
                repository="timm/efficientnet_b0.ra_in1k",
                revision="1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
                architecture="timm",
                quantize=False,  # in int8 it is slower
            ),
        ),
    ]
}


def get_encoder_spec(name: str) -> EncoderSpec:
    """Return the encoder called `name`."""
    if name not in ENCODERS:
        raise InvalidArgumentError(f"`encoder` must be one of {', '.join(ENCODERS)}, got '{name}'.")
    return ENCODERS[name]


def get_backbone_spec(name: str) -> BackboneSpec:
    """Return the encoder, or the backbone of the distillation paper, called `name`."""
    return BACKBONES.get(name) or get_encoder_spec(name)
