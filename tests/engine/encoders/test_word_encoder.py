import numpy as np
import pytest

from topcap_engine.common.arrays import normalize_rows
from topcap_engine.encoders.caption_encoder import CaptionEncoder
from topcap_engine.encoders.registry import FULL_SIGLIP
from topcap_engine.encoders.word_encoder import WordEncoder, load_word_encoder
from topcap_training.encoder_templates.word_distillation import fit_word_encoder

CAPTIONS = [
    "A tabby cat looks at the camera.",
    "A cup of coffee on a red saucer.",
    "Two children play soccer in a park.",
    "A boat is tied to a wooden dock.",
]


def test_estimate_is_nearest_to_the_text_encoders_vector_of_its_caption():
    estimates, expected = (
        np.stack([encoder.encode(CAPTIONS)[caption] for caption in CAPTIONS])
        for encoder in (load_word_encoder(), CaptionEncoder(FULL_SIGLIP.text))
    )
    cosines = estimates @ expected.T
    assert cosines.argmax(axis=1).tolist() == [0, 1, 2, 3]
    assert cosines.diagonal().mean() > 0.8


@pytest.mark.parametrize(
    ("captions", "expected"),
    [
        (CAPTIONS[:2], True),
        (CAPTIONS[:1], False),
        (["Ein Hund rennt am Strand.", "Ein Hund im Sand."], False),
        (["一只狗在海滩上跑", "沙滩上的狗"], False),
        (["Zorvex trail boots", "Zorvex GTX boots in black"], False),
        (["...", "!"], False),
    ],
)
def test_only_several_captions_in_common_english_are_estimated(captions, expected):
    assert load_word_encoder().can_encode(captions) is expected


def test_fit_recovers_a_linear_teacher_and_an_unseen_word():
    rng = np.random.default_rng(0)
    words = [f"word{index}" for index in range(41)]
    word_features = rng.normal(size=(41, 6))
    word_features -= word_features.mean(axis=0)
    word_vectors = word_features @ rng.normal(size=(6, 16))

    def label_caption(rows):
        return " ".join(words[row] for row in rows), word_vectors[rows].sum(0) / len(rows) ** 0.5

    teacher_vectors = dict(label_caption(rng.choice(40, 3, replace=False)) for _ in range(300))
    fitted = fit_word_encoder(words, word_features, teacher_vectors)
    caption, expected = label_caption([40, 7])
    actual = WordEncoder.from_bytes(fitted.to_bytes()).encode([caption])[caption]
    assert actual @ normalize_rows(expected) > 0.97
