"""Sharpens a tagger's timing: each frame takes the mean tags of the frames that sound like it.

A quiet frame just before a bark shares the bark's window, but resembles quiet frames whose windows have no
dog. This is the non-local mean of image denoising. It needs to know nothing of the class.
"""

import numpy as np

from earwitness.detection.encoder import FRAME_SAMPLES

CONTEXT_FRAMES = 62
# A frame counts 1/e as much if it is this far off in spectrum, in built-in scores, or in time.
_SCALE_DB, _SCALE_SCORES, _SCALE_FRAMES = 6.0, 0.3, 62.0
_RANGE_DB = 70
# A cut must gain this much log-likelihood in the mean band. The variance is in square decibels.
_LEAST_GAIN, _LEAST_VARIANCE = 10.0, 4.0
_BAND_STARTS = np.geomspace(6, FRAME_SAMPLES // 2, 13).astype(int)[:-1]  # from 75 Hz
_HANN = np.hanning(FRAME_SAMPLES).astype(np.float32)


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


def mean_tags(weights: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """Averaging square roots favours low tags: a window that lacks a sound says more than one that has it."""
    return (weights @ np.sqrt(tags)) ** 2


def _distances(points: np.ndarray, inside: slice) -> np.ndarray:
    squares = np.einsum("fd,fd->f", points, points)
    return np.sqrt(np.maximum(squares[inside, None] + squares - 2 * points[inside] @ points.T, 0))
