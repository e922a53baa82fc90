"""The built-in hierarchy: finds the stretches in its kind of place, and their steps and activities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from earwitness.activities.chapters import find_chapters
from earwitness.activities.grid import Grid, SoundColumns, grid_of, running_total
from earwitness.activities.model import FLOOR, Model, best_runs
from earwitness.activities.narration import narrated
from earwitness.audio.decode import Source
from earwitness.ontology.taxonomy import Taxonomy
from earwitness.timeline import Activity, Chapter, Event, Stretch, Subactivity, union, within

# Anything shorter is a clip, which its captions describe, and not an activity.
SHORTEST_SECONDS = 30.0
# No sub-activity or activity reaches over a longer silence.
PAUSE_SECONDS = 180.0
# Penalties of a change, in log probability x seconds. Chosen by cross-validation on MultiAct.
PLACE_PENALTY = 60.0
SUBACTIVITY_PENALTY = 17.0
ACTIVITY_PENALTY = 40.0
FOLLOWS_WEIGHT = 3.0
SILENCE_WEIGHT = 0.5
FORBIDDEN = 1e6


@dataclass(frozen=True)
class Structure:
    subactivities: list[Subactivity] = field(default_factory=list)
    activities: list[Activity] = field(default_factory=list)
    chapters: list[Chapter] = field(default_factory=list)


class Hierarchy:
    """Finds only chapters. Its subclasses add sub-activities and activities."""

    name = "none"

    def build(
        self, events: Sequence[Event], duration: float, audio: Source | None = None, *, start: float = 0.0
    ) -> Structure:
        """The structure of the recording from `start` to `duration` seconds, as a player shows them."""
        return Structure(chapters=find_chapters(events, duration, start))


class Recogniser(Hierarchy):
    """A hierarchy that reads only events, so it works with any detector and with tables."""

    def __init__(self, model: Model, name: str) -> None:
        self.name = name
        self.model = model
        self._sounds = SoundColumns(model.sounds, model.taxonomy)

    def build(
        self, events: Sequence[Event], duration: float, audio: Source | None = None, *, start: float = 0.0
    ) -> Structure:
        structure = super().build(events, duration, start=start)
        for scene in self._scenes([event for event in events if self._sounds.columns(event.label)]):
            parts = self.subactivities(scene)
            structure.subactivities.extend(parts)
            structure.activities.extend(self.activities(parts, scene))
        return structure

    def _scenes(self, events: Sequence[Event]) -> Iterator[list[Event]]:
        """The events of each stretch that sounds like the model's kind of place."""
        for heard in filter(_is_long_enough, within(events, _sounding(events, PAUSE_SECONDS))):
            pieces = _Pieces(heard, self._sounds)
            scores = pieces.scores(self.model.place.probabilities(pieces.grid), silence_weight=0.0)
            runs = best_runs(scores, PLACE_PENALTY)
            spans = [pieces.span(first, last) for first, last, is_here in runs if is_here]
            yield from filter(_is_long_enough, within(heard, spans))

    def subactivities(self, events: Sequence[Event]) -> list[Subactivity]:
        """The sub-activities of one scene, taking it for granted that this is the model's kind of place."""
        pieces, names = _Pieces(events, self._sounds), self.model.taxonomy.names("subactivities")
        probabilities = self.model.steps.probabilities(pieces.grid)
        penalty = SUBACTIVITY_PENALTY - FOLLOWS_WEIGHT * np.array(self.model.follows)
        runs = best_runs(pieces.scores(probabilities, SILENCE_WEIGHT), penalty.clip(SUBACTIVITY_PENALTY / 3))
        found = []
        for first, last, column in runs:
            start, end = pieces.span(first, last)
            if end > start:
                confidence = _mean(probabilities[:, column], pieces.grid, start, end)
                found.append(Subactivity(label=names[column], start=start, end=end, confidence=confidence))
        return found

    def activities(
        self, parts: Sequence[Subactivity], events: Sequence[Event], whole: bool = False
    ) -> list[Activity]:
        """Runs of sub-activities, with captions and summaries. `whole` says that all are one activity."""
        if not parts:
            return []
        taxonomy = self.model.taxonomy
        grid = subactivity_grid(parts, taxonomy)
        probabilities = self.model.activities.probabilities(grid)
        total = running_total(np.log(probabilities + FLOOR))
        starts, ends = np.array([(part.start, part.end) for part in parts]).T
        scores = total[grid.frame_at(ends)] - total[grid.frame_at(starts)]
        names = taxonomy.names("activities")
        allowed = {inner.name: list(map(inner.may_stand_in, names)) for inner in taxonomy.subactivities}
        scores -= FORBIDDEN * ~np.array([allowed[part.label] for part in parts])
        runs = best_runs(scores, np.inf if whole else ACTIVITY_PENALTY)
        spans = [(parts[first].start, parts[last - 1].end) for first, last, _ in runs]
        found = []
        for (first, last, column), span, heard in zip(runs, spans, within(events, spans), strict=True):
            confidence = _mean(probabilities[:, column], grid, *span)
            activity = Activity(label=names[column], start=span[0], end=span[1], confidence=confidence)
            found.append(narrated(activity, parts[first:last], heard, taxonomy))
        return found


def subactivity_grid(parts: Sequence[Subactivity], taxonomy: Taxonomy) -> Grid:
    """Which sub-activity fills each frame: the input of the activity classifier."""
    names = taxonomy.names("subactivities")
    spans = [(part.start, part.end, names.index(part.label)) for part in parts]
    return grid_of(spans, min(part.start for part in parts), max(part.end for part in parts))


class _Pieces:
    """A stretch cut at the edges of its events, at most once a frame. A label can change only at a cut."""

    def __init__(self, events: Sequence[Event], sounds: SoundColumns) -> None:
        self._sounding = np.array(_sounding(events))
        start, end = self._sounding[0, 0], self._sounding[-1, 1]
        self.grid = sounds.grid(events, start, end)
        # Onsets come first, so that a frame with both is cut at the onset.
        times = np.r_[sorted(event.start for event in events), [event.end for event in events]]
        length = len(self.grid.values)
        frames, first = np.unique(self.grid.frame_at(times).clip(0, length - 1), return_index=True)
        self._frames = np.r_[frames, length]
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


def _sounding(events: Sequence[Event], pause_seconds: float = 0.0) -> list[Stretch]:
    return union(((event.start, event.end) for event in events), pause_seconds)


def _is_long_enough(events: Sequence[Event]) -> bool:
    return bool(events) and max(e.end for e in events) - min(e.start for e in events) >= SHORTEST_SECONDS


def _mean(probabilities: np.ndarray, grid: Grid, start: float, end: float) -> float:
    first, last = grid.frame_at(np.array([start, end]))
    return round(float(probabilities[min(first, len(probabilities) - 1) : last + 1].mean()), 3)
