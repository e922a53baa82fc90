"""The detector's network: ResNet-18 (He et al., 2016) without its last stage, on a mel spectrogram.

Its levelling, convolutions and pooling are all local, so nothing five seconds away can change a score.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.audio_utils import mel_filter_bank

from earwitness.audio.spectra import SAMPLE_RATE, fine_spectrum
from earwitness.detection.smoothing import STEP_FRAMES

# A frame is 80 ms, and holds 4 columns of the spectrogram.
FRAME_COLUMNS = 4
MEL_FILTERS = mel_filter_bank(513, 96, 40, 7800, SAMPLE_RATE).astype(np.float32)
# The level is that of the loudest band within the first reach, smoothed over the second.
_PEAK_REACH_FRAMES, _SMOOTHING_REACH_FRAMES = 16, 8
_POOLING_REACH_STEPS = 4


def band_powers(samples: np.ndarray) -> np.ndarray:
    """(columns, bands)"""
    return np.square(fine_spectrum(samples)) @ MEL_FILTERS


def _as_image(powers: Tensor) -> Tensor:
    """(batch, columns, bands) powers to the 70 dB below the loudest nearby, scaled as a photograph is."""
    bels = powers.clamp(min=1e-20).log10()
    peaks = functional.max_pool1d(bels.amax(2)[:, None], FRAME_COLUMNS)
    level = _moving_mean(_moving_peak(peaks, _PEAK_REACH_FRAMES), _SMOOTHING_REACH_FRAMES)
    return (bels - _stretched(level, FRAME_COLUMNS).transpose(1, 2)).clamp(min=-7) / 1.5 + 2


def _moving_mean(values: Tensor, reach: int) -> Tensor:
    return functional.avg_pool1d(values, 2 * reach + 1, 1, reach, count_include_pad=False)


def _moving_peak(values: Tensor, reach: int) -> Tensor:
    return functional.max_pool1d(values, 2 * reach + 1, 1, reach)


def _stretched(values: Tensor, factor: int) -> Tensor:
    return functional.interpolate(values, scale_factor=factor, mode="linear")


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu_()))
        return (change + self.downsample(maps)).relu_()


class _Stages(nn.Module):
    """The attributes have timm's names, so that its weights load."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(_Block(64, 64), _Block(64, 64))
        self.layer2 = nn.Sequential(_Block(64, 128), _Block(128, 128))
        self.layer3 = nn.Sequential(_Block(128, 256), _Block(256, 256))

    def forward(self, images: Tensor) -> Tensor:
        """(batch, columns, bands) to (batch, 256, bands / 16, columns / 16)."""
        maps = self.conv1(images.transpose(1, 2)[:, None].contiguous(memory_format=torch.channels_last))
        # Pooling first leaves a quarter of the values to normalise.
        maps = self.bn1(functional.max_pool2d(maps, 3, 2, 1)).relu_()
        return self.layer3(self.layer2(self.layer1(maps)))


class Cnn(nn.Module):
    def __init__(self, classes: int, width: int = 1536, hidden: int = 384) -> None:
        super().__init__()
        self.stages, self.norm = _Stages(), nn.BatchNorm1d(width)
        self.embed, self.around = nn.Linear(width, hidden), nn.Linear(2 * hidden, hidden)
        self.classify = nn.Linear(hidden, classes)
        nn.init.constant_(self.classify.bias, -4.5)

    def hidden_weights(self) -> list[nn.Parameter]:
        """The matrices and filters of every layer but the first and the last."""
        return [weight for weight in self.parameters() if weight.ndim > 1][1:-1]

    def forward(self, powers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(batch, 4 x frames, 96) to (batch, frames, classes) logits and (batch, steps, width) features.

        The features come plain and centred. Centred, those of unrelated sounds have a cosine near zero.
        """
        maps = self.stages(_as_image(powers)).flatten(1, 2)
        steps, features = functional.dropout1d(self.norm(maps), 0.15, self.training), maps.transpose(1, 2)
        own = functional.gelu(self.embed(steps.transpose(1, 2))).transpose(1, 2).float()
        pooled = torch.cat([pool(own, _POOLING_REACH_STEPS) for pool in (_moving_mean, _moving_peak)], 1)
        context = functional.gelu(self.around(pooled.transpose(1, 2))).transpose(1, 2)
        judged = functional.dropout1d(own + context, 0.2, self.training)
        step_logits = self.classify(judged.transpose(1, 2)).transpose(1, 2).float()
        logits = _stretched(step_logits, STEP_FRAMES).transpose(1, 2)
        return logits[:, : powers.shape[1] // FRAME_COLUMNS], features, features - self.norm.running_mean
