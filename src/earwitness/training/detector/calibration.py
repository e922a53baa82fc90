"""From held-out logits to calibrated scores, thresholds and each class's measured quality."""

from dataclasses import asdict
from itertools import takewhile

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from earwitness.detection.builtin import Entry
from earwitness.ontology.classes import known_classes
from earwitness.training.detector.labels import RULES, as_columns, with_descendants

# A class's threshold is the lowest from which on it has the wanted precision. Its low one is a share of that.
THRESHOLDS, WANTED_PRECISION, LOW_SHARE = (0.25, 0.3, 0.35, 0.4, 0.45, 0.5), 0.92, 0.5
HIGHEST_BRIEF_THRESHOLD = 0.35
# A class with a lower precision than this, on so many clips or more, is reported as its parent.
LEAST_PRECISION, LEAST_CLIPS = 0.3, 15
# Scores are meant for real scenes. Single sounds count for less, and speak for the classes that those lack.
_SINGLE_WEIGHT = 0.15
# How firmly a class's offset is held to the one shared by all.
_SHRINKAGE = 5.0


def uncalibrated() -> list[Entry]:
    return [Entry(**asdict(sound)) for sound in known_classes()]


def calibrate(
    peaks: np.ndarray, present: np.ndarray, absent: np.ndarray, is_scene: np.ndarray
) -> list[Entry]:
    """For each held-out clip and class: the peak logit, and whether it is known to be present and absent."""
    weights, entries = np.where(is_scene, 1, _SINGLE_WEIGHT)[:, None], []
    slope, offsets = _platt_scaling(peaks, present * weights, absent * weights, is_scene)
    scores = expit(slope * peaks + offsets)
    for column, sound in enumerate(known_classes()):
        label, truth = sound.label, np.stack([present[:, column], absent[:, column]], 1)
        own = scores[:, as_columns(with_descendants([label]))].max(1)
        high = _threshold(label, own, truth * weights)
        (right, wrong), true = truth[own >= high].sum(0), truth[:, 0].sum()
        rivalry = sound.parent if sound.parent in RULES["rival_parents"] else None
        fields = {
            "low": high * LOW_SHARE,
            "high": high,
            "told": bool(right + wrong < LEAST_CLIPS or right >= LEAST_PRECISION * (right + wrong)),
            "rivalry": next(
                (name or None for name, some in RULES["rivalries"].items() if label in some), rivalry
            ),
            "covered_by": sorted(with_descendants(RULES["covered_by"].get(label, ()))),
            "gap_seconds": RULES["gap_seconds"].get(label, sound.gap_seconds),
            "shortest_seconds": RULES["shortest_seconds"].get(label),
            "precision": round(right / (right + wrong), 2) if true >= LEAST_CLIPS and right + wrong else None,
            "recall": round(right / true, 2) if true >= LEAST_CLIPS else None,
        }
        entries.append(
            Entry(**asdict(sound) | fields, slope=round(slope, 3), offset=round(offsets[column], 3))
        )
    return entries


def _threshold(label: str, scores: np.ndarray, truth: np.ndarray) -> float:
    """`truth` is (clips, 2): each clip's weight as one in which the class is present, and absent."""
    if label in RULES["thresholds"]:
        return RULES["thresholds"][label]

    def is_precise(threshold: float) -> bool:
        right, wrong = truth[scores >= threshold].sum(0)
        return bool(wrong <= (1 - WANTED_PRECISION) * (right + wrong + 0.5))

    highest = HIGHEST_BRIEF_THRESHOLD if label in with_descendants(RULES["brief"]) else THRESHOLDS[-1]
    lower = (threshold for threshold in reversed(THRESHOLDS) if threshold < highest)
    return min(takewhile(is_precise, lower), default=highest)


def _platt_scaling(
    peaks: np.ndarray, present: np.ndarray, absent: np.ndarray, is_scene: np.ndarray
) -> tuple[float, np.ndarray]:
    """Logistic regression (Platt, 1999) to one slope, and an offset for each class.

    Scenes and single sounds share the offsets, but each has its own curve. That of the scenes is returned.
    """
    inputs = np.stack([peaks, np.ones_like(peaks)], -1).astype(float)
    kinds = np.stack([is_scene, ~is_scene], 1)

    def cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        curves, own = np.split(parameters, [4])
        logits = np.einsum("rci,ri->rc", inputs, kinds @ curves.reshape(2, 2)) + own
        errors = (present + absent) * expit(logits) - present
        value = ((present + absent) * np.logaddexp(0, logits) - present * logits).sum()
        gradient = kinds.T @ np.einsum("rci,rc->ri", inputs, errors)
        return value + _SHRINKAGE * own @ own / 2, np.append(gradient, errors.sum(0) + _SHRINKAGE * own)

    bounds = [(0.1, None), (None, None)] * 2 + [(None, None)] * peaks.shape[1]
    best = minimize(cost, np.append([1, 0] * 2, np.zeros(peaks.shape[1])), jac=True, bounds=bounds).x
    return float(best[0]), best[1] + best[4:]
