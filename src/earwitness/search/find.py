"""The moments that answer a query. "Then" and "while" are those of the captions."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from earwitness.captioning.mentions import certainty, phrase_of
from earwitness.captioning.relations import kind_of
from earwitness.errors import UsageError
from earwitness.io.clocks import clock_at, part_at
from earwitness.io.text import counted
from earwitness.ontology.phrases import listed, sentence
from earwitness.ontology.words import SoundWords
from earwitness.search.archive import Archive
from earwitness.search.query import Query, Sound, Step, parse
from earwitness.store.overlap import View
from earwitness.timeline import Event, Timeline

_ROUNDING_SECONDS = 1e-6


@dataclass(slots=True)
class Match:
    """One answer. `confidence` is that of its least certain event, and `clock` is the time of `start`.

    In a joined recording, it begins `part_start` seconds into the file `part`.
    """

    source: str
    start: float
    end: float
    confidence: float
    text: str
    labels: tuple[str, ...]
    clock: str | None = None
    part: str | None = None
    part_start: float | None = None


class Found(NamedTuple):
    """The best `matches` of a `total`, and every recording that was searched, by its name in them."""

    query: Query
    matches: list[Match]
    total: int
    views: dict[str, View]


class Moment(NamedTuple):
    """The events that answer one step."""

    event: Event
    during: tuple[Event, ...] = ()
    near: tuple[Event, ...] = ()


def find(text: str, archive: Archive, min_confidence: float = 0.0, limit: int | None = None) -> Found:
    if not 0 <= min_confidence <= 1:
        raise UsageError(f"the least confidence is from 0 to 1, not {min_confidence}")
    classes = archive.own_classes()

    def read(labels: set[str]) -> Query:
        known = [*sorted(labels), *(sound.label for sound in classes)]
        return parse(text, SoundWords(classes, known), known)

    read(archive.saved_labels)  # a query that cannot be read should not wait for any analysis
    query = read(archive.labels | archive.saved_labels)
    needed = [sound.labels for sound in query.sounds]
    likely, unsure = [], 0
    for view in archive.views:
        held = (
            view.entry.listing.totals.keys()
            if view.is_plain
            else {n for e in view.entries for n in e.listing.totals}
        )
        if all(not held.isdisjoint(labels) for labels in needed):
            if not query.without or all(map(view.listened_for, query.without.labels)):
                likely.append(view)
            else:
                unsure += 1
    if unsure and query.without:
        archive.notes.warnings.append(
            f"{counted(unsure, 'recording')} passed over: --only or --ignore left out [{query.without.name}],"
            " so it may have been there"
        )
    matches = []
    for view, timeline in archive.read(likely):
        for match in matches_in(timeline, query, min_confidence):
            match.source = view.entry.name
            matches.append(match)
    matches.sort(key=lambda match: -match.confidence)
    return Found(query, matches[:limit], len(matches), {view.entry.name: view for view in archive.views})


def absent(query: Query, archive: Archive) -> Iterator[str]:
    """A sentence on each sound of the query that no timeline has, with a broader one that is there."""
    labels = archive.labels
    words = SoundWords(labels=labels)
    for sound in query.sounds:
        if filtered := sum(not all(map(view.listened_for, sound.labels)) for view in archive.views):
            yield f"--only or --ignore left [{sound.name}] out of {counted(filtered, 'recording')}"
        elif labels.isdisjoint(sound.labels):
            broader = (name for label in sorted(sound.labels) for name in words.ancestors(label))
            hint = next((f'; try "{name}"' for name in broader if name in labels), "")
            yield f"no recording has [{sound.name}] at all{hint}"


def matches_in(timeline: Timeline, query: Query, min_confidence: float = 0.0) -> list[Match]:
    sure = [event for event in timeline.events if certainty(event) >= min_confidence]
    barred = _Events(timeline.events, query.without)
    reach = query.reach + _ROUNDING_SECONDS
    first, *later = query.steps
    if not later and len(first.during) == 1 and not first.near:
        return [_match(timeline, [moment], span) for moment, span in _together(first, sure, barred, reach)]
    chains = [[moment] for moment in _moments(first, sure, barred, reach)]
    for step in later:
        chains = list(_extended(chains, _moments(step, sure, barred, reach), reach)) if chains else []
    # One bark before three sentences is one answer: the tightest.
    tightest: dict[int, list[Moment]] = {}
    for chain in chains:
        tightest.setdefault(id(chain[0].event), chain)
    return [
        _match(timeline, chain, [event for moment in chain for event in (moment.event, *moment.near)])
        for chain in tightest.values()
    ]


class _Events:
    """The events of one sound, by onset, with a quick look-up of those around a time."""

    def __init__(self, events: list[Event], sound: Sound | None) -> None:
        chosen = [event for event in events if event.label in sound.labels] if sound else []
        self.all = sorted(chosen, key=lambda event: (event.start, event.end))
        self._starts = [event.start for event in self.all]
        self._latest_ends = list(accumulate((event.end for event in self.all), max))

    def around(self, event: Event, reach: float) -> Iterator[Event]:
        first = bisect_left(self._latest_ends, event.start - reach)
        for place in range(first, bisect_right(self._starts, event.end + reach)):
            if self.all[place].end >= event.start - reach:
                yield self.all[place]

    def any_around(self, event: Event, reach: float) -> bool:
        return bool(self.all) and next(self.around(event, reach), None) is not None

    def during(self, event: Event) -> list[Event]:
        others = (other for other in self.around(event, _ROUNDING_SECONDS) if other is not event)
        return [other for other in others if kind_of(event, other) == "simultaneous"]


def _moments(step: Step, events: list[Event], barred: _Events, reach: float) -> Iterator[Moment]:
    overlapping = [_Events(events, sound) for sound in step.during]
    clear = [event for event in events if not barred.any_around(event, reach)] if barred.all else events
    nearby = [_Events(clear, sound) for sound in step.near]
    for event in _Events(clear, step.sound).all:
        during = [others.during(event) for others in overlapping]
        near = [[other for other in others.around(event, reach) if other is not event] for others in nearby]
        if all(during) and all(near):
            yield Moment(
                event,
                tuple(max(others, key=certainty) for others in during),
                tuple(max(others, key=event.overlap) for others in near),
            )


def _together(
    step: Step, events: list[Event], barred: _Events, reach: float
) -> Iterator[tuple[Moment, list[Event]]]:
    """A plain "while" is about the shorter of its two sounds: each clap of thunder in an hour of rain."""
    sides, seen = [_Events(events, step.sound), _Events(events, step.during[0])], set()
    for own, others in (sides, sides[::-1]):
        for event in own.all:
            longer = [other for other in others.during(event) if other.seconds >= event.seconds]
            if longer and id(event) not in seen and not barred.any_around(event, reach):
                other = max(longer, key=certainty)
                seen |= {id(event), id(other)} if other.seconds == event.seconds else {id(event)}
                yield Moment(event, (other,)) if own is sides[0] else Moment(other, (event,)), [event]


def _extended(chains: list[list[Moment]], moments: Iterable[Moment], reach: float) -> Iterator[list[Moment]]:
    """Each moment behind the chain that ended last before it."""
    chains = sorted(chains, key=lambda chain: chain[-1].event.end)
    ends = [chain[-1].event.end for chain in chains]
    for moment in moments:
        event = moment.event
        for place in reversed(range(bisect_left(ends, event.start - reach), bisect_right(ends, event.end))):
            before = chains[place][-1].event
            if before.start <= event.start and kind_of(before, event) == "sequential":
                yield [*chains[place], moment]
                break


def _match(timeline: Timeline, chain: list[Moment], spanned: list[Event]) -> Match:
    start, end = min(event.start for event in spanned), max(event.end for event in spanned)
    events = [event for moment in chain for event in (moment.event, *moment.near, *moment.during)]
    # Interned, as a large archive has a million matches and a few sentences.
    text = sys.intern(sentence(", then ".join(map(_clause, chain))))
    confidence, labels = (
        min(map(certainty, events)),
        tuple(dict.fromkeys(sys.intern(e.label) for e in events)),
    )
    match = Match(timeline.source, start, end, confidence, text, labels)
    if timeline.recorded_at and (time := clock_at(timeline, start)):
        match.clock = time.isoformat(timespec="seconds")
    if timeline.parts:
        match.part, match.part_start = part_at(timeline, start)
    return match


def _clause(moment: Moment) -> str:
    groups = filter(None, [(moment.event, *moment.near), moment.during])
    return " while ".join(listed([phrase_of(event).clause for event in group]) for group in groups)
