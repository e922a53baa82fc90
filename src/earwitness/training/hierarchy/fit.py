"""Fit the three classifiers. Each is a logistic regression: a few dozen recordings bear no more."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from earwitness.activities.model import Classifier, Model, contexts
from earwitness.activities.presence import Grid
from earwitness.activities.recognise import Recogniser, step_grid
from earwitness.activities.sounds import Sounds
from earwitness.activities.taxonomy import Taxonomy, plain
from earwitness.events.classes import known_classes
from earwitness.timeline import Activity, Subactivity
from earwitness.training.hierarchy import simulate
from earwitness.training.hierarchy.examples import Example

MISHEARD_COPIES = 3
SCENES_PER_MARKED_STEP = 30
SCENES_ELSEWHERE = 900
# An unseen class keeps this logit, and so is never chosen.
NEVER = -30.0


@dataclass(frozen=True)
class Level:
    """How one classifier is fitted. Sample weights sum to 1, so `strength` (C) suits any size of data set."""

    reaches: tuple[int, ...]
    strength: float
    rows: int


PLACE = Level(reaches=(20,), strength=3000, rows=40_000)
STEPS = Level(reaches=(1, 5, 20), strength=600, rows=30_000)
ACTIVITIES = Level(reaches=(40, 200), strength=30, rows=10_000)
# A step's weight grows as its length to this power: brief steps count nearly as much as long ones.
LENGTH_POWER = 0.4
BALANCE = 0.25
SHARES = (0.55, 0.25, 0.15, 0.05)


@dataclass(frozen=True)
class _Labelled:
    """classes, weights: (frames,). Frames of weight 0 have no label."""

    grid: Grid
    classes: np.ndarray
    weights: np.ndarray


def fit(
    annotated: Sequence[Example],
    taxonomy: Taxonomy,
    heard: Sequence[Example] = (),
    elsewhere: Sequence[Example] = (),
    seed: int = 0,
) -> Model:
    """`heard` are the same recordings with a detector's events, and `elsewhere` a detector's events of other places."""
    rng = np.random.default_rng(seed)
    names = _sound_names([*annotated, *heard], taxonomy)
    sounds = Sounds(names, taxonomy)
    misheard = [simulate.misheard(one, taxonomy, rng) for one in annotated for _ in range(MISHEARD_COPIES)]
    everyday = [event for one in misheard for event in one.events]
    marked = [
        simulate.marked_scene(step, everyday, rng)
        for step in taxonomy.subactivities
        if step.heard_as and everyday
        for _ in range(SCENES_PER_MARKED_STEP)
    ]
    made_up = [simulate.scene_elsewhere(taxonomy, rng) for _ in range(SCENES_ELSEWHERE)]
    here = [
        [(one, sounds.grid(one.events, 0, one.duration)) for one in source]
        for source in (annotated, misheard, heard, marked)
    ]
    away = [[sounds.grid(one.events, 0, one.duration) for one in source] for source in (made_up, elsewhere)]

    step_names = taxonomy.names("subactivities")
    steps = [[_label(grid, one.steps, step_names) for one, grid in source] for source in here]
    places = [[_place(one.grid, 1, one.weights > 0) for one in source] for source in steps]
    places += [[_place(grid, 0, True) for grid in source] for source in away]
    model = Model(
        taxonomy=taxonomy,
        sounds=names,
        place=_regress(
            zip(places, (0.1, 0.15, 0.15, 0.1, 0.25, 0.25), strict=True), PLACE, len(names), 2, rng
        ),
        steps=_regress(zip(steps, SHARES, strict=True), STEPS, len(names), len(step_names), rng, BALANCE),
        follows=_follows(annotated, step_names).round(3).tolist(),
        activities=_fit_activities([(one, one.steps) for one in annotated], taxonomy, rng),
    )
    # Activities will be told from the steps that are found, not the true ones: so learn from those too.
    recogniser = Recogniser(model, "")
    found = [
        (one, recogniser.steps(one.events))
        for one in (*annotated, *misheard[::MISHEARD_COPIES], *heard)
        if one.events
    ]
    model.activities = _fit_activities([*((one, one.steps) for one in annotated), *found], taxonomy, rng)
    return model


def _sound_names(examples: Sequence[Example], taxonomy: Taxonomy) -> list[str]:
    labels = [
        *(sound.label for sound in known_classes()),
        *taxonomy.names("events"),
        *(
            label
            for kind in (*taxonomy.events, *taxonomy.subactivities)
            for mark in kind.marks
            for label in mark
        ),
        *sorted({event.label for one in examples for event in one.events}),
    ]
    return list({plain(label): label for label in labels}.values())


def _label(grid: Grid, spans: Sequence[Subactivity] | Sequence[Activity], names: list[str]) -> _Labelled:
    classes, weights = np.zeros(len(grid.values), dtype=int), np.zeros(len(grid.values))
    for span in sorted(
        spans, key=lambda span: span.start - span.end
    ):  # of two that overlap, the shorter wins
        first, last = grid.frame_at(np.array([span.start, span.end]))
        last = max(last, first + 1)
        classes[first:last] = names.index(span.label)
        weights[first:last] = (last - first) ** (LENGTH_POWER - 1)
    return _Labelled(grid, classes, weights)


def _place(grid: Grid, here: int, labelled: np.ndarray | bool) -> _Labelled:
    return _Labelled(grid, np.full(len(grid.values), here), 1.0 * (grid.values.any(axis=1) & labelled))


def _fit_activities(
    examples: Sequence[tuple[Example, Sequence[Subactivity]]], taxonomy: Taxonomy, rng: np.random.Generator
) -> Classifier:
    names = taxonomy.names("activities")
    labelled = [_label(step_grid(steps, taxonomy), one.activities, names) for one, steps in examples if steps]
    return _regress([(labelled, 1.0)], ACTIVITIES, len(taxonomy.subactivities), len(names), rng, balance=1.0)


def _follows(examples: Sequence[Example], names: list[str], prior_count: float = 15.0) -> np.ndarray:
    counts = np.zeros((len(names), len(names)))
    for sequence in (sequence for one in examples for sequence in one.sequences):
        for before, after in pairwise(sequence):
            counts[names.index(before), names.index(after)] += 1
    chance = (counts.sum(axis=0) + 1) / (counts.sum() + len(names))
    return np.log(
        (counts + prior_count * chance) / (counts.sum(axis=1, keepdims=True) + prior_count) / chance
    )


def _regress(
    sources: Iterable[tuple[Sequence[_Labelled], float]],
    level: Level,
    columns: int,
    classes: int,
    rng: np.random.Generator,
    balance: float = 0.0,
) -> Classifier:
    """Each source fills its share of the rows. At a `balance` of 1 all classes weigh the same."""
    rows = [row for source, share in sources for row in _rows(source, share, level, columns, rng)]
    features, truth, weights = (np.concatenate(part) for part in zip(*rows, strict=True))
    weights /= np.bincount(truth, weights)[truth] ** balance
    seen = np.unique(truth)
    coefficients, bias = np.zeros((features.shape[1], classes)), np.full(classes, NEVER)
    bias[seen] = 0
    if len(seen) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = LogisticRegression(C=level.strength, max_iter=150).fit(
                features, truth, weights / weights.sum()
            )
        # With two classes, scikit-learn gives weights for the second alone.
        coefficients[:, seen[-len(fitted.coef_) :]] = fitted.coef_.T
        bias[seen[-len(fitted.coef_) :]] = fitted.intercept_
    return Classifier(
        reaches=list(level.reaches),
        weights=coefficients.reshape(len(level.reaches), columns, classes).round(3).tolist(),
        bias=bias.round(3).tolist(),
    )


def _rows(
    source: Sequence[_Labelled], share: float, level: Level, columns: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """(features, classes, weights) of evenly spread frames, at most the source's share of the level's rows."""
    total = sum(one.weights.sum() for one in source)
    stride = 1 + int(sum(np.count_nonzero(one.weights) for one in source) / (share * level.rows))
    for one in source:
        frames = np.flatnonzero(one.weights)[rng.integers(stride) :: stride]
        features = np.zeros((len(frames), len(level.reaches), columns), dtype=np.float32)
        for i, context in enumerate(contexts(one.grid, level.reaches)):
            features[:, i, one.grid.columns] = context[frames]
        yield (
            features.reshape(-1, len(level.reaches) * columns),
            one.classes[frames],
            one.weights[frames] * share * stride / total,
        )
