"""The open vocabulary: thousands of tags that are detected by their SigLIP text vectors."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property
from itertools import chain
from pathlib import Path

import numpy as np
from safetensors import numpy as safetensors

from topcap_engine.common.arrays import Floats, serialize_arrays, sigmoid
from topcap_engine.text.object_phrases import ObjectPhraseMatcher
from topcap_engine.text.tokens import tokenize

TAG_ENCODER = "siglip"
MIN_MATMUL_PHOTOS = 100
TAGS_FILE = Path(__file__).with_name("tags.tsv")
WEIGHTS_FILE = Path(__file__).with_name("tags.safetensors")


class TagKind(StrEnum):
    """What a tag names."""

    OBJECT = "object"
    SCENE = "scene"
    ACTIVITY = "activity"
    MATERIAL = "material"
    COLOR = "color"
    PICTURE = "picture"  # a kind of picture, such as a chart


@dataclass(frozen=True)
class Tag:
    """An entry of the open vocabulary.

    Attributes:
        name: Its lowercase name, of up to three words.
        kind: What it names.
        plural: The plural of `name`, or "" if it has none, like "rice" and "scissors".
        aliases: Synonyms, and finer kinds that few people can name, such as breeds.
    """

    name: str
    kind: TagKind
    plural: str
    aliases: tuple[str, ...]


@dataclass(frozen=True)
class TagSet:
    """Tags, and the matching of captions against them."""

    tags: Sequence[Tag]

    def iter_mentions(self, caption: str) -> Iterator[int]:
        """Yield the index of each tag that an English caption names, with repeats."""
        spans = self.phrase_matcher.iter_spans(tokenize(caption))
        return (self.name_to_index[name] for _, name in spans if name)

    def find_tags(self, captions: Iterable[str]) -> list[Tag]:
        """Return the distinct tags that English captions name."""
        indices = chain.from_iterable(map(self.iter_mentions, captions))
        return [self.tags[index] for index in dict.fromkeys(indices)]

    @cached_property
    def phrase_matcher(self) -> ObjectPhraseMatcher:
        """Matches the tags' names, plurals and aliases. A name overrides the others."""
        tags = self.tags
        names = {text: tag.name for tag in tags for text in (*tag.aliases, tag.plural) if text}
        names |= {tag.name: tag.name for tag in tags}
        return ObjectPhraseMatcher({text.replace("-", " "): name for text, name in names.items()})

    @cached_property
    def name_to_index(self) -> dict[str, int]:
        """The index of each tag, by name."""
        return {tag.name: index for index, tag in enumerate(self.tags)}


@dataclass(frozen=True)
class OpenVocabulary(TagSet):
    """A linear classifier for each tag, over SigLIP's photo vectors.

    Attributes:
        weights: Derived from each tag's text vector: (tags, dimension).
        biases: Each tag's bias: (tags,).
        calibration: The coefficients (a, b, c) of `calibrate_logits`.
        prevalence: Each tag's mean probability over varied photos: (tags,).
    """

    weights: Floats
    biases: Floats
    calibration: Floats
    prevalence: Floats

    def predict_probabilities(self, vectors: Floats) -> Floats:
        """Return the probability that one of a photo's captions names each tag: (photos, tags)."""
        vectors = vectors.astype(np.float32)
        if len(vectors) >= MIN_MATMUL_PHOTOS:
            scores = vectors @ self.weights.T
        else:  # matmul would only wake a thread pool that competes with the encoder
            scores = np.vecdot(self.weights[:, None], vectors).T.copy()  # reads the weights once
        return calibrate_logits(scores + self.biases, self.calibration)

    def serialize_weights(self) -> bytes:
        """Return the content of `WEIGHTS_FILE`, with int8 weights and a scale for each tag."""
        scales = np.abs(self.weights).max(axis=1, keepdims=True) / 127
        return serialize_arrays(
            {
                "weights": np.round(self.weights / scales).astype(np.int8),
                "scales": scales,
                "biases": self.biases,
                "calibration": self.calibration,
                "prevalence": self.prevalence,
            }
        )


def calibrate_logits(logits: Floats, calibration: Floats) -> Floats:
    """Return sigmoid(a × logit + b × logsumexp(logits) + c) for `logits` (photos, tags).

    The second term makes similar tags compete, since a caption names only one of them.
    """
    total = np.log(np.exp(logits).sum(axis=1, keepdims=True))
    logit_weight, total_weight, intercept = calibration
    return sigmoid(logit_weight * logits + total_weight * total + intercept)


def get_head_noun(name: str) -> str:
    """Return the last word of an object's name: "cake" for "birthday cake"."""
    return name.rpartition(" ")[2]


def read_tags() -> list[Tag]:
    """Read `TAGS_FILE`."""
    with TAGS_FILE.open(encoding="utf-8", newline="") as stream:
        _, *rows = csv.reader(stream, delimiter="\t")
    return [
        Tag(name, TagKind(kind), plural, tuple(filter(None, aliases.split(", "))))
        for name, kind, plural, aliases in rows
    ]


@cache
def load_open_vocabulary() -> OpenVocabulary:
    """Load the vocabulary that ships in the package."""
    arrays = safetensors.load_file(WEIGHTS_FILE)
    weights = arrays["weights"] * arrays["scales"]
    return OpenVocabulary(
        read_tags(), weights, arrays["biases"], arrays["calibration"], arrays["prevalence"]
    )
