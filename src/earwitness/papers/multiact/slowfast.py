"""Auditory SlowFast (Kazakos et al.), the frozen front of every model in Zhang et al.

Attribute names follow the keys of the published EPIC-SOUNDS checkpoint.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from earwitness.networks.features import mel_filters

SAMPLE_RATE = 24_000
WINDOW_SAMPLES = 47_975  # one short of 1.999 s, as the published model was trained
FRAMES, MELS = 400, 128
SLOW_MAP, FAST_MAP = (2048, 25, 4), (256, 100, 4)
WIDTH = SLOW_MAP[0] + FAST_MAP[0]
_FFT, _HANN, _HOP = 2048, 240, 120
# Blocks, the slow pathway's inner width and time kernel, and the stride on frequency.
_STAGES = {"s2": (3, 64, 1, 1), "s3": (4, 128, 1, 2), "s4": (6, 256, 3, 2), "s5": (3, 512, 3, 2)}


def _conv(inputs: int, outputs: int, kernel: tuple[int, int], stride: tuple[int, int] = (1, 1)) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, (kernel[0] // 2, kernel[1] // 2), bias=False)


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _stem(outputs: int, time_kernel: int) -> nn.Sequential:
    conv = _conv(1, outputs, (time_kernel, 7), (2, 2))
    return _named(conv=conv, bn=nn.BatchNorm2d(outputs), relu=nn.ReLU(), pool=nn.MaxPool2d(3, 2, 1))


def _fusion(fast: int) -> nn.Sequential:
    return _named(conv_f2s=_conv(fast, 2 * fast, (7, 1), (4, 1)), bn=nn.BatchNorm2d(2 * fast), relu=nn.ReLU())


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, inner: int, time_kernel: int, stride: int) -> None:
        super().__init__()
        outputs = 4 * inner
        reshapes = inputs != outputs or stride != 1
        self.branch1 = _conv(inputs, outputs, (1, 1), (1, stride)) if reshapes else nn.Identity()
        self.branch1_bn = nn.BatchNorm2d(outputs) if reshapes else nn.Identity()
        self.branch2 = _named(
            a=_conv(inputs, inner, (time_kernel, 1)),
            a_bn=nn.BatchNorm2d(inner),
            a_relu=nn.ReLU(),
            b=_conv(inner, inner, (1, 3), (1, stride)),
            b_bn=nn.BatchNorm2d(inner),
            b_relu=nn.ReLU(),
            c=_conv(inner, outputs, (1, 1)),
            c_bn=nn.BatchNorm2d(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch1_bn(self.branch1(x)) + self.branch2(x)).relu()


class Stage(nn.ModuleDict):
    """Layers named pathway0_* run on the slow maps, and pathway1_* on the fast, each in order."""

    def forward(self, slow: Tensor, fast: Tensor) -> tuple[Tensor, Tensor]:
        for name, layer in self.items():
            if name.startswith("pathway0"):
                slow = layer(slow)
            else:
                fast = layer(fast)
        return slow, fast


def _stage(slow: int, fast: int, blocks: int, inner: int, slow_kernel: int, stride: int) -> Stage:
    stage = Stage()
    for pathway, (inputs, width, kernel) in enumerate([(slow, inner, slow_kernel), (fast, inner // 8, 3)]):
        stage[f"pathway{pathway}_res0"] = Bottleneck(inputs, width, kernel, stride)
        for block in range(1, blocks):
            stage[f"pathway{pathway}_res{block}"] = Bottleneck(4 * width, width, kernel, 1)
    return stage


class SlowFast(nn.Module):
    hann: Tensor
    filters: Tensor

    def __init__(self, classes: int = 44) -> None:
        super().__init__()
        self.register_buffer("hann", torch.hann_window(_HANN), persistent=False)
        filters = mel_filters(_FFT, MELS, (0, SAMPLE_RATE // 2), SAMPLE_RATE, slaney=False)
        self.register_buffer("filters", filters, persistent=False)
        self.s1 = Stage({"pathway0_stem": _stem(64, 1), "pathway1_stem": _stem(8, 5)})
        slow, fast = 64, 8
        for number, (name, (blocks, inner, kernel, stride)) in enumerate(_STAGES.items(), 1):
            self.add_module(f"s{number}_fuse", _fusion(fast))
            self.add_module(name, _stage(slow + 2 * fast, fast, blocks, inner, kernel, stride))
            slow, fast = 4 * inner, inner // 2
        self.head = _named(projection=nn.Linear(WIDTH, classes))

    def logmel(self, window: Tensor) -> Tensor:
        """(samples,) of at most one window -> (400, 128); shorter audio repeats its last frame."""
        spectrum = torch.stft(window, _FFT, _HOP, _HANN, self.hann, pad_mode="constant", return_complex=True)
        frames = (spectrum.abs().T @ self.filters + 1e-6).log()
        return frames[torch.arange(FRAMES).clamp(max=len(frames) - 1)]

    def maps(self, logmel: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, 400, 128) -> the final maps, (batch, 2048, 25, 4) and (batch, 256, 100, 4)."""
        slow_frames = (FRAMES - 1) * torch.arange(FRAMES // 4) // (FRAMES // 4 - 1)
        slow, fast = self.s1(logmel[:, None, slow_frames], logmel[:, None])
        for number, name in enumerate(_STAGES, 1):
            fused = self.get_submodule(f"s{number}_fuse")(fast)
            slow, fast = self.get_submodule(name)(torch.cat([slow, fused], 1), fast)
        return slow, fast

    def forward(self, logmel: Tensor) -> Tensor:
        """(batch, 400, 128) -> (batch, 2304) features, which `head` turns into event logits."""
        return torch.cat([final.mean((2, 3)) for final in self.maps(logmel)], 1)
