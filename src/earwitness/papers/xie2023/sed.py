"""The sound event detector (SED), from a sound to its scores and its temporal tag."""

from functools import cached_property
from pathlib import Path

import torch
from pydantic import BaseModel
from torch import Tensor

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
        return int(sound.remember(self.name, lambda: self._guide(sound))["tag"])

    def pooled_scores(self, sound: Sound) -> Tensor:
        """(steps, classes) at the rate of the captioner's memory: the s of cat-prob and attn-prob."""
        return sound.remember(self.name, lambda: self._guide(sound))["scores"]

    def _guide(self, sound: Sound) -> dict[str, Tensor]:
        scores = self.scores(sound)
        # The authors threshold 10 ms frames: each step repeated, and the last up to the input's length.
        frames = scores.repeat_interleave(round(self.hop_seconds / LOG_MEL.hop_seconds), dim=0)
        count = len(frames if self.config.encoder else sound.frames(LOG_MEL))
        tag = released_tag(double_threshold(stretch(frames, count).numpy()))
        pooled = [linear_softmax(group) for group in scores.split(round(STEP_SECONDS / self.hop_seconds))]
        return {"tag": torch.tensor(tag), "scores": torch.stack(pooled)}


def stretch(rows: Tensor, count: int) -> Tensor:
    """Cut to `count` rows, or repeat the last."""
    return rows[torch.arange(count).clamp(max=len(rows) - 1)]


def named_encoder(name: str) -> FeatureExtractor:
    if name != stand_ins.MIDDLE_LAYER:
        raise EarwitnessError(f"the model was trained on another encoder ({name}); train it again")
    return stand_ins.middle_layer()
