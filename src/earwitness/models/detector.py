"""The built-in detector above the encoder: frame heads and texture heads, whose logits are averaged.

A frame head times a sound. A texture head hears a few seconds as one mean and one spread: it cannot
time anything, but it names sounds better, and the two make different mistakes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from earwitness.models.frame_head import FrameHead

COMPONENTS = 512
TEXTURE_REACH_FRAMES = 14
TEXTURE_HOP_FRAMES = 4


class Summariser(nn.Module):
    """What the heads read, scaled by the statistics of a (frames, width) `sample` of the encoder's output."""

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(sample.mean(0)), nn.Buffer(sample.std(0) + 1e-3)
        variances, axes = torch.linalg.eigh(torch.cov(self.standardised(sample).T))
        variances, axes = variances.flip(0)[:COMPONENTS].clamp(min=1e-3), axes.flip(1)[:, :COMPONENTS]
        # From half-whitened principal components a head learns in far fewer steps.
        self.axes = nn.Buffer(axes * variances**-0.25 / variances.sqrt().mean().sqrt())
        self.texture_width = COMPONENTS + sample.shape[1]

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.deviation

    def components(self, standardised: Tensor) -> Tensor:
        return standardised @ self.axes

    def textures(self, standardised: Tensor, components: Tensor, stretches: Tensor) -> Tensor:
        """For each row of the (stretches, frames) mask: the mean component and each feature's log spread."""
        weights = stretches.float() / stretches.sum(1, keepdim=True)
        mean = weights @ standardised
        variance = (weights @ (standardised * standardised) - mean * mean).clamp(min=0)
        return torch.cat([weights @ components, 0.4 * (torch.log(variance + 0.02) + 1)], 1)


def texture_head(width: int, classes: int, hidden: int = 512) -> nn.Module:
    classify = nn.Linear(hidden, classes)
    nn.init.constant_(classify.bias, -4)
    return nn.Sequential(nn.Dropout(0.3), nn.Linear(width, hidden), nn.GELU(), nn.Dropout(0.3), classify)


class Member(nn.Module):
    """The two heads that were trained on the same folds."""

    def __init__(self, summariser: Summariser, classes: int) -> None:
        super().__init__()
        self.frame = FrameHead(COMPONENTS, classes)
        self.texture = texture_head(summariser.texture_width, classes)


class Committee(nn.Module):
    def __init__(self, summariser: Summariser, members: Sequence[Member]) -> None:
        super().__init__()
        self.summariser = summariser
        self.frame_heads = nn.ModuleList(member.frame for member in members)
        self.texture_heads = nn.ModuleList(member.texture for member in members)

    def forward(self, features: Tensor) -> Tensor:
        """The encoder's (frames, width) for one window to (frames, classes)."""
        standardised = self.summariser.standardised(features)
        components = self.summariser.components(standardised)
        places = torch.arange(features.shape[0])
        centres = torch.arange(0, features.shape[0], TEXTURE_HOP_FRAMES) + (TEXTURE_HOP_FRAMES - 1) / 2
        stretches = (centres[:, None] - places).abs() < TEXTURE_REACH_FRAMES
        textures = self.summariser.textures(standardised, components, stretches)
        named = torch.stack([head(textures) for head in self.texture_heads]).mean(0)
        timed = torch.stack([head.sliding(components) for head in self.frame_heads]).mean(0)  # type: ignore[operator]
        return (timed + named[places // TEXTURE_HOP_FRAMES]) / 2
