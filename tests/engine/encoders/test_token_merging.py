import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from topcap_engine.common.photos import decode_photo
from topcap_engine.encoders.photo_encoder import PhotoEncoder
from topcap_engine.encoders.registry import ENCODERS, FULL_SIGLIP
from topcap_engine.encoders.token_merging import TokenMerger, Tokens, assign_clusters
from topcap_engine.encoders.torch_modules import load_module


@given(st.integers(0, 1000), st.integers(1, 12), st.integers(1, 12))
def test_clusters_partition_the_tokens_even_with_equal_keys(seed, cluster_count, distinct_count):
    torch.manual_seed(seed)
    rows = torch.randint(distinct_count, (2, 12))
    keys, log_weights = torch.randn(distinct_count, 8)[rows], torch.randn(distinct_count)[rows]
    assignment = assign_clusters(keys, log_weights, cluster_count)
    assert assignment.shape == (2, cluster_count, 12)
    assert (assignment.sum(1) == 1).all()
    assert (assignment.sum(2) >= 1).all()


def test_less_important_of_two_equally_similar_pairs_is_merged():
    keys = torch.tensor([[[1, 0.1, 0], [1, -0.1, 0], [0, 0.1, 1], [0, -0.1, 1]]])
    (assignment,) = assign_clusters(keys, torch.tensor([[3, 2.9, 0.1, 0]]), 3)
    assert sorted(assignment.tolist()) == [[0, 0, 1, 1], [0, 1, 0, 0], [1, 0, 0, 0]]


@given(st.integers(0, 1000))
def test_merging_with_equal_importance_preserves_the_mean_patch(seed):
    torch.manual_seed(seed)
    patches = torch.randn(2, 16, 8)
    tokens = Tokens(patches)
    for token_count in (9, 3):
        tokens = TokenMerger(token_count, 8)(tokens, tokens.features)
    assert tokens.features.shape == (2, 3, 8)
    assert torch.allclose(tokens.expand_to_patches().mean(1), patches.mean(1), atol=1e-5)


@pytest.fixture(scope="module")
def pixels(samples):
    names = ("chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png")
    return np.stack([decode_photo(samples / name, 224) for name in names])


@torch.no_grad()
def test_merging_encoder_approximates_the_published_model(pixels):
    full_encoder, batch = load_module(FULL_SIGLIP.photo), torch.from_numpy(pixels)
    expected = full_encoder.model(batch.permute(0, 3, 1, 2) / 127.5 - 1).pooler_output
    assert torch.allclose(full_encoder(batch[:1])[0], expected[:1], atol=1e-3)
    vectors = [features.vector for features in PhotoEncoder(ENCODERS["siglip"]).encode(pixels)]
    assert torch.cosine_similarity(torch.tensor(np.stack(vectors)), expected).mean() > 0.97


def test_blank_pictures_have_finite_and_distinct_vectors():
    blanks = [np.full((224, 224, 3), value, np.uint8) for value in (0, 255)]
    black, white = (item.vector for item in PhotoEncoder(ENCODERS["siglip"]).encode(blanks))
    assert 0.5 < black @ white < 0.99
