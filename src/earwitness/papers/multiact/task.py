"""What the paper's tasks share: their settings, their stages of training, and how they are saved."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch.nn.utils.rnn import pad_sequence

from earwitness.errors import EarwitnessError
from earwitness.networks import checkpoints
from earwitness.papers.multiact.corpus import Recording
from earwitness.papers.multiact.features import FeatureSource
from earwitness.training import loop

Scores = dict[str, float]


def padded(sequences: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Sequences of (steps, width) -> (batch, longest, width), and (batch, longest), true on real steps."""
    batch = pad_sequence(list(sequences), batch_first=True)
    lengths = torch.tensor([len(sequence) for sequence in sequences], device=batch.device)
    return batch, torch.arange(batch.shape[1], device=batch.device) < lengths[:, None]


@dataclass(frozen=True)
class Stage:
    """One stage of a model's training. An epoch takes `count` examples (by default, all) in batches.

    `loss(examples, rng)` gets a batch with its tensors on the device. `validation_score` reduces the task's
    scores to the one that chooses the epoch. With `length`, a batch holds examples of similar length, since
    spans run from seconds to an hour. `rate_factor(step, total steps)` scales the learning rate.
    """

    optimiser: torch.optim.Optimizer
    examples: Sequence[Any]
    batch_size: int
    loss: Callable[[list[Any], np.random.Generator], torch.Tensor]
    validation_score: Callable[[Scores], float]
    length: Callable[[Any], float] | None = None
    count: int | None = None
    rate_factor: Callable[[int, int], float] = lambda step, steps: 1.0
    clip_norm: float | None = None
    ema_decay: float | None = None

    def batches(self, rng: np.random.Generator) -> Iterator[tuple[list[Any], np.random.Generator]]:
        """One epoch of the arguments of `loss`."""
        examples, size = self.examples, self.batch_size
        if not self.length:
            return ((batch, rng) for batch in loop.shuffled_batches(examples, size, rng))
        order = np.argsort([self.length(each) for each in examples] * rng.uniform(1, 1.5, len(examples)))
        firsts = rng.permutation(range(0, len(examples), size))
        return (([examples[index] for index in order[first : first + size]], rng) for first in firsts)


class Task(BaseModel, arbitrary_types_allowed=True, populate_by_name=True):
    """One of the paper's models, with its settings from presets.toml. They are saved under their aliases.

    `pool` frames are averaged into one. Training scores the held-out data `evaluations` times. `network`
    holds the model's sizes. Once it is trained, `validation_score` is the mean over the held-out folds, by
    which rival models are compared, and `scores` are those of each held-out split.
    """

    kind: ClassVar[str]  # as stored in model.json

    epochs: int
    batch: int
    rate: float
    evaluations: int = Field(alias="looks")
    pool: int = 1
    network: dict[str, Any] = {}
    source: FeatureSource = Field(exclude=True)
    model: Any = Field(None, exclude=True)
    validation_score: float | None = Field(None, exclude=True)
    scores: dict[str, Scores] = Field({}, exclude=True)

    @abstractmethod
    def build(self, saved: dict[str, Any]) -> Any:
        """The network without its weights. `saved` is what `to_save` gave."""

    def to_save(self) -> dict[str, Any]:
        return {}

    def save(self, folder: Path, recipe: str) -> None:
        config = {"recipe": recipe, "merit": self.validation_score, "scores": self.scores}
        config |= {"settings": self.model_dump(by_alias=True), "saved": self.to_save()}
        checkpoints.save_model(folder, self.kind, config, self.model.state_dict())

    @classmethod
    def load(cls, folder: Path, source: FeatureSource) -> Self:
        config, weights = checkpoints.load_model(folder, cls.kind)
        try:
            results = {"validation_score": config["merit"], "scores": config["scores"]}
            task = cls(source=source, **results, **config["settings"])
            task.model = task.build(config["saved"]).eval()
        except (KeyError, TypeError, ValueError) as error:
            raise EarwitnessError(f"{folder / checkpoints.DESCRIPTION_FILE}: damaged; train again") from error
        checkpoints.fill(task.model, weights, folder)
        return task

    def begin(self, recordings: Sequence[Recording]) -> Any:
        """The network as it is when training starts."""
        return self.build({})

    @abstractmethod
    def stages(self, recordings: Sequence[Recording]) -> Iterator[Stage]:
        """The stages that train `model`. Each is made only when the one before it has been trained."""

    @abstractmethod
    def measure(self, recordings: Sequence[Recording]) -> Scores:
        """The paper's metrics for this task."""

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device
