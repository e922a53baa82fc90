"""Smooths the CNN's logits over nearby steps that sound alike, so that a steady sound keeps one name."""

import numpy as np

STEP_FRAMES = 4
# Steps up to this far apart count as one sound: not at all at the first cosine, and fully at the second.
_REACH_STEPS, _UNLIKE, _ALIKE = 10, 0.2, 0.7
# How far a step moves to the mean of those like it. More names sounds better, but blurs their order.
_SMOOTHING = 0.5


def smoothed(logits: np.ndarray, features: np.ndarray) -> np.ndarray:
    """(frames, classes) in and out, by the centred (steps, width) features. Unlike sounds are not mixed."""
    padded = np.pad(logits, ((0, -len(logits) % STEP_FRAMES), (0, 0)), "edge")
    steps = padded.reshape(len(features), STEP_FRAMES, -1).mean(1)
    directions = features / np.linalg.norm(features, axis=1, keepdims=True)
    alike = ((directions @ directions.T - _UNLIKE) / (_ALIKE - _UNLIKE)).clip(0, 1)
    alike = np.triu(np.tril(alike, _REACH_STEPS), -_REACH_STEPS)
    change = _SMOOTHING * (alike @ steps / alike.sum(1, keepdims=True) - steps)
    places = ((np.arange(len(logits)) + 0.5) / STEP_FRAMES - 0.5).clip(0, len(steps) - 1)
    interpolation = np.maximum(1 - np.abs(places[:, None] - np.arange(len(steps))), 0, dtype=np.float32)
    return logits + interpolation @ change
