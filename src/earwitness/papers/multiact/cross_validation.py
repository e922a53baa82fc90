"""Trains a task once for each fold. The splits are so small that one of them alone would choose by chance."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from earwitness.io.writes import write_text
from earwitness.papers.multiact.corpus import Recording
from earwitness.papers.multiact.task import Stage, Task
from earwitness.training import loop
from earwitness.training.reporting import announce

Curve = list[float | None]
"""The validation score after each epoch, or None where it was not taken."""


@dataclass(frozen=True)
class CrossValidation:
    """Shares of the training split are held out in turn, and last the validation split.

    The last fold's model is kept, so that it learns from train alone as the paper's do, at the epoch with the
    best mean score over all folds. `recipe` stands for the data and settings, by which a run resumes.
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
        train, curves = [recording for recording in known if recording.split == "train"], []
        for fold in range(min(self.folds - 1, len(train)) if len(train) > 1 else 0):
            stored = self.folder / "folds" / f"{self.recipe}-{fold + 1}" / "merit.json"
            if not stored.is_file():
                announce(f"{self.folder.name}: fold {fold + 1}")
                held = train[fold :: max(2, self.folds - 1)]
                write_text(stored, json.dumps(self._fold(known, held, [], stored.parent)[1]))
            curves.append(json.loads(stored.read_bytes()))
        announce(f"{self.folder.name}: the model to keep")
        model, stages = self._fold(known, [each for each in known if each not in train], curves, self.folder)
        return model, max((score for score in stages[-1] if score is not None), default=None)

    def _fold(
        self, known: list[Recording], held: list[Recording], others: list, folder: Path
    ) -> tuple[Any, list]:
        """The model, and the curve of each of its stages. `others` are those of the earlier folds."""
        training, device = [each for each in known if each not in held], loop.start(self.seed, self.device)
        model = self.task.begin(training).to(device)
        return model, [
            self._learn(model, stage, held, [fold[number] for fold in others], folder / f"stage-{number + 1}")
            for number, stage in enumerate(self.task.stages(model, training))
        ]

    def _learn(
        self, model: Any, stage: Stage, held: list[Recording], others: list[Curve], folder: Path
    ) -> Curve:
        task, steps, epoch = self.task, self.task.epochs * stage.steps_per_epoch, 0

        def loss(batch: Any, done: float) -> Tensor:
            nonlocal epoch
            epoch = round(done * steps) // stage.steps_per_epoch
            return stage.loss(*batch)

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
        rates = LambdaLR(stage.optimiser, lambda step: stage.rate_factor(step, steps))
        judge = validate if held or others else None
        return loop.fit(
            model, stage.optimiser, stage.batches, loss, plan, folder, schedule=rates, validate=judge
        ).scores
