"""What both papers' models read: feature extractors, a cache of their output, mel filters and SpecAugment."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from earwitness.detection.encoder import front_end_fingerprint
from earwitness.networks import checkpoints

SHORTEST_SECONDS = 0.32  # one frame of Cnn14

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class FeatureExtractor:
    """A function from samples to (frames, width). `name` changes whenever the function does.

    `labels` name the columns, if they are the built-in detector's scores.
    """

    name: str
    sample_rate: int
    hop_seconds: float
    width: int
    compute: Callable[[np.ndarray], Tensor | np.ndarray]
    cnn14: nn.Module | None = None
    labels: tuple[str, ...] = ()

    @torch.no_grad()
    def __call__(self, samples: np.ndarray) -> Tensor:
        missing = max(0, round(SHORTEST_SECONDS * self.sample_rate) - len(samples))
        return torch.as_tensor(self.compute(np.pad(samples, (0, missing))), dtype=torch.float32)


def mel_filters(fft_samples: int, mels: int, band_hz: tuple[int, int], rate: int, *, slaney: bool) -> Tensor:
    """(FFT bins, mels) triangles: of equal area on Slaney's scale, or else of height 1 on HTK's."""
    from transformers.audio_utils import mel_filter_bank  # slow to import

    norm, scale = ("slaney", "slaney") if slaney else (None, "htk")
    return torch.tensor(mel_filter_bank(fft_samples // 2 + 1, mels, *band_hz, rate, norm, scale)).float()


def fingerprint(network: nn.Module) -> str:
    weights = hashlib.sha256()
    for parameter in network.parameters():
        weights.update(parameter.detach().cpu().contiguous().numpy().data)
    return weights.hexdigest()[:16]


def digest(parts: Iterable[object]) -> str:
    return hashlib.sha256("\n".join(map(repr, parts)).encode()).hexdigest()[:32]


def cached(folder: Path, key: Iterable[object], compute: Callable[[], Tensors]) -> Tensors:
    """What `compute` gives, at half precision. `key` names the input and model; the front end is added."""
    stem = digest([front_end_fingerprint(), *key])
    path = folder / stem[:2] / f"{stem}.safetensors"
    if not path.is_file():
        checkpoints.write_tensors(path, {name: value.half() for name, value in compute().items()})
    return checkpoints.read_tensors(path)[0]


@dataclass(frozen=True, eq=False)
class Sound:
    """A clip and its features. `load(rate)` gives mono samples; `key` changes whenever they do.

    Features are stored in the `cache` folder or, without one, in `known`, under their extractor's name.
    """

    key: str
    load: Callable[[int], np.ndarray] = field(repr=False)
    cache: Path | None = field(default=None, repr=False)
    known: dict[str, Tensors] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, samples: np.ndarray) -> "Sound":
        """Samples that are at the right rate already."""
        return cls("", lambda _: samples)

    def with_frames(self, name: str, frames: Tensor | np.ndarray) -> "Sound":
        """The same sound, with these as the frames of the extractor of that name."""
        return replace(self, known=self.known | {name: {"frames": torch.as_tensor(frames)}})

    def frames(self, extractor: FeatureExtractor) -> Tensor:
        found = self.remember(extractor.name, lambda: {"frames": extractor(self.load(extractor.sample_rate))})
        return found["frames"]

    def remember(self, name: str, compute: Callable[[], Tensors]) -> Tensors:
        """The tensors stored under `name`. They are computed and stored on first use."""
        if name not in self.known and self.cache:
            return {key: half.float() for key, half in cached(self.cache, [name, self.key], compute).items()}
        return self.known.get(name) or self.known.setdefault(name, compute())


def spec_augment(frames: Tensor, widest: tuple[float, float], fill: Tensor | float = 0.0) -> Tensor:
    """Mask two stripes of time and two of bins in (batch, frames, bins). `widest` limits each, as a share."""
    kept = []
    for size, share in zip(frames.shape[1:], widest, strict=True):
        widths = torch.rand(2, len(frames), 1, device=frames.device) * share * size
        places = torch.arange(size, device=frames.device) - torch.rand_like(widths) * (size - widths)
        kept.append(((places < 0) | (places >= widths)).all(dim=0))
    return torch.where(kept[0][:, :, None] & kept[1][:, None, :], frames, fill)
