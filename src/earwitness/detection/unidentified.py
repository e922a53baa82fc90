"""Events for the loud stretches that no class accounts for, whatever the detector."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.audio.channels import Downmix
from earwitness.detection import acoustics
from earwitness.detection.frames import Detections, Frames, RecentFrames
from earwitness.detection.segment import event_of, floor_ms, runs, shifted
from earwitness.ontology.classes import SoundClass, ancestors, lineages
from earwitness.timeline import UNIDENTIFIED, Event, Span

# How long a stretch waits for the segmenter to name it, and how much of it is heard before it is worded.
_PATIENCE_SECONDS, _LIVE_PATIENCE_SECONDS = 10.0, 1.5
_JUDGED_SECONDS = 10.0
_HISTORY_SECONDS = 30.0
_GAP_SECONDS = 1.5
_MARGIN_SECONDS = 0.4  # of a named event, for its attack and its echo
# A sound is worth an event if it is loud, or if it stands out from the floor and is not lost beside the rest.
_LOUD_DB, _PLAIN_DB = -30.0, -40.0
_CONTRAST_DB, _RANGE_DB = 12.0, 12.0
_RIPPLE_DB = 8.0
_OUTBURST_DB = 15.0  # above a sound of even level, such as these
_EVEN_SOUNDS = {"rain", "wind", "stream", "waves", "vehicle", "engine", "fan", "insect", "frying"}
_TONE_SECONDS = 3.0
_SURE = 0.9  # what it takes to name a steady tone, such as an alarm
_BROADER_SCORE = 0.3


@dataclass
class _Stretch:
    """It may go on under other sounds, or pause, until `open_until`."""

    start: float
    end: float
    open_until: float = -math.inf
    is_judged: bool = False
    event: Event | None = None

    @property
    def span(self) -> Span:
        return Span(start=self.start, end=self.end)


class UnexplainedStretches:
    """Each gets the parent class whose children together are likely, or else a measured description."""

    def __init__(
        self, sample_rate: int, classes: Sequence[SoundClass], sensitivity: float, start: float, live: bool
    ) -> None:
        self._downmix = Downmix()
        self._meter = acoustics.Meter(sample_rate, start)
        self._frames = RecentFrames(_HISTORY_SECONDS)
        self._families, self._least_score = _families(classes), shifted(_BROADER_SCORE, sensitivity)
        self._tones = _Tones(self._meter, start)
        self._live, self._patience = live, _LIVE_PATIENCE_SECONDS if live else _PATIENCE_SECONDS
        self._done_until, self._loudest_db = start, -math.inf
        self._named: list[Event] = []
        self._stretches: list[_Stretch] = []
        self._faint: list[_Stretch] | None = []  # whatever is audible, for as long as there is no event

    def _measure(self, block: Frames) -> None:
        for audio in block.audio:
            self._meter.add(self._downmix(audio.samples))
        if block.audio_has_ended:
            self._meter.finish()
        self._frames.add(block)
        middles = self._meter.edges(block.start, block.end)[:-1] + acoustics.SLICE_SECONDS / 2
        places = ((middles - block.start) / block.hop_seconds).astype(int)
        self._meter.between(block.start, block.end)["audible"] = block.audible.take(places, mode="clip")

    def fill(self, stream: Iterable[Detections]) -> Iterator[Detections]:
        """The same stream with an event for each stretch added, and one more state at its end."""
        now = self._done_until
        for state in stream:
            if state.frames:
                self._measure(state.frames)
            state = self._tones.without_edges(state)
            now = state.now
            self._named += state.closed
            closed = self._advance(now - self._patience, now, state.open)
            growing = [stretch.event for stretch in self._stretches if stretch.event]
            # A file's captions wait for what is still undecided; a live listener cannot.
            waiting = (stretch.start for stretch in self._stretches if not stretch.is_judged)
            decided_until = now if self._live else min([self._done_until, *waiting])
            yield Detections(decided_until, state.closed + closed, state.open + growing, state.frames)
        self._named += self._tones.held
        closed = self._tones.held + self._advance(now, now, [], is_last=True)
        if self._faint and (longest := self._faint[0]).event:
            closed.append(longest.event)
        yield Detections(now, closed)

    def _advance(self, until: float, now: float, growing: list[Event], is_last: bool = False) -> list[Event]:
        """Go through the slices up to `until`, and give the events that have closed."""
        if until <= self._done_until and not is_last:
            return []
        named = self._named + growing
        slices, edges = (look(self._done_until, until) for look in (self._meter.between, self._meter.edges))
        edges, self._done_until = edges.clip(max=now), until
        if slices["audible"].any():
            covered = np.zeros(len(slices), bool)
            for event in named:
                if edges[0] - _MARGIN_SECONDS < event.end and event.start < until + _MARGIN_SECONDS:
                    covered |= self._explained_by(event, slices, edges, now)
            self._add(self._stands_out(slices, now), covered, edges)
            if self._faint is not None:
                for first, last in runs(slices["audible"]):
                    _extend(self._faint, float(edges[first]), float(edges[last]))
        ended_by = math.inf if is_last else until
        for stretch in self._stretches:
            self._update(stretch, named, stretch.open_until < ended_by)
        if named or any(stretch.event for stretch in self._stretches):
            self._faint = None
        elif self._faint:
            for stretch in self._faint:
                self._update(stretch, named, stretch.open_until < ended_by)
            self._faint = list({id(s): s for s in (max(self._faint, key=_seconds), self._faint[-1])}.values())
        closed = [s.event for s in self._stretches if s.event and s.open_until < ended_by]
        self._stretches = [stretch for stretch in self._stretches if stretch.open_until >= ended_by]
        self._named = [event for event in self._named if event.end > until - _HISTORY_SECONDS]
        self._meter.drop_before(until - _HISTORY_SECONDS)
        return closed

    def _explained_by(self, event: Event, slices: np.ndarray, edges: np.ndarray, now: float) -> np.ndarray:
        """The slices that the event spans.

        A steady sound, such as rain, does not explain a sudden loud one.
        """
        spanned = (edges[1:] > event.start - _MARGIN_SECONDS) & (edges[:-1] < event.end + _MARGIN_SECONDS)
        is_even = not _EVEN_SOUNDS.isdisjoint([event.label, *ancestors(event.label)])
        if is_even and len(own := self._meter.between(event.start, min(event.end, now))):
            spanned &= slices["level_db"] < max(acoustics.level_db(own, 0.8) + _OUTBURST_DB, _PLAIN_DB)
        return spanned

    def _stands_out(self, slices: np.ndarray, now: float) -> np.ndarray:
        around = self._meter.between(0, now)["level_db"]
        self._loudest_db = max(self._loudest_db, around.max())
        floor = np.partition(around, len(around) // 10)[len(around) // 10]
        plain = min(_PLAIN_DB, self._loudest_db - _RANGE_DB)
        least = min(_LOUD_DB, max(floor + _CONTRAST_DB, plain, around.max() - 2 * _RANGE_DB))
        if floor < least < floor + _RIPPLE_DB:  # a steady noise at this level would flicker in and out
            least = floor - _RIPPLE_DB if np.median(around) > least - _RIPPLE_DB / 2 else floor + _RIPPLE_DB
        return slices["audible"] & (slices["level_db"] > least)

    def _add(self, loud: np.ndarray, covered: np.ndarray, edges: np.ndarray) -> None:
        pieces = [(*run, False) for run in runs(loud & ~covered)]
        if pieces or self._stretches:
            pieces += [(*run, True) for run in runs(loud & covered)]
        for first, last, is_covered in sorted(pieces):
            start, end = float(edges[first]), float(edges[last])
            if not is_covered:
                _extend(self._stretches, start, end)
            elif self._stretches and self._goes_on_under(stretch := self._stretches[-1], start):
                stretch.open_until = min(end + acoustics.SLICE_SECONDS, stretch.end + _JUDGED_SECONDS)

    def _goes_on_under(self, stretch: _Stretch, onset: float) -> bool:
        """A steady noise is not cut in two by a bark."""
        if onset > stretch.open_until or (stretch.event and stretch.event.label != UNIDENTIFIED):
            return False
        return acoustics.is_steady(self._meter.between(max(stretch.start, stretch.end - 2), stretch.end))

    def _update(self, stretch: _Stretch, named: list[Event], has_ended: bool) -> None:
        is_long = _seconds(stretch) >= _JUDGED_SECONDS
        if not stretch.is_judged and (has_ended or is_long):
            stretch.is_judged = True
            slices = self._meter.between(stretch.start, stretch.end)
            near = [event for event in named if event.overlap(stretch.span) > -2 * _MARGIN_SECONDS]
            if len(slices) and (is_long or not any(self._is_part_of(slices, event) for event in near)):
                stretch.event = self._event(stretch, slices, has_ended, may_guess=not near)
        if stretch.event:
            stretch.event = stretch.event.model_copy(update={"end": floor_ms(stretch.end)})

    def _is_part_of(self, slices: np.ndarray, neighbour: Event) -> bool:
        """Whether the slices continue their neighbour: no louder, and like it.

        Detectors often lose a sound.
        """
        own = self._meter.between(neighbour.start, min(neighbour.end, self._done_until + self._patience))
        if not len(own):
            return True
        louder_db = acoustics.peak_db(slices) - acoustics.peak_db(own)
        octaves = abs(math.log2(acoustics.pitch_hz(slices) / acoustics.pitch_hz(own)))
        if len(slices) > 2 and acoustics.is_impacts(slices):
            return louder_db < -3
        is_brief = len(slices) * acoustics.SLICE_SECONDS < _GAP_SECONDS
        return louder_db < (6 if is_brief or octaves < 1 else -6)

    def _event(self, stretch: _Stretch, slices: np.ndarray, has_ended: bool, may_guess: bool) -> Event:
        start = round(stretch.start, 3)
        frames = self._frames.between(stretch.start, stretch.end)
        if frames and len(frames.scores) and may_guess and not self._tones.around(stretch.span):
            peaks = frames.scores.max(0)
            for sound, own, children in self._families:
                if (score := float(max(peaks[own], 1 - np.prod(1 - peaks[children])))) >= self._least_score:
                    return event_of(sound, start, start, score)
        description = acoustics.in_words(slices, is_whole=has_ended)
        return Event(label=UNIDENTIFIED, start=start, end=start, description=description)


def _seconds(stretch: _Stretch) -> float:
    return stretch.end - stretch.start


def _extend(stretches: list[_Stretch], start: float, end: float) -> None:
    if not stretches or start > stretches[-1].open_until:
        stretches.append(_Stretch(start, end))
    stretches[-1].end, stretches[-1].open_until = end, end + _GAP_SECONDS


def _families(classes: Sequence[SoundClass]) -> list[tuple[SoundClass, int, list[int]]]:
    """Each parent class that is reported, the narrowest first, with its column and those of its children."""
    children: dict[str | None, list[int]] = {}
    for column, sound in enumerate(classes):
        children.setdefault(sound.parent, []).append(column)
    broader = lineages(classes)
    parents = [(column, sound) for column, sound in enumerate(classes) if sound.label in children]
    families = [(sound, column, children[sound.label]) for column, sound in parents if sound.told]
    return sorted(families, key=lambda family: -len(broader[family[0].label]))


class _Tones:
    """A detector hears beeps where a steady tone begins and ends.

    This drops them, as the tone is one sound.
    """

    def __init__(self, meter: acoustics.Meter, start: float) -> None:
        self._meter, self._now = meter, start
        self._latest = _Stretch(start, start)  # the last run of an unchanging spectrum
        self._tones: list[_Stretch] = []
        self._shown: set[tuple[str, float]] = set()
        self.held: list[Event] = []  # closed, within what may yet turn out to be a tone

    def without_edges(self, state: Detections) -> Detections:
        self._follow(state.now)
        is_young = not self._latest.is_judged and self._latest.end > state.now - 2 * acoustics.SLICE_SECONDS
        events, closed, self.held = self.held + state.closed + state.open, self.held + state.closed, []
        shown = set()
        for event in sorted(events, key=lambda event: -event.confidence):
            # Taught sounds may well be tones, and what was once passed on as open must close.
            if event.key in self._shown or event.audioset_id is None:
                shown.add(event.key)
            elif tone := self.around(event):
                is_its_name = event.confidence >= _SURE and event.seconds >= 0.8 * _seconds(tone)
                if is_its_name and tone.event is None:
                    shown.add(event.key)
                    tone.event = event
            elif not (is_young and _lies_in(event, self._latest)):
                shown.add(event.key)
            elif event in closed:
                self.held.append(event)
        self._shown = shown
        closed, growing = ([event for event in some if event.key in shown] for some in (closed, state.open))
        return Detections(state.now, closed, growing, state.frames)

    def around(self, span: Span) -> _Stretch | None:
        return next((tone for tone in self._tones if _lies_in(span, tone)), None)

    def _follow(self, now: float) -> None:
        slices, edges = self._meter.between(self._now, now), self._meter.edges(self._now, now)
        self._now = now
        for first, last in runs(slices["change"] < acoustics.TONE_CHANGE):
            if edges[first] > self._latest.end + 1e-6:
                self._latest = _Stretch(float(edges[first]), float(edges[last]))
            tone = self._latest
            tone.end = float(edges[last])
            if not tone.is_judged and _seconds(tone) >= _TONE_SECONDS:
                tone.is_judged = True
                if self._meter.between(tone.start, tone.end)["level_db"].std() < 1:  # a bell dies away
                    self._tones.append(tone)
        self._tones = [tone for tone in self._tones if tone.end > now - _HISTORY_SECONDS]


def _lies_in(span: Span, tone: _Stretch) -> bool:
    return tone.start - _GAP_SECONDS / 2 <= span.start and span.end <= tone.end + _GAP_SECONDS / 2
