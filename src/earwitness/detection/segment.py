"""Frame scores to events, by double threshold, with no seam where blocks meet."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter

import numpy as np

from earwitness.detection.frames import Detections, Frames
from earwitness.detection.rivals import Rivalry
from earwitness.ontology.classes import SoundClass, lineages
from earwitness.timeline import Event

# A parent class waits this long for a child to be recognised, and makes no event this near to the child's.
PATIENCE_SECONDS = 1.0
# A run that is recognised late is taken to have begun at most this long before.
LOOKBACK_SECONDS = 20.0
# Sounds with long gaps are steady ones, so a very short run of one is a false alarm.
_STEADY_GAP_SECONDS, _SHORTEST_STEADY_SECONDS = 1.5, 0.6
_SHORTEST_SECONDS = 0.1
_LIKELIEST_CHILD_SHARE = 0.25
_LONGEST_TAIL_SECONDS = 4.0


def segment(
    frames: Iterable[Frames], classes: Sequence[SoundClass], sensitivity: float = 0.5
) -> Iterator[Detections]:
    """One `Detections` for each block and one for the end. A parent makes events only where no child does."""
    segmenter = _Segmenter(classes, sensitivity)
    now = 0.0
    for block in frames:
        now = block.end
        yield segmenter.add(block)
    yield Detections(now, segmenter.finish())


def runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """The first index and one past the last of each stretch of true values."""
    bounded = np.concatenate([[False], mask, [False]])  # far faster than np.diff's own padding
    edges = np.flatnonzero(bounded[1:] != bounded[:-1]).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def shifted(threshold: float, sensitivity: float) -> float:
    """The threshold at this sensitivity.

    A higher one lowers it, and so finds more sounds and more false ones.
    """
    odds = threshold / max(1 - threshold, 1e-6) * math.exp(5 * (0.5 - sensitivity))
    return odds / (1 + odds)


def event_of(sound: SoundClass, start: float, end: float, score: float) -> Event:
    """The start and the score are rounded to three decimals; the end is taken as it is."""
    start, score = round(float(start), 3), round(float(score), 3)
    return Event(label=sound.label, audioset_id=sound.audioset_id, start=start, end=end, confidence=score)


def floor_ms(seconds: float) -> float:
    """Rounded down, so that no event ends after its recording."""
    return math.floor(seconds * 1000 + 1e-6) / 1000


@dataclass
class _Run:
    start: float
    end: float
    peak: float


class _Track:
    """One class through time. `rising` is a run that is above `low` but is not yet an event."""

    def __init__(self, sound: SoundClass, column: int, sensitivity: float) -> None:
        self.sound, self.column = sound, column
        self.low, self.high = shifted(sound.low, sensitivity), shifted(sound.high, sensitivity)
        self.shortest = sound.shortest_seconds or (
            _SHORTEST_STEADY_SECONDS if sound.gap_seconds >= _STEADY_GAP_SECONDS else _SHORTEST_SECONDS
        )
        self.scale = self.high if sound.rivalry else 1.0  # rivals are compared by their own thresholds
        self.faintest = self.low * _LIKELIEST_CHILD_SHARE
        self.children: list[_Track] = []
        self.broader: list[_Track] = []
        self.covering: list[_Track] = []  # its children, and other classes that name its source better
        self.rising: _Run | None = None
        self.open: _Run | None = None
        self.recent: list[_Run] = []
        self.heard_until = -math.inf

    def push(self, all_scores: np.ndarray, edges: np.ndarray) -> list[Event]:
        """Take the (frames, classes) scores between `edges`, and give the events that have closed."""
        closed, scores = [], all_scores[:, self.column]
        for first, last in runs(self._sounding(all_scores, edges) & ~self._covered_by_children(edges)):
            run = _Run(float(edges[first]), float(edges[last]), float(scores[first:last].max()))
            closed += self._close_before(run.start)
            if self.open:
                self.open.end, self.open.peak = run.end, max(self.open.peak, run.peak)
                continue
            if self.rising and run.start - self.rising.end < 1e-3:
                run.start, run.peak = self.rising.start, max(run.peak, self.rising.peak)
            self.rising = run
            taken_until = (track.covered_until(run) for track in self.broader)
            run.start = max(run.start, edges[0] - LOOKBACK_SECONDS, *taken_until)
            if run.peak >= self.high and run.end - run.start >= self.shortest:
                self.open, self.rising = run, None
                self.recent = [old for old in self.recent if old.end > edges[0] - LOOKBACK_SECONDS] + [run]
        return closed + self._close_before(edges[-1])

    def covered_until(self, run: _Run) -> float:
        """Where the events that this class already has within `run` end."""
        return max((own.end for own in self.recent if own.end < run.end), default=-math.inf)

    def event(self, run: _Run) -> Event:
        return event_of(self.sound, run.start, floor_ms(run.end), run.peak)

    def _sounding(self, scores: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Frames above `low`, or in which this is the likeliest child of a parent above `high`.

        A run goes on while the parent stays high and no sibling sounds, so a fading guitar is not "music".
        """
        own = scores[:, self.column]
        sounding = own > self.low
        if not self.broader:
            return sounding
        parent = self.broader[0]
        sure = scores[:, parent.column] >= parent.high
        children = scores[:, [child.column for child in parent.children]]
        likeliest = (children / [child.scale for child in parent.children]).max(1)
        sounding |= sure & (own / [self.scale] >= likeliest) & (own > self.faintest)
        lasting = sure & (children <= [child.low for child in parent.children]).all(1)
        heard_until = np.maximum.accumulate(np.where(sounding, edges[1:], self.heard_until))
        self.heard_until = heard_until[-1]
        going_on = self.open is not None and edges[0] - self.open.end < 1e-3
        in_tail = edges[1:] < heard_until + _LONGEST_TAIL_SECONDS + 1e-3
        for first, last in runs(lasting & ~sounding & in_tail):
            sounding[first:last] = sounding[first - 1] if first else going_on
        return sounding

    def _covered_by_children(self, edges: np.ndarray) -> np.ndarray:
        covered = np.zeros(len(edges) - 1, bool)
        for run in (run for track in self.covering for run in track.recent):
            covered |= (edges[1:] > run.start - PATIENCE_SECONDS) & (edges[:-1] < run.end + PATIENCE_SECONDS)
        return covered

    def _close_before(self, now: float) -> list[Event]:
        if self.open is None or now - self.open.end <= self.sound.gap_seconds + 1e-6:
            return []
        run, self.open = self.open, None
        return [self.event(run)]


class _Segmenter:
    def __init__(self, classes: Sequence[SoundClass], sensitivity: float) -> None:
        tracks = {s.label: _Track(s, column, sensitivity) for column, s in enumerate(classes) if s.told}
        ancestors_of = lineages(classes)
        for label, track in tracks.items():
            track.broader = [tracks[name] for name in ancestors_of[label] if name in tracks]
            for broader in track.broader:
                broader.children.append(track)
        for track in tracks.values():
            better_names = [tracks[name] for name in track.sound.covered_by if name in tracks]
            track.covering = track.children + better_names
        order = TopologicalSorter({track: track.covering for track in tracks.values()})
        self.tracks = list(order.static_order())
        lows = np.array([shifted(sound.low, sensitivity) for sound in classes])
        names = dict.fromkeys(sound.rivalry for sound in classes)
        # Each channel has its own: a man on one microphone is no rival of a woman on another.
        self.rivalries = cache(lambda channel: [Rivalry(name, classes, lows) for name in names if name])
        self.waiting = np.empty((0, len(classes)), np.float32)
        self.waiting_edges = np.empty(0)

    def add(self, block: Frames) -> Detections:
        edges = np.append(block.start + block.hop_seconds * np.arange(len(block.scores)), block.end)
        channels = (block.channel_scores.values if block.channel_scores else block.scores[None]).copy()
        for channel, own in enumerate(channels):
            for rivalry in self.rivalries(channel):
                rivalry.silence_losers(own)
        scores = channels.max(0)
        self.waiting = np.concatenate([self.waiting, scores])
        self.waiting_edges = np.concatenate([self.waiting_edges[:-1], edges])
        closed = self._push([track for track in self.tracks if not track.covering], scores, edges)
        closed += self._push_broad(max(0, len(self.waiting) - round(PATIENCE_SECONDS / block.hop_seconds)))
        growing = [track.event(track.open) for track in self.tracks if track.open]
        return Detections(block.end, closed, growing, block)

    def finish(self) -> list[Event]:
        closed = self._push_broad(len(self.waiting))
        return closed + [track.event(track.open) for track in self.tracks if track.open]

    def _push_broad(self, count: int) -> list[Event]:
        scores, edges = self.waiting[:count], self.waiting_edges[: count + 1]
        self.waiting, self.waiting_edges = self.waiting[count:], self.waiting_edges[count:]
        return self._push([track for track in self.tracks if track.covering], scores, edges)

    @staticmethod
    def _push(tracks: list[_Track], scores: np.ndarray, edges: np.ndarray) -> list[Event]:
        if not len(scores):
            return []
        peaks = scores.max(0).tolist()
        awake = [track for track in tracks if track.open or peaks[track.column] > track.faintest]
        return [event for track in awake for event in track.push(scores, edges)]
