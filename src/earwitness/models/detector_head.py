"""The built-in detector's head: encoder frames to class logits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

SPAN_FRAMES = 3
"""The head reads means of this many frames. It trains on every third, and is run on every one."""


class DetectorHead(nn.Module):
    """Judges each span beside the two seconds around it and the window as a whole."""

    def __init__(self, width: int, classes: int, hidden: int = 256, dropout: float = 0.2) -> None:
        super().__init__()
        self.embed = nn.Linear(width, hidden)
        self.rhythm = nn.Conv1d(hidden, hidden, 9, groups=hidden)
        self.local = nn.Linear(2 * hidden, hidden)
        self.whole = nn.Linear(2 * hidden, hidden)
        self.classify = nn.Linear(2 * hidden, classes)
        self.dropout = dropout
        nn.init.constant_(self.classify.bias, -4.5)
        with torch.no_grad():
            self.rhythm.weight.mul_(0.5).add_(1 / 9)

    def forward(self, spans: Tensor, valid: Tensor) -> Tensor:
        """The (spans, width) that fill the true places of `valid` (batch, time), to (batch, time, classes)."""
        own = spans.new_zeros(*valid.shape, self.embed.out_features)
        own[valid] = functional.gelu(self.embed(spans))
        own = self._drop(own)
        return self._judge(own, own.sum(1) / valid.sum(1, keepdim=True), dilation=1)

    def sliding(self, spans: Tensor) -> Tensor:
        """(frames, width), one span centred on each frame of a window, to (frames, classes)."""
        own = functional.gelu(self.embed(spans))[None]
        return self._judge(own, own.mean(1), dilation=SPAN_FRAMES)[0]

    def _judge(self, own: Tensor, mean: Tensor, dilation: int) -> Tensor:
        around = functional.conv1d(
            own.transpose(1, 2),
            self.rhythm.weight,
            self.rhythm.bias,
            1,
            4 * dilation,
            dilation,
            self.rhythm.groups,
        ).transpose(1, 2)
        whole = self.whole(torch.cat([mean, own.amax(1).clamp(min=0) / 2], -1))
        judged = functional.gelu(self.local(torch.cat([own, around], -1)) + whole[:, None])
        return self.classify(torch.cat([own, self._drop(judged)], -1))

    def _drop(self, hidden: Tensor) -> Tensor:
        """Whole channels: neighbouring spans would fill in for single values."""
        return hidden * functional.dropout(torch.ones_like(hidden[:, :1]), self.dropout, self.training)


class Committee(nn.Module):
    """Heads that read the same standardised features; their logits are averaged."""

    def __init__(self, heads: Sequence[DetectorHead], mean: Tensor, deviation: Tensor) -> None:
        super().__init__()
        self.heads = nn.ModuleList(heads)
        self.mean, self.deviation = nn.Buffer(mean), nn.Buffer(deviation)

    def forward(self, features: Tensor) -> Tensor:
        """(frames, width) of one window to (frames, classes)."""
        padded = torch.cat([features[:1], features, features[-1:]])
        spans = ((padded[:-2] + padded[1:-1] + padded[2:]) / SPAN_FRAMES - self.mean) / self.deviation
        return torch.stack([head.sliding(spans) for head in self.heads]).mean(0)  # type: ignore[operator]
