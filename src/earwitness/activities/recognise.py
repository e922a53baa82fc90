"""Steps and activities from events: is this the right kind of place, which steps, and which activities."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from earwitness.activities.chapters import find_chapters
from earwitness.activities.model import FLOOR, Model
from earwitness.activities.narration import narrate
from earwitness.activities.presence import Grid, presence, running_total
from earwitness.activities.sounds import HOP_SECONDS, MOST_FRAMES, Sounds, stretches, within
from earwitness.activities.structure import Structure
from earwitness.activities.taxonomy import Taxonomy
from earwitness.activities.viterbi import best_runs
from earwitness.timeline import Activity, Event, Subactivity

if TYPE_CHECKING:
    from earwitness.audio.decode import Source

# A clip is told by its captions; it takes longer than this to be an activity.
SHORTEST_SECONDS = 30.0
# No step or activity reaches over a longer silence.
PAUSE_SECONDS = 180.0
# Prices of a change, in log probability x seconds. Chosen by cross-validation on MultiAct.
PLACE_PRICE = 60.0
STEP_PRICE = 17.0
ACTIVITY_PRICE = 40.0
FOLLOWS_WEIGHT = 3.0
SILENCE_WEIGHT = 0.5
FORBIDDEN = 1e6


class Recogniser:
    """A hierarchy that reads only events, so it works with any detector and with tables."""

    def __init__(self, model: Model, name: str) -> None:
        self.name = name
        self.model = model
        self._sounds = Sounds(model.sounds, model.taxonomy)

    def build(
        self, events: Sequence[Event], duration: float, audio: "Source | None" = None, *, start: float = 0.0
    ) -> Structure:
        structure = Structure(chapters=find_chapters(events, duration, start))
        for scene in self._scenes([event for event in events if self._sounds.columns(event.label)]):
            steps = self.steps(scene)
            structure.subactivities.extend(steps)
            structure.activities.extend(self.activities(steps, scene))
        return structure

    def _scenes(self, events: Sequence[Event]) -> Iterator[list[Event]]:
        """The events of each stretch that sounds like the model's kind of place."""
        for heard in within(events, stretches(events, PAUSE_SECONDS)):
            if _seconds(heard) < SHORTEST_SECONDS:
                continue
            pieces = _Pieces(heard, self._sounds)
            scores = pieces.scores(self.model.place.probabilities(pieces.grid), silence_weight=0.0)
            spans = [pieces.span(first, last) for first, last, here in best_runs(scores, PLACE_PRICE) if here]
            yield from (scene for scene in within(heard, spans) if _seconds(scene) >= SHORTEST_SECONDS)

    def steps(self, events: Sequence[Event]) -> list[Subactivity]:
        """The steps of one scene, taking it for granted that this is the model's kind of place."""
        pieces = _Pieces(events, self._sounds)
        probabilities = self.model.steps.probabilities(pieces.grid)
        price = (STEP_PRICE - FOLLOWS_WEIGHT * np.array(self.model.follows)).clip(STEP_PRICE / 3)
        names = self.model.taxonomy.names("subactivities")
        steps: list[Subactivity] = []
        for first, last, step in best_runs(pieces.scores(probabilities, SILENCE_WEIGHT), price):
            start, end = pieces.span(first, last)
            if end > start:
                confidence = _mean(probabilities[:, step], pieces.grid, start, end)
                steps.append(Subactivity(label=names[step], start=start, end=end, confidence=confidence))
        return steps

    def activities(
        self, steps: Sequence[Subactivity], events: Sequence[Event], whole: bool = False
    ) -> list[Activity]:
        """Runs of steps, each with its caption and summary. `whole`: they are known to be one activity."""
        if not steps:
            return []
        taxonomy = self.model.taxonomy
        grid = step_grid(steps, taxonomy)
        probabilities = self.model.activities.probabilities(grid)
        total = running_total(np.log(probabilities + FLOOR))
        starts, ends = np.array([(step.start, step.end) for step in steps]).T
        scores = total[grid.frame_at(ends)] - total[grid.frame_at(starts)]
        allowed = {
            step.name: [step.may_stand_in(activity.name) for activity in taxonomy.activities]
            for step in taxonomy.subactivities
        }
        scores -= FORBIDDEN * ~np.array([allowed[step.label] for step in steps])
        runs = best_runs(scores, np.inf if whole else ACTIVITY_PRICE)
        spans = [(steps[first].start, steps[last - 1].end) for first, last, _ in runs]
        found = []
        for (first, last, kind), (start, end), heard in zip(runs, spans, within(events, spans), strict=True):
            label = taxonomy.activities[kind].name
            caption, summary = narrate(taxonomy.activities[kind], steps[first:last], heard, taxonomy)
            confidence = _mean(probabilities[:, kind], grid, start, end)
            found.append(
                Activity(
                    label=label, start=start, end=end, confidence=confidence, caption=caption, summary=summary
                )
            )
        return found


def step_grid(steps: Sequence[Subactivity], taxonomy: Taxonomy) -> Grid:
    """Which step fills each frame: the input of the activity classifier."""
    start, end = min(step.start for step in steps), max(step.end for step in steps)
    hop = max(HOP_SECONDS, (end - start) / MOST_FRAMES)
    columns = {name: i for i, name in enumerate(taxonomy.names("subactivities"))}
    spans = (((step.start - start) / hop, (step.end - start) / hop, columns[step.label]) for step in steps)
    return Grid(
        start, hop, list(columns.values()), presence(spans, int((end - start) / hop) + 1, len(columns))
    )


class _Pieces:
    """A stretch cut wherever an event starts or ends, though only once a frame: labels change only there."""

    def __init__(self, events: Sequence[Event], sounds: Sounds) -> None:
        self._sounding = stretches(events)
        start, end = self._sounding[0, 0], self._sounding[-1, 1]
        self.grid = sounds.grid(events, start, end)
        # Onsets come first, so that a frame with both is cut at the onset.
        times = np.r_[sorted(event.start for event in events), [event.end for event in events]]
        frames, first = np.unique(
            self.grid.frame_at(times).clip(0, len(self.grid.values) - 1), return_index=True
        )
        self._frames = np.r_[frames, len(self.grid.values)]
        self._times = np.r_[times[first], end]

    def scores(self, probabilities: np.ndarray, silence_weight: float) -> np.ndarray:
        """(pieces, classes): log probabilities, summed over each piece's frames."""
        weights = np.where(self.grid.values.any(axis=1, keepdims=True), 1.0, silence_weight)
        return np.diff(running_total(np.log(probabilities + FLOOR) * weights)[self._frames], axis=0)

    def span(self, first: int, last: int) -> tuple[float, float]:
        """The start and end of a run of pieces, without the silence at either end."""
        start, end = self._times[first], self._times[last]
        starts, ends = self._sounding.T
        opening = min(np.searchsorted(ends, start, side="right"), len(ends) - 1)
        closing = max(np.searchsorted(starts, end) - 1, 0)
        return float(max(start, starts[opening])), float(min(end, ends[closing]))


def _seconds(events: Sequence[Event]) -> float:
    return max(event.end for event in events) - min(event.start for event in events) if events else 0.0


def _mean(probabilities: np.ndarray, grid: Grid, start: float, end: float) -> float:
    first, last = grid.frame_at(np.array([start, end]))
    return round(float(probabilities[min(first, len(probabilities) - 1) : last + 1].mean()), 3)
