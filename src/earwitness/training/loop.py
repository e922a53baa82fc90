"""The one training loop. A recipe brings the model, the optimiser, the batches and the loss."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from earwitness.errors import EarwitnessError, UsageError
from earwitness.io.documents import check_version
from earwitness.io.writes import atomic_path, make_folder
from earwitness.networks import checkpoints
from earwitness.training.reporting import announce, with_progress, write_csv

RESUME_FILE = "resume.safetensors"

Item = TypeVar("Item")


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How long to train, and how. Epochs count from 1.

    With `ema_decay`, a moving average of the weights is what gets validated and kept.
    With `average_from_epoch`, the mean of the weights after each epoch from there on is kept as well.
    With `patience`, training stops after that many validations in a row that are not the best.
    `recipe` identifies the data and the settings. A run resumes only under an equal plan.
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


@dataclass
class History:
    """The mean loss and the validation score of each epoch, and the best and the averaged weights."""

    losses: list[float] = field(default_factory=list)
    scores: list[float | None] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)
    average: dict[str, Tensor] | None = None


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


def decay_groups(model: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    """An optimiser's parameter groups, in which biases and gains do not decay."""
    weights, others = ([p for p in model.parameters() if (p.ndim > 1) == decays] for decays in (True, False))
    return [{"params": weights, "weight_decay": weight_decay}, {"params": others, "weight_decay": 0.0}]


def fit(
    model: nn.Module,
    optimiser: Optimizer,
    batches: Callable[[np.random.Generator], Iterable[Any]],
    loss: Callable[[Any, float], Tensor],
    plan: Plan,
    folder: Path,
    schedule: LRScheduler | None = None,
    validate: Callable[[Any, int], float] | None = None,
) -> History:
    """Train `model`, and leave it in eval mode with the best weights (without `validate`, the last).

    `batches(rng)` gives one epoch, and may be endless. `loss(batch, done)` gets the batch on the device
    and the share of all steps that are done. `validate(model, epoch)` gives a score; higher is better.
    `schedule` steps after each batch, or after each validation if it waits for a plateau (mode="max").
    `folder` gets loss.csv and loss.png and, until the run ends, the file that lets it resume.
    """
    device, total_steps = start(plan.seed, plan.device), plan.epochs * plan.steps_per_epoch
    # The keys of `parts` name the tensors in the resume file.
    parts: Any = nn.ModuleDict({"model": model.to(device)})
    if plan.ema_decay:
        parts["ema"] = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(plan.ema_decay))
    if plan.average_from_epoch:
        parts["average"] = AveragedModel(model)
    kept = parts.ema.module if plan.ema_decay else model

    def learn(step: int, batch: Any) -> float:
        value = loss(checkpoints.to_device(batch, device), step / total_steps)
        if not value.isfinite():
            raise EarwitnessError(f"{folder}: training diverged: the loss is {value.item()}")
        optimiser.zero_grad()
        value.backward()
        if plan.clip_norm:
            nn.utils.clip_grad_norm_(model.parameters(), plan.clip_norm)
        optimiser.step()
        if schedule and not isinstance(schedule, ReduceLROnPlateau):
            schedule.step()
        if plan.ema_decay:
            parts.ema.update_parameters(model)
        return value.item()

    state = _State(folder, asdict(replace(plan, device="", save_every_seconds=0)), parts, optimiser, schedule)
    history, saved_at = state.resume(), time.monotonic()
    remaining = range(len(history.losses) * plan.steps_per_epoch, total_steps)
    with closing(with_progress(remaining, "training")) as steps:
        for epoch in range(len(history.losses) + 1, plan.epochs + 1):
            # Each epoch has a seed of its own, so a resumed run equals one that never stopped.
            rng = np.random.default_rng([plan.seed, epoch])
            torch.manual_seed(rng.integers(2**63))
            model.train()
            history.losses.append(fmean(map(learn, islice(steps, plan.steps_per_epoch), batches(rng))))
            if plan.average_from_epoch and epoch >= plan.average_from_epoch:
                parts.average.update_parameters(model)
            is_due = epoch % plan.validate_every_epochs == 0 or epoch == plan.epochs
            with torch.no_grad():
                history.scores.append(score := validate(kept.eval(), epoch) if validate and is_due else None)
            if is_due:
                shown = "" if score is None else f", score {score:.4f}"
                announce(f"epoch {epoch}/{plan.epochs}: loss {history.losses[-1]:.4f}{shown}")
            if score is not None:
                if isinstance(schedule, ReduceLROnPlateau):
                    schedule.step(score)
                newest_first = [each for each in reversed(history.scores) if each is not None]
                if (since_best := newest_first.index(max(newest_first))) == 0:
                    history.best = {key: x.to("cpu", copy=True) for key, x in kept.state_dict().items()}
                elif since_best == plan.patience:
                    break
            if time.monotonic() - saved_at >= plan.save_every_seconds:
                state.save(history)
                saved_at = time.monotonic()
    model.load_state_dict(history.best or kept.state_dict())
    history.best = model.eval().state_dict()
    history.average = parts.average.module.state_dict() if plan.average_from_epoch else None
    _write_history(folder, history)
    (folder / RESUME_FILE).unlink(missing_ok=True)
    return history


class _State(NamedTuple):
    """Everything that a run needs in order to resume, and the folder in which it is saved."""

    folder: Path
    plan: dict[str, Any]
    parts: nn.ModuleDict
    optimiser: Optimizer
    schedule: LRScheduler | None

    def save(self, history: History) -> None:
        state = self.optimiser.state_dict()
        tensors = self.parts.state_dict() | {f"best.{key}": value for key, value in history.best.items()}
        for index, moments in state["state"].items():
            tensors |= {f"optimiser.{index}.{name}": value for name, value in moments.items()}
        notes = {
            "format_version": checkpoints.FORMAT_VERSION,
            "plan": self.plan,
            "groups": state["param_groups"],
            "schedule": self.schedule and self.schedule.state_dict(),
            "losses": history.losses,
            "scores": history.scores,
        }
        checkpoints.write_tensors(self.folder / RESUME_FILE, tensors, notes)
        _write_history(self.folder, history)

    def resume(self) -> History:
        if not (path := self.folder / RESUME_FILE).is_file():
            make_folder(self.folder)  # Fails now, not hours later, if nothing can be written.
            return History()
        tensors, notes = checkpoints.read_tensors(path)
        check_version(path, notes["format_version"], checkpoints.FORMAT_VERSION)
        if notes["plan"] != self.plan:
            raise EarwitnessError(f"{path}: left by a run with other data or settings; delete it to restart")
        checkpoints.fill(self.parts, tensors, path)
        indices = {key.split(".")[0] for key in checkpoints.under("optimiser.", tensors)}
        moments = {int(index): checkpoints.under(f"optimiser.{index}.", tensors) for index in indices}
        self.optimiser.load_state_dict({"state": moments, "param_groups": notes["groups"]})
        if self.schedule:
            self.schedule.load_state_dict(self.schedule.state_dict() | (notes["schedule"] or {}))
        return History(notes["losses"], notes["scores"], checkpoints.under("best.", tensors))


def _write_history(folder: Path, history: History) -> None:
    from matplotlib.figure import Figure

    epochs = range(1, len(history.losses) + 1)
    curves = {"loss": history.losses, "score": history.scores}
    write_csv(folder / "loss.csv", ["epoch", *curves], zip(epochs, *curves.values(), strict=True))
    figure = Figure(figsize=(7, 5), layout="constrained")
    for row, (name, curve) in enumerate(curves.items(), 1):
        figure.add_subplot(2, 1, row, xlabel="epoch", ylabel=name).plot(epochs, np.array(curve, float), ".-")
    with atomic_path(folder / "loss.png") as partial:
        figure.savefig(partial, format="png")


def is_trained(folder: Path, recipe: str) -> bool:
    """Whether the folder holds the finished model of this recipe. It is an error if it holds another."""
    if (kind := checkpoints.stored_kind(folder)) is None:
        return False
    if checkpoints.load_model(folder, kind)[0].get("recipe") != recipe:
        raise EarwitnessError(f"{folder}: holds a model of other data or settings; name another folder")
    announce(f"{folder}: trained already")
    return True
