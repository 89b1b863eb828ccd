from collections import Counter

import numpy as np
import pytest

import topcap
from topcap_engine.models.object_classifier import ObjectClassifier
from topcap_engine.models.object_detector import ObjectDetector
from topcap_engine.models.open_vocabulary import OpenVocabulary, Tag, TagKind, load_open_vocabulary


def test_shipped_weights_match_the_tag_file():
    vocabulary = load_open_vocabulary()
    assert vocabulary.weights.shape == (len(vocabulary.tags), 768)
    phrase_counts = Counter(name for tag in vocabulary.tags for name in (tag.name, *tag.aliases))
    assert phrase_counts.most_common(1)[0][1] == 1
    for tag in vocabulary.tags:
        *modifiers, _ = tag.name.split()
        assert len(modifiers) <= 2
        assert not tag.plural or tag.plural.split()[:-1] == modifiers


def test_captions_name_tags_by_plural_alias_and_longest_phrase():
    tags = load_open_vocabulary().find_tags(["Two geese and a sea lion.", "Geese on a sofa"])
    assert [tag.name for tag in tags] == ["goose", "sea lion", "couch"]


def test_each_thing_is_named_once_and_colors_are_omitted():
    logits = {"television": 3, "birthday cake": 2, "cake": 1, "red": 4, "beach": 0, "kite": -3}
    kinds = {"red": TagKind.COLOR, "beach": TagKind.SCENE}
    tags = [
        Tag(name, kinds.get(name, TagKind.OBJECT), "", ("tv",) if name == "television" else ())
        for name in logits
    ]
    weights = np.array([[logit] for logit in logits.values()], np.float32)
    vocabulary = OpenVocabulary(
        tags, weights, np.zeros(len(tags)), np.array([1, 0, 0]), np.ones(len(tags))
    )
    classifier = ObjectClassifier(("tv",), np.array([[5.0]]), np.zeros(1), np.zeros(1))
    objects = ObjectDetector(classifier, vocabulary).detect_objects(np.ones((1, 1)))[0].objects
    assert [(item.name, item.kind) for item in objects] == [
        ("tv", "object"),
        ("birthday cake", "object"),
        ("beach", "scene"),
    ]


@pytest.mark.parametrize(("noun", "filename"), [("drinks", "coffee.png"), ("fabric", "coins.png")])
def test_search_filters_by_an_object_that_no_caption_names(sample_index, noun, filename):
    with topcap.Searcher(sample_index) as searcher:
        assert [match.path.name for match in searcher.search(objects=noun)] == [filename]
