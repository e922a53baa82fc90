"""The built-in detector, and any that `earwitness train detector` makes, with its detector.json."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from earwitness.audio.spectra import SAMPLE_RATE, fine_spectrum
from earwitness.audio.windows import Window, windows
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
from earwitness.errors import EarwitnessError
from earwitness.io.documents import read_stored
from earwitness.io.machine import WEIGHTS, usable_cores
from earwitness.ontology.classes import SoundClass, lineages

FORMAT_VERSION = 1
DESCRIPTION_FILE = "detector.json"
NETWORK_FILE = "detector.onnx"
CNN_FILE = "picture.onnx"
# Decoding takes one thread, and feeds no more than this many.
MOST_THREADS = 6
CNN_WIDTH, _CNN_STEP_FRAMES = 1536, 4


class Entry(BaseModel):
    """A `SoundClass`, whose score is sigmoid(slope x logit + offset + its context's shift).

    `precision` and `recall` are on held-out audio, at the `high` threshold; None where nothing was held out.
    """

    label: str
    audioset_id: str | None
    parent: str | None
    gap_seconds: float
    low: float
    high: float
    told: bool
    slope: float = 1.0
    offset: float = 0.0
    precision: float | None = None
    recall: float | None = None


class Description(BaseModel):
    """`picture_share` is the spectrogram CNN's share of each logit; the head has the rest."""

    format_version: int = FORMAT_VERSION
    name: str
    encoder: str
    picture_share: float = 0.0
    classes: list[Entry]
    context: Context | None = None

    def sound_classes(self) -> list[SoundClass]:
        return [
            SoundClass(e.label, e.audioset_id, e.parent, e.gap_seconds, e.low, e.high, e.told)
            for e in self.classes
        ]


def read_description(folder: Path) -> Description:
    return read_stored(
        folder / DESCRIPTION_FILE, Description, FORMAT_VERSION, "the description of a detector"
    )


class BuiltInDetector:
    sample_rate = SAMPLE_RATE

    def __init__(self, folder: Path = WEIGHTS, threads: int | None = None) -> None:
        description = read_description(folder)
        if description.encoder != Encoder.name:
            raise EarwitnessError(f"{folder}: needs the encoder {description.encoder}, not {Encoder.name}")
        self.name = description.name
        self.classes: Sequence[SoundClass] = description.sound_classes()
        self._calibration = Calibration(description)
        self._encoder, self._head = Encoder(), open_network(folder / NETWORK_FILE)
        self._cnn_share = description.picture_share
        self._cnn = open_network(folder / CNN_FILE) if self._cnn_share else None
        self._threads = threads or min(usable_cores(), MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads)  # one for all the streams, such as a file's channels
        # What is fitted on the CNN's features holds for the shipped weights alone.
        self._shares_cnn_features = folder == WEIGHTS

    def detect(
        self, blocks: Iterable[np.ndarray], *, start: float = 0.0, live: bool = False
    ) -> Iterator[Frames]:
        audibility = Audibility()
        jobs = (
            (window, audibility(whole_frames(window.samples).reshape(-1, FRAME_SAMPLES))[window.kept], start)
            for window in windows(blocks, FRAME_SAMPLES, LIVE_WINDOWS if live else FILE_WINDOWS)
        )
        if live or self._threads == 1:
            yield from (self._score(*job) for job in jobs)
            return
        running: deque[Future[Frames]] = deque()
        for job in jobs:
            running.append(self._pool.submit(self._score, *job))
            if len(running) > 2 * self._threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)

    def _score(self, window: Window, audible: np.ndarray, start: float) -> Frames:
        first, last = start + window.first / SAMPLE_RATE, start + window.last / SAMPLE_RATE
        if not audible.any():
            widths = len(self.classes), Encoder.width, *[CNN_WIDTH] * self._shares_cnn_features
            scores, *zeros = (np.zeros((len(audible), width), np.float32) for width in widths)
            return Frames(first, last, Encoder.hop_seconds, scores, audible, *zeros)  # type: ignore[arg-type]
        features, cnn_features = self._encoder.encode_window(window.samples), None
        logits = self._head.run(None, {"input": features})[0]
        if self._cnn:
            outputs = self._cnn.run(None, {"input": fine_spectrum(levelled(window.samples))})
            logits += self._cnn_share * (outputs[0] - logits)
            if self._shares_cnn_features:
                cnn_features = outputs[1][np.arange(len(logits))[window.kept] // _CNN_STEP_FRAMES]
        scores = self._calibration(logits)[window.kept] * audible[:, None]
        return Frames(first, last, Encoder.hop_seconds, scores, audible, features[window.kept], cnn_features)


class Calibration:
    """Logits to scores. A class scores at least as high as each of its kinds."""

    def __init__(self, description: Description) -> None:
        classes = description.sound_classes()
        self._slopes = np.array([entry.slope for entry in description.classes], np.float32)
        self._offsets = np.array([entry.offset for entry in description.classes], np.float32)
        self._context = ContextPrior(description.context, classes) if description.context else None
        lines = [{label, *broader} for label, broader in lineages(classes).items()]
        families = [[kind for kind, line in enumerate(lines) if sound.label in line] for sound in classes]
        self._voices = [column for column, sound in enumerate(classes) if sound.parent == "speech"]
        self._members = np.concatenate(families)
        self._family_starts = np.cumsum([0, *map(len, families[:-1])])

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        """The (frames, classes) of one window, in and out."""
        offsets = self._offsets + (self._context(logits.max(0)) if self._context else 0)
        scores = 1 / (1 + np.exp(-np.maximum(logits * self._slopes + offsets, -30)))
        # Real speech is seldom labelled by speaker, so the heads do not learn that one voice is one kind.
        voices = scores[:, self._voices]
        scores[:, self._voices] *= (voices / voices.max(1, keepdims=True, initial=1e-9)) ** 3
        return np.maximum.reduceat(scores[:, self._members], self._family_starts, axis=1)
