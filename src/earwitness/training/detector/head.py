"""The head on the encoder, which gives a second opinion on an excerpt from its features' statistics."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from earwitness.detection.encoder import Encoder
from earwitness.detection.refinement import excerpt_statistics
from earwitness.training.detector.fitting import Schedule, cross_entropy, fit
from earwitness.training.detector.labels import LABELS
from earwitness.training.detector.mixer import Mixer

BATCH, DROPOUT = 256, 0.2
WIDTH, COMPONENTS, HIDDEN = 2 * Encoder.width, 1536, 1024
_WHITENING_EXCERPTS, _WHITENING_POWER = 16000, 0.3


def new_head() -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm1d(WIDTH), _perceptron(WIDTH))


def _perceptron(width: int) -> nn.Sequential:
    embed, classify = nn.Linear(width, HIDDEN), nn.Linear(HIDDEN, len(LABELS))
    nn.init.constant_(classify.bias, -4)
    return nn.Sequential(nn.Dropout(DROPOUT), embed, nn.GELU(), nn.Dropout(DROPOUT), classify)


def encoded_excerpts(mixer: Mixer, count: int, rng: np.random.Generator) -> dict[str, Tensor]:
    """The statistics of so many mixtures, and how surely each class is present and absent in each."""
    encoder, statistics = Encoder(), np.empty((count, WIDTH), np.float16)
    labels = np.empty((count, 2, len(LABELS)), np.float16)
    for row in range(count):
        powers, _, _, *labels[row] = mixer.mix(rng)
        statistics[row] = excerpt_statistics(encoder, np.sqrt(powers, dtype=np.float32))
    return {"statistics": torch.from_numpy(statistics), "labels": torch.from_numpy(labels)}


def fitted_head(shards: Sequence[dict[str, Tensor]], schedule: Schedule, folder: Path) -> nn.Module:
    """It learns in far fewer steps from partly whitened components, which are then folded into it."""
    sample = shards[0]["statistics"][:_WHITENING_EXCERPTS].float()
    mean, deviation = sample.mean(0), sample.std(0) + 0.01
    variances, axes = torch.linalg.eigh(torch.cov(((sample - mean) / deviation).T))
    variances, axes = variances[-COMPONENTS:].clamp(min=1e-3), axes[:, -COMPONENTS:]
    axes *= variances**-_WHITENING_POWER / (variances ** (1 - 2 * _WHITENING_POWER)).mean().sqrt()
    components = torch.cat([((shard["statistics"] - mean) / deviation @ axes).half() for shard in shards])
    labels, head = torch.cat([shard["labels"] for shard in shards]), _perceptron(COMPONENTS)

    def batch(rng: np.random.Generator) -> list[Tensor]:
        rows = rng.integers(len(labels), size=BATCH)
        return [components[rows].float(), *labels[rows].float().unbind(1)]

    fit(head, batch, lambda logits, *known: cross_entropy(logits, *known).sum(1).mean(), schedule, folder)
    head[1].weight = nn.Parameter(head.get_parameter("1.weight") @ axes.T)
    norm = nn.BatchNorm1d(WIDTH)
    norm.running_mean, norm.running_var = mean, deviation**2
    return nn.Sequential(norm, head)
