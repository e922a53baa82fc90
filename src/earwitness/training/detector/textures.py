"""Trains a texture head, on stretches that hold one recording each."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from earwitness.models.detector import Summariser
from earwitness.training.detector.corpus import Example
from earwitness.training.detector.fitting import Schedule, cross_entropy, draw, fit
from earwitness.training.detector.labels import Knowledge
from earwitness.training.detector.mixtures import ABSENT, SOUNDING

STRETCHES = 5
MIXUP = 0.5


def stretches_of(example: Example, rng: np.random.Generator) -> list[slice]:
    """Around the sounds where their times are known; longer where they are not."""
    length = len(example.features)
    sounding = [frame for _, state in example.parts for frame in np.flatnonzero(state == SOUNDING)]
    widths = rng.integers(12, 44, STRETCHES) if sounding else rng.integers(32, 100, STRETCHES)
    firsts = rng.choice(sounding or length, STRETCHES) - rng.integers(widths // 6, widths - widths // 6)
    firsts = firsts.clip(0, np.maximum(length - widths, 0))
    return [slice(0, length), *map(slice, firsts, firsts + widths)]


class Textures:
    """Row i of `values` is a stretch of example `owners[i]`.

    Of a rendered mixture only the stretches with one sound count: they show it amid noise or silence,
    as the trimmed clips do not. With overlaps the head did worse on real audio.
    """

    def __init__(
        self, raw: Sequence[Example], projected: Sequence[Example], summariser: Summariser, known: Knowledge
    ) -> None:
        rng, values, labels, owners = np.random.default_rng(0), [], [], []
        for owner, example in enumerate(raw):
            masks = []
            for stretch in stretches_of(example, rng):
                parts = [
                    (row, state[stretch]) for row, state in example.parts if state[stretch].max() > ABSENT
                ]
                if len(parts) <= 1:
                    masks.append(np.isin(range(len(example.features)), range(stretch.start, stretch.stop)))
                    labels.append(np.array(known.of_window(parts), np.float32))
                    owners.append(owner)
            if masks:
                standardised = summariser.standardised(torch.tensor(example.features).float())
                components = torch.tensor(projected[owner].features).float()
                values.append(
                    summariser.textures(standardised, components, torch.tensor(np.array(masks))).half()
                )
        self.values, self.labels, self.owners = (
            torch.cat(values),
            torch.tensor(np.array(labels)),
            np.array(owners),
        )


def train_texture_head(
    head: nn.Module, textures: Textures, pools: list[tuple[np.ndarray, int]], schedule: Schedule, folder: Path
) -> None:
    pools = [(weights[textures.owners], count) for weights, count in pools]

    def batch(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        rows = draw(pools, rng)
        return textures.values[rows].float(), textures.labels[rows]

    def loss(drawn: tuple[Tensor, Tensor]) -> Tensor:
        values, labels = drawn
        other, share = torch.randperm(len(values)), torch.rand_like(values[:, :1]) * MIXUP
        present, absent = labels.lerp(labels[other], share[..., None]).unbind(1)
        return cross_entropy(head(values.lerp(values[other], share)), present, absent).sum(1).mean()

    fit(head, batch, loss, schedule, folder)
