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
    logits, distances, real, steps, strides = model(features, real)
    targets = [assign(segments, steps, strides) for segments in truths]
    labels, wanted = (torch.stack(part) for part in zip(*targets, strict=True))
    positive = real & (labels >= 0)
    total = focal_loss(logits[real], labels[real]) + diou_loss(distances[positive], wanted[positive])
    model.positives.lerp_(positive.sum().clamp(min=1).float(), 0.1)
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
