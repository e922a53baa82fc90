"""Frozen feature extractors, the cache that keeps what they give, and SpecAugment."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from earwitness.audio import spectra
from earwitness.detection.builtin import BuiltInDetector
from earwitness.detection.encoder import Encoder, front_end_fingerprint
from earwitness.networks import checkpoints

SHORTEST_SECONDS = 0.32  # one frame of Cnn14
BUILT_IN = f"{Encoder.name}/layer-1/160-ms"
_LAYER_WIDTH = Encoder.width // 3


@dataclass(frozen=True)
class FeatureExtractor:
    """A function from samples to (frames, width). `name` changes whenever the function does.

    `labels` name the columns, if they are the built-in detector's scores.
    """

    name: str
    sample_rate: int
    hop_seconds: float
    width: int
    compute: Callable[[np.ndarray], Tensor]
    cnn14: nn.Module | None = None
    labels: tuple[str, ...] = ()

    @torch.no_grad()
    def __call__(self, samples: np.ndarray) -> Tensor:
        missing = max(0, round(SHORTEST_SECONDS * self.sample_rate) - len(samples))
        return self.compute(np.pad(samples, (0, missing)))


@cache
def built_in_extractor() -> FeatureExtractor:
    encoder = Encoder()

    def compute(samples: np.ndarray) -> Tensor:
        return condense(encoder.encode(samples))

    return FeatureExtractor(BUILT_IN, spectra.SAMPLE_RATE, 2 * encoder.hop_seconds, _LAYER_WIDTH, compute)


def condense(encoded: np.ndarray) -> Tensor:
    """The middle one of the built-in encoder's three outputs, at half its rate: a sixth of the numbers."""
    layer = torch.tensor(encoded[:, _LAYER_WIDTH : 2 * _LAYER_WIDTH], dtype=torch.float32)
    return nn.functional.avg_pool1d(layer.T, 2, ceil_mode=True).T


@cache
def built_in_detector() -> BuiltInDetector:
    return BuiltInDetector(threads=1)


def score_extractor(labels: Sequence[str] = ()) -> FeatureExtractor:
    """The built-in detector's scores: all, or those that a model was trained on, by name."""
    detector = built_in_detector()
    own = [sound.label for sound in detector.classes]
    labels = tuple(labels or own)

    def compute(samples: np.ndarray) -> Tensor:
        return columns(np.concatenate([frames.scores for frames in detector.detect([samples])]), own, labels)

    name = f"{detector.name}/{digest(labels)}"
    return FeatureExtractor(
        name, detector.sample_rate, Encoder.hop_seconds, len(labels), compute, labels=labels
    )


def columns(scores: np.ndarray, labels: Sequence[str], wanted: Sequence[str]) -> Tensor:
    """The `wanted` columns of (frames, labels). One that is not among them scores 0."""
    places = {label: place for place, label in enumerate(labels)}
    return torch.tensor(np.pad(scores, ((0, 0), (0, 1)))[:, [places.get(label, -1) for label in wanted]])


def fingerprint(network: nn.Module) -> str:
    weights = hashlib.sha256()
    for parameter in network.parameters():
        weights.update(parameter.detach().cpu().contiguous().numpy().data)
    return weights.hexdigest()[:16]


def digest(parts: Iterable[object]) -> str:
    hashed = hashlib.sha256()
    for index, part in enumerate(parts):
        hashed.update(f"\n{part!r}".encode() if index else repr(part).encode())
    return hashed.hexdigest()[:32]


def file_key(path: Path) -> str:
    """Changes whenever the file does."""
    status = path.stat()
    return f"{path.resolve()} {status.st_size} {status.st_mtime_ns}"


def cached(
    folder: Path, key: Iterable[object], compute: Callable[[], dict[str, Tensor]]
) -> dict[str, Tensor]:
    """What `compute` gives, at half precision. `key` names the input and model; the front end is added."""
    stem = digest([front_end_fingerprint(), *key])
    path = folder / stem[:2] / f"{stem}.safetensors"
    if not path.is_file():
        checkpoints.write_tensors(path, {name: value.half() for name, value in compute().items()})
    return checkpoints.read_tensors(path)[0]


@dataclass(frozen=True, eq=False)
class Sound:
    """`load(rate)` gives mono samples; `key` changes whenever they do.

    What is computed from them is kept in the `cache` folder. Without one, frames are kept in `known`,
    by the name of their extractor.
    """

    key: str
    load: Callable[[int], np.ndarray] = field(repr=False)
    cache: Path | None = field(default=None, repr=False)
    known: dict[str, Tensor] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, samples: np.ndarray) -> "Sound":
        """Samples that are at the right rate already."""
        return cls("", lambda _: samples)

    def frames(self, extractor: FeatureExtractor) -> Tensor:
        if self.cache is None:
            if extractor.name not in self.known:
                self.known[extractor.name] = extractor(self.load(extractor.sample_rate))
            return self.known[extractor.name]
        return self.remember(extractor.name, lambda: {"frames": extractor(self.load(extractor.sample_rate))})[
            "frames"
        ]

    def remember(self, name: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        if self.cache is None:
            return compute()
        return {key: value.float() for key, value in cached(self.cache, [name, self.key], compute).items()}


def spec_augment(frames: Tensor, widest: tuple[float, float], fill: Tensor | float = 0.0) -> Tensor:
    """Mask two stripes of time and two of bins in (batch, frames, bins). `widest` are shares of each."""
    kept = []
    for size, share in zip(frames.shape[1:], widest, strict=True):
        widths = torch.rand(2, len(frames), 1, device=frames.device) * share * size
        places = torch.arange(size, device=frames.device) - torch.rand_like(widths) * (size - widths)
        kept.append(((places < 0) | (places >= widths)).all(dim=0))
    return torch.where(kept[0][:, :, None] & kept[1][:, None, :], frames, fill)
