"""The paper's second task (Table 3): find and name the events or the sub-activities, with ActionFormer.

ActionFormer (Zhang, Wu and Li) is a pyramid of local attention. Its tensors are (batch, steps, width), with
`real` (batch, steps, 1) false on padding.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
import torch
from more_itertools import map_reduce
from pydantic import Field
from torch import Tensor, nn

from earwitness.metrics.events import detection_map, iou
from earwitness.ontology.taxonomy import Level
from earwitness.papers.multiact.corpus import Recording, rows_of
from earwitness.papers.multiact.features import FeatureTrack
from earwitness.papers.multiact.task import Scores, Stage, Task, padded
from earwitness.timeline import Event
from earwitness.training.loop import decay_groups

WINDOW = 9
CHUNK = 16  # steps whose attention is one matrix product; any size gives the same result
DROP_PATH = 0.1
FOCAL_ALPHA, SMOOTHING = 0.25, 0.1
CENTRE_STRIDES = 1.5
LEAST_SCORE, NMS_SIGMA = 0.001, 0.4
KEPT_PER_LEVEL = 5000

LEAST_INSIDE = 0.3  # the share of a segment that must lie inside a crop for the crop to keep it


def neighbours(x: Tensor, stride: int = 1) -> list[Tensor]:
    """The step before, the step and the step after, for every `stride`th step."""
    edged = nn.functional.pad(x, (0, 0, 1, 1))
    return [edged[:, :-2:stride], x[:, ::stride], edged[:, 2::stride]]


class MaskedConv(nn.Linear):
    """A convolution of kernel 3. Padding reads as zeros, so a batch gives what its items give alone.

    On a CPU, Conv1d spends longer preparing for each new length than this spends multiplying.
    """

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__(3 * inputs, outputs, bias)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(torch.cat(neighbours(x * real), -1))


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
    batch, steps, _ = query.shape
    reach, spare = WINDOW // 2, -steps % CHUNK

    def chunks(x: Tensor, margin: int, parts: int) -> Tensor:
        """(batch x chunks, parts, margin + CHUNK + margin, width / parts)."""
        x = nn.functional.pad(x, (0, 0, margin, margin + spare)).unfold(1, CHUNK + 2 * margin, CHUNK)
        return x.flatten(0, 1).unflatten(1, (parts, -1)).mT

    places = torch.arange(CHUNK + 2 * reach, device=real.device)
    offsets = places - places[:CHUNK, None]
    allowed = (offsets >= 0) & (offsets < WINDOW) & chunks(real, reach, 1).mT
    scores = chunks(query, 0, heads) @ chunks(key, reach, heads).mT * (query.shape[-1] // heads) ** -0.5
    found = scores.masked_fill(~allowed, -1e4).softmax(-1) @ chunks(value, reach, heads)
    return found.transpose(1, 2).reshape(batch, steps + spare, -1)[:, :steps]


class Projection(nn.Module):
    """A depthwise convolution of kernel 3, layer norm and a linear layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Parameter(torch.empty(3, width).uniform_(-(3**-0.5), 3**-0.5))
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))

    def forward(self, taps: list[Tensor]) -> Tensor:
        before, at, after = self.depthwise
        return self.mix((taps[0] * before).addcmul(taps[1], at).addcmul(taps[2], after))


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
        self.projections = nn.ModuleList(Projection(width) for _ in ("query", "key", "value"))
        self.attended = nn.Sequential(nn.Linear(width, width), ScaledDropPath(width))
        perceptron = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), *perceptron, ScaledDropPath(width))

    def forward(self, x: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        taps = neighbours(self.norm(x) * real, self.stride)
        query, key, value = (project(taps) for project in self.projections)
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


class Pyramid(NamedTuple):
    """The points of all levels, finest first."""

    logits: Tensor  # (batch, points, classes)
    distances: Tensor  # (batch, points, 2): to start and to end, in strides
    real: Tensor  # (batch, points)
    steps: Tensor  # (points,): each point's position, in input steps
    strides: Tensor  # (points,)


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

    def forward(self, features: Tensor, real: Tensor) -> Pyramid:
        """From (batch, steps, inputs) and (batch, steps)."""
        real = real[..., None]
        x = self.embed(features, real)
        for block in self.stem:
            x, real = block(x, real)
        levels = [(self.norms[0](x), real)]
        for block, norm in zip(self.branch, self.norms[1:], strict=True):
            x, real = block(x, real)
            levels.append((norm(x), real))
        # The heads run once over all levels end to end, with a padding step after each to keep them apart.
        spaced = [[nn.functional.pad(part, (0, 0, 0, 1)) for part in parts] for parts in levels]
        x, real = (torch.cat(parts, 1) for parts in zip(*spaced, strict=True))
        sizes = torch.tensor([level.shape[1] + 1 for level, _ in levels], device=x.device)
        level = torch.repeat_interleave(sizes)
        points = torch.arange(len(level), device=x.device) - (sizes.cumsum(0) - sizes)[level]
        distances = (self.scales[level, None] * self.regress(x, real)).relu()
        return Pyramid(self.classify(x, real), distances, real[..., 0], points * 2**level, 2**level)


def assign(segments: Tensor, steps: Tensor, strides: Tensor) -> tuple[Tensor, Tensor]:
    """Which of the (start, end, class) rows each point of the pyramid must predict.

    Returns its class (points,), -1 for none, and its distances in strides (points, 2).
    """
    if not len(segments):
        return torch.full_like(steps, -1), segments.new_zeros(len(steps), 2)
    at, stride = steps[:, None], strides[:, None]
    start, end, labels = segments.T
    reach = torch.maximum(at - start, end - at)
    fits = (at > start) & (at < end) & ((at - (start + end) / 2).abs() < CENTRE_STRIDES * stride)
    fits &= ((reach >= stride) | (stride == 1)) & ((reach <= 4 * stride) | (stride == strides.max()))
    length, winner = torch.where(fits, end - start, torch.inf).min(1)
    distances = torch.stack([steps - start[winner], end[winner] - steps], 1) / stride
    return torch.where(length.isfinite(), labels[winner].long(), -1), distances


def focal_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The sum of alpha_t (1 - p_t)^2 x binary cross-entropy, against smoothed targets."""
    classes = logits.shape[1]
    truth = (labels[:, None] == torch.arange(classes, device=logits.device)).float()
    target = (1 - SMOOTHING) * truth + SMOOTHING / (classes + 1)
    entropy = nn.functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    missed = target + logits.sigmoid() * (1 - 2 * target)
    return (entropy * missed.square() * (1 - FOCAL_ALPHA + target * (2 * FOCAL_ALPHA - 1))).sum()


def diou_loss(found: Tensor, truth: Tensor) -> Tensor:
    """The sum of 1 - IoU + (gap between the centres / enclosing length)^2.

    Both are (points, 2) distances from the same point, so the enclosing length is the union.
    """
    union = torch.maximum(found, truth).sum(1).clamp(min=1e-8)
    centre_gap = (found.diff() - truth.diff())[:, 0] / 2
    return (1 - torch.minimum(found, truth).sum(1) / union + (centre_gap / union).square()).sum()


def detection_loss(model: ActionFormer, features: Tensor, real: Tensor, truths: Sequence[Tensor]) -> Tensor:
    """`truths` holds one (segments, 3) of start, end and class for each item of the batch."""
    logits, distances, real, steps, strides = model(features, real)
    targets = [assign(segments, steps, strides) for segments in truths]
    labels, wanted = (torch.stack(part) for part in zip(*targets, strict=True))
    positive = real & (labels >= 0)
    total = focal_loss(logits[real], labels[real]) + diou_loss(distances[positive], wanted[positive])
    model.positives.lerp_(positive.sum().clamp(min=1).float(), 0.1)
    return total / model.positives.item()


def soft_nms(segments: np.ndarray, most: int) -> np.ndarray:
    """The `most` best rows of (start, end, class, score); a pick scales its class by exp(-IoU^2 / sigma).

    Picks come in order of falling score, so stopping at `most` equals finishing every class and then cutting.
    """
    start, end, labels, scores = segments.T.copy()
    rivals = {label: np.flatnonzero(labels == label) for label in np.unique(labels)}
    kept: list[tuple[float, ...]] = []
    while len(kept) < min(most, len(scores)) and scores[best := scores.argmax()] >= LEAST_SCORE:
        kept.append((start[best], end[best], labels[best], scores[best]))
        same = rivals[labels[best]]
        scores[same] *= np.exp(-(iou(start[same], end[same], start[best], end[best]) ** 2) / NMS_SIGMA)
        scores[best] = 0
    return np.array(kept).reshape(-1, 4)


def find_segments(model: ActionFormer, features: Tensor, most: int = 2000) -> np.ndarray:
    """(steps, inputs) -> rows of (start, end, class, score), the best first."""
    real = torch.ones_like(features[None, :, 0], dtype=torch.bool)
    logits, distances, real, steps, strides = model(features[None], real)
    candidates = []
    for stride in strides.unique():
        level = (real[0] & (strides == stride)).nonzero()[:, 0]
        scores = logits[0, level].sigmoid().flatten()
        scores, places = scores.topk(min(KEPT_PER_LEVEL, len(scores)))
        points, labels = level[places // logits.shape[2]], places % logits.shape[2]
        before, after = distances[0, points].T * stride
        rows = torch.stack([steps[points] - before, steps[points] + after, labels, scores], 1)
        candidates.append(rows[(scores > LEAST_SCORE) & (rows[:, 1] - rows[:, 0] > 0.05)])
    return soft_nms(torch.cat(candidates).double().cpu().numpy(), most)


class SegmentDetector(Task):
    """ActionFormer on one level. An epoch takes as many crops of a recording as fit in it, at least one."""

    kind = "multiact ActionFormer"

    level: Level
    most_frames: int = Field(alias="most_steps")
    warm_up_epochs: int
    ema_decay: float | None = None

    def build(self, saved: dict[str, Any]) -> ActionFormer:
        return ActionFormer(self.source.width, len(self.source.taxonomy.level(self.level)), **self.network)

    def stages(self, recordings: Sequence[Recording]) -> Iterator[Stage]:
        examples = []
        for recording in recordings:
            track = recording.track.pooled(self.pool)
            segments = torch.tensor([row[:3] for row in _segments(recording, self.level)]).reshape(-1, 3)
            segments[:, :2] = track.to_frames(segments[:, :2])
            examples += [(track.values, segments)] * max(1, len(track.values) // self.most_frames)

        def loss(batch: list[tuple[Tensor, Tensor]], rng: np.random.Generator) -> Tensor:
            values, truths = zip(*(self._crop(*example, rng) for example in batch), strict=True)
            return detection_loss(self.model, *padded(values), truths)

        yield Stage(
            torch.optim.AdamW(decay_groups(self.model, 0.05), self.rate, fused=True),
            examples,
            self.batch,
            loss,
            lambda scores: scores["mean"],
            rate_factor=self._warm_up_then_cosine,
            clip_norm=1.0,
            ema_decay=self.ema_decay,
        )

    def _warm_up_then_cosine(self, step: int, steps: int) -> float:
        warm_up = steps // self.epochs * min(self.warm_up_epochs, self.epochs - 1)
        cosine = (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2
        return (step + 1) / warm_up if step < warm_up else cosine

    def _crop(self, values: Tensor, segments: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A random crop of (steps, width), and those of the (start, end, class) rows that it keeps."""
        most = self.most_frames
        length = most if len(values) > most else math.ceil(len(values) * rng.uniform(0.9, 1))
        first = int(rng.integers(len(values) - length + 1))
        clipped = (segments[:, :2] - first).clamp(0, length)
        kept = clipped.diff()[:, 0] >= LEAST_INSIDE * segments[:, :2].diff()[:, 0]
        return values[first : first + length], torch.cat([clipped, segments[:, 2:]], 1)[kept]

    def find(self, track: FeatureTrack, end: float, most: int = 2000) -> list[Event]:
        """The `most` best segments that lie before `end` seconds, the best first."""
        pooled, names = track.pooled(self.pool), self.source.taxonomy.names(self.level)
        rows = find_segments(self.model, pooled.values.to(self.device), most)
        rows[:, :2] = pooled.to_seconds(rows[:, :2]).clip(track.start, end)
        kept = rows[rows[:, 1] > rows[:, 0]].tolist()
        return [Event(label=names[int(index)], start=a, end=b, confidence=p) for a, b, index, p in kept]

    def measure(self, recordings: Sequence[Recording]) -> Scores:
        found = {one: self.find(one.track, one.track.end) for one in recordings}
        return detection_map({one: rows_of([one], self.level) for one in recordings}, found)


def tiles(train: Sequence[Recording], held: Sequence[Recording], level: Level) -> Scores:
    """The baseline with no input: each class tiles every recording at its median length, ranked at random."""
    known = (row for recording in train for row in _segments(recording, level))
    lengths = map_reduce(known, lambda row: row[3], lambda row: row[1] - row[0], np.median)
    rows = []
    for recording, label in product(held, lengths):
        edges = np.arange(0, recording.end, lengths[label]).tolist()
        rows += [(recording, label, start, end) for start, end in pairwise(edges)]
    found: dict[Recording, list[Event]] = {recording: [] for recording in held}
    for rank, index in enumerate(np.random.default_rng(0).permutation(len(rows))):
        recording, label, start, end = rows[index]
        found[recording].append(Event(label=label, start=start, end=end, confidence=-rank))
    return detection_map({one: rows_of([one], level) for one in held}, found)


def _segments(recording: Recording, level: Level) -> list[tuple[float, float, int, str]]:
    """The distinct rows that have a length, as (start, end, class, label)."""
    rows = rows_of([recording], level)
    return sorted({(row.start, row.end, row.class_id, row.label) for row in rows if row.end > row.start})
