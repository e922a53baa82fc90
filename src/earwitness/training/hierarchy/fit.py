"""From annotated recordings to the model's three classifiers. Settings were chosen by cross-validation.

They are logistic regressions: a few dozen recordings cannot train anything larger. They also learn from
copies with a detector's errors, and from scenes made up from the taxonomy.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from earwitness.activities.grid import Grid, SoundColumns
from earwitness.activities.model import Classifier, Model, contexts
from earwitness.activities.recognise import Recogniser, subactivity_grid
from earwitness.io.tables import label_key
from earwitness.ontology.classes import ancestors, known_classes
from earwitness.ontology.taxonomy import Category, Taxonomy
from earwitness.timeline import Activity, Event, Span, Subactivity

# The logit of a class with no example, which is then never chosen.
NEVER = -30.0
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

SCENE_SECONDS = 180.0
# People talk and play music wherever they are, so these sounds do not identify a place.
BACKGROUND = ("speech", "man speaking", "woman speaking", "child speaking", "music")


@dataclass(frozen=True)
class AnnotatedRecording:
    """One recording, with an annotator's or a detector's events. One with no steps is from another place."""

    name: str
    events: Sequence[Event]
    steps: Sequence[Subactivity] = ()
    activities: Sequence[Activity] = ()
    # The steps of each activity. Times do not give them: an annotated step may run into the next activity.
    sequences: Sequence[Sequence[str]] = ()

    @property
    def duration(self) -> float:
        spans: list[Span] = [*self.events, *self.steps, *self.activities]
        return max((span.end for span in spans), default=0.0)


class LabelledGrid(NamedTuple):
    """classes, weights: (frames,). A frame of weight 0 has no label."""

    grid: Grid
    classes: np.ndarray
    weights: np.ndarray


Examples = Sequence[AnnotatedRecording]
Sources = Sequence[tuple[Sequence[LabelledGrid], float]]


class Regression(NamedTuple):
    """Sample weights sum to 1, so one `strength` (scikit-learn's C) suits any size of data set.

    At a `balance` of 1 all classes weigh the same; at 0, as much as they occur.
    """

    reaches: tuple[int, ...]
    strength: float
    most_rows: int
    balance: float

    def fit(self, sources: Sources, columns: int, classes: int, rng: Generator) -> Classifier:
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
        by_reach = coefficients.reshape(len(self.reaches), columns, classes).round(3).tolist()
        return Classifier(reaches=list(self.reaches), weights=by_reach, bias=bias.round(3).tolist())

    def _rows(self, source: Sequence[LabelledGrid], share: float, columns: int, rng: Generator) -> Iterator:
        """(features, classes, weights) of evenly spread frames, at most the source's share of the rows."""
        total = sum(one.weights.sum() for one in source)
        stride = 1 + int(sum(np.count_nonzero(one.weights) for one in source) / (share * self.most_rows))
        for one in source:
            frames = np.flatnonzero(one.weights)[rng.integers(stride) :: stride]
            features = np.zeros((len(self.reaches), len(frames), columns), dtype=np.float32)
            for part, context in zip(features, contexts(one.grid, self.reaches), strict=True):
                part[:, one.grid.columns] = context[frames]
            weights = one.weights[frames] * share * stride / (total or 1)
            yield np.hstack(list(features)), one.classes[frames], weights


PLACE = Regression(reaches=(30,), strength=20_000, most_rows=40_000, balance=0.0)
STEPS = Regression(reaches=(2, 10), strength=600, most_rows=30_000, balance=0.1)
ACTIVITIES = Regression(reaches=(30, 120), strength=20, most_rows=10_000, balance=1.0)


def fit(
    annotated: Examples, taxonomy: Taxonomy, heard: Examples = (), elsewhere: Examples = (), seed: int = 0
) -> Model:
    """`heard` holds a detector's events in recordings with annotated steps; `elsewhere`, in other places."""
    rng = np.random.default_rng(seed)
    names, step_names = _sound_names([*annotated, *heard], taxonomy), taxonomy.names("subactivities")
    sounds = SoundColumns(names, taxonomy)
    misheard = [_misheard(one, taxonomy, rng) for one in annotated for _ in range(MISHEARD_COPIES)]
    everyday = [event.label for one in (*misheard, *heard) for event in one.events]

    def marked(kinds: Sequence[Category], level: str, span: Any) -> Iterator[AnnotatedRecording]:
        """Made-up scenes of each step or activity that the taxonomy says how to recognise."""
        for name, mark in ((kind.name, mark) for kind in kinds for mark in kind.marks * SCENES_PER_MARK):
            spans: Any = {level: [span(label=name, start=0, end=SCENE_SECONDS)]}
            yield AnnotatedRecording("", _marked_scene(mark, everyday, rng), **spans)

    def labelled(one: AnnotatedRecording) -> LabelledGrid:
        return _evened(_label(sounds.grid(one.events, 0, one.duration), one.steps, step_names))

    made_up = list(marked(taxonomy.subactivities, "steps", Subactivity))
    sources = {"annotated": annotated, "misheard": misheard, "heard": heard, "marked": made_up}
    here = {source: list(map(labelled, examples)) for source, examples in sources.items()}
    steps = [(here[source], share) for source, share in STEP_SHARES.items()]
    true_steps = [(one, one.steps) for one in annotated]
    model = Model(
        taxonomy=taxonomy,
        sounds=names,
        place=_fit_place(here, elsewhere, sounds, rng),
        steps=STEPS.fit(steps, len(names), len(step_names), rng),
        follows=_follows(annotated, step_names).round(3).tolist(),
        activities=_fit_activities(true_steps, taxonomy, rng),
    )
    # Activities will be recognised from the steps that are found, not the true ones: so learn from those too.
    again = [*annotated, *misheard[::MISHEARD_COPIES], *heard]
    again += marked(taxonomy.activities, "activities", Activity)
    find_steps = Recogniser(model, "").subactivities
    found_steps = [(one, find_steps(one.events)) for one in again if one.events and one.activities]
    model.activities = _fit_activities([*true_steps, *found_steps], taxonomy, rng)
    return model


def _sound_names(examples: Examples, taxonomy: Taxonomy) -> list[str]:
    marks = [mark for kind in (*taxonomy.events, *taxonomy.subactivities) for mark in kind.marks]
    labels = [sound.label for sound in known_classes()] + taxonomy.names("events")
    labels += [label for mark in marks for label in mark]
    labels += sorted({event.label for one in examples for event in one.events})
    return list({label_key(label): label for label in labels}.values())


def _label(grid: Grid, spans: Sequence[Subactivity | Activity], names: list[str]) -> LabelledGrid:
    """Of two spans that overlap, the shorter wins."""
    classes, weights = np.zeros(len(grid.values), dtype=int), np.zeros(len(grid.values))
    for span in sorted(spans, key=lambda span: span.start - span.end):
        first, last = grid.frame_at(np.array([span.start, span.end]))
        last = max(last, first + 1)
        classes[first:last] = names.index(span.label)
        weights[first:last] = (last - first) ** (LENGTH_POWER - 1)
    return LabelledGrid(grid, classes, weights)


def _evened(one: LabelledGrid) -> LabelledGrid:
    """Lower the weight of a class that fills much of one recording, so that it cannot dominate."""
    totals = np.bincount(one.classes, one.weights)
    return LabelledGrid(one.grid, one.classes, one.weights * (totals[one.classes] + 10) ** (LENGTH_POWER - 1))


def _fit_place(
    here: dict[str, list[LabelledGrid]], elsewhere: Examples, sounds: SoundColumns, rng: Generator
) -> Classifier:
    """Whether a frame is from this kind of place. `here` holds each source's LabelledGrids."""
    shared = {column for label in sounds.taxonomy.heard_elsewhere for column in sounds.columns(label)}
    made_up = [_scene_elsewhere(sounds.taxonomy, rng) for _ in range(SCENES_ELSEWHERE)]
    # A data set may have only audio or only events: the sources that it has take the share of the others.
    shares = {name: HERE_SHARES[name] for name, grids in here.items() if any(g.grid.columns for g in grids)}
    scale = sum(HERE_SHARES.values()) / (sum(shares.values()) or 1)
    sources = [([_place(one.grid, 1, shared) for one in here[name]], scale * shares[name]) for name in shares]
    for name, examples in (("made up", made_up), ("heard", elsewhere)):
        grids = (sounds.grid(one.events, 0, one.duration) for one in examples)
        sources.append(([_place(grid, 0, shared) for grid in grids], AWAY_SHARES[name]))
    return PLACE.fit(sources, len(sounds.names), 2, rng)


def _place(grid: Grid, here: int, shared: set[int]) -> LabelledGrid:
    """Silence belongs to no place. The `shared` columns are emptied, and so get no weight."""
    masked = replace(grid, values=grid.values * [column not in shared for column in grid.columns])
    return LabelledGrid(masked, np.full(len(grid.values), here), grid.values.any(axis=1).astype(float))


def _fit_activities(examples: list, taxonomy: Taxonomy, rng: Generator) -> Classifier:
    """From pairs of a recording and the steps, true or found, by which to recognise its activities."""
    names = taxonomy.names("activities")
    grids = [_label(subactivity_grid(own, taxonomy), one.activities, names) for one, own in examples if own]
    return ACTIVITIES.fit([(grids, 1.0)], len(taxonomy.subactivities), len(names), rng)


def _follows(examples: Examples, names: list[str]) -> np.ndarray:
    """(before, after): the log of how much likelier a step is after another than it is in general."""
    counts = np.zeros((len(names), len(names)))
    for sequence in (sequence for one in examples for sequence in one.sequences):
        for before, after in pairwise(sequence):
            counts[names.index(before), names.index(after)] += 1
    chance = (counts.sum(axis=0) + 1) / (counts.sum() + len(names))
    counts += FOLLOWS_PRIOR_COUNT * chance
    return np.log(counts / counts.sum(axis=1, keepdims=True) / chance)


def _misheard(example: AnnotatedRecording, taxonomy: Taxonomy, rng: Generator) -> AnnotatedRecording:
    """The example as an imperfect detector hears it: misses, confusions, broader classes and false alarms."""
    labels = sorted({event.label for event in example.events})
    names = {label: getattr(taxonomy.find("events", label), "heard_as", ()) or [label] for label in labels}
    # A detector errs in the same way all through one recording.
    label_shares = {label: rng.dirichlet(1 / np.arange(1, len(names[label]) + 1)) for label in labels}
    miss_rates = {label: rng.beta(1, 3) for label in labels}
    confusion, vagueness = rng.uniform(0, 0.25), rng.uniform(0, 0.6)
    heard = []
    for event in example.events:
        for start, end in _broken(event.start, event.end, rng):
            if rng.random() < miss_rates[event.label]:
                continue
            if rng.random() < confusion:
                label = _pick(names[_pick(labels, rng)], rng)
            else:
                label = names[event.label][int(rng.multinomial(1, label_shares[event.label]).argmax())]
            if rng.random() < vagueness:
                label = [*ancestors(label), label][0]
            heard.append(Event(label=label, start=start, end=end))
    marks_of = {category.name: category.marks for category in taxonomy.subactivities}
    for step in example.steps:
        marks = [mark[0] for mark in marks_of[step.label] if len(mark) == 1]
        if marks and rng.random() < 0.4:
            heard += _on_and_off(_pick(marks, rng), step.start, step.end, rng.uniform(0.2, 0.9), rng)
    return replace(example, events=[*heard, *_noise(example.duration, rng)])


def _marked_scene(mark: Sequence[str], everyday: Sequence[str], rng: Generator) -> list[Event]:
    """A simulated step or activity, made from one of its taxonomy marks and a few `everyday` sounds.

    A mark's first label fills much of the time; the others may come only now and then.
    """
    events = _noise(SCENE_SECONDS, rng) + _on_and_off(mark[0], 0, SCENE_SECONDS, rng.uniform(0.2, 1), rng)
    for label in mark[1:]:
        events += _on_and_off(label, 0, SCENE_SECONDS, _any_share(rng), rng, longest_seconds=2)
    for start in rng.uniform(0, SCENE_SECONDS - 1, rng.integers(8) if everyday else 0):
        events.append(Event(label=_pick(everyday, rng), start=start, end=start + 0.5))
    return events


def _scene_elsewhere(taxonomy: Taxonomy, rng: Generator) -> AnnotatedRecording:
    """A negative example for the place classifier: a few of the detector's classes at random."""
    marks = {label for step in taxonomy.subactivities for label in step.heard_as}
    labels = [sound.label for sound in known_classes() if sound.label not in marks]
    events = _noise(SCENE_SECONDS, rng)
    shared = rng.uniform() if taxonomy.heard_elsewhere else 0
    for _ in range(rng.geometric(0.4)):
        label = _pick(taxonomy.heard_elsewhere if rng.random() < shared else labels, rng)
        share = rng.uniform(0.5, 1) if rng.random() < 0.5 else _any_share(rng)
        events += _on_and_off(label, 0, SCENE_SECONDS, share, rng)
    return AnnotatedRecording("elsewhere", events)


def _any_share(rng: Generator) -> float:
    return float(np.exp(rng.uniform(np.log(0.03), np.log(0.7))))


def _pick(labels: Sequence[str], rng: Generator) -> str:
    return labels[int(rng.integers(len(labels)))]


def _broken(start: float, end: float, rng: Generator) -> Iterator[tuple[float, float]]:
    """The pieces into which a detector breaks a long sound."""
    while start < end:
        stop = min(end, start + 1 + rng.exponential(10))
        yield start, stop
        start = stop + rng.exponential(0.5)


def _on_and_off(
    label: str, start: float, end: float, share: float, rng: Generator, longest_seconds: float = 20
) -> list[Event]:
    usual_seconds = np.exp(rng.uniform(np.log(0.5), np.log(longest_seconds)))
    events = []
    while (start := start + rng.exponential(usual_seconds * (1 - share) / share)) < end:
        stop = min(end, start + 0.2 + rng.exponential(usual_seconds))
        events.append(Event(label=label, start=start, end=stop))
        start = stop
    return events


def _noise(seconds: float, rng: Generator) -> list[Event]:
    """False alarms of every class, up to three a minute, and at times a voice or a radio."""
    labels = [sound.label for sound in known_classes()]
    events = []
    for start in rng.uniform(0, seconds, rng.poisson(rng.uniform(0, 3) * seconds / 60)):
        events.append(Event(label=_pick(labels, rng), start=start, end=start + 0.2 + rng.exponential(1)))
    for start in np.arange(0, seconds, SCENE_SECONDS):
        if rng.random() < 0.25:
            end = min(seconds, start + SCENE_SECONDS)
            events += _on_and_off(_pick(BACKGROUND, rng), start, end, rng.uniform(0.1, 1), rng)
    return events
