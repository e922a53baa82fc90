"""ActionFormer's targets, loss and decoding. Times are in feature steps."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from earwitness.models.actionformer import ActionFormer

FOCAL_ALPHA, SMOOTHING = 0.25, 0.1
CENTRE_STRIDES = 1.5
LEAST_SCORE, NMS_SIGMA = 0.001, 0.4
KEPT_PER_LEVEL = 5000


def assign(segments: Tensor, points: int, level: int, levels: int) -> tuple[Tensor, Tensor]:
    """Which of the (start, end, class) rows each point of one level must predict.

    Returns its class (points,), -1 for none, and its distances in strides (points, 2).
    """
    if not len(segments):
        return segments.new_full((points,), -1, dtype=torch.long), segments.new_zeros(points, 2)
    stride = 2**level
    at = torch.arange(points, device=segments.device)[:, None] * stride
    start, end, labels = segments.T
    before, after = at - start, end - at
    reach = torch.maximum(before, after)
    fits = (before > 0) & (after > 0) & ((at - (start + end) / 2).abs() < CENTRE_STRIDES * stride)
    if level > 0:
        fits &= reach >= stride
    if level < levels - 1:
        fits &= reach <= 4 * stride
    length, winner = torch.where(fits, end - start, torch.inf).min(1)
    distances = torch.stack([at[:, 0] - start[winner], end[winner] - at[:, 0]], 1) / stride
    return torch.where(length.isfinite(), labels[winner].long(), -1), distances


def focal_loss(logits: Tensor, labels: Tensor) -> Tensor:
    classes = logits.shape[1]
    truth = (labels[:, None] == torch.arange(classes, device=logits.device)).float()
    target = (1 - SMOOTHING) * truth + SMOOTHING / (classes + 1)
    entropy = nn.functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    missed = target + logits.sigmoid() * (1 - 2 * target)
    return (entropy * missed.square() * (1 - FOCAL_ALPHA + target * (2 * FOCAL_ALPHA - 1))).sum()


def diou_loss(found: Tensor, truth: Tensor) -> Tensor:
    """Both are (points, 2) distances from the same point, so the enclosing length is the union."""
    union = torch.maximum(found, truth).sum(1).clamp(min=1e-8)
    centre_gap = (found.diff() - truth.diff())[:, 0] / 2
    return (1 - torch.minimum(found, truth).sum(1) / union + (centre_gap / union).square()).sum()


def detection_loss(model: ActionFormer, features: Tensor, real: Tensor, truths: Sequence[Tensor]) -> Tensor:
    """`truths` holds one (segments, 3) of start, end and class for each item of the batch."""
    levels = model(features, real)
    total, positives = features.new_zeros(()), features.new_zeros(())
    for level, (logits, distances, valid) in enumerate(levels):
        targets = [assign(segments, valid.shape[1], level, len(levels)) for segments in truths]
        labels, wanted = (torch.stack(part) for part in zip(*targets, strict=True))
        positive = valid & (labels >= 0)
        total = (
            total
            + focal_loss(logits[valid], labels[valid])
            + diou_loss(distances[positive], wanted[positive])
        )
        positives += positive.sum()
    model.positives.lerp_(positives.clamp(min=1), 0.1)
    return total / model.positives.item()


def soft_nms(segments: np.ndarray, most: int) -> np.ndarray:
    """The `most` best rows of (start, end, class, score); each pick lowers what it overlaps in its class.

    Picks come in order of falling score, so stopping at `most` equals finishing every class and then cutting.
    """
    start, end, labels, scores = segments.T.copy()
    rivals = {label: np.flatnonzero(labels == label) for label in np.unique(labels)}
    kept: list[tuple[float, ...]] = []
    while len(kept) < min(most, len(scores)) and scores[best := scores.argmax()] >= LEAST_SCORE:
        kept.append((start[best], end[best], labels[best], scores[best]))
        same = rivals[labels[best]]
        shared = (np.minimum(end[same], end[best]) - np.maximum(start[same], start[best])).clip(0)
        iou = shared / (end[same] - start[same] + end[best] - start[best] - shared)
        scores[same] *= np.exp(-(iou**2) / NMS_SIGMA)
        scores[best] = 0
    return np.array(kept).reshape(-1, 4)


def find_segments(model: ActionFormer, features: Tensor, most: int = 2000) -> np.ndarray:
    """(steps, inputs) -> rows of (start, end, class, score), the best first."""
    real = torch.ones_like(features[None, :, 0], dtype=torch.bool)
    candidates = []
    for level, (logits, distances, _) in enumerate(model(features[None], real)):
        scores, places = logits.sigmoid().flatten().topk(min(KEPT_PER_LEVEL, logits.numel()))
        points, labels = places // logits.shape[2], places % logits.shape[2]
        before, after = distances[0, points].T
        rows = torch.stack([(points - before) * 2**level, (points + after) * 2**level, labels, scores], 1)
        candidates.append(rows[(scores > LEAST_SCORE) & (rows[:, 1] - rows[:, 0] > 0.05)])
    return soft_nms(torch.cat(candidates).double().cpu().numpy(), most)
