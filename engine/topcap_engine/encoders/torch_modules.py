"""The pretrained models as torch modules, which are converted for the CPU or run on a GPU."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from topcap_engine.common.arrays import Floats, Ints
from topcap_engine.common.telemetry import disable_telemetry
from topcap_engine.encoders.cuda import translate_gpu_memory_error
from topcap_engine.encoders.downloads import download_model
from topcap_engine.encoders.registry import GRID_SIZE, PretrainedModelSpec
from topcap_engine.encoders.token_merging import TokenMerger, Tokens

# The number of SigLIP's 196 tokens that remain after the attention of a layer, by its index. This
# leaves 63% of the arithmetic. Merging before the fourth layer loses more than it saves.
MERGE_SCHEDULE = {3: 156, 5: 112, 7: 80, 9: 56}
ADAPTER_PATH = Path(__file__).with_name("siglip-adapter.safetensors")


def pool_grid(feature_map: Tensor) -> Tensor:
    """Pool (batch, channels, size, size) to (batch, GRID_SIZE², channels).

    This is adaptive average pooling, written with slices because ONNX has no such operator.
    """
    size = int(feature_map.shape[2])
    windows = [
        slice(index * size // GRID_SIZE, math.ceil((index + 1) * size / GRID_SIZE))
        for index in range(GRID_SIZE)
    ]
    rows = torch.stack([feature_map[:, :, window].mean(2) for window in windows], 1)
    return torch.stack([rows[..., window].mean(3) for window in windows], 2).flatten(1, 2)


class SiglipVisionEncoder(nn.Module):
    """SigLIP's vision transformer, with its preprocessing, and token merging if it is scheduled."""

    def __init__(self, directory: Path, merge_schedule: Mapping[int, int] | None = None) -> None:
        with disable_telemetry():
            from transformers import SiglipVisionModel

        super().__init__()
        self.model = SiglipVisionModel.from_pretrained(directory)
        self.patches_per_row = self.model.config.image_size // self.model.config.patch_size
        self.mergers = nn.ModuleDict()
        for index, token_count in (merge_schedule or {}).items():
            self.mergers[str(index)] = TokenMerger(token_count, self.model.config.hidden_size)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pooled vectors and the grids of uint8 `pixels` (batch, size, size, 3)."""
        tokens = Tokens(self.model.embeddings(pixels.permute(0, 3, 1, 2).float() / 127.5 - 1))
        for index, layer in enumerate(self.model.encoder.layers):
            tokens, keys = _apply_attention(layer, tokens)
            if str(index) in self.mergers:
                tokens = self.mergers[str(index)](tokens, keys)
            update = layer.mlp(layer.layer_norm2(tokens.features))
            tokens = replace(tokens, features=tokens.features + update)
        tokens = replace(tokens, features=self.model.post_layernorm(tokens.features))
        patches = torch.unflatten(
            tokens.expand_to_patches().transpose(1, 2), 2, (self.patches_per_row, -1)
        )
        return self._pool_tokens(tokens), pool_grid(patches)

    def _pool_tokens(self, tokens: Tokens) -> Tensor:
        head, features = self.model.head, tokens.features
        probe = head.probe.expand(features.shape[0], -1, -1)
        pooled, _ = head.attention(
            probe, features, features, key_padding_mask=tokens.log_sizes, need_weights=False
        )
        return (pooled + head.mlp(head.layernorm(pooled)))[:, 0]


def _apply_attention(layer: Any, tokens: Tokens) -> tuple[Tokens, Tensor]:
    """Return the tokens after a layer's attention, and its keys: (batch, tokens, channels).

    A merged token receives the attention that its patches would together.
    """
    attention, normalized = layer.self_attn, layer.layer_norm1(tokens.features)
    keys, log_sizes = attention.k_proj(normalized), tokens.log_sizes
    query_heads, key_heads, value_heads = (
        projection.unflatten(2, (attention.num_heads, -1)).transpose(1, 2)
        for projection in (attention.q_proj(normalized), keys, attention.v_proj(normalized))
    )
    bias = None if log_sizes is None else log_sizes[:, None, None]
    heads = functional.scaled_dot_product_attention(query_heads, key_heads, value_heads, bias)
    update = attention.out_proj(heads.transpose(1, 2).flatten(2))
    return replace(tokens, features=tokens.features + update), keys


def _load_merging_encoder(directory: Path) -> SiglipVisionEncoder:
    encoder = SiglipVisionEncoder(directory, MERGE_SCHEDULE)
    encoder.load_state_dict(encoder.state_dict() | load_file(ADAPTER_PATH))
    return encoder


class SiglipTextEncoder(nn.Module):
    """SigLIP's text transformer."""

    def __init__(self, directory: Path) -> None:
        with disable_telemetry():
            from transformers import SiglipTextModel

        super().__init__()
        self.model = SiglipTextModel.from_pretrained(directory)
        # Only the last position is pooled, so the last layer's MLP can skip the others.
        last_mlp_norm = self.model.encoder.layers[-1].layer_norm2
        last_mlp_norm.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:])

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        """Return the pooled vectors of `tokens`: token ids and position ids (batch, 2, length)."""
        return (self.model(input_ids=tokens[:, 0], position_ids=tokens[:, 1]).pooler_output,)


class SentenceEncoder(nn.Module):
    """A sentence transformer, with the input format of `SiglipTextEncoder`."""

    def __init__(self, directory: Path) -> None:
        with disable_telemetry():
            from sentence_transformers import SentenceTransformer

        super().__init__()
        self.model = SentenceTransformer(str(directory), device="cpu", local_files_only=True)

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        """Return the sentence embeddings of unpadded `tokens` (batch, 2, length)."""
        token_ids = tokens[:, 0]
        features = {"input_ids": token_ids, "attention_mask": torch.ones_like(token_ids)}
        return (self.model(features)["sentence_embedding"],)


class TimmVisionEncoder(nn.Module):
    """A convolutional network from timm, with its preprocessing and without its classifier."""

    # These buffers' names are weight names in the ONNX graphs of bundles.
    mean: Tensor
    deviation: Tensor

    def __init__(self, directory: Path) -> None:
        with disable_telemetry():
            import timm

        super().__init__()
        self.model = timm.create_model(f"local-dir:{directory}", pretrained=True)
        config = timm.data.resolve_model_data_config(self.model)
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", 255 * torch.tensor(config["std"]).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pre-logits (VGG's fc7) and grids of uint8 `pixels` (batch, size, size, 3)."""
        feature_map = self.model.forward_features(self._normalize_pixels(pixels))
        return self.model.forward_head(feature_map, pre_logits=True), pool_grid(feature_map)

    def _normalize_pixels(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.deviation


_MODULE_LOADERS: dict[str, Callable[[Path], nn.Module]] = {
    "siglip-photo": SiglipVisionEncoder,
    "siglip-merged-photo": _load_merging_encoder,
    "siglip-text": SiglipTextEncoder,
    "sentence": SentenceEncoder,
    "timm": TimmVisionEncoder,
}


def load_module(spec: PretrainedModelSpec) -> nn.Module:
    """Download a model if necessary, and load it in float32 and in evaluation mode."""
    with disable_telemetry():
        import transformers

        # When it loads one of SigLIP's encoders, transformers lists every weight of the other.
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
    return _MODULE_LOADERS[spec.architecture](download_model(spec)).eval()


class TorchNetwork:
    """A `Network` on a torch device: in float16 on a GPU, and in float32 on the CPU."""

    def __init__(self, spec: PretrainedModelSpec, device: str) -> None:
        self._is_half = device == "cuda"
        self._device = device
        self.precision = "float16" if self._is_half else "float32"
        with translate_gpu_memory_error():
            self._module = load_module(spec).to(device, getattr(torch, self.precision))

    def __call__(self, batch: Ints) -> list[Floats]:
        """Return the outputs for a batch."""
        # Autocast casts the inputs, and keeps normalization and softmax in float32.
        autocast = torch.autocast(self._device, torch.float16, enabled=self._is_half)
        with translate_gpu_memory_error(), torch.inference_mode(), autocast:
            outputs = self._module(torch.from_numpy(np.array(batch)).to(self._device))
            return [output.float().cpu().numpy() for output in outputs]
