"""Logistic regression from labelled grids: a few dozen recordings bear nothing larger."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from earwitness.activities.model import Classifier, contexts
from earwitness.activities.presence import Grid

# The logit of a class with no example, which is then never chosen.
NEVER = -30.0


@dataclass(frozen=True)
class Labelled:
    """classes, weights: (frames,). A frame of weight 0 has no label."""

    grid: Grid
    classes: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Regression:
    """Sample weights sum to 1, so one `strength` (scikit-learn's C) suits any size of data set.

    At a `balance` of 1 all classes weigh the same; at 0, as much as they occur.
    """

    reaches: tuple[int, ...]
    strength: float
    most_rows: int
    balance: float

    def fit(
        self,
        sources: Sequence[tuple[Sequence[Labelled], float]],
        columns: int,
        classes: int,
        rng: np.random.Generator,
    ) -> Classifier:
        """Each source comes with its share of the weight."""
        rows = [row for source, share in sources for row in self._rows(source, share, columns, rng)]
        features, truth, weights = (np.concatenate(part) for part in zip(*rows, strict=True))
        weights /= np.bincount(truth, weights)[truth] ** self.balance
        seen = np.unique(truth)
        coefficients, bias = np.zeros((features.shape[1], classes)), np.full(classes, NEVER)
        bias[seen] = 0
        if len(seen) > 1:
            regression = LogisticRegression(C=self.strength, max_iter=200)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                regression.fit(features, truth, weights / weights.sum())
            # With two classes, scikit-learn gives weights for the second alone.
            fitted = seen[-len(regression.coef_) :]
            coefficients[:, fitted], bias[fitted] = regression.coef_.T, regression.intercept_
        return Classifier(
            reaches=list(self.reaches),
            weights=coefficients.reshape(len(self.reaches), columns, classes).round(3).tolist(),
            bias=bias.round(3).tolist(),
        )

    def _rows(
        self, source: Sequence[Labelled], share: float, columns: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """(features, classes, weights) of evenly spread frames, at most the source's share of the rows."""
        total = sum(one.weights.sum() for one in source)
        stride = 1 + int(sum(np.count_nonzero(one.weights) for one in source) / (share * self.most_rows))
        for one in source:
            frames = np.flatnonzero(one.weights)[rng.integers(stride) :: stride]
            features = np.zeros((len(self.reaches), len(frames), columns), dtype=np.float32)
            for part, context in zip(features, contexts(one.grid, self.reaches), strict=True):
                part[:, one.grid.columns] = context[frames]
            yield (
                np.hstack(list(features)),
                one.classes[frames],
                one.weights[frames] * share * stride / (total or 1),
            )
