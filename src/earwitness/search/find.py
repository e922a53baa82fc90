"""The moments that answer a query, among the events and the words. "Then" and "while" are the captions'."""

import json
import math
import re
import sys
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, groupby, islice
from typing import NamedTuple

from earwitness.captioning.mentions import certainty, phrase_of
from earwitness.captioning.relations import kind_of
from earwitness.errors import UsageError
from earwitness.io.clocks import clock_at, part_at
from earwitness.io.machine import WEIGHTS
from earwitness.io.text import counted
from earwitness.ontology.classes import known_classes
from earwitness.ontology.phrases import listed, sentence
from earwitness.ontology.words import SoundWords
from earwitness.search.archive import Archive
from earwitness.search.query import FAINT_DBFS, LOUD_DBFS, REACH_SECONDS, Choice, Query, Sound, Step, parse
from earwitness.search.times import When
from earwitness.store.overlap import View
from earwitness.timeline import UNIDENTIFIED, UNSPACED_LANGUAGES, Event, Timeline, Word

_ROUNDING_SECONDS = 1e-6
_NO_CLASS = "the built-in detector has no class for"
_TOGETHER_SECONDS = 1.0  # how far apart the door and the creak of "door creak" may lie

_PAUSE_SECONDS = 3.0  # words further apart are not one phrase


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
    during: Sequence[Event] = ()
    near: Sequence[Event] = ()


def find(text: str, archive: Archive, min_confidence: float = 0.0, limit: int | None = None) -> Found:
    if not 0 <= min_confidence <= 1:
        raise UsageError(f"the least confidence is from 0 to 1, not {min_confidence}")
    classes = archive.own_classes()

    @cache
    def is_said(phrase: str) -> bool:
        transcribed = [view for view in archive.views if view.has_words]
        return any(any(spoken(timeline, phrase)) for _, timeline in archive.read(transcribed))

    def read(labels: set[str]) -> Query:
        known = [*sorted(labels), *(sound.label for sound in classes)]
        return parse(text, SoundWords(classes, known), known, is_said)

    saved_labels = archive.saved_labels
    query = read(saved_labels)  # a query that cannot be read should not wait for any analysis
    if not archive.labels <= saved_labels:
        query = read(archive.labels | saved_labels)
    warnings, passed_over = archive.notes.warnings, Counter[str]()
    if query.passed_over:
        quoted = [f'"{word}"' for word in query.passed_over]
        warnings.append(f"passed over {listed(quoted)}, which the search cannot use")
    sounds, likely = query.sounds, []
    for view in archive.views:
        if query.when and not any(piece.clock for piece in view.entry.listing.pieces):
            passed_over["the time of day is unknown; give it to `describe` with --recorded-at"] += 1
        elif all(not view.labels.isdisjoint(s.labels) or (s.has_words and view.has_words) for s in sounds):
            if reason := query.without and _why_unknown(query.without, view):
                passed_over[f"{reason}, so it may have been there"] += 1
            else:
                likely.append(view)
    unnameable = query.without and _without_class(query.without, archive)
    matches = []
    for view, timeline in archive.read(likely):
        if unnameable and timeline.models.get("detector", "earwitness").startswith("earwitness"):
            passed_over[f"{_NO_CLASS} [{unnameable}], so it may have been there"] += 1
            continue
        for match in matches_in(timeline, query, min_confidence):
            match.source = view.entry.name
            matches.append(match)
    warnings += [f"{counted(count, 'recording')} passed over: {why}" for why, count in passed_over.items()]
    last = {UNIDENTIFIED}.union(*(choice.distant for sound in sounds for choice in sound.choices))
    matches.sort(key=lambda match: (not last.isdisjoint(match.labels), -match.confidence))
    return Found(query, matches[:limit], len(matches), {view.entry.name: view for view in archive.views})


def absent(query: Query, archive: Archive) -> Iterator[str]:
    """A sentence on each sound of the query that no timeline has, with a broader one that is there."""
    labels = archive.labels
    words = SoundWords(labels=labels)
    for sound in query.sounds:
        broader = (name for label in sorted(sound.labels) for name in words.ancestors(label))
        hint = next((f'; try "{name}"' for name in broader if name in labels), "")
        reasons = Counter(_why_unknown(sound, view) for view in archive.views)
        if any(reasons) and len(sound.labels) < len(known_classes()):
            yield from (f"in {counted(count, 'recording')}, {why}" for why, count in reasons.items() if why)
        elif unnameable := _without_class(sound, archive):
            yield f"{_NO_CLASS} [{unnameable}], so it may be there under another name{hint}"
        elif labels.isdisjoint(sound.labels) and not sound.has_words:
            yield f"no recording has [{sound.name}] at all{hint}"


def _why_unknown(sound: Sound, view: View) -> str:
    """Why the lack of this sound in a recording proves nothing. Empty if it does."""
    if sound.has_words and not view.has_words:
        return f"there is no transcript to look for [{sound.name}] in (see --transcribe)"
    if view.entry.listing.filter and not all(map(view.listened_for, sound.labels)):
        return f"--only or --ignore left out [{sound.name}]"
    return ""


def _without_class(sound: Sound, archive: Archive) -> str:
    """The names of the sound's choices that no timeline has, and that no detector in use can report."""
    if not (choices := [each for each in sound.choices if each.labels and not each.labels & archive.labels]):
        return ""
    built_in = json.loads((WEIGHTS / "detector.json").read_bytes())["classes"]
    nameable = {each["label"] for each in built_in if each["told"]} | {UNIDENTIFIED}
    nameable |= {each.label for each in archive.own_classes() if each.told}
    return " or ".join(sorted(choice.name for choice in choices if nameable.isdisjoint(choice.labels)))


def matches_in(timeline: Timeline, query: Query, min_confidence: float = 0.0) -> list[Match]:
    heard = _Heard(timeline, min_confidence)
    barred = _Events(_Heard(timeline, 0.0).of(query.without) if query.without else [])
    reach = query.reach + _ROUNDING_SECONDS
    first, *later = query.steps
    if not later and len(first.during) == 1 and not first.near:
        matches = list(_together(first, heard, barred, reach))
    else:
        chains = [[moment] for moment in _moments(first, heard, barred, reach)]
        for step in later:
            chains = list(_extended(chains, _moments(step, heard, barred, reach), reach)) if chains else []
        # One bark before three sentences is one answer, and the tightest is kept.
        tightest = {id(chain[0].event): chain for chain in reversed(chains)}
        chains = [chain for chain in chains if tightest[id(chain[0].event)] is chain]
        matches = [_match(heard, chain, [e for m in chain for e in (m.event, *m.near)]) for chain in chains]
    return [match for match in matches if _is_in_time(match, timeline, query.when)] if query.when else matches


def _is_in_time(match: Match, timeline: Timeline, when: When) -> bool:
    first, last = clock_at(timeline, match.start), clock_at(timeline, match.end)
    return bool(first and last and when.holds(first, last))


class _Heard:
    """Finds a timeline's events of a sound. For "door creak", `companions` has each door event's creak."""

    def __init__(self, timeline: Timeline, min_confidence: float) -> None:
        self.timeline = timeline
        self.companions: dict[int, list[Event]] = {}
        self._events = [e for e in timeline.events if not min_confidence or certainty(e) >= min_confidence]

    def of(self, sound: Sound) -> list[Event]:
        return list({id(event): event for choice in sound.choices for event in self._of(choice)}.values())

    def with_companions(self, events: Iterable[Event]) -> list[Event]:
        return [each for event in events for each in (event, *self.companions.get(id(event), ()))]

    def _of(self, choice: Choice) -> list[Event]:
        if choice.words:
            return list(spoken(self.timeline, choice.words))
        events = [event for event in self._events if event.label in choice.labels]
        if choice.level:
            low, high = (LOUD_DBFS, math.inf) if choice.level == "loud" else (-math.inf, FAINT_DBFS)
            events = [e for e in events if e.level_dbfs is not None and low <= e.level_dbfs <= high]
        if choice.count > 1:
            own = _Events(events)
            events = [e for e in events if any(islice(own.around(e, REACH_SECONDS), choice.count - 1, None))]
        if not choice.together:
            return events
        others, kept = [_Events(self._of(Choice(labels))) for labels in choice.together], []
        for event in events:
            beside = [[e for e in each.around(event, _TOGETHER_SECONDS) if e is not event] for each in others]
            if all(beside):
                self.companions[id(event)] = [max(each, key=event.overlap) for each in beside]
                kept.append(event)
        return kept


class _Events:
    """Events by onset, with a quick look-up of those around a time."""

    def __init__(self, events: list[Event]) -> None:
        self.all = sorted(events, key=lambda event: (event.start, event.end))
        self._starts = [event.start for event in self.all]
        self._latest_ends = list(accumulate((event.end for event in self.all), max))

    def around(self, event: Event, reach: float) -> Iterator[Event]:
        first = bisect_left(self._latest_ends, event.start - reach)
        for place in range(first, bisect_right(self._starts, event.end + reach)):
            if self.all[place].end >= event.start - reach:
                yield self.all[place]

    def during(self, event: Event) -> list[Event]:
        others = (other for other in self.around(event, _ROUNDING_SECONDS) if other is not event)
        return [other for other in others if kind_of(event, other) == "simultaneous"]


def _moments(step: Step, heard: _Heard, barred: _Events, reach: float) -> Iterator[Moment]:
    def clear(sound: Sound) -> _Events:
        return _Events([event for event in heard.of(sound) if not any(barred.around(event, reach))])

    overlapping, nearby = [_Events(heard.of(sound)) for sound in step.during], list(map(clear, step.near))
    for event in clear(step.sound).all:
        during = [others.during(event) for others in overlapping]
        near = [[other for other in others.around(event, reach) if other is not event] for others in nearby]
        if all(during) and all(near):
            surest = [max(others, key=certainty) for others in during]
            yield Moment(event, surest, [max(others, key=event.overlap) for others in near])


def _together(step: Step, heard: _Heard, barred: _Events, reach: float) -> Iterator[Match]:
    """A plain "while" is about the shorter of its two sounds: each clap of thunder in an hour of rain."""
    sides, seen = [_Events(heard.of(step.sound)), _Events(heard.of(step.during[0]))], set()
    for own, others in (sides, sides[::-1]):
        for event in own.all:
            longer = [other for other in others.during(event) if other.seconds >= event.seconds]
            if longer and id(event) not in seen and not any(barred.around(event, reach)):
                other = max(longer, key=certainty)
                seen |= {id(event), id(other)} if other.seconds == event.seconds else {id(event)}
                moment = Moment(event, [other]) if own is sides[0] else Moment(other, [event])
                yield _match(heard, [moment], [event])


def _extended(chains: list[list[Moment]], moments: Iterable[Moment], reach: float) -> Iterator[list[Moment]]:
    """Appends each moment to the chain that ended last before it."""
    chains = sorted(chains, key=lambda chain: chain[-1].event.end)
    ends = [chain[-1].event.end for chain in chains]
    for moment in moments:
        event = moment.event
        for place in reversed(range(bisect_left(ends, event.start - reach), bisect_right(ends, event.end))):
            before = chains[place][-1].event
            if before.start <= event.start and kind_of(before, event) == "sequential":
                yield [*chains[place], moment]
                break


def _match(heard: _Heard, chain: list[Moment], spanned: list[Event]) -> Match:
    timeline = heard.timeline
    if heard.companions:
        spanned, joined = heard.with_companions(spanned), heard.with_companions
        chain = [Moment(event, joined(during), joined([event, *near])[1:]) for event, during, near in chain]
    start, end = min(event.start for event in spanned), max(event.end for event in spanned)
    events = [event for moment in chain for event in (moment.event, *moment.near, *moment.during)]
    # Interned, as a large archive has a million matches and a few sentences.
    text = sys.intern(sentence(", then ".join(map(_clause, chain))))
    labels = tuple(dict.fromkeys(sys.intern(event.label) for event in events))
    match = Match(timeline.source, start, end, min(map(certainty, events)), text, labels)
    if timeline.recorded_at and (time := clock_at(timeline, start)):
        match.clock = time.isoformat(timespec="seconds")
    if timeline.parts:
        match.part, match.part_start = part_at(timeline, start)
    return match


def _clause(moment: Moment) -> str:
    groups = filter(None, [(moment.event, *moment.near), moment.during])
    return " while ".join(listed(list(map(_event_clause, group))) for group in groups)


def _event_clause(event: Event) -> str:
    is_words = event.label == "speech" and event.description
    return f'someone says "{event.description.rstrip(".,")}"' if is_words else phrase_of(event).clause


def _letters_of(text: str) -> str:
    """Folds case, and drops punctuation and spaces, so that "well-known" finds "well known". Accents stay."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(letter for letter in folded if unicodedata.category(letter)[0] in "LNM")


def spoken(timeline: Timeline, phrase: str) -> Iterator[Event]:
    """An event for each time that the phrase is said, timed by its words, which are its description."""
    wanted = _letters_of(phrase)
    by_channel = sorted(timeline.transcript, key=lambda said: said.channel or 0)
    for _, utterances in groupby(by_channel, lambda said: said.channel) if wanted else ():
        words, is_unspaced = list[Word](), False
        for said in utterances:
            if words and said.start - words[-1].end > _PAUSE_SECONDS:
                words.append(Word(text="\0", start=said.start, end=said.start))
            # A person may have corrected the text, and not the timed words.
            is_timed = _letters_of("".join(word.text for word in said.words)) == _letters_of(said.text)
            untimed = (Word(text=text, start=said.start, end=said.end) for text in said.text.split())
            words += said.words if is_timed else untimed
            is_unspaced |= said.language in UNSPACED_LANGUAGES
        spellings = ["\0" if word.text == "\0" else _letters_of(word.text) for word in words]
        edges = list(accumulate(map(len, spellings), initial=0))
        for found in re.finditer(f"(?={re.escape(wanted)})", "".join(spellings)):
            begin, end = found.start(), found.start() + len(wanted)
            first, last = bisect_right(edges, begin) - 1, bisect_left(edges, end)
            if is_unspaced or (edges[first], edges[last]) == (begin, end):
                text = ("" if is_unspaced else " ").join(word.text for word in words[first:last])
                start, stop = words[first].start, words[last - 1].end
                yield Event(label="speech", start=start, end=stop, description=text)
