"""The student encoder: a MobileNet with a head that predicts another encoder's vectors."""

from typing import Self

import torch
from torch import Tensor, nn

from topcap_engine.common.arrays import Floats, normalize_rows
from topcap_engine.encoders.downloads import download_model
from topcap_engine.encoders.registry import ENCODERS
from topcap_engine.encoders.torch_modules import TimmVisionEncoder, pool_grid

STUDENT_BACKBONE = ENCODERS["mobilenet"]
FROZEN_STAGE_COUNT = 3  # of seven; these detect only edges and textures
# In photos. The first stages' large activations then stay in the CPU's cache.
FROZEN_CHUNK_SIZE = 4
HEAD_DROPOUT = 0.1
HEAD_OUTPUT_SCALE = 1 / 40  # about that of one coordinate of a unit vector
DEVIATION_SCALE = 1.3  # chosen by CIDEr on validation splits


class StudentEncoder(TimmVisionEncoder):
    """Maps uint8 pixels to a vector in the teacher's space, and to MobileNet's own grid.

    The head reads MobileNet's pre-logits, and the mean of each middle stage. Those retain the
    colors and textures that classification discards.
    """

    def __init__(self, teacher_mean: Floats) -> None:
        """Initialize the head to predict `teacher_mean` (feature_size,) for every photo."""
        super().__init__(download_model(STUDENT_BACKBONE.photo))
        self.model.reset_classifier(0)
        middle_stages = self.model.blocks[FROZEN_STAGE_COUNT - 1 : -1]
        input_size = STUDENT_BACKBONE.dimension
        input_size += sum(stage[-1].conv_pwl.out_channels for stage in middle_stages)
        self.norm = nn.BatchNorm1d(input_size, affine=False)
        self.dropout = nn.Dropout(HEAD_DROPOUT)
        self.head = nn.Linear(input_size, len(teacher_mean))
        nn.init.zeros_(self.head.weight)
        self.head.bias.data = torch.tensor(teacher_mean).float() / HEAD_OUTPUT_SCALE

        model = self.model
        self._frozen_modules = model.conv_stem, model.bn1, model.blocks[:FROZEN_STAGE_COUNT]
        # On a CPU in bfloat16, two gradients of the depthwise convolutions would take 60% of a
        # step: those of their kernels, which are 2% of the weights, and those through a stride.
        trained_stages = model.blocks[FROZEN_STAGE_COUNT:-1]
        depthwise_convolutions = [block.conv_dw for stage in trained_stages for block in stage]
        for module in (*self._frozen_modules, *depthwise_convolutions):
            module.requires_grad_(False)
        for first_block, *_ in trained_stages:
            if first_block.conv_dw.stride != (1, 1):
                first_block.conv_dw = _Float32Wrapper(first_block.conv_dw)

    def train(self, mode: bool = True) -> Self:
        """Set the mode. The frozen stages never update their batch normalization statistics."""
        super().train(mode)
        for module in self._frozen_modules:
            module.eval()
        return self

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the vectors and grids of (photos, size, size, 3)."""
        features, grids = self.extract_features(pixels)
        vectors = HEAD_OUTPUT_SCALE * self.head(self.dropout(self.norm(features)))
        return nn.functional.normalize(vectors), grids

    def extract_features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the head's inputs before their normalization, and the grids."""
        is_exporting = torch.compiler.is_exporting()  # then the number of photos is symbolic
        chunks = [pixels] if is_exporting else torch.split(pixels, FROZEN_CHUNK_SIZE)
        x = torch.cat([self._run_frozen_stages(chunk) for chunk in chunks])
        stage_means = []
        for stage in self.model.blocks[FROZEN_STAGE_COUNT:]:
            stage_means.append(x.mean((2, 3)))
            x = stage(x)
        pre_logits = self.model.forward_head(x, pre_logits=True)
        return torch.cat([pre_logits, *stage_means], 1), pool_grid(x)

    def _run_frozen_stages(self, pixels: Tensor) -> Tensor:
        x = self._normalize_pixels(pixels)
        for module in self._frozen_modules:
            x = module(x)
        return x


class DeviationScaler(nn.Module):
    """Moves a student's vectors away from the teacher's mean, towards which they regress.

    The decoder then writes more specific captions.
    """

    center: Tensor

    def __init__(self, student: StudentEncoder, teacher_mean: Floats) -> None:
        super().__init__()
        self.student = student
        self.register_buffer("center", torch.tensor(normalize_rows(teacher_mean)))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return center + DEVIATION_SCALE × (vectors - center), and the grids."""
        vectors, grids = self.student(pixels)
        return self.center + DEVIATION_SCALE * (vectors - self.center), grids


class _Float32Wrapper(nn.Module):
    """Runs a layer in float32, even under autocast."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return self.layer(x.float()).to(x.dtype)
