"""What the tasks read: one feature vector every 0.2 s, from Auditory SlowFast or a stand-in.

The stand-ins are not in the paper. They are the built-in encoder, the built-in detector's scores, and events.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from earwitness.activities.grid import presence
from earwitness.audio.decode import Source, load, open_recording
from earwitness.audio.windows import Windowing, windows
from earwitness.errors import EarwitnessError
from earwitness.networks import checkpoints
from earwitness.networks.features import FeatureExtractor, fingerprint, spec_augment
from earwitness.ontology.taxonomy import Taxonomy
from earwitness.papers import stand_ins
from earwitness.papers.multiact import slowfast
from earwitness.timeline import Event

HOP_SECONDS = 0.2
WINDOW_SECONDS = 2.0
SLOWFAST_BATCH = 16
PIECE_SECONDS = 60  # how much audio a stand-in is given at a time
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
    _pooled: dict[int, "FeatureTrack"] = field(default_factory=dict, init=False)

    @property
    def end(self) -> float:
        return self.start + (len(self.values) - 1) * self.hop + self.window

    def to_frames(self, seconds: Any) -> Any:
        """A frame's time is the centre of its window."""
        return (seconds - self.start - self.window / 2) / self.hop

    def to_seconds(self, frames: Any) -> Any:
        return self.start + self.window / 2 + frames * self.hop

    def span(self, start: float, end: float) -> Tensor:
        """Every frame whose window overlaps the span; the nearest one if none does."""
        first = math.floor(round((start - self.start - self.window) / self.hop, 6)) + 1
        first = min(max(0, first), len(self.values) - 1)
        return self.values[first : max(first + 1, math.ceil(round((end - self.start) / self.hop, 6)))]

    def pooled(self, frames: int) -> "FeatureTrack":
        """The means of `frames` frames at a time. They are computed once."""
        if frames > 1 and frames not in self._pooled:
            values = nn.functional.avg_pool2d(self.values[None], (frames, 1), ceil_mode=True)[0]
            window = self.window + self.hop * (frames - 1)
            self._pooled[frames] = replace(self, values=values, hop=self.hop * frames, window=window)
        return self._pooled.get(frames, self)


class _SourceConfig(BaseModel):
    """`nesting` is (sub-activities, activities): the training seconds of each part inside each activity."""

    features: Literal["slowfast", "encoder", "scores", "events"]
    identity: str
    taxonomy: Taxonomy
    nesting: list[list[float]]


class FeatureSource(nn.Module):
    """A source of features. It stores the training set's mean and scale, to standardise them.

    `identity` changes whenever the features would.
    """

    kind: str
    extractor: FeatureExtractor
    window = HOP_SECONDS
    mean: Tensor
    scale: Tensor

    def __init__(self, taxonomy: Taxonomy, identity: str, width: int) -> None:
        super().__init__()
        self.taxonomy, self.identity, self.width = taxonomy, identity, width
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def save(self, folder: Path, nesting: list[list[float]]) -> None:
        config = {"features": self.kind, "identity": self.identity, "taxonomy": self.taxonomy.model_dump()}
        checkpoints.save_model(folder, "multiact", config | {"nesting": nesting}, self.state_dict())

    @staticmethod
    def load(folder: Path) -> tuple["FeatureSource", list[list[float]]]:
        """The source that was saved in `folder`, and its nesting."""
        config, weights = checkpoints.load_model(folder, "multiact", _SourceConfig)
        earlier = (config.identity, len(weights["mean"])) if config.features == "scores" else ()
        source = SOURCES[config.features](config.taxonomy, *earlier)
        if source.kind == "encoder" and source.identity != config.identity:
            raise EarwitnessError(f"{folder}: trained on {config.identity}, not on today's {source.identity}")
        checkpoints.fill(source, weights, folder)
        source.identity = config.identity
        return source, config.nesting

    def extract(self, audio: Source, start: float = 0.0, end: float | None = None) -> Tensor:
        """(frames, width), unscaled. By default, the output of `extractor`, averaged over each frame."""
        rate, pool = self.extractor.sample_rate, nn.functional.adaptive_avg_pool1d
        pieces = _windows(audio, rate, start, end, Windowing(PIECE_SECONDS * rate))
        return torch.cat([pool(self.extractor(x).T, _frame_count(len(x) / rate)).T.half() for x in pieces])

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
        layout = Windowing(hop, after=slowfast.WINDOW_SAMPLES - hop)
        pieces = _windows(audio, slowfast.SAMPLE_RATE, start, end, layout)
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


class EventFeatures(FeatureSource):
    """How much of each frame each event class fills. It needs no audio."""

    kind = "events"

    def __init__(self, taxonomy: Taxonomy) -> None:
        super().__init__(taxonomy, "events", len(taxonomy.events))

    def paint(self, events: Sequence[Event], start: float, end: float) -> Tensor:
        """(frames, width) from `start` to `end` seconds. The events' labels are the taxonomy's."""
        ids = {name: index for index, name in enumerate(self.taxonomy.names("events"))}
        spans = ((event.start, event.end, ids[event.label]) for event in events)
        return torch.from_numpy(presence(spans, _frame_count(end - start), self.width, start, HOP_SECONDS))


class ScoreFeatures(FeatureSource):
    """The built-in detector's score for each of its classes.

    A model that was trained on an earlier detector keeps that one's `identity` and number of `classes`:
    scores keep their meaning, and new classes come after the old.
    """

    kind = "scores"

    def __init__(self, taxonomy: Taxonomy, identity: str | None = None, classes: int | None = None) -> None:
        self.extractor = stand_ins.scores(stand_ins.scores().labels[:classes])
        super().__init__(taxonomy, identity or stand_ins.detector().name, self.extractor.width)


class EncoderFeatures(FeatureSource):
    """The built-in encoder's leading principal components, which keep the models' first layers small."""

    kind = "encoder"
    components: Tensor

    def __init__(self, taxonomy: Taxonomy) -> None:
        self.extractor = stand_ins.encoder()
        super().__init__(taxonomy, self.extractor.name, self.extractor.width)
        self.width = 256
        self.register_buffer("components", torch.zeros(self.extractor.width, self.width))

    def fit_scale(self, sample: Tensor) -> None:
        super().fit_scale(sample)
        scaled = super().track(sample, None).values
        variances, directions = (part[..., -self.width :] for part in torch.linalg.eigh(scaled.T.cov()))
        # Half whitened: the first few components would otherwise drown the rest.
        deviations = variances.clamp(min=1e-6).sqrt()
        # A small training set spans fewer than `width` directions. Whitening would blow up the others.
        spanned = variances > variances.max() * 1e-6
        self.components.copy_(directions * spanned / (deviations * deviations.mean()).sqrt())

    def track(self, values: Tensor, audio: Source | None, start: float = 0.0) -> FeatureTrack:
        track = super().track(values, audio, start)
        return replace(track, values=track.values @ self.components.cpu())


SOURCES: dict[str, Any] = {source.kind: source for source in FeatureSource.__subclasses__()}


def _frame_count(seconds: float) -> int:
    return max(1, math.ceil(round(seconds / HOP_SECONDS, 6)))


def _windows(audio: Source, rate: int, start: float, end: float | None, layout: Windowing) -> Iterator:
    with open_recording(audio, rate=rate, start=start, end=end) as recording:
        yield from (window.samples for window in windows(recording.blocks(), 1, layout))
