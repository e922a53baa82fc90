"""A tagger says what sounds, and the built-in detector says when. docs/taggers.md has the method.

To sharpen the timing, each frame takes the mean tags of the frames that sound like it. A quiet frame just
before a bark shares the bark's window, but resembles quiet frames whose windows have no dog. This is the
non-local mean of image denoising. It needs to know nothing of the class.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice, tee
from typing import Protocol

import numpy as np

from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.audio.windows import Windowing, windows
from earwitness.detection.encoder import FRAME_SAMPLES, whole_frames
from earwitness.detection.frames import Detector, Frames
from earwitness.detection.neighbours import with_context
from earwitness.detection.taggers.fusion import Fusion, Mixer
from earwitness.ontology.classes import SoundClass

# Taggers take a very quiet recording for silence, but lose a little when all audio is brought to full level.
LEAST_PEAK, PEAK_FRAMES = 0.1, 125

Frame = tuple[Callable[[], np.ndarray], np.ndarray]
"""A function that gives the tags of the frame's excerpt, and the frame's own samples."""

CONTEXT_FRAMES = 62
# A frame counts 1/e as much if it is this far off in spectrum, in built-in scores, or in time.
_SCALE_DB, _SCALE_SCORES, _SCALE_FRAMES = 6.0, 0.3, 62.0
_RANGE_DB = 70
# A cut must gain this much log-likelihood in the mean band. The variance is in square decibels.
_LEAST_GAIN, _LEAST_VARIANCE = 10.0, 4.0
_BAND_STARTS = np.geomspace(6, FRAME_SAMPLES // 2, 13).astype(int)[:-1]  # from 75 Hz
_HANN = np.hanning(FRAME_SAMPLES).astype(np.float32)


class Tagger(Protocol):
    """`class_names` are AudioSet's ids or names, or any others. `Family` explains the other fields."""

    name: str
    class_names: Sequence[str]
    windows: Windowing
    longest_frames: int
    thresholds: tuple[float, float]

    def tag(self, samples: np.ndarray) -> np.ndarray:
        """A probability for each class, of at least `windows.length` frames of 16 kHz audio."""


class FusedDetector:
    """Scores the tagger's classes and, if the tagger covers most of AudioSet, all the built-in ones too."""

    sample_rate = SAMPLE_RATE

    def __init__(self, tagger: Tagger, built_in: Detector, fusion: Fusion | None = None) -> None:
        self.name = f"{tagger.name} + {built_in.name}"
        self._tagger, self._built_in = tagger, built_in
        fusion = fusion or Fusion(alone_threshold=tagger.thresholds[0], child_threshold=tagger.thresholds[1])
        self._mixer = Mixer(tagger.class_names, built_in.classes, fusion)
        self.classes: Sequence[SoundClass] = self._mixer.classes

    def detect(
        self, blocks: Iterable[np.ndarray], *, start: float = 0.0, live: bool = False
    ) -> Iterator[Frames]:
        ours, theirs = tee(blocks)
        frames, scored = self._frames(theirs, live), self._built_in.detect(ours, start=start, live=live)
        measured = ((block, self._measures(block, frames)) for block in scored)
        for block, context, inside in with_context(measured, CONTEXT_FRAMES, looks_ahead=not live):
            weights = similarity(context["bands"], context["scores"], context["audible"], inside)
            # Averaging square roots favours low tags: a window that lacks a sound is the better evidence.
            tags = (weights @ np.sqrt(context["tags"])) ** 2
            scores = self._mixer.fuse(tags, block.scores)
            yield replace(block, scores=scores * block.audible[:, None])

    def _frames(self, blocks: Iterable[np.ndarray], live: bool) -> Iterator[Frame]:
        """The tagger hears an excerpt only if one of its frames turns out to be audible, and then once."""
        tagger, longest = self._tagger, 0 if live else self._tagger.longest_frames
        layout = Windowing(hop=3 * longest, slack=longest) if longest else tagger.windows
        peaks: deque[float] = deque(maxlen=1 if longest else PEAK_FRAMES // layout.hop)
        for window in windows(blocks, FRAME_SAMPLES, layout):
            frames = whole_frames(window.samples).reshape(-1, FRAME_SAMPLES)[window.kept]
            excerpts = [(window.samples[-layout.length * FRAME_SAMPLES :], frames)]
            if longest:
                lengths = stretches(band_levels(frames), tagger.windows.hop, longest)
                excerpts = [(part.ravel(), part) for part in np.split(frames, np.cumsum(lengths)[:-1])]
            for samples, own in excerpts:
                peaks.append(float(np.abs(samples).max()))
                tags = cache(partial(self._tags, samples * max(1.0, LEAST_PEAK / max(*peaks, 1e-9))))
                yield from ((tags, frame) for frame in own)

    def _tags(self, samples: np.ndarray) -> np.ndarray:
        lacking = max(self._tagger.windows.length * FRAME_SAMPLES - len(samples), 0)
        return self._mixer.with_children(self._tagger.tag(np.pad(samples, (0, lacking)).astype(np.float32)))

    def _measures(self, block: Frames, frames: Iterator[Frame]) -> np.ndarray:
        """A structured array with a record for each of the block's frames, which it takes from `frames`."""
        excerpts, samples = zip(*islice(frames, len(block.scores)), strict=True)
        silence = np.zeros(len(self._mixer.tagged))
        tags = [tags() if audible else silence for tags, audible in zip(excerpts, block.audible, strict=True)]
        bands = band_levels(np.stack(samples))
        fields = {"tags": np.array(tags), "scores": block.scores, "bands": bands, "audible": block.audible}
        types = np.dtype([(name, "f4", values.shape[1:]) for name, values in fields.items()])
        return np.rec.fromarrays(list(fields.values()), types)


def band_levels(frames: np.ndarray) -> np.ndarray:
    """(frames, samples) to (frames, 12) levels in dB."""
    power = np.abs(np.fft.rfft(frames * _HANN, norm="forward")) ** 2
    return 10 * np.log10(np.add.reduceat(power, _BAND_STARTS, axis=1) + 1e-30)


def stretches(bands: np.ndarray, shortest: int, longest: int) -> list[int]:
    """The lengths of the stretches into which (frames, bands) levels fall, cut where the sound changes.

    This is binary segmentation, by the likelihood ratio of two diagonal Gaussians to one.
    """
    if len(bands) < 2 * shortest:
        return [len(bands)]

    def costs(levels: np.ndarray) -> np.ndarray:
        """The negative log-likelihood of the first frame, of the first two, and so on."""
        counts = np.arange(1, len(levels) + 1)
        mean, square = (np.cumsum(levels**power, 0, float) / counts[:, None] for power in (1, 2))
        return counts * np.log(square - mean**2 + _LEAST_VARIANCE).mean(1) / 2

    before, after = costs(bands), costs(bands[::-1])[::-1]
    gains = (before[-1] - before[:-1] - after[1:])[shortest - 1 : len(bands) - shortest]
    if gains.max() < _LEAST_GAIN and len(bands) <= longest:
        return [len(bands)]
    cut = shortest + int(gains.argmax()) if gains.max() >= _LEAST_GAIN else len(bands) // 2
    return [length for part in np.split(bands, [cut]) for length in stretches(part, shortest, longest)]


def similarity(bands: np.ndarray, scores: np.ndarray, audible: np.ndarray, inside: slice) -> np.ndarray:
    """(frames inside, frames) weights. Each row sums to 1, or to 0 where nothing is audible."""
    levels = np.maximum(bands - bands.max(), -_RANGE_DB) / np.sqrt(bands.shape[1])
    times = np.arange(len(bands))
    in_sound = _distances(levels, inside) / _SCALE_DB + _distances(np.sqrt(scores), inside) / _SCALE_SCORES
    distances = in_sound + np.abs(times[inside, None] - times) / _SCALE_FRAMES
    weights = np.exp(-np.minimum(distances, 40)).astype(np.float32) * audible
    # A frame counts for itself only as much as its nearest other does, or it would keep its own tags.
    own = np.arange(len(weights)), times[inside]
    weights[own] = 0
    weights[own] = np.maximum(weights.max(1), 1e-20) * audible[inside]
    return weights / np.maximum(weights.sum(1, keepdims=True), 1e-30)


def _distances(points: np.ndarray, inside: slice) -> np.ndarray:
    squares = np.einsum("fd,fd->f", points, points)
    return np.sqrt(np.maximum(squares[inside, None] + squares - 2 * points[inside] @ points.T, 0))
