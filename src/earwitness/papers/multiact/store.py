"""A trained folder: the feature source and the taxonomy at its top, and a folder for each model below."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from earwitness.errors import EarwitnessError
from earwitness.networks import checkpoints
from earwitness.ontology.taxonomy import Taxonomy
from earwitness.papers.multiact.features import FEATURE_SOURCES, FeatureSource, ScoreFeatures
from earwitness.papers.multiact.heads import (
    AttentionClassifier,
    EventClassifier,
    Head,
    Scores,
    SegmentDetector,
    SequenceModel,
    TextGenerator,
)

KIND = "multiact"
HEADS: dict[str, type[Head]] = {
    "multiact event classifier": EventClassifier,
    "multiact attention classifier": AttentionClassifier,
    "multiact ActionFormer": SegmentDetector,
    "multiact Conformer-CTC": SequenceModel,
    "multiact captioner": TextGenerator,
}
_STORED_AS = {"evaluations": "looks", "most_frames": "most_steps"}


@dataclass(frozen=True)
class Trained:
    """`validation_score` is the mean over the held-out folds, and chooses models. `scores` are by split."""

    head: Any
    model: Any
    recipe: str
    validation_score: float | None
    scores: dict[str, Scores]


def settings_of(head: Head) -> dict[str, Any]:
    names = [field.name for field in fields(head) if field.name != "source"]
    return {_STORED_AS.get(name, name): getattr(head, name) for name in names}


def save_source(folder: Path, source: FeatureSource, nesting: list[list[float]]) -> None:
    """`nesting` is (sub-activities, activities): the training seconds of each part inside each activity."""
    taxonomy = source.taxonomy.model_dump()
    config = {"features": source.kind, "identity": source.identity, "taxonomy": taxonomy, "nesting": nesting}
    checkpoints.save_model(folder, KIND, config, source.state_dict())


def load_source(folder: Path) -> tuple[FeatureSource, list[list[float]]]:
    config, weights = checkpoints.load_model(folder, KIND)
    try:
        taxonomy = Taxonomy.model_validate(config["taxonomy"])
        identity, nesting = config["identity"], config["nesting"]
        if config["features"] == ScoreFeatures.kind:
            source: FeatureSource = ScoreFeatures(taxonomy, identity, len(weights["mean"]))
        else:
            source = FEATURE_SOURCES[config["features"]](taxonomy)
    except (KeyError, ValueError) as error:
        raise EarwitnessError(f"{folder / checkpoints.DESCRIPTION_FILE}: damaged; train again") from error
    if source.kind != "slowfast" and source.identity != identity:
        raise EarwitnessError(f"{folder}: trained on {identity}, but this version has {source.identity}")
    checkpoints.fill(source, weights, folder)
    return source, nesting


def save_trained(folder: Path, trained: Trained) -> None:
    head = trained.head
    config = {"recipe": trained.recipe, "merit": trained.validation_score, "scores": trained.scores}
    config |= {"settings": settings_of(head), "saved": head.to_save(trained.model)}
    kind = next(kind for kind, family in HEADS.items() if isinstance(head, family))
    checkpoints.save_model(folder, kind, config, trained.model.state_dict())


def load_trained(folder: Path, source: FeatureSource, recipe: str | None = None) -> Trained | None:
    """None if `folder` holds no finished model, or none by the `recipe` asked for."""
    kind = checkpoints.stored_kind(folder)
    if kind is None or kind not in HEADS:
        return None
    config, weights = checkpoints.load_model(folder, kind)
    if recipe and config.get("recipe") != recipe:
        return None
    try:
        names = {stored: name for name, stored in _STORED_AS.items()}
        head = HEADS[kind](source=source, **{names.get(k, k): v for k, v in config["settings"].items()})
        trained = Trained(
            head, head.build(config["saved"]), config["recipe"], config["merit"], config["scores"]
        )
    except (KeyError, TypeError) as error:
        raise EarwitnessError(f"{folder / checkpoints.DESCRIPTION_FILE}: damaged; train again") from error
    checkpoints.fill(trained.model, weights, folder)
    trained.model.eval()
    return trained
