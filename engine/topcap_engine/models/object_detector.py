"""Detect a photo's objects with a collection's own classifier and the open vocabulary together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topcap_engine.common.arrays import Floats, select_top_k
from topcap_engine.models.object_classifier import (
    DetectedObject,
    ObjectClassifier,
    filter_by_probability,
)
from topcap_engine.models.open_vocabulary import OpenVocabulary, TagKind, get_head_noun

MIN_OPEN_TAG_PROBABILITY = 0.4
MAX_OPEN_TAGS = 8
MIN_GIST_PROBABILITY = 0.5  # below this, the classifier probably has no class for the photo


@dataclass(frozen=True)
class Detections:
    """What one photo shows.

    Attributes:
        top_objects: The fitted classifier's top objects, however improbable. They have verbs.
        objects: The probable objects of both sources, most probable first.
        tag_probabilities: The probability of each tag of the open vocabulary, if there is one.
    """

    top_objects: Sequence[DetectedObject]
    objects: tuple[DetectedObject, ...]
    tag_probabilities: Floats | None = None

    @property
    def gist_objects(self) -> Sequence[DetectedObject]:
        """The classifier's top objects if the first is probable, and otherwise `objects`."""
        if self.top_objects and self.top_objects[0].probability >= MIN_GIST_PROBABILITY:
            return self.top_objects
        return self.objects or self.top_objects


@dataclass(frozen=True)
class ObjectDetector:
    """A fitted classifier, and the open vocabulary if the vectors are SigLIP's."""

    classifier: ObjectClassifier
    open_vocabulary: OpenVocabulary | None

    def detect_objects(self, vectors: Floats) -> list[Detections]:
        """Run both on each row of `vectors`: (photos, dimension)."""
        if not (vocabulary := self.open_vocabulary):
            return [self.combine_detections(vector, None) for vector in vectors]
        tag_probabilities = vocabulary.predict_probabilities(vectors)
        return list(map(self.combine_detections, vectors, tag_probabilities, strict=True))

    def combine_detections(self, vector: Floats, probabilities: Floats | None) -> Detections:
        """Run the classifier on a photo's vector, and add the tags that have `probabilities`.

        Each thing is named once: of "tv" and "television", or of "cake" and "birthday cake", only
        the more probable remains.
        """
        top_objects = self.classifier.select_top_objects(vector)
        fitted = filter_by_probability(top_objects)
        if not (vocabulary := self.open_vocabulary) or probabilities is None:
            return Detections(top_objects, fitted)
        candidates = [*fitted, *select_open_tags(vocabulary, probabilities)]
        objects_by_head: dict[str, DetectedObject] = {}
        for item in sorted(candidates, key=lambda item: -item.probability):
            name = vocabulary.phrase_matcher.phrases.get(item.name, item.name)
            objects_by_head.setdefault(get_head_noun(name), item)
        return Detections(top_objects, tuple(objects_by_head.values()), probabilities)


def select_open_tags(vocabulary: OpenVocabulary, probabilities: Floats) -> list[DetectedObject]:
    """Return a photo's probable tags, without colors, given the probability of each (tags,)."""
    probable = np.flatnonzero(probabilities >= MIN_OPEN_TAG_PROBABILITY)
    top_tags = (
        (vocabulary.tags[index], float(probabilities[index]))
        for index in probable[select_top_k(probabilities[probable], MAX_OPEN_TAGS)]
    )
    return [
        DetectedObject(tag.name, probability, tag.kind)
        for tag, probability in top_tags
        if tag.kind is not TagKind.COLOR
    ]
