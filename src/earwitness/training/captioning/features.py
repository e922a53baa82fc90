"""Sounds, the frozen front ends that turn them into frames, and the cache that keeps the frames."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from earwitness.audio import mel
from earwitness.events.encoder import Encoder
from earwitness.models import panns
from earwitness.training import checkpoints

SHORTEST_SECONDS = 0.32  # one frame of Cnn14
BUILT_IN = f"{Encoder.name}/layer-1/160-ms"
_LAYER_WIDTH = Encoder.width // 3
Item = TypeVar("Item")


@dataclass(frozen=True)
class Front:
    """A function from samples to (frames, width). `name` changes whenever the function does."""

    name: str
    sample_rate: int
    hop_seconds: float
    width: int
    compute: Callable[[np.ndarray], Tensor]
    cnn14: panns.Cnn14 | None = None

    @torch.no_grad()
    def __call__(self, samples: np.ndarray) -> Tensor:
        missing = max(0, round(SHORTEST_SECONDS * self.sample_rate) - len(samples))
        return self.compute(np.pad(samples, (0, missing)))


LOG_MEL = Front(
    "log-mel",
    panns.SAMPLE_RATE,
    panns.HOP_SAMPLES / panns.SAMPLE_RATE,
    panns.MELS,
    lambda samples: panns.log_mel(torch.from_numpy(samples)),
)


@cache
def built_in_front() -> Front:
    encoder = Encoder()

    def compute(samples: np.ndarray) -> Tensor:
        return condense(encoder.encode(samples))

    return Front(BUILT_IN, mel.SAMPLE_RATE, 2 * encoder.hop_seconds, _LAYER_WIDTH, compute)


def condense(encoded: np.ndarray) -> Tensor:
    """The middle one of the built-in encoder's three outputs, at half its rate: a sixth of the numbers."""
    layer = torch.tensor(encoded[:, _LAYER_WIDTH : 2 * _LAYER_WIDTH], dtype=torch.float32)
    return nn.functional.avg_pool1d(layer.T, 2, ceil_mode=True).T


def cnn14_front(cnn14: panns.Cnn14) -> Front:
    def compute(samples: np.ndarray) -> Tensor:
        return cnn14(LOG_MEL(samples)[None].to(cnn14.bn0.weight.device))[0].cpu()

    hop_seconds = LOG_MEL.hop_seconds * panns.CNN14_STRIDE
    name = f"cnn14-{fingerprint(cnn14)}"
    return Front(name, panns.SAMPLE_RATE, hop_seconds, panns.CNN14_WIDTH, compute, cnn14.eval())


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


@dataclass(frozen=True, eq=False)
class Sound:
    """`load(rate)` gives mono samples; `key` changes whenever they do.

    What is computed from them is kept in the `cache` folder. Without one, frames are kept in `known`,
    by the name of their front end.
    """

    key: str
    load: Callable[[int], np.ndarray] = field(repr=False)
    cache: Path | None = field(default=None, repr=False)
    known: dict[str, Tensor] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, samples: np.ndarray) -> "Sound":
        """Samples that are at the right rate already."""
        return cls("", lambda _: samples)

    def frames(self, front: Front) -> Tensor:
        if self.cache is None:
            if front.name not in self.known:
                self.known[front.name] = front(self.load(front.sample_rate))
            return self.known[front.name]
        return self.remember(front.name, lambda: {"frames": front(self.load(front.sample_rate))})["frames"]

    def remember(self, name: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """Cached values are stored at half precision, and are rounded the first time too."""
        if self.cache is None:
            return compute()
        stem = digest([name, self.key])
        path = self.cache / stem[:2] / f"{stem}.safetensors"
        if not path.is_file():
            checkpoints.write_tensors(path, {key: value.half() for key, value in compute().items()})
        return {key: value.float() for key, value in checkpoints.read_tensors(path)[0].items()}


def tell(message: str) -> None:
    Console(stderr=True).print(message, markup=False, highlight=False, soft_wrap=True)


def with_progress(items: Sequence[Item], what: str) -> Iterator[Item]:
    console = Console(stderr=True)
    yield from track(items, what, console=console, transient=True, disable=not console.is_terminal)
