"""From annotated recordings to the model's three classifiers. Settings were chosen by cross-validation."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from earwitness.activities.model import Classifier, Model
from earwitness.activities.presence import Grid
from earwitness.activities.recognise import Recogniser, step_grid
from earwitness.activities.sounds import Sounds
from earwitness.activities.taxonomy import Taxonomy, plain
from earwitness.events.classes import known_classes
from earwitness.timeline import Activity, Subactivity
from earwitness.training.hierarchy import simulate
from earwitness.training.hierarchy.examples import Example
from earwitness.training.hierarchy.regression import Labelled, Regression
from earwitness.training.hierarchy.simulate import SCENE_SECONDS

PLACE = Regression(reaches=(30,), strength=20_000, most_rows=40_000, balance=0.0)
STEPS = Regression(reaches=(2, 10), strength=600, most_rows=30_000, balance=0.1)
ACTIVITIES = Regression(reaches=(30, 120), strength=20, most_rows=10_000, balance=1.0)
# Each source's share of the weight.
STEP_SHARES = {"annotated": 0.55, "misheard": 0.25, "heard": 0.15, "marked": 0.05}
HERE_SHARES = {"annotated": 0.05, "misheard": 0.12, "heard": 0.05, "marked": 0.08}
AWAY_SHARES = {"made up": 0.5, "heard": 0.2}

MISHEARD_COPIES = 3
SCENES_PER_MARK = 15
SCENES_ELSEWHERE = 1500
# A step's weight grows as this power of its length, so brief steps count nearly as much as long ones.
LENGTH_POWER = 0.4
FOLLOWS_PRIOR_COUNT = 15


def fit(
    annotated: Sequence[Example],
    taxonomy: Taxonomy,
    heard: Sequence[Example] = (),
    elsewhere: Sequence[Example] = (),
    seed: int = 0,
) -> Model:
    """`heard` holds a detector's events in recordings with annotated steps; `elsewhere`, in other places."""
    rng = np.random.default_rng(seed)
    names, step_names = _sound_names([*annotated, *heard], taxonomy), taxonomy.names("subactivities")
    sounds = Sounds(names, taxonomy)
    misheard = [simulate.misheard(one, taxonomy, rng) for one in annotated for _ in range(MISHEARD_COPIES)]
    everyday = [event.label for one in (*misheard, *heard) for event in one.events]
    marked = [
        Example(
            "",
            simulate.marked_scene(mark, everyday, rng),
            steps=[Subactivity(label=step.name, start=0, end=SCENE_SECONDS)],
        )
        for step in taxonomy.subactivities
        for mark in step.marks * SCENES_PER_MARK
    ]
    sources = {"annotated": annotated, "misheard": misheard, "heard": heard, "marked": marked}
    here = {
        source: [
            _evened(_label(sounds.grid(one.events, 0, one.duration), one.steps, step_names))
            for one in examples
        ]
        for source, examples in sources.items()
    }
    steps = [(here[source], share) for source, share in STEP_SHARES.items()]
    true_steps = [(one, one.steps) for one in annotated]
    model = Model(
        taxonomy=taxonomy,
        sounds=names,
        place=_fit_place(here, elsewhere, names, taxonomy, rng),
        steps=STEPS.fit(steps, len(names), len(step_names), rng),
        follows=_follows(annotated, step_names).round(3).tolist(),
        activities=_fit_activities(true_steps, taxonomy, rng),
    )
    # Activities will be told from the steps that are found, not the true ones: so learn from those too.
    recogniser = Recogniser(model, "")
    marked = [
        Example(
            "",
            simulate.marked_scene(mark, everyday, rng),
            activities=[Activity(label=activity.name, start=0, end=SCENE_SECONDS)],
        )
        for activity in taxonomy.activities
        for mark in activity.marks * SCENES_PER_MARK
    ]
    again = (*annotated, *misheard[::MISHEARD_COPIES], *heard, *marked)
    found_steps = [(one, recogniser.steps(one.events)) for one in again if one.events and one.activities]
    model.activities = _fit_activities([*true_steps, *found_steps], taxonomy, rng)
    return model


def _sound_names(examples: Sequence[Example], taxonomy: Taxonomy) -> list[str]:
    marks = [mark for kind in (*taxonomy.events, *taxonomy.subactivities) for mark in kind.marks]
    labels = [
        *(sound.label for sound in known_classes()),
        *taxonomy.names("events"),
        *(label for mark in marks for label in mark),
        *sorted({event.label for one in examples for event in one.events}),
    ]
    return list({plain(label): label for label in labels}.values())


def _label(grid: Grid, spans: Sequence[Subactivity | Activity], names: list[str]) -> Labelled:
    """Of two spans that overlap, the shorter wins."""
    classes, weights = np.zeros(len(grid.values), dtype=int), np.zeros(len(grid.values))
    for span in sorted(spans, key=lambda span: span.start - span.end):
        first, last = grid.frame_at(np.array([span.start, span.end]))
        last = max(last, first + 1)
        classes[first:last] = names.index(span.label)
        weights[first:last] = (last - first) ** (LENGTH_POWER - 1)
    return Labelled(grid, classes, weights)


def _evened(one: Labelled) -> Labelled:
    """Twenty minutes of one cook's kneading should not outweigh all the other cooks' stirring."""
    totals = np.bincount(one.classes, one.weights)
    return Labelled(one.grid, one.classes, one.weights * (totals[one.classes] + 10) ** (LENGTH_POWER - 1))


def _fit_place(
    here: dict[str, list[Labelled]],
    elsewhere: Sequence[Example],
    names: list[str],
    taxonomy: Taxonomy,
    rng: np.random.Generator,
) -> Classifier:
    sounds = Sounds(names, taxonomy)
    shared = {column for label in taxonomy.heard_elsewhere for column in sounds.columns(label)}
    made_up = [simulate.scene_elsewhere(taxonomy, rng) for _ in range(SCENES_ELSEWHERE)]
    sources = [
        ([_place(one.grid, 1, shared) for one in here[name]], share) for name, share in HERE_SHARES.items()
    ]
    for name, examples in (("made up", made_up), ("heard", elsewhere)):
        grids = (sounds.grid(one.events, 0, one.duration) for one in examples)
        sources.append(([_place(grid, 0, shared) for grid in grids], AWAY_SHARES[name]))
    return PLACE.fit(sources, len(names), 2, rng)


def _place(grid: Grid, here: int, shared: set[int]) -> Labelled:
    """Silence belongs to no place. The `shared` columns are emptied, and so get no weight."""
    telling = replace(grid, values=grid.values * [column not in shared for column in grid.columns])
    return Labelled(telling, np.full(len(grid.values), here), grid.values.any(axis=1).astype(float))


def _fit_activities(
    examples: Sequence[tuple[Example, Sequence[Subactivity]]], taxonomy: Taxonomy, rng: np.random.Generator
) -> Classifier:
    names = taxonomy.names("activities")
    labelled = [_label(step_grid(steps, taxonomy), one.activities, names) for one, steps in examples if steps]
    return ACTIVITIES.fit([(labelled, 1.0)], len(taxonomy.subactivities), len(names), rng)


def _follows(examples: Sequence[Example], names: list[str]) -> np.ndarray:
    counts = np.zeros((len(names), len(names)))
    for sequence in (sequence for one in examples for sequence in one.sequences):
        for before, after in pairwise(sequence):
            counts[names.index(before), names.index(after)] += 1
    chance = (counts.sum(axis=0) + 1) / (counts.sum() + len(names))
    counts += FOLLOWS_PRIOR_COUNT * chance
    return np.log(counts / counts.sum(axis=1, keepdims=True) / chance)
