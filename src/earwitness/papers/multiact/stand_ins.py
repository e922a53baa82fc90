"""Not in the paper: features in the place of SlowFast's, and audio in the place of EPIC-KITCHENS'."""

import math
import wave
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from earwitness.activities.grid import presence
from earwitness.audio.decode import Source, open_recording
from earwitness.audio.windows import Windowing, windows
from earwitness.errors import UsageError
from earwitness.io.writes import atomic_path
from earwitness.networks.features import FeatureExtractor
from earwitness.ontology.taxonomy import Taxonomy
from earwitness.papers import stand_ins
from earwitness.papers.multiact.corpus import Recording, recipe_id
from earwitness.papers.multiact.features import HOP_SECONDS, FeatureSource, FeatureTrack
from earwitness.timeline import Event
from earwitness.training.clips import read_clips
from earwitness.training.reporting import announce
from earwitness.training.synthesis import LEVELS_DB, Kitchen

PIECE_SECONDS = 60


class EventFeatures(FeatureSource):
    """How much of each frame each event class fills. It needs no audio."""

    kind = "events"

    def __init__(self, taxonomy: Taxonomy) -> None:
        super().__init__(taxonomy, "events", len(taxonomy.events))

    def paint(self, events: Sequence[Event], start: float, end: float) -> Tensor:
        """`events` bear the taxonomy's own names."""
        ids, hop = {name: index for index, name in enumerate(self.taxonomy.names("events"))}, HOP_SECONDS
        spans = (((e.start - start) / hop, (e.end - start) / hop, ids[e.label]) for e in events)
        return torch.from_numpy(presence(spans, _frame_count(end - start), self.width))


class _BuiltInFeatures(FeatureSource):
    extractor: FeatureExtractor

    def extract(self, audio: Source, start: float = 0.0, end: float | None = None) -> Tensor:
        rate, pool = self.extractor.sample_rate, torch.nn.functional.adaptive_avg_pool1d
        with open_recording(audio, rate=rate, start=start, end=end) as recording:
            pieces = (
                window.samples for window in windows(recording.blocks(), 1, Windowing(PIECE_SECONDS * rate))
            )
            return torch.cat(
                [pool(self.extractor(x).T, _frame_count(len(x) / rate)).T.half() for x in pieces]
            )


class ScoreFeatures(_BuiltInFeatures):
    """The built-in detector's score for each of its classes.

    A model that was trained on an earlier detector keeps that one's `identity` and number of `classes`:
    scores keep their meaning, and new classes come after the old.
    """

    kind = "scores"

    def __init__(self, taxonomy: Taxonomy, identity: str | None = None, classes: int | None = None) -> None:
        self.extractor = stand_ins.scores(stand_ins.scores().labels[:classes])
        super().__init__(taxonomy, identity or stand_ins.detector().name, self.extractor.width)


class EncoderFeatures(_BuiltInFeatures):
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
        # Little audio spans fewer directions than `width`. Whitened, the empty ones would swamp new audio.
        spanned = variances > variances.max() * 1e-6
        self.components.copy_(directions * spanned / (deviations * deviations.mean()).sqrt())

    def track(self, values: Tensor, audio: Source | None, start: float = 0.0) -> FeatureTrack:
        track = super().track(values, audio, start)
        return replace(track, values=track.values @ self.components.cpu())


def _frame_count(seconds: float) -> int:
    return max(1, math.ceil(round(seconds / HOP_SECONDS, 6)))


def render_audio(data: Path, recordings: Sequence[Recording], cache: Path) -> list[Path]:
    """Render each recording from its events, with clips of sources that no other split has."""
    if not (data / "clips").is_dir():
        raise UsageError(f"{data} has no clips to render audio from: give --audio, or --features events")
    clips, paths = read_clips(data), []
    for recording in recordings:
        split = {"train": "train", "validation": "tune", "evaluation": "test"}[recording.split]
        own = [clip for clip in clips if clip.split == split and clip.epic_class]
        key = recipe_id(recording.name, recording.events, [clip.path.name for clip in own], LEVELS_DB)
        paths.append(cache / f"rendered-{key}.wav")
        if not paths[-1].is_file():
            announce(f"rendering {recording.name}")
            kitchen = Kitchen(own, varied=split == "train")
            samples = kitchen.render(recording.events, recording.end, zlib.crc32(recording.name.encode()))
            with atomic_path(paths[-1]) as partial, wave.open(str(partial), "wb") as file:
                file.setparams((1, 2, kitchen.rate, 0, "NONE", ""))
                file.writeframes((samples * 32767).astype("<i2").tobytes())
    return paths
