"""The half of the built-in detector that finds when a sound starts and stops."""

import torch
from torch import Tensor, nn
from torch.nn import functional

SPAN_FRAMES = 3
"""The head reads means of this many frames. It trains on every third, and is run on every one."""

_NEAR_SPANS, _AROUND_SPANS = 1, 4


class FrameHead(nn.Module):
    """Judges each span beside the two seconds around it and the window as a whole."""

    def __init__(self, width: int, classes: int, hidden: int = 256, dropout: float = 0.2) -> None:
        super().__init__()
        self.embed = nn.Linear(width, hidden)
        self.nearness = nn.Parameter(torch.linspace(0, 1, hidden))
        self.local = nn.Linear(hidden, hidden)
        self.whole = nn.Linear(2 * hidden, hidden)
        self.classify = nn.Linear(hidden, classes)
        self.dropout = dropout
        nn.init.constant_(self.classify.bias, -4.5)

    def forward(self, spans: Tensor, valid: Tensor, step: int = 1) -> Tensor:
        """Spans (batch, time, width) to (batch, time, classes). `valid` (batch, time) is 0 on padding.

        `step` is how many places apart spans lie that do not overlap.
        """
        own = self._drop(functional.gelu(self.embed(spans)) * valid[..., None])
        near, around = (_moving_mean(own, valid, reach * step) for reach in (_NEAR_SPANS, _AROUND_SPANS))
        mean = own.sum(1) / valid.sum(1, keepdim=True)
        whole = self.whole(torch.cat([mean, own.max(1).values.clamp(min=0) / 2], -1))
        judged = functional.gelu(self.local(around + self.nearness * (near - around)) + whole[:, None] + own)
        return self.classify(own + self._drop(judged))

    def sliding(self, frames: Tensor) -> Tensor:
        """The (frames, width) of one window to (frames, classes)."""
        padded = torch.cat([frames[:1], frames, frames[-1:]])[None]
        spans = (padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]) / SPAN_FRAMES
        return self(spans, torch.ones_like(spans[..., 0]), SPAN_FRAMES)[0]

    def _drop(self, hidden: Tensor) -> Tensor:
        """Whole channels: neighbouring spans would fill in for single values."""
        return hidden * functional.dropout(torch.ones_like(hidden[:, :1]), self.dropout, self.training)


def _moving_mean(values: Tensor, valid: Tensor, reach: int) -> Tensor:
    places = torch.arange(values.shape[1], device=values.device)
    band = ((places[:, None] - places).abs() <= reach).float() * valid[:, None]
    return band / band.sum(-1, keepdim=True).clamp(min=1) @ values
