"""What the paper's tasks share: their settings, their stages of training, and cross-validation."""

import json
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch.nn.utils.rnn import pad_sequence
from torch.optim.lr_scheduler import LambdaLR

from earwitness.io.writes import write_text
from earwitness.papers.multiact.corpus import Options, Recording
from earwitness.papers.multiact.features import FeatureSource
from earwitness.training import loop
from earwitness.training.reporting import announce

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


@dataclass(frozen=True)
class CrossValidation:
    """Trains a task once for each fold, since one split this small would choose an epoch by chance.

    Shares of the train split are held out in turn, and last the validation split. The last fold's model is
    kept, so it learns from train alone as the paper's do, at the epoch with the best mean score over all
    folds. `recipe` identifies the data and settings, so that a run can resume.
    """

    task: Task
    recipe: str
    options: Options

    def train(self, recordings: Sequence[Recording], folder: Path) -> None:
        """Sets the task's `model` and `validation_score`. The evaluation split is never read."""
        known = [recording for recording in recordings if recording.split != "evaluation"]
        train, curves = [recording for recording in known if recording.split == "train"], []
        for fold in range(min(self.options.folds - 1, len(train)) if len(train) > 1 else 0):
            stored = folder / "folds" / f"{self.recipe}-{fold + 1}" / "merit.json"
            if not stored.is_file():
                announce(f"{folder.name}: fold {fold + 1}")
                held = train[fold :: max(2, self.options.folds - 1)]
                write_text(stored, json.dumps(list(self._fold(known, held, [], stored.parent))))
            curves.append(json.loads(stored.read_bytes()))
        announce(f"{folder.name}: the model to keep")
        *_, curve = self._fold(known, [each for each in known if each not in train], curves, folder)
        self.task.validation_score = max((score for score in curve if score is not None), default=None)

    def _fold(self, known: list[Recording], held: list[Recording], earlier: list, folder: Path) -> Iterator:
        """Trains a new model, and yields each stage's curve. `earlier` holds those of the earlier folds."""
        training = [recording for recording in known if recording not in held]
        device = loop.start(self.options.seed, self.options.device)
        self.task.model = self.task.begin(training).to(device)
        for index, stage in enumerate(self.task.stages(training)):
            yield self._fit(stage, held, [fold[index] for fold in earlier], folder / f"stage-{index + 1}")

    def _fit(self, stage: Stage, held: list[Recording], earlier: list, folder: Path) -> list[float | None]:
        """The curve of validation scores by epoch. Each is the mean over `held` and the `earlier` curves."""
        task, steps = self.task, math.ceil((stage.count or len(stage.examples)) / stage.batch_size)

        def validate(model: Any, epoch: int) -> float:
            current = task.model_copy(update={"model": model})  # `model` may be the moving average.
            own = [stage.validation_score(current.measure(held))] if held else []
            return fmean(own + [curve[epoch - 1] or 0.0 for curve in earlier])

        plan = loop.Plan(
            epochs=task.epochs,
            steps_per_epoch=steps,
            seed=self.options.seed,
            device=self.options.device,
            clip_norm=stage.clip_norm,
            ema_decay=stage.ema_decay,
            validate_every_epochs=math.ceil(task.epochs / task.evaluations),
            recipe=self.recipe,
        )
        rates = LambdaLR(stage.optimiser, lambda step: stage.rate_factor(step, task.epochs * steps))
        loss, judge = (lambda batch, _: stage.loss(*batch)), validate if held or earlier else None
        return loop.fit(task.model, stage.optimiser, stage.batches, loss, plan, folder, rates, judge).scores
