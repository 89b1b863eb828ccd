import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from topcap_engine.generation.beam_search import run_beam_search
from topcap_engine.generation.vocabulary import EOS_ID, SPECIAL_TOKENS, Vocabulary

WORDS = [*SPECIAL_TOKENS, "a", "dog", "cat", "with", "ball", "runs", "sits", "red"]
VOCABULARY = Vocabulary(
    words=WORDS,
    non_final_tokens=["a", "with"],
    entities=[],
    max_length=9,
    capitalize=False,
    add_period=False,
)


def create_bigram_models(seed, photo_count):
    """Return a random log P(next token | last token) for each photo."""
    shape = (photo_count, len(WORDS), len(WORDS))
    logits = np.random.default_rng(seed).normal(scale=2, size=shape)
    return logits - np.logaddexp.reduce(logits, axis=2, keepdims=True)


def generate_hypotheses(bigram_models):
    def run_step(active_photos, parent_rows, token_ids):
        rows = bigram_models[active_photos.repeat(len(token_ids) // len(active_photos)), token_ids]
        top_token_ids = np.tile(np.arange(len(SPECIAL_TOKENS), len(WORDS)), (len(rows), 1))
        return top_token_ids, rows[:, len(SPECIAL_TOKENS) :], rows[:, EOS_ID]

    return run_beam_search(run_step, len(bigram_models), VOCABULARY)


def test_beam_grows_to_a_width_above_the_number_of_next_tokens():
    (model,), row_counts = create_bigram_models(seed=0, photo_count=1), []

    def run_step(active_photos, parent_rows, token_ids):
        row_counts.append(len(token_ids))
        top_token_ids = np.tile([3, 4], (len(token_ids), 1))
        return top_token_ids, model[token_ids][:, 3:5], np.full(len(token_ids), -np.inf)

    assert run_beam_search(run_step, 1, VOCABULARY, beam_width=5) == [[]]
    assert row_counts[:4] == [1, 2, 4, 5]


@given(st.integers(0, 1000))
def test_hypotheses_are_complete_repeat_free_and_correctly_scored(seed):
    models = create_bigram_models(seed, photo_count=3)
    for model, hypotheses in zip(models, generate_hypotheses(models), strict=True):
        assert hypotheses == generate_hypotheses(model[None])[0]
        assert len({hypothesis.text for hypothesis in hypotheses}) == len(hypotheses)
        for hypothesis in hypotheses:
            words = hypothesis.text.split()
            ids = [EOS_ID, *VOCABULARY.encode_caption(hypothesis.text)]
            assert hypothesis.log_probability == pytest.approx(model[ids[:-1], ids[1:]].sum())
            assert words[-1] not in ("a", "with")
            assert all(np.diff(ids[1:]))
            trigrams = list(zip(words, words[1:], words[2:], strict=False))
            assert len(set(trigrams)) == len(trigrams)
