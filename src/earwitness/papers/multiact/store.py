"""A trained folder: the feature source and the taxonomy at its top, and a folder for each model below."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from earwitness.errors import EarwitnessError
from earwitness.networks import checkpoints
from earwitness.ontology.taxonomy import Taxonomy
from earwitness.papers.multiact import captioning, classification, detection, features, sequence
from earwitness.papers.multiact.task import Task

KIND = "multiact"
SOURCES: dict[str, Any] = {source.kind: source for source in features.FeatureSource.__subclasses__()}
RECIPES: dict[str, type[Task]] = {
    "event-classifier": classification.EventClassifier,
    **dict.fromkeys(("atten", "crossatten"), classification.AttentionClassifier),
    **dict.fromkeys(("event-detector", "subactivity-detector"), detection.SegmentDetector),
    "sequence": sequence.SequenceModel,
    **dict.fromkeys(("caption", "summary"), captioning.TextGenerator),
}
_TASKS = {task.kind: task for task in RECIPES.values()}


class _SourceConfig(BaseModel):
    features: Literal["slowfast", "encoder", "scores", "events"]
    identity: str
    taxonomy: Taxonomy
    nesting: list[list[float]]


def save_source(folder: Path, source: features.FeatureSource, nesting: list[list[float]]) -> None:
    """`nesting` is (sub-activities, activities): the training seconds of each part inside each activity."""
    config = {"features": source.kind, "identity": source.identity, "taxonomy": source.taxonomy.model_dump()}
    checkpoints.save_model(folder, KIND, config | {"nesting": nesting}, source.state_dict())


def load_source(folder: Path) -> tuple[features.FeatureSource, list[list[float]]]:
    config, weights = checkpoints.load_model(folder, KIND, _SourceConfig)
    earlier = (config.identity, len(weights["mean"])) if config.features == "scores" else ()
    source = SOURCES[config.features](config.taxonomy, *earlier)
    if source.kind == "encoder" and source.identity != config.identity:
        raise EarwitnessError(f"{folder}: trained on {config.identity}, not on today's {source.identity}")
    checkpoints.fill(source, weights, folder)
    source.identity = config.identity
    return source, config.nesting


def save_task(folder: Path, task: Task, recipe: str) -> None:
    config = {"recipe": recipe, "merit": task.validation_score, "scores": task.scores}
    config |= {"settings": task.model_dump(by_alias=True), "saved": task.to_save()}
    checkpoints.save_model(folder, task.kind, config, task.model.state_dict())


def load_task(folder: Path, source: features.FeatureSource, recipe: str | None = None) -> Any:
    """The trained Task. None if `folder` holds no finished model, or none by the `recipe` asked for."""
    if (kind := checkpoints.stored_kind(folder) or "") not in _TASKS:
        return None
    config, weights = checkpoints.load_model(folder, kind)
    if recipe and config.get("recipe") != recipe:
        return None
    try:
        results = {"validation_score": config["merit"], "scores": config["scores"]}
        task = _TASKS[kind](source=source, **results, **config["settings"])
        task.model = task.build(config["saved"]).eval()
    except (KeyError, TypeError, ValueError) as error:
        raise EarwitnessError(f"{folder / checkpoints.DESCRIPTION_FILE}: damaged; train again") from error
    checkpoints.fill(task.model, weights, folder)
    return task
