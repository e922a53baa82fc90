"""From out-of-fold logits to confidences, thresholds and each class's measured quality."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from earwitness.events.classes import SoundClass, known_classes
from earwitness.events.description import Entry
from earwitness.training.detector.labels import as_columns, with_descendants

# Thresholds aim at the best F-beta: with 0.5, precision counts twice as much as recall.
BETA = 0.5
# A wrong "gunshot" costs more trust than a missed one.
ALARMING = {"gunshot", "bang", "screaming", "glass breaking", "smoke alarm", "fire"}
ALARMING_THRESHOLD = 0.6
# What a class with a parent must reach to be told by its own name.
LEAST_PRECISION, LEAST_RECALL, LEAST_POSITIVES = 0.5, 0.1, 5
LOWEST_THRESHOLD, HIGHEST_THRESHOLD = 0.25, 0.35
# A class that hardly works, or that nothing held out could test, is told only when the heads are sure.
LEAST_F_SCORE, UNPROVEN_THRESHOLD = 0.15, 0.5
LOW_SHARE = 0.4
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
    measured = np.count_nonzero(present) >= LEAST_POSITIVES
    high = _threshold(scores, present, absent) if measured else UNPROVEN_THRESHOLD
    high = round(ALARMING_THRESHOLD if sound.label in ALARMING else high, 3)
    right, wrong = present[scores >= high].sum(), absent[scores >= high].sum()
    precision, recall = right / max(right + wrong, 1e-9), right / max(present.sum(), 1e-9)
    return Entry(
        label=sound.label,
        audioset_id=sound.audioset_id,
        parent=sound.parent,
        gap_seconds=sound.gap_seconds,
        low=round(high * LOW_SHARE, 3),
        high=high,
        told=sound.parent is None
        or bool(measured and precision >= LEAST_PRECISION and recall >= LEAST_RECALL),
        slope=round(float(curve[0]), 3),
        offset=round(float(curve[1]), 3),
        precision=round(float(precision), 2) if measured and right + wrong else None,
        recall=round(float(recall), 2) if measured else None,
    )


def _threshold(scores: np.ndarray, present: np.ndarray, absent: np.ndarray) -> float:
    """For calibrated scores F-beta peaks at its own best value over 1 + beta squared.

    That moves less with the sample than the place of the peak does.
    """
    order = np.argsort(-scores)
    right, told = np.cumsum(present[order]), np.cumsum((present + absent)[order])
    best = np.max(right / (BETA**2 * present.sum() + told))
    if best * (1 + BETA**2) < LEAST_F_SCORE:
        return UNPROVEN_THRESHOLD
    return float(np.clip(best, LOWEST_THRESHOLD, HIGHEST_THRESHOLD))
