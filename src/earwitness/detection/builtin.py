"""The built-in detector, and any that `earwitness train detector` makes, with its detector.json."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import fields
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from earwitness.audio.spectra import SAMPLE_RATE, fine_spectrum
from earwitness.audio.windows import Window, Windowing, windows
from earwitness.detection.audibility import Audibility
from earwitness.detection.context import Context, ContextPrior
from earwitness.detection.encoder import (
    FILE_WINDOWS,
    FRAME_SAMPLES,
    LIVE_WINDOWS,
    Encoder,
    levelled,
    open_network,
    whole_frames,
)
from earwitness.detection.frames import Frames
from earwitness.detection.rivals import family_columns
from earwitness.detection.smoothing import STEP_FRAMES, smoothed
from earwitness.errors import EarwitnessError
from earwitness.io.documents import read_stored
from earwitness.io.machine import WEIGHTS, usable_cores
from earwitness.ontology.classes import SoundClass

FORMAT_VERSION = 3
DESCRIPTION_FILE = "detector.json"
HEAD_FILE = "detector.onnx"
CNN_FILE = "picture.onnx"
# The one thread that decodes cannot keep more than this many busy.
MOST_THREADS = 6
CNN_WIDTH = 1536
# The CNN is local, so its windows need only overlap. Long ones waste less, and all begin on a step.
CNN_WINDOWS = Windowing(hop=340, before=20, after=20, opening=20, slack=20)


class Entry(BaseModel):
    """A `SoundClass`, whose score is sigmoid(slope x logit + offset + its context's shift).

    `precision` and `recall` are on held-out
    audio, at the `high` threshold; None where too little was held out.
    """

    label: str
    audioset_id: str | None
    parent: str | None
    gap_seconds: float
    low: float
    high: float
    told: bool
    rivalry: str | None = None
    covered_by: tuple[str, ...] = ()
    shortest_seconds: float | None = None
    slope: float = 1.0
    offset: float = 0.0
    precision: float | None = None
    recall: float | None = None


class Description(BaseModel):
    """Version 3 smooths the CNN's logits, and version 2 does not.

    Version 1 has a head on the `encoder`, and the CNN has `picture_share` of the say.
    """

    format_version: int = FORMAT_VERSION
    name: str
    encoder: str | None = None
    picture_share: float = 0.0
    classes: list[Entry]
    context: Context | None = None

    def sound_classes(self) -> list[SoundClass]:
        names = {field.name for field in fields(SoundClass)}
        return [SoundClass(**entry.model_dump(include=names)) for entry in self.classes]


def read_description(folder: Path) -> Description:
    return read_stored(
        folder / DESCRIPTION_FILE, Description, FORMAT_VERSION, "the description of a detector"
    )


class BuiltInDetector:
    sample_rate = SAMPLE_RATE

    def __init__(self, folder: Path = WEIGHTS, threads: int | None = None) -> None:
        description = read_description(folder)
        if description.encoder not in (None, Encoder.name):
            raise EarwitnessError(f"{folder}: needs the encoder {description.encoder}, not {Encoder.name}")
        self.name = description.name
        self.classes: Sequence[SoundClass] = description.sound_classes()
        self._calibration = Calibration(description)
        version, self._cnn_share = description.format_version, description.picture_share
        self._head = (Encoder(), open_network(folder / HEAD_FILE)) if version == 1 else None
        self._cnn = open_network(folder / CNN_FILE) if self._cnn_share or version > 1 else None
        self._smooths = version > 2
        self._threads = threads or min(usable_cores(), MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads)  # one for all the streams, such as a file's channels
        # Taught sounds are matched on the features of the shipped CNN, and on no other's.
        self._shares_cnn_features = folder == WEIGHTS

    def detect(
        self, blocks: Iterable[np.ndarray], *, start: float = 0.0, live: bool = False
    ) -> Iterator[Frames]:
        audibility = Audibility()
        layout = LIVE_WINDOWS if live else FILE_WINDOWS if self._head else CNN_WINDOWS
        jobs = (
            (window, audibility(whole_frames(window.samples).reshape(-1, FRAME_SAMPLES))[window.kept], start)
            for window in windows(blocks, FRAME_SAMPLES, layout)
        )
        if live or self._threads == 1:
            yield from (self._score(*job) for job in jobs)
            return
        running: deque[Future[Frames]] = deque()
        for job in jobs:
            running.append(self._pool.submit(self._score, *job))
            if len(running) > self._threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)

    def analyse(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One window's (frames, classes) logits, and its features: by frame in version 1, else by step."""
        outputs = self._cnn.run(None, {"input": fine_spectrum(levelled(samples))}) if self._cnn else []
        if not self._head:
            return smoothed(outputs[0], outputs[2]) if self._smooths else outputs[0], outputs[1]
        features = self._head[0].encode_window(samples)
        logits = self._head[1].run(None, {"input": features})[0]
        return logits + self._cnn_share * (outputs[0] - logits) if outputs else logits, features

    def _score(self, window: Window, audible: np.ndarray, start: float) -> Frames:
        def zeros(width: int) -> np.ndarray:
            return np.zeros((len(audible), width), np.float32)

        span = start + window.first / SAMPLE_RATE, start + window.last / SAMPLE_RATE
        scores, features = zeros(len(self.classes)), zeros(Encoder.width) if self._head else None
        cnn_features = zeros(CNN_WIDTH) if self._shares_cnn_features else None
        if audible.any():
            logits, own = self.analyse(window.samples)
            if self._head:
                features = own[window.kept]
            elif self._shares_cnn_features:
                cnn_features = own[np.arange(len(logits))[window.kept] // STEP_FRAMES]
            scores = self._calibration(logits)[window.kept] * audible[:, None]
        return Frames(*span, Encoder.hop_seconds, scores, audible, features, cnn_features)


class Calibration:
    """Logits to scores. A class scores at least as high as each of its child classes."""

    def __init__(self, description: Description) -> None:
        classes, entries = description.sound_classes(), description.classes
        self._slopes = np.array([entry.slope for entry in entries], np.float32)
        self._offsets = np.array([entry.offset for entry in entries], np.float32)
        self._context = ContextPrior(description.context, classes) if description.context else None
        self._families = {parent: own for parent, own in enumerate(family_columns(classes)) if len(own) > 1}
        self._voices = [column for column, s in enumerate(classes) if s.parent == "speech" and not s.rivalry]

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        """The (frames, classes) of one window, in and out."""
        offsets = self._offsets + (self._context(logits.max(0)) if self._context else 0)
        scores = 1 / (1 + np.exp(-np.maximum(logits * self._slopes + offsets, -30)))
        # Version 1 has no rivalries, and keeps one voice from being two kinds of speaker in this way.
        voices = scores[:, self._voices]
        scores[:, self._voices] *= (voices / voices.max(1, keepdims=True, initial=1e-9)) ** 3
        for parent, family in self._families.items():
            scores[:, parent] = scores[:, family].max(1)
        return scores
