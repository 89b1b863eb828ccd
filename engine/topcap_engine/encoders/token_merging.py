"""Merge a vision transformer's similar tokens, with static shapes, so that later layers do less.

It follows ToMe (Bolya et al. 2023) in comparing attention keys, and in weighting attention by the
number of patches in a token. It replaces the bipartite matching with density-peak clustering
(Rodriguez and Laio 2014), where density is a token's learned influence on the output.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_COSINE_DISTANCE = 2.0
MASKED_LOGIT = -1e4  # finite in float16


@dataclass(frozen=True)
class Tokens:
    """A batch of token sequences.

    Attributes:
        features: (batch, tokens, channels).
        membership: (batch, tokens, patches), 1 where a token has a patch. None before any merge.
    """

    features: Tensor
    membership: Tensor | None = None

    @property
    def log_sizes(self) -> Tensor | None:
        """The logarithm of each token's number of patches: (batch, tokens)."""
        return None if self.membership is None else self.membership.sum(-1).log()

    def expand_to_patches(self) -> Tensor:
        """Return the features of each patch's token: (batch, patches, channels)."""
        return (
            self.features
            if self.membership is None
            else self.membership.transpose(1, 2) @ self.features
        )


class TokenMerger(nn.Module):
    """Reduces a sequence to `token_count` weighted means of its tokens."""

    def __init__(self, token_count: int, channel_count: int) -> None:
        super().__init__()
        self.token_count = token_count
        # Maps a normalized token to the logarithm of the output's sensitivity to it.
        self.importance = nn.Parameter(torch.zeros(channel_count))

    def forward(self, tokens: Tokens, keys: Tensor) -> Tokens:
        """Merge the tokens whose `keys` (batch, tokens, channels) are similar."""
        features, log_sizes = tokens.features, tokens.log_sizes
        log_weights = (standardize_features(features) * self.importance).sum(-1)
        if log_sizes is not None:
            log_weights = log_weights + log_sizes
        assignment = assign_clusters(keys.detach(), log_weights.detach(), self.token_count)
        mixing = (log_weights[:, None] + MASKED_LOGIT * (1 - assignment)).softmax(-1)
        membership = assignment if tokens.membership is None else assignment @ tokens.membership
        return Tokens(mixing @ features, membership)


def standardize_features(features: Tensor) -> Tensor:
    """Give each token's channels a mean of 0 and a variance of 1."""
    return functional.layer_norm(features, features.shape[-1:])


def assign_clusters(keys: Tensor, log_weights: Tensor, cluster_count: int) -> Tensor:
    """Return (batch, clusters, tokens), 1 where a token is in a cluster. No cluster is empty.

    Merging tokens i and j costs dᵢⱼ wᵢ wⱼ / (wᵢ + wⱼ), which is Ward's criterion for the cosine
    distance d of their keys. The centers are the tokens whose cheapest merge into a heavier token
    costs most. Every other token joins its nearest center.
    """
    unit_keys = functional.normalize(keys, dim=-1)
    distances = 1 - unit_keys @ unit_keys.transpose(1, 2)
    log_ratios = log_weights[:, None] - log_weights[..., None]  # log(wⱼ / wᵢ)
    costs = distances * log_weights.softmax(-1)[..., None] * log_ratios.sigmoid()
    min_costs = costs.masked_fill(log_ratios <= 0, MAX_COSINE_DISTANCE).amin(-1)
    centers = min_costs.topk(cluster_count).indices[..., None]

    token_indices = torch.arange(keys.shape[1], device=keys.device)
    is_center = (centers == token_indices).to(distances.dtype)
    # A center must join itself, even if another has the same key.
    nearest = (is_center @ distances - MAX_COSINE_DISTANCE * is_center).argmin(1, keepdim=True)
    return (nearest == token_indices[:cluster_count, None]).to(keys.dtype)
