"""Trains one head on the cached features, and runs it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from earwitness.events.encoder import Encoder
from earwitness.models.detector_head import Committee, DetectorHead
from earwitness.training import loop
from earwitness.training.detector.batches import Batch, Batcher
from earwitness.training.detector.corpus import Example

STEPS_PER_EPOCH = 100


@dataclass(frozen=True)
class Recipe:
    steps: int = 1200
    hidden: int = 256
    learning_rate: float = 2e-3
    weight_decay: float = 0.1
    dropout: float = 0.2
    input_dropout: float = 0.2
    input_shift: float = 0.0
    frame_weight: float = 1.0
    positive_weight: float = 3.0


@dataclass(frozen=True)
class Pool:
    """Each batch takes `count` of the examples, by their `chances`."""

    examples: Sequence[Example]
    count: int
    chances: np.ndarray | None = None

    def draw(self, rng: np.random.Generator) -> list[Example]:
        return [self.examples[index] for index in rng.choice(len(self.examples), self.count, p=self.chances)]


def train_head(
    pools: Sequence[Pool], batcher: Batcher, recipe: Recipe, folder: Path, *, seed: int, device: str
) -> DetectorHead:
    loop.start(seed, device)
    head = DetectorHead(Encoder.width, batcher.present.shape[1], recipe.hidden, recipe.dropout)
    epochs = max(1, round(recipe.steps / STEPS_PER_EPOCH))
    plan = loop.Plan(
        epochs=epochs,
        steps_per_epoch=max(1, recipe.steps // epochs),
        seed=seed,
        device=device,
        recipe=repr(recipe),
    )
    optimiser = torch.optim.AdamW(
        [
            {"params": [p for p in head.parameters() if p.ndim == 2]},
            {"params": [p for p in head.parameters() if p.ndim != 2], "weight_decay": 0.0},
        ],
        weight_decay=recipe.weight_decay,
        fused=True,
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, recipe.learning_rate, total_steps=recipe.steps + 1, pct_start=0.1
    )

    def batches(rng: np.random.Generator) -> Iterator[Batch]:
        while True:
            yield batcher.batch([example for pool in pools for example in pool.draw(rng)], rng)

    def loss(batch: Batch, _done: float) -> Tensor:
        return _loss(head(_disturbed(batch, recipe), batch.valid), batch, recipe)

    loop.fit(head, optimiser, batches, loss, plan, folder, schedule=schedule)
    return head.cpu()


def _disturbed(batch: Batch, recipe: Recipe) -> Tensor:
    """Drop and shift features alike across a window, as another microphone or room would change them."""
    shape, owner = (len(batch.valid), batch.spans.shape[1]), batch.valid.nonzero()[:, 0]
    kept = functional.dropout(batch.spans.new_ones(shape), recipe.input_dropout)
    shift = torch.randn(shape, device=kept.device) * recipe.input_shift
    return torch.addcmul(shift[owner], batch.spans, kept[owner])


def _loss(logits: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
    """Cross-entropy of the spans whose truth is known, and of each window by its likeliest spans."""
    valid = batch.valid[..., None]
    weights = torch.exp(3 * logits.detach().sigmoid()) * valid
    pooled = ((logits.sigmoid() * weights).sum(1) / weights.sum(1)).clamp(1e-6, 1 - 1e-6)
    window = (
        -recipe.positive_weight * batch.window_present * pooled.log()
        - batch.window_absent * (-pooled).log1p()
    )
    against = functional.softplus(logits)
    frame = recipe.positive_weight * batch.frame_present * (against - logits) + batch.frame_absent * against
    return (window + recipe.frame_weight * frame.sum(1) / valid.sum(1)).sum(1).mean()


@torch.no_grad()
def logits_of(
    heads: Sequence[DetectorHead], batcher: Batcher, examples: Sequence[Example]
) -> list[np.ndarray]:
    committee = Committee(heads, batcher.mean, batcher.deviation).eval()
    return [committee(torch.tensor(example.features).float()).numpy() for example in examples]
