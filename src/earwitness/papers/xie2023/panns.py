"""The CNNs of PANNs (Kong et al., 2020): Cnn14, and the Cnn8-BiGRU that detects sound events."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from earwitness.networks.features import FeatureExtractor, mel_filters

SAMPLE_RATE, HOP_SAMPLES, FFT_SAMPLES, MELS = 32000, 320, 1024, 64
CNN14_WIDTH = 2048
STEP_SECONDS = 0.32  # of Cnn14's frames, and so of the captioner's memory

_filters = cache(partial(mel_filters, FFT_SAMPLES, MELS, (50, 14000), SAMPLE_RATE, slaney=True))


def log_mel(samples: np.ndarray) -> Tensor:
    """(samples,) at 32 kHz to (samples // 320 + 1, 64) decibels."""
    signal, window = torch.from_numpy(samples), torch.hann_window(FFT_SAMPLES)
    spectra = torch.stft(signal, FFT_SAMPLES, HOP_SAMPLES, window=window, return_complex=True)
    return 10 * (spectra.abs().square().T @ _filters()).clamp(min=1e-10).log10()


LOG_MEL = FeatureExtractor("log-mel", SAMPLE_RATE, HOP_SAMPLES / SAMPLE_RATE, MELS, log_mel)


class ConvBlock(nn.Module):
    """Two convolutions, then pooling over (time, frequency)."""

    def __init__(self, inputs: int, outputs: int, pool: tuple[int, int], *, add_max: bool = False) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.pool, self.add_max = pool, add_max

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.bn1(self.conv1(maps)).relu_()
        maps = self.bn2(self.conv2(maps)).relu_()
        pooled = functional.avg_pool2d(maps, self.pool)
        if self.add_max:
            pooled = pooled + functional.max_pool2d(maps, self.pool)
        return functional.dropout(pooled, 0.2, self.training)


class _Cnn(nn.Module):
    """Batch norm over the input's bins, then any convolutional blocks, under the checkpoints' names."""

    def __init__(self, bins: int, pools: list[tuple[int, int]], *, add_max: bool = False) -> None:
        super().__init__()
        self.bn0, widths = nn.BatchNorm1d(bins), [1, 64, 128, 256, 512, 1024, CNN14_WIDTH]
        self.blocks = list(map(partial(ConvBlock, add_max=add_max), widths, widths[1:], pools))
        for number, block in enumerate(self.blocks, 1):
            self.add_module(f"conv_block{number}", block)

    def forward(self, inputs: Tensor, augment: Callable[[Tensor], Tensor] = lambda frames: frames) -> Tensor:
        """(batch, time, bins) to frames (batch, pooled time, channels).

        `augment` changes the inputs once they are standardised, so that a mask of zeros is their mean.
        """
        frames = augment(self.bn0(inputs.flatten(0, 1)).view_as(inputs))
        return nn.Sequential(*self.blocks)(frames[:, None]).mean(dim=3).mT if self.blocks else frames


class Cnn14(_Cnn):
    """(batch, time, 64) to frames (batch, time // 32, 2048). Without `classes` it has no tagging head."""

    def __init__(self, classes: int = 0) -> None:
        super().__init__(MELS, [(2, 2)] * 5 + [(1, 1)])
        if classes:
            self.fc1 = nn.Linear(CNN14_WIDTH, CNN14_WIDTH)
            self.fc_audioset = nn.Linear(CNN14_WIDTH, classes)

    def embed(self, frames: Tensor) -> Tensor:
        """(batch, time, 2048) to (batch, 2048)."""
        pooled = frames.amax(dim=1) + frames.mean(dim=1)
        return self.fc1(functional.dropout(pooled, 0.5, self.training)).relu()

    def tag(self, frames: Tensor) -> Tensor:
        """(batch, time, 2048) to probabilities (batch, classes)."""
        return self.fc_audioset(self.embed(frames)).sigmoid()


def linear_softmax(scores: Tensor) -> Tensor:
    """Pool (..., time, classes) over time: sum(p^2) / sum(p)."""
    return scores.square().sum(dim=-2) / scores.sum(dim=-2).clamp(min=1e-7)


class EventNetwork(_Cnn):
    """Cnn8-BiGRU. Given `encoder_width`, it reads an encoder's frames and has no convolutions of its own."""

    def __init__(self, classes: int, width: int = 512, encoder_width: int | None = None) -> None:
        pools = [] if encoder_width else [(2, 2), (2, 2), (1, 2), (1, 2)]
        super().__init__(encoder_width or MELS, pools, add_max=True)
        self.stride = 1 if encoder_width else 4
        self.fc1 = nn.Linear(encoder_width or 512, width)
        self.rnn = nn.GRU(width, width // 2, bidirectional=True, batch_first=True)
        self.fc_audioset = nn.Linear(width, classes)

    def forward(self, inputs: Tensor, augment: Callable[[Tensor], Tensor] = lambda frames: frames) -> Tensor:
        """(batch, time, bins) to probabilities (batch, time // stride, classes)."""
        frames = functional.dropout(super().forward(inputs, augment), 0.5, self.training)
        return self.fc_audioset(self.rnn(self.fc1(frames).relu())[0]).sigmoid().clamp(1e-7, 1)
