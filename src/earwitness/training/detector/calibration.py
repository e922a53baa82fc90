"""From out-of-fold logits to confidences, thresholds and each class's measured quality."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from earwitness.events.classes import SoundClass, known_classes
from earwitness.events.description import Entry
from earwitness.training.detector.labels import as_columns, with_descendants

PRECISION = 0.7
# A wrong "gunshot" costs more trust than a missed one.
ALARMING = {"gunshot", "bang", "screaming", "glass breaking", "smoke alarm", "fire"}
ALARMING_PRECISION = 0.85
LEAST_RECALL = 0.1
LEAST_POSITIVES = 5
_THRESHOLDS = np.arange(0.4, 0.9, 0.025)
_UNPROVEN_THRESHOLD = 0.6
_LOW_SHARE = 0.5
# How firmly a class's own curve is held to the one shared by all.
_SHRINKAGE = np.array([30.0, 3.0])


@dataclass(frozen=True)
class Trials:
    """(windows, classes) each: the peak logit from a head that did not train on the window, and the
    weight with which the class counts as present and as absent there."""

    peaks: np.ndarray
    present: np.ndarray
    absent: np.ndarray


def calibrate(trials: Trials) -> list[Entry]:
    shared = _platt(trials.peaks.ravel(), trials.present.ravel(), trials.absent.ravel(), np.array([1.0, 0.0]))
    curves = np.array(
        [_platt(*own, shared) for own in zip(trials.peaks.T, trials.present.T, trials.absent.T, strict=True)]
    )
    scores = expit(trials.peaks * curves[:, 0] + curves[:, 1])
    return [
        _entry(sound, curve, scores[:, as_columns(with_descendants([sound.label]))].max(1), present, absent)
        for sound, curve, present, absent in zip(
            known_classes(), curves, trials.present.T, trials.absent.T, strict=True
        )
    ]


def _platt(logits: np.ndarray, present: np.ndarray, absent: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The slope and offset under which the logits best predict presence (Platt, 1999)."""

    def cost(curve: np.ndarray) -> tuple[float, np.ndarray]:
        z, pull = logits * curve[0] + curve[1], _SHRINKAGE * (curve - prior)
        errors = (present + absent) * expit(z) - present
        value = -(present @ log_expit(z) + absent @ log_expit(-z)) + pull @ (curve - prior) / 2
        return value, np.array([errors @ logits, errors.sum()]) + pull

    return minimize(cost, prior, jac=True, method="L-BFGS-B", bounds=[(0.3, 3), (None, None)]).x


def _entry(
    sound: SoundClass, curve: np.ndarray, scores: np.ndarray, present: np.ndarray, absent: np.ndarray
) -> Entry:
    passed = scores >= _THRESHOLDS[:, None]
    right, wrong = passed @ present, passed @ absent
    precisions, recalls = right / np.maximum(right + wrong, 1e-9), right / max(present.sum(), 1e-9)
    wanted = ALARMING_PRECISION if sound.label in ALARMING else PRECISION
    measured = np.count_nonzero(present) >= LEAST_POSITIVES
    good = np.flatnonzero((precisions >= wanted) & (recalls >= LEAST_RECALL) & measured)
    # With no parent to speak for it, a weak class is told only when the head is sure.
    fallback = wanted if sound.label in ALARMING else _UNPROVEN_THRESHOLD
    choice = good[0] if len(good) else np.abs(_THRESHOLDS - fallback).argmin()
    high = round(float(_THRESHOLDS[choice]), 3)
    return Entry(
        label=sound.label,
        audioset_id=sound.audioset_id,
        parent=sound.parent,
        gap_seconds=sound.gap_seconds,
        low=round(high * _LOW_SHARE, 3),
        high=high,
        told=bool(len(good)) or sound.parent is None,
        slope=round(float(curve[0]), 3),
        offset=round(float(curve[1]), 3),
        precision=round(float(precisions[choice]), 2) if measured and right[choice] + wrong[choice] else None,
        recall=round(float(recalls[choice]), 2) if measured else None,
    )
