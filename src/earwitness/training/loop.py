"""The one training loop. A recipe brings the model, the optimiser, the batches and the loss."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from earwitness.errors import EarwitnessError, UsageError
from earwitness.io.documents import check_version
from earwitness.io.writes import atomic_path, write_text
from earwitness.networks import checkpoints
from earwitness.networks.checkpoints import to_device
from earwitness.training.reporting import announce

RESUME_FILE = "resume.safetensors"

Item = TypeVar("Item")
Model = TypeVar("Model", bound=nn.Module)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How long to train, and how. Epochs count from 1.

    With `ema_decay`, a moving average of the weights is what gets validated and kept.
    With `average_from_epoch`, the mean of the weights after each epoch from there on is kept as well.
    With `patience`, training stops after that many validations in a row that are not the best.
    `recipe` is any text that stands for the data and the settings: only an equal plan resumes a run.
    """

    epochs: int
    steps_per_epoch: int
    seed: int = 0
    device: str = "auto"
    clip_norm: float | None = None
    ema_decay: float | None = None
    average_from_epoch: int | None = None
    validate_every_epochs: int = 1
    patience: int | None = None
    save_every_seconds: float = 60
    recipe: str = ""

    def __post_init__(self) -> None:
        if self.epochs < 1 or self.steps_per_epoch < 1:
            raise UsageError("training takes at least one epoch of at least one batch")


@dataclass
class History:
    """The mean loss and the validation score of each epoch, and the weights worth keeping."""

    losses: list[float] = field(default_factory=list)
    scores: list[float | None] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)
    average: dict[str, Tensor] | None = None

    @property
    def best_score(self) -> float | None:
        return max((score for score in self.scores if score is not None), default=None)

    @property
    def validations_since_best(self) -> int:
        scores = [score for score in reversed(self.scores) if score is not None]
        return scores.index(max(scores)) if scores else 0


def start(seed: int, device: str = "auto") -> torch.device:
    """Seed PyTorch and find the device. Call it before building the model."""
    if seed < 0:
        raise UsageError(f"the seed is 0 or more, not {seed}")
    torch.manual_seed(seed)
    if device == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"PyTorch has no device {device} here; try cpu") from error


def shuffled_batches(items: Sequence[Item], size: int, rng: np.random.Generator) -> Iterator[list[Item]]:
    """Every item once, in ceil(len(items) / size) batches."""
    order = rng.permutation(len(items))
    for first in range(0, len(items), size):
        yield [items[index] for index in order[first : first + size]]


def fit(
    model: Model,
    optimiser: Optimizer,
    batches: Callable[[np.random.Generator], Iterable[Any]],
    loss: Callable[[Any, float], Tensor],
    plan: Plan,
    folder: Path,
    *,
    schedule: LRScheduler | None = None,
    validate: Callable[[Model], float] | None = None,
) -> History:
    """Train `model`, and leave it in eval mode with the best weights (without `validate`, the last).

    `batches(rng)` gives one epoch, and may be endless. `loss(batch, done)` gets the batch on the device
    and the share of all steps that are done. `validate(model)` gives a score, the higher the better.
    `schedule` steps after each batch, or after each validation if it waits for a plateau (mode="max").
    `folder` gets loss.csv and loss.png and, until the run ends, the file that lets it resume.
    """
    run = _Run(model.to(start(plan.seed, plan.device)), optimiser, schedule, plan, folder)
    run.resume()
    history, saved_at = run.history, time.monotonic()
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("training", total=plan.epochs * plan.steps_per_epoch)
        for epoch in range(len(history.losses) + 1, plan.epochs + 1):
            # Each epoch has a seed of its own, so a resumed run equals one that never stopped.
            rng = np.random.default_rng([plan.seed, epoch])
            torch.manual_seed(rng.integers(2**63))
            model.train()
            losses = []
            first_step = (epoch - 1) * plan.steps_per_epoch
            for step, batch in enumerate(islice(batches(rng), plan.steps_per_epoch), first_step):
                done = step / (plan.epochs * plan.steps_per_epoch)
                losses.append(run.step(loss(to_device(batch, run.device), done)))
                progress.update(bar, completed=step + 1, description=f"epoch {epoch}")
            due = epoch % plan.validate_every_epochs == 0 or epoch == plan.epochs
            run.end_epoch(float(np.mean(losses)), validate if due else None)
            if due:
                score = "" if history.scores[-1] is None else f", score {history.scores[-1]:.4f}"
                console.print(f"epoch {epoch}/{plan.epochs}: loss {history.losses[-1]:.4f}{score}")
            if history.validations_since_best == plan.patience:
                break
            if time.monotonic() - saved_at >= plan.save_every_seconds:
                run.save()
                saved_at = time.monotonic()
    return run.finish()


class _Run:
    """All that changes during training, and so all that a resumed run needs."""

    def __init__(
        self, model: nn.Module, optimiser: Optimizer, schedule: LRScheduler | None, plan: Plan, folder: Path
    ) -> None:
        self.model, self.optimiser, self.schedule, self.plan = model, optimiser, schedule, plan
        self.folder, self.history = folder, History()
        self.device = next(model.parameters()).device
        self.parts = nn.ModuleDict({"model": model})
        self.ema = self.average = None
        if plan.ema_decay is not None:
            self.ema = self.parts["ema"] = AveragedModel(
                model, None, None, get_ema_multi_avg_fn(plan.ema_decay)
            )
        if plan.average_from_epoch is not None:
            self.parts["average"] = self.average = AveragedModel(model)
        self.kept = model if self.ema is None else self.ema.module
        self.identity = asdict(replace(plan, device="", save_every_seconds=0))

    def step(self, loss: Tensor) -> float:
        if not math.isfinite(value := loss.item()):
            raise EarwitnessError(f"{self.folder}: training diverged: the loss is {value}")
        self.optimiser.zero_grad()
        loss.backward()
        if self.plan.clip_norm is not None:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.plan.clip_norm)
        self.optimiser.step()
        if self.schedule is not None and not isinstance(self.schedule, ReduceLROnPlateau):
            self.schedule.step()
        if self.ema is not None:
            self.ema.update_parameters(self.model)
        return value

    @torch.no_grad()
    def end_epoch(self, loss: float, validate: Callable[[Any], float] | None) -> None:
        history = self.history
        history.losses.append(loss)
        if self.average is not None and len(history.losses) >= (self.plan.average_from_epoch or 0):
            self.average.update_parameters(self.model)
        score = None if validate is None else float(validate(self.kept.eval()))
        if score is not None:
            if isinstance(self.schedule, ReduceLROnPlateau):
                self.schedule.step(score)
            if history.best_score is None or score >= history.best_score:
                history.best = {key: x.to("cpu", copy=True) for key, x in self.kept.state_dict().items()}
        history.scores.append(score)

    def save(self) -> None:
        state = self.optimiser.state_dict()
        tensors = self.parts.state_dict() | {f"best.{key}": value for key, value in self.history.best.items()}
        for index, moments in state["state"].items():
            tensors |= {f"optimiser.{index}.{name}": value for name, value in moments.items()}
        notes = {
            "format_version": checkpoints.FORMAT_VERSION,
            "plan": self.identity,
            "groups": state["param_groups"],
            "schedule": self.schedule and self.schedule.state_dict(),
            "losses": self.history.losses,
            "scores": self.history.scores,
        }
        checkpoints.write_tensors(self.folder / RESUME_FILE, tensors, notes)
        _write_history(self.folder, self.history)

    def resume(self) -> None:
        path = self.folder / RESUME_FILE
        if not path.is_file():
            _write_table(self.folder, self.history)  # Fails now, not hours later, if nothing can be written.
            return
        tensors, notes = checkpoints.read_tensors(path)
        check_version(path, notes["format_version"], checkpoints.FORMAT_VERSION)
        if notes["plan"] != self.identity:
            raise EarwitnessError(f"{path}: left by a run with other data or settings; delete it to restart")
        checkpoints.fill(self.parts, tensors, path)
        self.history.best = checkpoints.under("best.", tensors)
        indices = {key.split(".")[0] for key in checkpoints.under("optimiser.", tensors)}
        moments = {int(index): checkpoints.under(f"optimiser.{index}.", tensors) for index in indices}
        self.optimiser.load_state_dict({"state": moments, "param_groups": notes["groups"]})
        if self.schedule is not None:
            self.schedule.load_state_dict(self.schedule.state_dict() | (notes["schedule"] or {}))
        self.history.losses, self.history.scores = notes["losses"], notes["scores"]

    def finish(self) -> History:
        self.model.load_state_dict(self.history.best or self.kept.state_dict())
        self.history.best = self.model.eval().state_dict()
        if self.average is not None and self.average.n_averaged > 0:
            self.history.average = self.average.module.state_dict()
        _write_history(self.folder, self.history)
        (self.folder / RESUME_FILE).unlink(missing_ok=True)
        return self.history


def _write_table(folder: Path, history: History) -> None:
    rows = enumerate(zip(history.losses, history.scores, strict=True), 1)
    lines = [f"{epoch},{loss},{'' if score is None else score}\n" for epoch, (loss, score) in rows]
    write_text(folder / "loss.csv", "epoch,loss,score\n" + "".join(lines))


def _write_history(folder: Path, history: History) -> None:
    from matplotlib.figure import Figure

    _write_table(folder, history)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="epoch", ylabel="training loss")
    axes.plot(range(1, len(history.losses) + 1), history.losses, marker=".")
    if scored := {epoch: score for epoch, score in enumerate(history.scores, 1) if score is not None}:
        right = axes.twinx()
        right.plot(list(scored), list(scored.values()), color="C1", marker=".")
        right.set_ylabel("validation score", color="C1")
    with atomic_path(folder / "loss.png") as partial:
        figure.savefig(partial, format="png")


def is_trained(folder: Path, recipe: str) -> bool:
    """Whether this very training has been finished there. Another model is never overwritten."""
    if (kind := checkpoints.stored_kind(folder)) is None:
        return False
    if checkpoints.load_model(folder, kind)[0].get("recipe") != recipe:
        raise EarwitnessError(f"{folder}: holds a model of other data or settings; name another folder")
    announce(f"{folder}: trained already")
    return True
