"""Scores of labels and of sequences of labels. Means are over the classes that occur in the truth."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike
from rapidfuzz.distance import Levenshtein


def _split(truth: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The sorted scores of the positives, and those of the negatives."""
    truth, scores = np.asarray(truth, dtype=bool), np.asarray(scores, dtype=float)
    return np.sort(scores[truth]), np.sort(scores[~truth])


def average_precision(truth: ArrayLike, scores: ArrayLike) -> float:
    """The mean precision at the score of each positive, uninterpolated. NaN with no positive.

    truth: (items,) booleans; scores: (items,).
    """
    positives, negatives = _split(truth, scores)
    hits, false = (len(side) - side.searchsorted(positives) for side in (positives, negatives))
    return _mean(hits / (hits + false))


def roc_area(truth: ArrayLike, scores: ArrayLike) -> float:
    """The chance that a positive outscores a negative, where a tie counts half. NaN if either is absent."""
    positives, negatives = _split(truth, scores)
    beaten = (negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")) / 2
    return _mean(beaten) / (len(negatives) or math.nan)


def d_prime(area: float) -> float:
    """The square root of 2 times the normal quantile of a ROC area; 0 is chance."""
    return math.sqrt(2) * NormalDist().inv_cdf(area) if 0 < area < 1 else (area - 0.5) * math.inf


def _mean(values: ArrayLike) -> float:
    """The mean of those that are not NaN."""
    return math.nan if np.isnan(values).all() else float(np.nanmean(np.asarray(values)))


def tagging_scores(truth: ArrayLike, scores: ArrayLike) -> dict[str, float]:
    """`map`, `mauc` and `d_prime` (of `mauc`). truth: (items, classes) booleans; scores: the same shape."""
    columns = list(zip(np.asarray(truth).T, np.asarray(scores).T, strict=True))
    area = _mean([roc_area(*column) for column in columns])
    return {"map": _mean([average_precision(*c) for c in columns]), "mauc": area, "d_prime": d_prime(area)}


def classification_scores(truth: ArrayLike, scores: ArrayLike) -> dict[str, float]:
    """`top_1`, `top_5`, `mpca` (mean recall), `map` and `mauc`.

    truth: (items,) class indices; scores: (items, classes). Ties score as if broken at random.
    """
    truth, scores = np.asarray(truth), np.asarray(scores, dtype=float)
    own = scores[np.arange(len(truth)), truth][:, None]
    above, tied = (scores > own).sum(axis=1), (scores == own).sum(axis=1)
    top_1, top_5 = (np.clip((k - above) / tied, 0, 1) for k in (1, 5))
    recall = _mean([top_1[truth == index].mean() for index in np.unique(truth)])
    accuracy = {"top_1": float(top_1.mean()), "top_5": float(top_5.mean()), "mpca": recall}
    ranking = tagging_scores(truth[:, None] == np.arange(scores.shape[1]), scores)
    return accuracy | {"map": ranking["map"], "mauc": ranking["mauc"]}


def activity_error_rate(references: Sequence[Sequence], estimates: Sequence[Sequence]) -> float:
    """AER (Zhang et al.): summed edit distance over summed reference length. It can exceed 1."""
    errors = sum(Levenshtein.distance(*pair) for pair in zip(references, estimates, strict=True))
    return errors / sum(map(len, references))
