"""The relate stage: cuts the stream of events into passages, each with the outline of one sentence."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from earwitness.captioning.mentions import name_of, phrase_of
from earwitness.captioning.outline import MOST_MENTIONS, Outline, Planner
from earwitness.detection.frames import Detections
from earwitness.timeline import Caption, Event, Relation

LONGEST_SECONDS = 30.0
_SHORTEST_SECONDS = 10.0  # no cut before this, so a short clip is one sentence
_PAUSE_SECONDS = 5.0  # with nothing new for this long, the next sound begins a passage
_LOOKAHEAD_SECONDS = 3.0  # lets the events at a passage's end close before it is captioned
_REMINDER_SECONDS = 300.0  # how often a sound that simply goes on is captioned
_LAPSE_SECONDS = 10.0  # a steady sound that is lost for less than this has not stopped
_RETURN_SECONDS = 30.0  # a sound that is back within this time is heard "again"
_SLIVER_SECONDS = 0.5
_LIVE_WAIT_SECONDS = 1.5  # for a sound that overlaps the one that has just closed


@dataclass(frozen=True)
class Link:
    """What ties a passage to the one before: an opening word, a sound that is back, or nothing new at all."""

    opening: Literal["", "next", "later"] = ""
    again: str | None = None
    still: bool = False


@dataclass(frozen=True)
class Passage:
    """A stretch of the recording, the outline of what to say of it and, once captioned, the `text`.

    One of the outline's events may still be open, and may reach beyond the passage.
    """

    start: float
    end: float
    outline: Outline
    link: Link = field(default_factory=Link)
    text: str = ""

    @property
    def events(self) -> list[Event]:
        return self.outline.events

    @property
    def tag(self) -> int:
        return self.outline.tag

    def steered(self, tag: int | None) -> "Passage":
        """This passage with no kind of relation beyond those of `tag`."""
        if tag is None or not self.tag & ~tag:
            return self
        return Passage(self.start, self.end, Planner(tag).plan(self.events))


def as_captions(passages: Iterable[Passage], events: Sequence[Event]) -> list[Caption]:
    """Captioned passages, with their events as indices into the timeline's `events`."""
    exact = {event: place for place, event in enumerate(events)}
    by_key = {event.key: place for place, event in enumerate(events)}

    def index(event: Event) -> int:
        return exact[event] if event in exact else by_key[event.key]  # it was still open when captioned

    def caption(passage: Passage) -> Caption:
        start, end, text, tag = passage.start, passage.end, passage.text, passage.tag
        indices, pairs = sorted(set(map(index, passage.events))), passage.outline.relations
        relations = [Relation(first=index(one), second=index(other), kind=kind) for one, other, kind in pairs]
        return Caption(start=start, end=end, text=text, tag=tag, events=indices, relations=relations)

    return list(map(caption, passages))


def relate(stream: Iterable[Detections], *, live: bool = False, tag: int | None = None) -> Iterator[Passage]:
    """Passages in time order, none overlapping. `live` captions each sound as it closes; `tag` steers."""
    cutter = _Cutter(tag)
    for state in stream:
        cutter.add(state)
        yield from cutter.cut_until(state.now - _LOOKAHEAD_SECONDS - LONGEST_SECONDS)
        if live and (due := cutter.due_until(state.now)) is not None:
            yield from cutter.cut_until(due, limit=due)
    yield from cutter.cut_until(math.inf)


def replay(events: Iterable[Event], duration: float | None = None) -> Iterator[Detections]:
    """A finished table of events as a stream. Each is final, so it is handed over at its onset."""
    now = 0.0
    for event in sorted(events, key=lambda event: event.start):
        yield Detections(event.start, closed=[event])
        now = max(now, event.end)
    yield Detections(max(now, duration or 0.0))


class _Cutter:
    """Holds only the events that reach past the last cut, so memory is flat and time linear."""

    def __init__(self, tag: int | None) -> None:
        self.tag = tag
        self.cursor = -math.inf  # the last cut
        self.closed: list[Event] = []
        self.open: list[Event] = []
        self.captioned: set[Event] = set()
        self.last_heard: dict[str, float] = {}  # by label, of the captioned sounds
        self.previous: Passage | None = None
        self.waiting_since: float | None = None

    def add(self, state: Detections) -> None:
        captioned_while_open = {event.key for event in self.open if event in self.captioned}
        self.captioned -= set(self.open)
        self.captioned |= {event for event in state.closed + state.open if event.key in captioned_while_open}
        self.closed += [event for event in state.closed if self._is_ahead(event)]
        self.open = state.open

    def due_until(self, now: float) -> float | None:
        """How far to caption live input: to the end of a new sound, or to `now` if the sound goes on."""
        new_open = [event for event in self.open if event not in self.captioned]
        ends = [event.end for event in self.closed if event not in self.captioned]
        if not ends:
            newest = max((max(event.start, self.cursor) for event in new_open), default=now)
            return now if now - newest >= _SHORTEST_SECONDS else None
        if self.waiting_since is None:
            self.waiting_since = now
        is_overlapped = any(event.start < max(ends) for event in new_open)
        return None if is_overlapped and now - self.waiting_since < _LIVE_WAIT_SECONDS else max(ends)

    def cut_until(self, latest_start: float, limit: float = math.inf) -> Iterator[Passage]:
        """Give every passage that starts before `latest_start`; none ends after `limit`."""
        while self.cursor < latest_start and (ahead := self.closed + list(filter(self._is_ahead, self.open))):
            start = max(self.cursor, min(event.start for event in ahead))
            if start >= latest_start:
                return
            ahead.sort(key=lambda event: event.start)
            cut = min(self._find_cut(ahead, start), limit)
            inside = [event for event in ahead if event.start < cut]
            if passage := self._passage(inside, start, cut):
                self.previous = passage
                yield passage
            self._move_past(inside, cut)

    def _is_ahead(self, event: Event) -> bool:
        return event.end > self.cursor or event.start >= self.cursor

    def _find_cut(self, ahead: Sequence[Event], start: float) -> float:
        """Where the passage ends: at an onset after a pause, at a fifth sound, or else in the last lull."""
        latest = start + LONGEST_SECONDS
        labels: set[str] = set()
        busy_until, lull = start, None
        for event in ahead:
            if event.start >= latest:
                break
            if event.start - start >= _SHORTEST_SECONDS:
                is_full = name_of(event) not in labels and len(labels) >= MOST_MENTIONS
                if is_full or event.start - busy_until >= _PAUSE_SECONDS:
                    return event.start
                if event.end > latest and event.start >= busy_until:
                    lull = event.start
            labels.add(name_of(event))
            if event.end < latest or not (_is_steady(event) or event in self.captioned):
                busy_until = max(busy_until, event.end)
        return latest if lull is None else lull

    def _passage(self, events: list[Event], start: float, cut: float) -> Passage | None:
        old = self._old(events)
        if onsets := [event.start for event in events if event not in old]:
            events = [event for event in events if event.end >= onsets[0]]
        # A sound of which the passage holds only a sliver belongs to its neighbour.
        events = [event for event in events if not _is_sliver(event, start, cut)] or events
        outline = Planner(self.tag, growing=set(self.open)).plan(events, captioned=old)
        news = [event for event in outline.events if event not in old]
        if not news and self.previous and start - self.previous.start < _REMINDER_SECONDS:
            return None
        start, end = _stretch(outline, [event for event in events if event not in old], start, cut)
        link = self._link(outline, news)
        self.captioned.update(outline.events)
        self._note_heard(outline.events)
        return Passage(start, end, outline, link)

    def _note_heard(self, events: Iterable[Event]) -> None:
        for event in events:
            self.last_heard[name_of(event)] = max(event.end, self.last_heard.get(name_of(event), event.end))

    def _old(self, events: list[Event]) -> set[Event]:
        """The captioned events, and those of a steady sound that has hardly paused since its caption."""
        old, until = set(), dict(self.last_heard)
        for event in events:
            pause = event.start - until.get(name_of(event), -math.inf)
            if (_is_steady(event) and pause < _LAPSE_SECONDS) or event in self.captioned:
                old.add(event)
                until[name_of(event)] = max(event.end, until[name_of(event)])
        return old

    def _is_back(self, event: Event) -> bool:
        return event.start - self.last_heard.get(name_of(event), -math.inf) < _RETURN_SECONDS

    def _link(self, outline: Outline, news: list[Event]) -> Link:
        if self.previous is None:
            return Link()
        if not news:
            return Link(still=len(outline.phases) == 1)
        if len({name_of(event) for event in news}) == 1 and self._is_back(news[0]):
            return Link(again=name_of(news[0]))
        pause = news[0].start - self.previous.end
        if pause < 0 or not any(event in news for mention in outline.phases[0] for event in mention.events):
            return Link()
        return Link(opening="later" if pause >= _RETURN_SECONDS else "next")

    def _move_past(self, events: list[Event], cut: float) -> None:
        self._note_heard(self._old(events))
        last_end = max(event.end for event in events)
        # An event of no length is ahead of a cursor that stands on it.
        is_instant = any(event.start == last_end for event in events)
        self.cursor = min(cut, math.nextafter(last_end, math.inf) if is_instant else last_end)
        self.closed = list(filter(self._is_ahead, self.closed))
        self.captioned &= {*self.closed, *self.open}
        self.waiting_since = None


def _is_sliver(event: Event, start: float, end: float) -> bool:
    return min(event.end, end) - max(event.start, start) < min(_SLIVER_SECONDS, event.seconds / 2)


def _stretch(outline: Outline, news: list[Event], earliest: float, latest: float) -> tuple[float, float]:
    """The span of the named sounds' new events, extended until every named sound can be heard in it."""
    named = {mention.label for mention in outline.mentions}
    covered = [event for event in news if name_of(event) in named] or outline.events
    start, end = min(event.start for event in covered), max(event.end for event in covered)
    for mention in outline.mentions:
        nearest = max(mention.events, key=lambda event: min(event.end, end) - max(event.start, start))
        if _is_sliver(nearest, start, end) and not (nearest.start <= start and end <= nearest.end):
            start = min(start, max(nearest.start, nearest.end - _PAUSE_SECONDS))
            end = max(end, min(nearest.end, nearest.start + _PAUSE_SECONDS))
    return max(start, earliest), min(end, latest)


def _is_steady(event: Event) -> bool:
    return phrase_of(event).manner == "steady"
