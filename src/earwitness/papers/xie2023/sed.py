"""The sound event detector (SED), from a sound to its scores and its temporal tag."""

from functools import cached_property
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel
from torch import Tensor

from earwitness.captioning.temporal import columns
from earwitness.detection.frames import Frames
from earwitness.detection.segment import segment
from earwitness.errors import EarwitnessError
from earwitness.networks import checkpoints, features
from earwitness.networks.features import FeatureExtractor, Sound
from earwitness.papers import stand_ins
from earwitness.papers.xie2023.panns import LOG_MEL, STEP_SECONDS, EventNetwork, linear_softmax
from earwitness.papers.xie2023.tags import double_threshold, released_tag

KIND = "sed"


class SedConfig(BaseModel):
    """`encoder` names the built-in encoder that it reads; None for Cnn8. `ids` are AudioSet's."""

    labels: list[str]
    ids: list[str | None]
    width: int = 512
    encoder: str | None = None
    recipe: str = ""

    @property
    def keys(self) -> list[str]:
        """What each class is called in the training tables."""
        return [audioset_id or label for audioset_id, label in zip(self.ids, self.labels, strict=True)]


class Sed:
    def __init__(self, config: SedConfig) -> None:
        self.config, self.width = config, len(config.labels)
        self.extractor = named_encoder(config.encoder) if config.encoder else LOG_MEL
        encoder_width = self.extractor.width if config.encoder else None
        self.network = EventNetwork(self.width, config.width, encoder_width).eval()
        self.hop_seconds = self.extractor.hop_seconds * self.network.stride

    @classmethod
    def load(cls, folder: Path) -> "Sed":
        config, weights = checkpoints.load_model(folder, KIND, SedConfig)
        checkpoints.fill((sed := cls(config)).network, weights, folder)
        return sed

    def save(self, folder: Path) -> None:
        checkpoints.save_model(folder, KIND, self.config.model_dump(), self.network.state_dict())

    @cached_property
    def name(self) -> str:
        return f"sed-{features.fingerprint(self.network)}"

    @torch.no_grad()
    def scores(self, sound: Sound) -> Tensor:
        """(steps, classes)."""
        return self.network(sound.frames(self.extractor)[None].to(self.network.bn0.weight.device))[0].cpu()

    def tag(self, sound: Sound) -> int:
        return int(sound.remember(self.name, lambda: self._outputs(sound))["tag"])

    def pooled_scores(self, sound: Sound) -> Tensor:
        """(steps, classes) at the rate of the captioner's memory: the s of cat-prob and attn-prob."""
        return sound.remember(self.name, lambda: self._outputs(sound))["scores"]

    def _outputs(self, sound: Sound) -> dict[str, Tensor]:
        """The tag and the pooled scores, which are cached together."""
        scores = self.scores(sound)
        # The authors threshold 10 ms frames: each step repeated, and the last up to the input's length.
        frames = scores.repeat_interleave(round(self.hop_seconds / LOG_MEL.hop_seconds), dim=0)
        count = len(frames if self.config.encoder else sound.frames(LOG_MEL))
        tag = released_tag(double_threshold(stretch(frames, count).numpy()))
        pooled = [linear_softmax(group) for group in scores.split(round(STEP_SECONDS / self.hop_seconds))]
        return {"tag": torch.tensor(tag), "scores": torch.stack(pooled)}


class BuiltInSed:
    """Not in the paper: the built-in detector in the place of the SED. It has no weights to store."""

    config: Literal["built-in"] = "built-in"
    network = None

    def __init__(self, extractor: FeatureExtractor) -> None:
        self.extractor, self.name, self.width = extractor, f"sed-{extractor.name}", extractor.width

    def tag(self, sound: Sound) -> int:
        """By the authors' rule, from the events that the detector's own thresholds find."""
        hop, names = self.extractor.hop_seconds, [each.label for each in stand_ins.detector().classes]
        events = events_in(sound.frames(self.extractor), self.extractor.labels, hop)
        spans = [(names.index(e.label), round(e.start / hop), round(e.end / hop)) for e in events]
        return released_tag(spans)

    def pooled_scores(self, sound: Sound) -> Tensor:
        return sound.frames(self.extractor)


def events_in(scores: Tensor, labels: tuple[str, ...], hop: float) -> list:
    """The events that `describe` finds in (frames, labels) scores, `hop` seconds apart."""
    classes = stand_ins.detector().classes
    table = columns(scores.numpy(), labels, [each.label for each in classes])
    found = segment([Frames(0, len(table) * hop, hop, table, table.max(1) > 0)], classes)
    return [event for detections in found for event in detections.closed]


def stretch(rows: Tensor, count: int) -> Tensor:
    """Cut to `count` rows, or repeat the last."""
    return rows[torch.arange(count).clamp(max=len(rows) - 1)]


def named_encoder(name: str) -> FeatureExtractor:
    if name != stand_ins.MIDDLE_LAYER:
        raise EarwitnessError(f"the model was trained on another encoder ({name}); train it again")
    return stand_ins.middle_layer()
