"""ActionFormer (Zhang, Wu and Li): a pyramid of local attention that finds labelled segments.

Tensors are (batch, steps, width), with `real` (batch, steps, 1) false on padding.
"""

import math

import torch
from torch import Tensor, nn

WINDOW = 9
DROP_PATH = 0.1


class MaskedConv(nn.Conv1d):
    """Kernel 3 along the steps. Padding reads as zeros, so a batch gives what its items give alone."""

    def __init__(
        self, inputs: int, outputs: int, stride: int = 1, groups: int = 1, bias: bool = False
    ) -> None:
        super().__init__(inputs, outputs, 3, stride, 1, groups=groups, bias=bias)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward((x * real).mT).mT


class ConvStack(nn.Module):
    """Twice convolution, layer norm and ReLU."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList([MaskedConv(inputs, width), MaskedConv(width, width)])
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, real)).relu()
        return x


def local_attention(query: Tensor, key: Tensor, value: Tensor, real: Tensor, heads: int) -> Tensor:
    """Each step attends to the real steps among the WINDOW around it, in time linear in the length."""
    steps, reach = query.shape[1], WINDOW // 2

    def shifts(x: Tensor) -> list[Tensor]:
        x = nn.functional.pad(x, (0, 0, reach, reach))
        return [x[:, shift : shift + steps] for shift in range(WINDOW)]

    def by_head(x: Tensor) -> Tensor:
        return x.unflatten(-1, (heads, -1))

    query = query * (query.shape[-1] // heads) ** -0.5
    scores = torch.stack([by_head(query * near).sum(-1) for near in shifts(key)])
    weights = scores.masked_fill(~torch.stack(shifts(real)), -1e4).softmax(0)
    found = (weight[..., None] * by_head(near) for weight, near in zip(weights, shifts(value), strict=True))
    return sum(found, torch.zeros_like(by_head(value))).flatten(-2)


class Projection(nn.Module):
    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.depthwise = MaskedConv(width, width, stride, groups=width)
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        return self.mix(self.depthwise(x, real))


class ScaledDropPath(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((width,), 1e-4))

    def forward(self, x: Tensor) -> Tensor:
        return x * (self.scale * nn.functional.dropout(x.new_ones(len(x), 1, 1), DROP_PATH, self.training))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, stride: int) -> None:
        super().__init__()
        self.heads, self.stride = heads, stride
        self.norm = nn.LayerNorm(width)
        self.projections = nn.ModuleList(Projection(width, stride) for _ in ("query", "key", "value"))
        self.attended = nn.Sequential(nn.Linear(width, width), ScaledDropPath(width))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
            ScaledDropPath(width),
        )

    def forward(self, x: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        normed = self.norm(x)
        query, key, value = (project(normed, real) for project in self.projections)
        if self.stride > 1:
            x = nn.functional.max_pool1d(x.masked_fill(~real, -1e4).mT, 3, self.stride, 1).mT
            real = real[:, :: self.stride]
        x = x * real + self.attended(local_attention(query, key, value, real, self.heads))
        return x + self.mlp(x), real


class Head(nn.Module):
    def __init__(self, width: int, outputs: int, bias: float) -> None:
        super().__init__()
        self.stack = ConvStack(width, width)
        self.last = MaskedConv(width, outputs, bias=True)
        self.last.bias = nn.Parameter(torch.full((outputs,), bias))

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        return self.last(self.stack(x, real), real)


class ActionFormer(nn.Module):
    positives: Tensor

    def __init__(self, inputs: int, classes: int, *, width: int, heads: int, stem: int, levels: int) -> None:
        super().__init__()
        self.embed = ConvStack(inputs, width)
        self.stem = nn.ModuleList(Block(width, heads, 1) for _ in range(stem))
        self.branch = nn.ModuleList(Block(width, heads, 2) for _ in range(levels - 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(levels))
        self.classify = Head(width, classes, -math.log(99))
        self.regress = Head(width, 2, 0.0)
        self.scales = nn.Parameter(torch.ones(levels))
        # The running count of positive points, which divides the loss.
        self.register_buffer("positives", torch.tensor(250.0))

    def forward(self, features: Tensor, real: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """(batch, steps, inputs) and (batch, steps) -> one entry per level, of stride 1, 2, 4 and so on.

        An entry is logits (batch, points, classes), distances to start and end in strides (batch, points, 2),
        and which points are real (batch, points).
        """
        real = real[..., None]
        x = self.embed(features, real)
        for block in self.stem:
            x, real = block(x, real)
        levels = []
        for level, (norm, scale) in enumerate(zip(self.norms, self.scales, strict=True)):
            if level:
                x, real = self.branch[level - 1](x, real)
            normed = norm(x)
            levels.append(
                (self.classify(normed, real), (scale * self.regress(normed, real)).relu(), real[..., 0])
            )
        return levels
