"""What the heads read: one feature vector every 0.2 s, from any of four sources."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from earwitness.activities.grid import presence
from earwitness.audio.decode import Source, load, open_recording
from earwitness.audio.windows import Windowing, windows
from earwitness.detection.builtin import BuiltInDetector
from earwitness.detection.encoder import Encoder
from earwitness.networks.features import spec_augment
from earwitness.ontology.taxonomy import Taxonomy
from earwitness.papers.multiact import slowfast
from earwitness.timeline import Event

HOP_SECONDS = 0.2
WINDOW_SECONDS = 2.0
ENCODER_RATE, ENCODER_PIECE_SECONDS = 16_000, 60
SLOWFAST_BATCH = 16
MASKED_SHARES = (25 / 400, 27 / 128)  # of frames and of mels, in training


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
        return replace(
            self, values=values, hop=self.hop * frames, window=self.window + self.hop * (frames - 1)
        )


class FeatureSource(nn.Module):
    """A source of features. Its state holds the training set's mean and scale, which `track` takes out."""

    kind: str
    window = HOP_SECONDS
    mean: Tensor
    scale: Tensor

    def __init__(self, taxonomy: Taxonomy) -> None:
        super().__init__()
        self.taxonomy = taxonomy
        self.register_buffer("mean", torch.zeros(self.raw_width))
        self.register_buffer("scale", torch.ones(self.raw_width))

    @property
    def width(self) -> int:
        raise NotImplementedError

    @property
    def raw_width(self) -> int:
        return self.width

    @property
    def identity(self) -> str:
        """Changes whenever the features would."""
        raise NotImplementedError

    def extract(self, audio: Source, start: float = 0.0, end: float | None = None) -> Tensor:
        """(frames, raw_width), unscaled."""
        raise NotImplementedError

    def fit_scale(self, sample: Tensor) -> None:
        """From (frames, raw_width) of the training set."""
        deviation, mean = torch.std_mean(sample, 0, correction=0)
        self.mean.copy_(mean)
        # The added mean keeps a feature that is nearly always 0 from dominating when it is not.
        self.scale.copy_(((deviation + deviation.mean()) / 2).clamp(min=1e-6))

    def track(self, values: Tensor, audio: Source | None, start: float = 0.0) -> FeatureTrack:
        scaled = (values.float() - self.mean.cpu()) / self.scale.cpu()
        return FeatureTrack(scaled, window=self.window, start=start, audio=audio)

    def vectors(
        self,
        track: FeatureTrack,
        spans: Sequence[tuple[float, float]],
        rng: np.random.Generator | None = None,
    ) -> Tensor:
        """(spans, width): one vector for each span. `rng` asks for training's augmentation."""
        return torch.stack([track.span(*span).mean(0) for span in spans])


class EventFeatures(FeatureSource):
    """How much of each frame each event class fills. It needs no audio."""

    kind = identity = "events"

    @property
    def width(self) -> int:
        return len(self.taxonomy.events)

    def paint(self, events: Sequence[Event], start: float, end: float) -> Tensor:
        """`events` bear the taxonomy's own names."""
        ids = {name: index for index, name in enumerate(self.taxonomy.names("events"))}
        spans = (
            ((e.start - start) / HOP_SECONDS, (e.end - start) / HOP_SECONDS, ids[e.label]) for e in events
        )
        return torch.from_numpy(presence(spans, _frame_count(end - start), self.width))


class EncoderFeatures(FeatureSource):
    """The built-in encoder's leading principal components, which keep the heads' first layers small."""

    kind, width = "encoder", 256
    components: Tensor

    def __init__(self, taxonomy: Taxonomy) -> None:
        super().__init__(taxonomy)
        self.register_buffer("components", torch.zeros(self.raw_width, self.width))

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder()

    @property
    def raw_width(self) -> int:
        return self.encoder.width

    @property
    def identity(self) -> str:
        return self.encoder.name

    def fit_scale(self, sample: Tensor) -> None:
        super().fit_scale(sample)
        scaled = super().track(sample, None).values
        variances, directions = (part[..., -self.width :] for part in torch.linalg.eigh(scaled.T.cov()))
        # Half whitened: the first few components would otherwise drown the rest.
        deviations = variances.clamp(min=1e-6).sqrt()
        # Little audio spans fewer directions than `width`. Whitened, the empty ones would swamp new audio.
        spanned = variances > variances.max() * 1e-6
        self.components.copy_(directions * spanned / (deviations * deviations.mean()).sqrt())

    def track(self, values: Tensor, audio: Source | None, start: float = 0.0) -> FeatureTrack:
        track = super().track(values, audio, start)
        return replace(track, values=track.values @ self.components.cpu())

    def extract(self, audio: Source, start: float = 0.0, end: float | None = None) -> Tensor:
        size = ENCODER_PIECE_SECONDS * ENCODER_RATE
        with open_recording(audio, rate=ENCODER_RATE, start=start, end=end) as recording:
            pieces = (window.samples for window in windows(recording.blocks(), 1, Windowing(size)))
            return torch.cat(
                [_regrid(self.encoder.encode(piece), len(piece) / ENCODER_RATE).half() for piece in pieces]
            )


class ScoreFeatures(FeatureSource):
    """The built-in detector's score for each of its classes.

    A model that was trained on an earlier detector keeps that one's `identity` and number of `classes`:
    scores keep their meaning, and new classes come after the old.
    """

    kind = "scores"

    def __init__(self, taxonomy: Taxonomy, identity: str | None = None, classes: int | None = None) -> None:
        self._identity, self._classes = identity, classes
        super().__init__(taxonomy)

    @cached_property
    def detector(self) -> BuiltInDetector:
        return BuiltInDetector(threads=torch.get_num_threads())

    @property
    def width(self) -> int:
        return len(self.detector.classes[: self._classes])

    @property
    def identity(self) -> str:
        return self._identity or self.detector.name

    def extract(self, audio: Source, start: float = 0.0, end: float | None = None) -> Tensor:
        with open_recording(audio, rate=self.detector.sample_rate, start=start, end=end) as recording:
            scores = [frames.scores for frames in self.detector.detect(recording.blocks(), start=start)]
            return _regrid(np.concatenate(scores)[:, : self.width], recording.duration - start)


class SlowFastFeatures(FeatureSource):
    kind, width, window = "slowfast", slowfast.WIDTH, WINDOW_SECONDS

    def __init__(self, taxonomy: Taxonomy) -> None:
        super().__init__(taxonomy)
        self.network = slowfast.SlowFast().eval().requires_grad_(False)

    @property
    def identity(self) -> str:
        digest = hashlib.sha256()
        for tensor in self.network.parameters():
            digest.update(tensor.cpu().numpy().tobytes())
        return f"slowfast-{digest.hexdigest()[:12]}"

    def fit_scale(self, sample: Tensor) -> None:
        """The paper's heads, the published one among them, read the features as they are."""

    def extract(self, audio: Source, start: float = 0.0, end: float | None = None) -> Tensor:
        hop = round(HOP_SECONDS * slowfast.SAMPLE_RATE)
        with open_recording(audio, rate=slowfast.SAMPLE_RATE, start=start, end=end) as recording:
            layout = Windowing(hop, after=slowfast.WINDOW_SAMPLES - hop)
            pieces = (window.samples for window in windows(recording.blocks(), 1, layout))
            return torch.cat([self.network(batch).cpu() for batch in self._logmels(pieces)])

    def vectors(
        self,
        track: FeatureTrack,
        spans: Sequence[tuple[float, float]],
        rng: np.random.Generator | None = None,
    ) -> Tensor:
        batches = self._logmels(self._cut(track, spans))
        return torch.cat(
            [
                self.network(
                    spec_augment(batch, MASKED_SHARES, batch.mean((1, 2), True)) if rng else batch
                ).cpu()
                for batch in batches
            ]
        )

    def maps(self, track: FeatureTrack, spans: Sequence[tuple[float, float]]) -> Tensor:
        """Both final maps of each span's first window, flattened, in half precision: 0.6 MB an event."""
        pairs = map(self.network.maps, self._logmels(self._cut(track, spans)))
        return torch.cat(
            [torch.cat([slow.flatten(1), fast.flatten(1)], 1).half().cpu() for slow, fast in pairs]
        )

    def _cut(self, track: FeatureTrack, spans: Sequence[tuple[float, float]]) -> Iterator[np.ndarray]:
        assert track.audio is not None
        for start, end in spans:
            first = min(max(0.0, start), track.end - 2 * HOP_SECONDS)
            seconds = min(max(end - start, 0.01), WINDOW_SECONDS)
            samples = load(track.audio, slowfast.SAMPLE_RATE, start=first, end=first + seconds)
            yield samples[: slowfast.WINDOW_SAMPLES]

    def _logmels(self, pieces: Iterator[np.ndarray]) -> Iterator[Tensor]:
        while batch := list(islice(pieces, SLOWFAST_BATCH)):
            yield torch.stack([self.network.logmel(torch.tensor(w, device=self.mean.device)) for w in batch])


FEATURE_SOURCES = {
    source.kind: source for source in (SlowFastFeatures, EncoderFeatures, ScoreFeatures, EventFeatures)
}


def _frame_count(seconds: float) -> int:
    return max(1, math.ceil(round(seconds / HOP_SECONDS, 6)))


def _regrid(frames: np.ndarray, seconds: float) -> Tensor:
    return nn.functional.adaptive_avg_pool1d(torch.tensor(frames).float().T, _frame_count(seconds)).T
