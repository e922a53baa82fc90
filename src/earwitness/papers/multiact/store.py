"""A trained folder: the feature source and the taxonomy at its top, and a folder for each model below."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from earwitness.errors import EarwitnessError
from earwitness.networks import checkpoints
from earwitness.ontology.taxonomy import Taxonomy
from earwitness.papers.multiact.captioning import TextGenerator
from earwitness.papers.multiact.classification import AttentionClassifier, EventClassifier
from earwitness.papers.multiact.detection import SegmentDetector
from earwitness.papers.multiact.features import FeatureSource, SlowFastFeatures
from earwitness.papers.multiact.sequence import SequenceModel
from earwitness.papers.multiact.stand_ins import EncoderFeatures, EventFeatures, ScoreFeatures
from earwitness.papers.multiact.task import Scores, Task

KIND = "multiact"
SOURCES = {
    source.kind: source for source in (SlowFastFeatures, EncoderFeatures, ScoreFeatures, EventFeatures)
}
TASKS: dict[str, type[Task]] = {
    "multiact event classifier": EventClassifier,
    "multiact attention classifier": AttentionClassifier,
    "multiact ActionFormer": SegmentDetector,
    "multiact Conformer-CTC": SequenceModel,
    "multiact captioner": TextGenerator,
}
_STORED_AS = {"evaluations": "looks", "most_frames": "most_steps"}


class _SourceConfig(BaseModel):
    features: Literal["slowfast", "encoder", "scores", "events"]
    identity: str
    taxonomy: Taxonomy
    nesting: list[list[float]]


@dataclass(frozen=True)
class Trained:
    """`validation_score` is the mean over the held-out folds, and chooses models. `scores` are by split."""

    task: Any
    model: Any
    recipe: str
    validation_score: float | None
    scores: dict[str, Scores]


def settings_of(task: Task) -> dict[str, Any]:
    return {_STORED_AS.get(name, name): value for name, value in vars(task).items() if name != "source"}


def save_source(folder: Path, source: FeatureSource, nesting: list[list[float]]) -> None:
    """`nesting` is (sub-activities, activities): the training seconds of each part inside each activity."""
    config = {"features": source.kind, "identity": source.identity, "taxonomy": source.taxonomy.model_dump()}
    checkpoints.save_model(folder, KIND, config | {"nesting": nesting}, source.state_dict())


def load_source(folder: Path) -> tuple[FeatureSource, list[list[float]]]:
    config, weights = checkpoints.load_model(folder, KIND, _SourceConfig)
    earlier = (config.identity, len(weights["mean"])) if config.features == "scores" else ()
    source = SOURCES[config.features](config.taxonomy, *earlier)
    if source.kind == "encoder" and source.identity != config.identity:
        raise EarwitnessError(
            f"{folder}: trained on {config.identity}, but this version has {source.identity}"
        )
    checkpoints.fill(source, weights, folder)
    source.identity = config.identity
    return source, config.nesting


def save_trained(folder: Path, trained: Trained) -> None:
    config = {"recipe": trained.recipe, "merit": trained.validation_score, "scores": trained.scores}
    config |= {"settings": settings_of(trained.task), "saved": trained.task.to_save(trained.model)}
    kind = next(kind for kind, family in TASKS.items() if isinstance(trained.task, family))
    checkpoints.save_model(folder, kind, config, trained.model.state_dict())


def load_trained(folder: Path, source: FeatureSource, recipe: str | None = None) -> Trained | None:
    """None if `folder` holds no finished model, or none by the `recipe` asked for."""
    if (kind := checkpoints.stored_kind(folder) or "") not in TASKS:
        return None
    config, weights = checkpoints.load_model(folder, kind)
    if recipe and config.get("recipe") != recipe:
        return None
    try:
        names = {stored: name for name, stored in _STORED_AS.items()}
        task = TASKS[kind](source=source, **{names.get(k, k): v for k, v in config["settings"].items()})
        checkpoints.fill(model := task.build(config["saved"]).eval(), weights, folder)
        return Trained(task, model, config["recipe"], config["merit"], config["scores"])
    except (KeyError, TypeError) as error:
        raise EarwitnessError(f"{folder / checkpoints.DESCRIPTION_FILE}: damaged; train again") from error
