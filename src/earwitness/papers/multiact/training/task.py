"""What every recipe has in common, and training with cross-validation."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from earwitness.io.writes import write_text
from earwitness.papers.multiact.heads import Head, Scores
from earwitness.papers.multiact.training.corpus import Recording
from earwitness.training import loop
from earwitness.training.reporting import announce

Item = TypeVar("Item")
Curve = list[float | None]


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One stage of a model's training, in the terms of `loop.fit`."""

    optimiser: Optimizer
    batches: Callable[[np.random.Generator], Iterable[Any]]
    loss: Callable[[Any], Tensor]
    validation_score: Callable[[Scores], float]
    steps_per_epoch: int
    schedule: LRScheduler | None = None
    clip_norm: float | None = None
    ema_decay: float | None = None


class Task(Head):
    """How one kind of head is trained and scored."""

    def begin(self, recordings: Sequence[Recording]) -> Any:
        """The network as training starts."""
        return self.build({})

    @abstractmethod
    def stages(self, model: Any, recordings: Sequence[Recording]) -> Iterator[Stage]:
        """Each is made once the one before it is trained."""

    @abstractmethod
    def measure(self, model: Any, recordings: Sequence[Recording]) -> Scores: ...


def similar_batches(
    items: Sequence[Item], length: Callable[[Item], float], size: int, rng: np.random.Generator
) -> Iterator[list[Item]]:
    """Every item once, in batches of roughly one length: spans run from seconds to an hour."""
    order = np.argsort(np.array([length(item) for item in items]) * rng.uniform(1, 1.5, len(items)))
    for first in rng.permutation(range(0, len(items), size)):
        yield [items[index] for index in order[first : first + size]]


def held_out_folds(recordings: Sequence[Recording], folds: int) -> list[list[Recording]]:
    """Shares of the training recordings, then the validation split, which may be empty.

    The last fold's model is the one kept, so that it learns from train alone, as the paper's do.
    """
    train = [recording for recording in recordings if recording.split == "train"]
    shares = max(2, folds - 1)
    inner = [train[k::shares] for k in range(min(folds - 1, len(train)))] if len(train) > 1 else []
    return [*inner, [recording for recording in recordings if recording.split == "validation"]]


@dataclass(frozen=True)
class CrossValidation:
    """Trains once per fold. Each stage of the last keeps the epoch with the best mean over all folds.

    `recipe` stands for the data and the settings: finished folds and epochs of an equal one are not repeated.
    """

    task: Task
    folder: Path
    recipe: str
    folds: int
    seed: int
    device: str

    def train(self, recordings: Sequence[Recording]) -> tuple[Any, float | None]:
        """The model and its mean validation score. The evaluation split is never read."""
        known = [recording for recording in recordings if recording.split != "evaluation"]
        *inner, validation = held_out_folds(known, self.folds)
        curves = []
        for number, held in enumerate(inner, 1):
            folder = self.folder / "folds" / f"{self.recipe}-{number}"
            if not (folder / "merit.json").is_file():
                announce(f"{self.folder.name}: fold {number} of {len(inner) + 1}")
                write_text(folder / "merit.json", json.dumps(self._fold(known, held, [], folder)[1]))
            curves.append(json.loads((folder / "merit.json").read_bytes()))
        announce(f"{self.folder.name}: the model to keep")
        model, stages = self._fold(known, validation, curves, self.folder)
        return model, max(
            (validation_score for validation_score in stages[-1] if validation_score is not None),
            default=None,
        )

    def _fold(
        self, known: Sequence[Recording], held: Sequence[Recording], others: list[list[Curve]], folder: Path
    ) -> tuple[Any, list[Curve]]:
        training = [recording for recording in known if recording not in held]
        device = loop.start(self.seed, self.device)
        model = self.task.begin(training).to(device)
        curves = []
        for number, stage in enumerate(self.task.stages(model, training)):
            earlier = [stages[number] for stages in others]
            curves.append(self._learn(model, stage, held, earlier, folder / f"stage-{number + 1}"))
        return model, curves

    def _learn(
        self, model: Any, stage: Stage, held: Sequence[Recording], others: list[Curve], folder: Path
    ) -> Curve:
        task, epoch = self.task, 0

        def loss(batch: Any, done: float) -> Tensor:
            nonlocal epoch
            epoch = round(done * task.epochs * stage.steps_per_epoch) // stage.steps_per_epoch
            return stage.loss(batch)

        def validate(trained: Any) -> float:
            own = [stage.validation_score(task.measure(trained, held))] if held else []
            return fmean(own + [curve[epoch] or 0.0 for curve in others])

        plan = loop.Plan(
            epochs=task.epochs,
            steps_per_epoch=stage.steps_per_epoch,
            seed=self.seed,
            device=self.device,
            clip_norm=stage.clip_norm,
            ema_decay=stage.ema_decay,
            validate_every_epochs=-(-task.epochs // task.evaluations),
            recipe=self.recipe,
        )
        judge = validate if held or others else None
        return loop.fit(
            model,
            stage.optimiser,
            stage.batches,
            loss,
            plan,
            folder,
            schedule=stage.schedule,
            validate=judge,
        ).scores
