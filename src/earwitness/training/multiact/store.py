"""A trained folder: the front and the taxonomy at its top, and a folder for each model below."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from earwitness.activities.taxonomy import Taxonomy
from earwitness.errors import EarwitnessError
from earwitness.training import checkpoints
from earwitness.training.multiact.caption import Captioner
from earwitness.training.multiact.classify import EventClassifier, StepClassifier
from earwitness.training.multiact.detect import Detector
from earwitness.training.multiact.features import FRONTS, Front
from earwitness.training.multiact.sequence import SequenceModel
from earwitness.training.multiact.task import Scores, Task

KIND = "multiact"
TASKS: dict[str, type[Task]] = {
    "multiact event classifier": EventClassifier,
    "multiact attention classifier": StepClassifier,
    "multiact ActionFormer": Detector,
    "multiact Conformer-CTC": SequenceModel,
    "multiact captioner": Captioner,
}


@dataclass(frozen=True)
class Trained:
    """`merit` is the mean over the held-out folds, by which models are chosen; `scores` are by split."""

    task: Any
    model: Any
    recipe: str
    merit: float | None
    scores: dict[str, Scores]


def settings_of(task: Task) -> dict[str, Any]:
    return {field.name: getattr(task, field.name) for field in fields(task) if field.name != "front"}


def save_front(folder: Path, front: Front, nesting: list[list[float]]) -> None:
    """`nesting` is (sub-activities, activities): the training seconds of each step inside each activity."""
    taxonomy = front.taxonomy.model_dump()
    config = {"features": front.kind, "identity": front.identity, "taxonomy": taxonomy, "nesting": nesting}
    checkpoints.save_model(folder, KIND, config, front.state_dict())


def load_front(folder: Path) -> tuple[Front, list[list[float]]]:
    config, weights = checkpoints.load_model(folder, KIND)
    try:
        front = FRONTS[config["features"]](Taxonomy.model_validate(config["taxonomy"]))
        identity, nesting = config["identity"], config["nesting"]
    except (KeyError, ValueError) as error:
        raise EarwitnessError(f"{folder / checkpoints.DESCRIPTION_FILE}: damaged; train again") from error
    if front.kind != "slowfast" and front.identity != identity:
        raise EarwitnessError(f"{folder}: trained on {identity}, but this version has {front.identity}")
    checkpoints.fill(front, weights, folder)
    return front, nesting


def save_trained(folder: Path, trained: Trained) -> None:
    task = trained.task
    config = {"recipe": trained.recipe, "merit": trained.merit, "scores": trained.scores}
    config |= {"settings": settings_of(task), "saved": task.to_save(trained.model)}
    kind = next(kind for kind, family in TASKS.items() if isinstance(task, family))
    checkpoints.save_model(folder, kind, config, trained.model.state_dict())


def load_trained(folder: Path, front: Front, recipe: str | None = None) -> Trained | None:
    """None if `folder` holds no finished model, or none by the `recipe` asked for."""
    kind = checkpoints.kind_of(folder)
    if kind is None or kind not in TASKS:
        return None
    config, weights = checkpoints.load_model(folder, kind)
    if recipe and config.get("recipe") != recipe:
        return None
    try:
        task = TASKS[kind](front=front, **config["settings"])
        trained = Trained(
            task, task.build(config["saved"]), config["recipe"], config["merit"], config["scores"]
        )
    except (KeyError, TypeError) as error:
        raise EarwitnessError(f"{folder / checkpoints.DESCRIPTION_FILE}: damaged; train again") from error
    checkpoints.fill(trained.model, weights, folder)
    trained.model.eval()
    return trained
