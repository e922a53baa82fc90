"""The detector and the captioner, from sound to scores or words, and their folders on disk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from earwitness.detection.frames import Frames
from earwitness.detection.segment import segment
from earwitness.errors import EarwitnessError, first_fault
from earwitness.networks import checkpoints, features
from earwitness.networks.checkpoints import to_device, under
from earwitness.networks.features import FeatureExtractor, Sound
from earwitness.papers.xie2023 import panns
from earwitness.papers.xie2023.panns import Cnn14, EventNetwork, linear_softmax
from earwitness.papers.xie2023.temporal_captioner import END, NO_TAG, UNKNOWN, Clips, Shape, TemporalCaptioner

LOW = 0.25
HIGH = 0.75
SED, CAPTIONER = "sed", "temporal-captioner"
STEP_SECONDS = 0.32  # of the captioner's memory
SCORE_STEPS = 16  # of its memory when it reads the built-in detector, however long the clip
Config = TypeVar("Config", bound=BaseModel)

LOG_MEL = FeatureExtractor(
    "log-mel",
    panns.SAMPLE_RATE,
    panns.HOP_SAMPLES / panns.SAMPLE_RATE,
    panns.MELS,
    lambda samples: panns.log_mel(torch.from_numpy(samples)),
)


def double_threshold(scores: np.ndarray, join_frames: int = 1) -> list[tuple[int, int, int]]:
    """(frames, classes) to segments (class, first frame, last frame + 1).

    A segment is a run above LOW that passes HIGH. Those at most `join_frames` apart are one.
    """
    segments: list[tuple[int, int, int]] = []
    for sound in np.flatnonzero((scores > HIGH).any(axis=0)).tolist():
        edges = np.flatnonzero(np.diff(scores[:, sound] > LOW, prepend=False, append=False))
        for onset, offset in edges.reshape(-1, 2).tolist():
            if scores[onset:offset, sound].max() <= HIGH:
                continue
            if segments and segments[-1][0] == sound and onset - segments[-1][2] <= join_frames:
                onset = segments.pop()[1]
            segments.append((sound, onset, offset))
    return segments


def released_tag(segments: Sequence[tuple[int, float, float]]) -> int:
    """2 x sequential + simultaneous, over all ordered pairs of (class, onset, offset) of different classes.

    As in the released code, which differs a little from captioning/relations.py.
    With overlap = the first's offset - the second's onset, a pair is sequential if that is under half
    the shorter duration, and simultaneous if it is over half and the first starts earlier.
    """
    sounds, onsets, offsets = np.array(segments, dtype=float).reshape(-1, 3).T
    different = sounds[:, None] != sounds
    overlap = offsets[:, None] - onsets
    half = np.minimum.outer(offsets - onsets, offsets - onsets) / 2
    sequential = different & (overlap < half)
    simultaneous = different & (overlap > half) & (onsets[:, None] < onsets)
    return 2 * int(sequential.any()) + int(simultaneous.any())


def cnn14_extractor(cnn14: panns.Cnn14) -> FeatureExtractor:
    def compute(samples: np.ndarray) -> Tensor:
        return cnn14(LOG_MEL(samples)[None].to(cnn14.bn0.weight.device))[0].cpu()

    hop_seconds = LOG_MEL.hop_seconds * panns.CNN14_STRIDE
    name = f"cnn14-{features.fingerprint(cnn14)}"
    return FeatureExtractor(name, panns.SAMPLE_RATE, hop_seconds, panns.CNN14_WIDTH, compute, cnn14.eval())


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


class CaptionerConfig(BaseModel):
    """It reads the built-in detector's scores for `labels`, or the built-in `encoder`, or else Cnn14."""

    shape: Shape
    words: list[str]
    encoder: str | None = None
    labels: list[str] = []
    sed: SedConfig | Literal["built-in"] | None = None
    recipe: str = ""


class Sed:
    def __init__(self, config: SedConfig) -> None:
        self.config = config
        self.extractor = features.built_in_extractor() if config.encoder else LOG_MEL
        encoder_width = self.extractor.width if config.encoder else None
        self.network = EventNetwork(len(config.labels), config.width, encoder_width).eval()
        self.hop_seconds = self.extractor.hop_seconds * self.network.stride
        self.width = len(config.labels)

    @cached_property
    def name(self) -> str:
        return f"sed-{features.fingerprint(self.network)}"

    @torch.no_grad()
    def scores(self, sound: Sound) -> Tensor:
        """(steps, classes)."""
        return self.network(sound.frames(self.extractor)[None].to(self.network.bn0.weight.device))[0].cpu()

    def guide(self, sound: Sound) -> dict[str, Tensor]:
        """The temporal `tag`, and the `scores` pooled to the captioner's steps."""
        scores = self.scores(sound)
        # The released rule reads 10 ms frames: each step repeated, and the last up to the input's length.
        repeats = round(self.hop_seconds / LOG_MEL.hop_seconds)
        count = len(scores) * repeats if self.config.encoder else len(sound.frames(self.extractor))
        tag = released_tag(
            double_threshold(_stretch(scores.repeat_interleave(repeats, dim=0), count).numpy())
        )
        pooled = [linear_softmax(group) for group in scores.split(round(STEP_SECONDS / self.hop_seconds))]
        return {"tag": torch.tensor(tag), "scores": torch.stack(pooled)}

    def save(self, folder: Path) -> None:
        checkpoints.save_model(folder, SED, self.config.model_dump(), self.network.state_dict())


class BuiltInSed:
    """The built-in detector as the SED: the released rule reads its events, found by its own thresholds."""

    def __init__(self, extractor: FeatureExtractor) -> None:
        self.extractor, self.name, self.width = extractor, f"sed-{extractor.name}", extractor.width

    def guide(self, sound: Sound) -> dict[str, Tensor]:
        scores, hop = sound.frames(self.extractor), self.extractor.hop_seconds
        classes = features.built_in_detector().classes
        labels = [each.label for each in classes]
        own = features.columns(scores.numpy(), self.extractor.labels, labels).numpy()
        frames = Frames(0, len(own) * hop, hop, own, own.max(axis=1) > 0)
        events = [event for found in segment([frames], classes) for event in found.closed]
        tag = released_tag(
            [(labels.index(e.label), round(e.start / hop), round(e.end / hop)) for e in events]
        )
        return {"tag": torch.tensor(tag), "scores": in_steps(scores)}


def in_steps(scores: Tensor, steps: int = SCORE_STEPS) -> Tensor:
    """(frames, classes) to (steps, classes), each score weighted by itself so that a brief sound is kept."""
    squares, sums = nn.functional.adaptive_avg_pool1d(torch.stack([scores.square().T, scores.T]), steps)
    return (squares / sums.clamp(min=1e-7)).T


@dataclass(frozen=True)
class CaptioningModel:
    network: TemporalCaptioner
    words: list[str]
    extractor: FeatureExtractor
    sed: Sed | BuiltInSed | None

    def encode(self, sound: Sound) -> Clips:
        """One clip, with no batch axis. Without a detector it has no tag."""
        frames = sound.frames(self.extractor)
        if self.extractor.labels:
            frames = score_frames(in_steps(frames))
        else:
            group = min(len(frames), round(STEP_SECONDS / self.extractor.hop_seconds))
            frames = frames.unfold(0, group, group).mean(dim=2)
        scores, tag = torch.zeros(len(frames), 0), torch.tensor(NO_TAG)
        if sed := self.sed:
            guide = sound.remember(sed.name, lambda: sed.guide(sound))
            tag = guide["tag"].long()
            if self.network.shape.variant.endswith("prob"):
                scores = (in_steps if self.extractor.labels else _stretch)(guide["scores"], len(frames))
        return Clips(frames, torch.tensor(len(frames)), scores, tag)

    def caption(self, clips: Sequence[Clips]) -> list[str]:
        """A caption for each clip, in lower case and without punctuation, as the training text is."""
        tokens = self.network.search(to_device(stack(clips), self.network.frame_mean.device))
        return [
            " ".join(self.words[token] for token in takewhile(END.__ne__, row) if token > UNKNOWN)
            for row in tokens.tolist()
        ]

    def parts(self) -> nn.ModuleDict:
        sed = self.sed.network if isinstance(self.sed, Sed) else None
        parts = {"captioner": self.network, "cnn14": self.extractor.cnn14, "sed": sed}
        return nn.ModuleDict({name: part for name, part in parts.items() if part is not None})

    def save(self, folder: Path, recipe: str = "") -> None:
        config = CaptionerConfig(
            shape=self.network.shape,
            words=self.words,
            encoder=features.BUILT_IN if self.extractor.name == features.BUILT_IN else None,
            labels=list(self.extractor.labels),
            sed=self.sed.config if isinstance(self.sed, Sed) else "built-in" if self.sed else None,
            recipe=recipe,
        )
        checkpoints.save_model(folder, CAPTIONER, config.model_dump(), self.parts().state_dict())


def score_frames(scores: Tensor) -> Tensor:
    """Scores as the encoder's input. A right guess often scores only 0.1, so the low end is spread out."""
    return 4 * scores.sqrt()


def stack(clips: Sequence[Clips]) -> Clips:
    return Clips(
        *(
            pad_sequence(list(part), True) if part[0].dim() else torch.stack(part)
            for part in zip(*clips, strict=True)
        )
    )


def _stretch(rows: Tensor, count: int) -> Tensor:
    """Cut to `count` rows, or repeat the last."""
    return rows[torch.arange(count).clamp(max=len(rows) - 1)]


def load_sed(folder: Path, device: torch.device | str = "cpu") -> Sed:
    config, weights = _read(folder, SED, SedConfig)
    _check_encoder(folder, config.encoder)
    sed = Sed(config)
    checkpoints.fill(sed.network.to(device), weights, folder)
    return sed


def load_captioner(folder: Path, device: torch.device | str = "cpu") -> CaptioningModel:
    config, weights = _read(folder, CAPTIONER, CaptionerConfig)
    _check_encoder(folder, config.encoder)
    network = TemporalCaptioner(config.shape).eval()
    checkpoints.fill(network, under("captioner.", weights), folder)
    if config.labels:
        extractor = features.score_extractor(config.labels)
    elif config.encoder:
        extractor = features.built_in_extractor()
    else:
        extractor = frozen_cnn14(under("cnn14.", weights), folder)
    sed: Sed | BuiltInSed | None = BuiltInSed(extractor) if config.sed == "built-in" else None
    if isinstance(config.sed, SedConfig):
        _check_encoder(folder, config.sed.encoder)
        sed = Sed(config.sed)
        checkpoints.fill(sed.network, under("sed.", weights), folder)
    captioner = CaptioningModel(network, config.words, extractor, sed)
    captioner.parts().to(device)
    return captioner


def frozen_cnn14(weights: Mapping[str, Tensor], source: Path) -> FeatureExtractor:
    cnn14 = Cnn14()
    checkpoints.fill(cnn14, weights, source)
    return cnn14_extractor(cnn14)


def _read(folder: Path, kind: str, schema: type[Config]) -> tuple[Config, Mapping[str, Tensor]]:
    config, weights = checkpoints.load_model(folder, kind)
    try:
        return schema.model_validate(config), weights
    except ValidationError as error:
        raise EarwitnessError(f"{folder / checkpoints.DESCRIPTION_FILE}: {first_fault(error)}") from error


def _check_encoder(folder: Path, encoder: str | None) -> None:
    if encoder and encoder != features.BUILT_IN:
        raise EarwitnessError(f"{folder}: trained on another encoder ({encoder}); train it again")
