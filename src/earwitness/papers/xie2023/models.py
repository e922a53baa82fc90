"""A whole captioning system, from a sound to words: the frozen features, the SED and the captioner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from earwitness.captioning.temporal import in_steps, score_frames, spell
from earwitness.networks import checkpoints, features
from earwitness.networks.features import FeatureExtractor, Sound
from earwitness.papers import stand_ins
from earwitness.papers.xie2023.panns import CNN14_WIDTH, LOG_MEL, STEP_SECONDS, Cnn14
from earwitness.papers.xie2023.sed import BuiltInSed, Sed, SedConfig, named_encoder, stretch
from earwitness.papers.xie2023.temporal_captioner import NO_TAG, Clips, Shape, TemporalCaptioner

KIND = "temporal-captioner"


class CaptionerConfig(BaseModel):
    """It reads the built-in detector's scores for `labels`, or the built-in `encoder`, or else Cnn14."""

    shape: Shape
    words: list[str]
    encoder: str | None = None
    labels: list[str] = []
    sed: SedConfig | Literal["built-in"] | None = None
    recipe: str = ""


@dataclass(frozen=True)
class CaptioningModel:
    network: TemporalCaptioner
    words: list[str]
    extractor: FeatureExtractor
    sed: Sed | BuiltInSed | None

    @classmethod
    def load(cls, folder: Path) -> "CaptioningModel":
        config, weights = checkpoints.load_model(folder, KIND, CaptionerConfig)
        if config.labels or config.encoder:
            extractor = named_encoder(config.encoder) if config.encoder else stand_ins.scores(config.labels)
        else:
            extractor = frozen_cnn14(checkpoints.under("cnn14.", weights), folder)
        sed = Sed(config.sed) if isinstance(config.sed, SedConfig) else None
        guide = BuiltInSed(extractor) if config.sed == "built-in" else sed
        model = cls(TemporalCaptioner(config.shape).eval(), config.words, extractor, guide)
        checkpoints.fill(model.parts(), weights, folder)
        return model

    def save(self, folder: Path, recipe: str = "") -> None:
        config = CaptionerConfig(
            shape=self.network.shape,
            words=self.words,
            labels=list(self.extractor.labels),
            sed=self.sed.config if self.sed else None,
            recipe=recipe,
        )
        checkpoints.save_model(folder, KIND, config.model_dump(), self.parts().state_dict())

    def parts(self) -> nn.ModuleDict:
        sed = self.sed.network if self.sed else None
        parts = {"captioner": self.network, "cnn14": self.extractor.cnn14, "sed": sed}
        return nn.ModuleDict({name: part for name, part in parts.items() if part is not None})

    def encode(self, sound: Sound, tag: int | None = None) -> Clips:
        """One clip, with no batch axis. Unless a `tag` is given, it is the SED's, if there is one."""
        raw, reads_scores = sound.frames(self.extractor), bool(self.extractor.labels)
        if reads_scores:
            frames = torch.from_numpy(score_frames(raw.numpy()))
        else:
            group = min(len(raw), round(STEP_SECONDS / self.extractor.hop_seconds))
            frames = raw.unfold(0, group, group).mean(dim=2)
        scores = frames[:, :0]
        if self.sed and self.network.shape.variant.endswith("prob"):
            scores = self.sed.pooled_scores(sound)
            scores = torch.tensor(in_steps(scores.numpy())) if reads_scores else stretch(scores, len(frames))
        if tag is None:
            tag = self.sed.tag(sound) if self.sed else NO_TAG
        return Clips(frames, torch.tensor(len(frames)), scores, torch.tensor(tag))

    def caption(self, sound: Sound, tag: int | None = None) -> str:
        """By the paper's beam search, which may name a sound that is not there."""
        clips = checkpoints.to_device(stack([self.encode(sound, tag)]), self.network.frame_mean.device)
        return spell(self.network.search(clips), self.words)


def stack(clips: Sequence[Clips]) -> Clips:
    """A batch, in which frames and scores are padded with zeros."""
    fields = map(list, zip(*clips, strict=True))
    return Clips(*(pad_sequence(each, True) if each[0].ndim else torch.stack(each) for each in fields))


def frozen_cnn14(weights: Mapping[str, Tensor], source: Path) -> FeatureExtractor:
    checkpoints.fill(cnn14 := Cnn14().eval(), weights, source)

    def compute(samples: np.ndarray) -> Tensor:
        return cnn14(LOG_MEL(samples)[None].to(cnn14.bn0.weight.device))[0].cpu()

    name = f"cnn14-{features.fingerprint(cnn14)}"
    return FeatureExtractor(name, LOG_MEL.sample_rate, STEP_SECONDS, CNN14_WIDTH, compute, cnn14)
