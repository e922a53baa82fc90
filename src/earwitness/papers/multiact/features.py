"""What the tasks read: one feature vector every 0.2 s, from Auditory SlowFast or a stand-in."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from earwitness.audio.decode import Source, load, open_recording
from earwitness.audio.windows import Windowing, windows
from earwitness.networks import checkpoints
from earwitness.networks.features import fingerprint, spec_augment
from earwitness.ontology.taxonomy import Taxonomy
from earwitness.papers.multiact import slowfast

HOP_SECONDS = 0.2
WINDOW_SECONDS = 2.0
SLOWFAST_BATCH = 16
MASKED_SHARES = (25 / 400, 27 / 128)  # of frames and of mels, in training

Spans = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class FeatureTrack:
    """values: (frames, width). Frame i covers `window` seconds from `start + i * hop`."""

    values: Tensor
    hop: float = HOP_SECONDS
    window: float = HOP_SECONDS
    start: float = 0.0
    audio: Source | None = None

    @property
    def end(self) -> float:
        return self.start + (len(self.values) - 1) * self.hop + self.window

    def to_frames(self, seconds: Any) -> Any:
        """A frame stands at the centre of its window."""
        return (seconds - self.start - self.window / 2) / self.hop

    def to_seconds(self, frames: Any) -> Any:
        return self.start + self.window / 2 + frames * self.hop

    def span(self, start: float, end: float) -> Tensor:
        """Every frame whose window overlaps the span; the nearest one if none does."""
        first = math.floor(round((start - self.start - self.window) / self.hop, 6)) + 1
        first = min(max(0, first), len(self.values) - 1)
        return self.values[first : max(first + 1, math.ceil(round((end - self.start) / self.hop, 6)))]

    def pooled(self, frames: int) -> "FeatureTrack":
        """The means of `frames` frames at a time."""
        if frames == 1:
            return self
        values = nn.functional.avg_pool2d(self.values[None], (frames, 1), ceil_mode=True)[0]
        window = self.window + self.hop * (frames - 1)
        return replace(self, values=values, hop=self.hop * frames, window=window)


class FeatureSource(nn.Module):
    """A source of features. Its state holds the training set's mean and scale, which `track` takes out.

    `identity` changes whenever the features would.
    """

    kind: str
    window = HOP_SECONDS
    mean: Tensor
    scale: Tensor

    def __init__(self, taxonomy: Taxonomy, identity: str, width: int) -> None:
        super().__init__()
        self.taxonomy, self.identity, self.width = taxonomy, identity, width
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def extract(self, audio: Source, start: float = 0.0, end: float | None = None) -> Tensor:
        """(frames, width), unscaled."""
        raise NotImplementedError

    def fit_scale(self, sample: Tensor) -> None:
        """From (frames, width) of the training set."""
        deviation, mean = torch.std_mean(sample, 0, correction=0)
        self.mean.copy_(mean)
        # The added mean keeps a feature that is nearly always 0 from dominating when it is not.
        self.scale.copy_(((deviation + deviation.mean()) / 2).clamp(min=1e-6))

    def track(self, values: Tensor, audio: Source | None, start: float = 0.0) -> FeatureTrack:
        scaled = (values.float() - self.mean.cpu()) / self.scale.cpu()
        return FeatureTrack(scaled, window=self.window, start=start, audio=audio)

    def vectors(self, track: FeatureTrack, spans: Spans, augment: bool = False) -> Tensor:
        """(spans, width): one vector for each span."""
        return torch.stack([track.span(*span).mean(0) for span in spans])


class SlowFastFeatures(FeatureSource):
    kind, window = "slowfast", WINDOW_SECONDS

    def __init__(self, taxonomy: Taxonomy) -> None:
        super().__init__(taxonomy, "slowfast", slowfast.WIDTH)
        self.network = slowfast.SlowFast().eval().requires_grad_(False)

    def read(self, checkpoint: Path) -> None:
        checkpoints.fill(self.network, checkpoints.read_published(checkpoint), checkpoint)
        self.identity = f"slowfast-{fingerprint(self.network)[:12]}"

    def fit_scale(self, sample: Tensor) -> None:
        """The paper's heads, the published one among them, read the features as they are."""

    def extract(self, audio: Source, start: float = 0.0, end: float | None = None) -> Tensor:
        hop = round(HOP_SECONDS * slowfast.SAMPLE_RATE)
        with open_recording(audio, rate=slowfast.SAMPLE_RATE, start=start, end=end) as recording:
            layout = Windowing(hop, after=slowfast.WINDOW_SAMPLES - hop)
            pieces = (window.samples for window in windows(recording.blocks(), 1, layout))
            return torch.cat([self.network(batch).cpu() for batch in self._logmels(pieces)])

    def vectors(self, track: FeatureTrack, spans: Spans, augment: bool = False) -> Tensor:
        batches = self._logmels(self._cut(track, spans))
        masked = (spec_augment(x, MASKED_SHARES, x.mean((1, 2), True)) if augment else x for x in batches)
        return torch.cat([self.network(batch).cpu() for batch in masked])

    def maps(self, track: FeatureTrack, spans: Spans) -> Tensor:
        """Both final maps of each span's first window, flattened, in half precision: 0.6 MB an event."""
        pairs = map(self.network.maps, self._logmels(self._cut(track, spans)))
        return torch.cat([torch.cat([part.flatten(1) for part in pair], 1).half().cpu() for pair in pairs])

    def _cut(self, track: FeatureTrack, spans: Spans) -> Iterator[np.ndarray]:
        assert track.audio is not None
        for start, end in spans:
            first = min(max(0.0, start), track.end - 2 * HOP_SECONDS)
            seconds = min(max(end - start, 0.01), WINDOW_SECONDS)
            samples = load(track.audio, slowfast.SAMPLE_RATE, start=first, end=first + seconds)
            yield samples[: slowfast.WINDOW_SAMPLES]

    def _logmels(self, pieces: Iterator[np.ndarray]) -> Iterator[Tensor]:
        while batch := list(islice(pieces, SLOWFAST_BATCH)):
            yield torch.stack([self.network.logmel(torch.tensor(w, device=self.mean.device)) for w in batch])
