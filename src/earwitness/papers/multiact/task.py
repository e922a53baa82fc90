"""What the paper's tasks have in common. Each builds its network, trains it, predicts and is scored."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from earwitness.papers.multiact.corpus import Recording
from earwitness.papers.multiact.features import FeatureSource
from earwitness.training.loop import shuffled_batches

Scores = dict[str, float]


@dataclass(frozen=True)
class Stage:
    """One stage of a model's training. An epoch takes `count` examples (by default, all) in batches.

    `collate(batch, rng)` gives the arguments of `loss`. With `length`, a batch holds examples of about one
    length, since spans run from seconds to an hour. `rate_factor(step, steps in all)` scales the rate.
    """

    optimiser: torch.optim.Optimizer
    examples: Sequence[Any]
    batch_size: int
    collate: Callable[[list[Any], np.random.Generator], Iterable[Any]]
    loss: Callable[..., torch.Tensor]
    validation_score: Callable[[Scores], float]
    length: Callable[[Any], float] | None = None
    count: int | None = None
    rate_factor: Callable[[int, int], float] = lambda step, steps: 1.0
    clip_norm: float | None = None
    ema_decay: float | None = None

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil((self.count or len(self.examples)) / self.batch_size)

    def batches(self, rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
        examples, size = self.examples, self.batch_size
        batches: Iterable[list[Any]] = shuffled_batches(examples, size, rng)
        if self.length:
            order = np.argsort([self.length(each) for each in examples] * rng.uniform(1, 1.5, len(examples)))
            firsts = rng.permutation(range(0, len(examples), size))
            batches = ([examples[index] for index in order[first : first + size]] for first in firsts)
        return (tuple(self.collate(batch, rng)) for batch in batches)


@dataclass(kw_only=True)
class Task(ABC):
    """Every field but `source` is a size or a setting from presets.toml, and is saved with the model.

    `pool` frames are averaged into one. Training scores the held-out data `evaluations` times.
    """

    source: FeatureSource
    epochs: int
    batch: int
    rate: float
    evaluations: int
    pool: int = 1
    network: dict[str, Any] = field(default_factory=dict)

    @abstractmethod
    def build(self, saved: dict[str, Any]) -> Any:
        """The untrained network; `saved` is what `to_save` gave."""

    def to_save(self, model: Any) -> dict[str, Any]:
        return {}

    def begin(self, recordings: Sequence[Recording]) -> Any:
        """The network as training starts."""
        return self.build({})

    @abstractmethod
    def stages(self, model: Any, recordings: Sequence[Recording]) -> Iterator[Stage]:
        """Each is made once the one before it is trained."""

    @abstractmethod
    def measure(self, model: Any, recordings: Sequence[Recording]) -> Scores: ...


def device_of(model: torch.nn.Module) -> torch.device:
    return next(model.parameters()).device
