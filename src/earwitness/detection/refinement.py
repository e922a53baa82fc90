"""Two corrections to the CNN's logits: a second opinion on short excerpts, and smoothing over like moments.

Both act only between steps that sound alike to the CNN, so one sound does not change a different one.
"""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from earwitness.audio.spectra import spectrum
from earwitness.detection.encoder import FRAME_SAMPLES, Encoder, open_network

STEP_FRAMES, EXCERPT_FRAMES = 4, 20
# Steps up to this far apart count as one sound: not at all at the first cosine, and fully at the second.
_REACH_STEPS, _ALIKE_COSINES = 10, (0.2, 0.7)
# An excerpt is the most salient within this reach, so the encoder reads about a quarter of the audio.
_EXCERPT_REACH_STEPS = 9
# Below this logit a class is simply absent, and a difference of opinion on it means nothing.
_ABSENT_LOGIT = -4.0
# The power of an excerpt's loudest column, about that of audio that peaks at 0.7.
_LOUDEST_POWER = 2000.0


def excerpt_statistics(encoder: Encoder, magnitudes: np.ndarray) -> np.ndarray:
    """Whisper's (columns, bins) spectrum to the mean and the log spread of each of the encoder's features."""
    loudest = np.square(magnitudes).sum(1).max() + 1e-20
    features = encoder.encode_spectrum(magnitudes * np.sqrt(_LOUDEST_POWER / loudest, dtype=np.float32))
    return np.concatenate([features.mean(0), np.log(features.std(0) + 0.01)])


class Refinement:
    """The head on the encoder has `share` of the say. It is not sent to check the `speech` columns."""

    def __init__(self, head: Path, share: float, speech: list[int]) -> None:
        self._encoder, self._head, self._share, self._speech = Encoder(), open_network(head), share, speech

    def __call__(self, logits: np.ndarray, features: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The CNN's (frames, classes) logits, with its centred (steps, width) features of these samples."""
        padded = np.pad(logits, ((0, -len(logits) % STEP_FRAMES), (0, 0)), "edge")
        steps = padded.reshape(len(features), STEP_FRAMES, -1).mean(1)
        alike, places = _likeness(features), np.arange(len(steps))
        corrections, weights = np.zeros_like(steps), np.zeros((len(steps), 1), np.float32)
        for step in self._salient(steps):
            first = max(0, min(STEP_FRAMES * (step - 2), len(logits) - EXCERPT_FRAMES))
            own = logits[first : first + EXCERPT_FRAMES].max(0)
            other = self._opinion(samples[first * FRAME_SAMPLES :][: EXCERPT_FRAMES * FRAME_SAMPLES])
            weight = alike[:, max(0, step - 2) : step + 3].max(1, keepdims=True)
            corrections += weight * (np.maximum(other, _ABSENT_LOGIT) - np.maximum(own, _ABSENT_LOGIT))
            weights += weight
        revised = steps + self._share * corrections / np.maximum(weights, 1)
        change = alike @ revised / alike.sum(1, keepdims=True) - steps
        at = ((np.arange(len(logits), dtype=np.float32) + 0.5) / STEP_FRAMES - 0.5).clip(0, len(steps) - 1)
        return logits + np.maximum(1 - np.abs(at[:, None] - places, dtype=np.float32), 0) @ change

    def _salient(self, steps: np.ndarray) -> list[int]:
        """The steps around which the CNN suspects the most. They move with the audio, not with a window."""
        suspected = (1 / (1 + np.exp(-np.delete(steps, self._speech, 1).clip(-30)))).sum(1)
        salience = np.convolve(np.pad(suspected, 1, "edge"), np.ones(3), "valid")
        around = sliding_window_view(np.pad(salience, _EXCERPT_REACH_STEPS), 2 * _EXCERPT_REACH_STEPS + 1)
        return np.flatnonzero(around.argmax(1) == _EXCERPT_REACH_STEPS).tolist()

    def _opinion(self, samples: np.ndarray) -> np.ndarray:
        magnitudes = spectrum(np.pad(samples, (0, EXCERPT_FRAMES * FRAME_SAMPLES - len(samples))))
        return self._head.run(None, {"input": excerpt_statistics(self._encoder, magnitudes)[None]})[0][0]


def _likeness(features: np.ndarray) -> np.ndarray:
    """(steps, steps), from 0 to 1."""
    directions, (least, most) = features / np.linalg.norm(features, axis=1, keepdims=True), _ALIKE_COSINES
    alike = ((directions @ directions.T - least) / (most - least)).clip(0, 1)
    return np.triu(np.tril(alike, _REACH_STEPS), -_REACH_STEPS)
