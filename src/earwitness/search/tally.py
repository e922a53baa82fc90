"""Events, seconds and the highest level of each sound, by the hour, the day or the file."""

import math
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from earwitness.errors import UsageError
from earwitness.io.clocks import CLOCK_SLACK_SECONDS, clock_steps, in_zone
from earwitness.io.text import counted
from earwitness.ontology.classes import known_classes
from earwitness.ontology.selection import Selection
from earwitness.search.archive import Archive
from earwitness.store.listing import Total, without_overlaps
from earwitness.store.overlap import View
from earwitness.timeline import Stretch, Timeline, union

PERIODS = ("hour", "day", "file")
HOUR = 3600
_OFFSET_PLACE = len("2026-06-01T23:00:00")
_NAME_LENGTHS = {"day": len("2026-06-01"), "wall hour": len("2026-06-01T23"), "hour": None}
_ROUNDING_SECONDS = 1e-3


@dataclass(slots=True)
class Count:
    """One sound in one period. A period that was recorded but quiet has one count, with no `label`."""

    period: str
    label: str | None
    events: int
    seconds: float
    level_dbfs: float | None
    recorded_seconds: float


@dataclass(slots=True)
class Period:
    """An hour, a day or a file.

    An hour's `start` has its offset from UTC, where that is known. A day's is local midnight, without one.
    A file has no `start`, nor has an hour of a recording without a clock.
    """

    name: str
    start: datetime | None = None
    recorded_seconds: float = 0.0
    sounds: dict[str, Total] = field(default_factory=lambda: defaultdict(Total))

    def ranked(self) -> list[tuple[str, Total]]:
        return sorted(self.sounds.items(), key=lambda item: (-item[1].seconds, item[0]))


class _Counted(NamedTuple):
    """One timeline, hour by hour.

    An hour is named by its start in ISO 8601 or, without a clock, by its place in the recording ("+1:00:00").
    `stretches` are those that were recorded, in seconds since 1970 or else from the recording's start.
    """

    has_clock: bool
    stretches: list[tuple[str, float, float]]  # hour, start, end
    cells: list[tuple[str, str, int, float, float | None]]  # hour, label, events, seconds, level


class Tally:
    """The counts of an archive. `zones` are the hours' offsets from UTC, with "" for those that have none."""

    def __init__(
        self, archive: Archive, by: str, only: Sequence[str] = (), ignore: Sequence[str] = ()
    ) -> None:
        if by not in PERIODS:
            raise UsageError(f"a tally is by hour, day or file, not by {by!r}")
        classes, zone = archive.own_classes() or known_classes(), archive.driver.settings.timezone
        selection = Selection(only, ignore, classes)
        if selection.unknown() and (unknown := selection.unknown(archive.saved_labels)):
            raise UsageError(unknown[0])
        self.by, self.only, self.ignore, self.notes = by, only, ignore, list[str]()
        self.is_filtered, keeps = bool(only or ignore), cache(selection.keeps)
        labels = {*(sound.label for sound in classes), *archive.labels}
        views = self._without_unheard(archive.views, list(filter(keeps, labels)))
        # If all were described with one --timezone, their times are in that zone already.
        own_zones = {view.entry.listing.timezone for view in views}
        self.timezone = zone or (own_zones.pop() if len(own_zones) == 1 else None)
        self.origins = {view.entry.listing.clock_source or "" for view in views}
        counts = {view: _from_listing(view, keeps, zone) for view in views}
        for view, timeline in archive.read([view for view in views if not counts[view]]):
            counts[view] = _counted(timeline, view.stretches, selection)
        self._files = {view.entry.name: each for view, each in counts.items() if each}
        self._clocked = [each for each in self._files.values() if each.has_clock]
        self.recordings = len(self._files)
        self.zones = {hour[_OFFSET_PLACE:] for each in self._clocked for hour, _, _ in each.stretches}
        self.notes += self._clock_notes() if by != "file" else ()
        archive.notes.warnings += self.notes

    def counts(self) -> Iterator[Count]:
        for period in self.periods(self.by):
            totals: Sequence[tuple[str | None, Total]] = period.ranked()
            for label, total in totals or [(None, Total())]:
                seconds, recorded = round(total.seconds, 3), round(period.recorded_seconds, 3)
                yield Count(period.name, label, total.events, seconds, total.level_dbfs, recorded)

    def totals(self) -> Period:
        return _periods(list(self._files.values()), 0)[""]

    def periods(self, by: str) -> Iterator[Period]:
        """The periods that were recorded: in order of the clock, and then those of recordings without one."""
        if by != "file":
            yield from self.clock_periods(by)
        for name, counts in self._files.items():
            if by == "file" or not counts.has_clock:
                is_split = by == "hour" and any(end > HOUR for _, _, end in counts.stretches)
                for hour, period in _periods([counts], None if is_split else 0).items():
                    period.name = f"{name} {hour}" if is_split else name
                    yield period

    def clock_periods(self, by: str) -> Iterator[Period]:
        """By "day", "hour" or "wall hour". The last merges the hours that differ only in their UTC offset."""
        periods = _periods(self._clocked, _NAME_LENGTHS[by])
        # Times without an offset cannot be compared with the others, so they come first.
        starts = sorted((len(name), datetime.fromisoformat(name), name) for name in periods)
        return (replace(periods[name], name=name, start=start) for _, start, name in starts)

    def _without_unheard(self, views: list[View], asked: list[str]) -> list[View]:
        """A timeline that left out all the sounds asked for is no evidence that they were absent."""
        filtered = [view for view in views if view.entry.listing.filter]
        unheard = {view for view in filtered if not any(map(view.listened_for, asked))}
        if partly := sum(not all(map(view.listened_for, asked)) for view in filtered):
            self.is_filtered = True
            note = f"{counted(partly, 'recording')} described with --only or --ignore"
            more = f"; {len(unheard):,} with none of those asked for count as not recorded" if unheard else ""
            self.notes.append(f"{note}, so the sounds left out are not counted{more}")
        return [view for view in views if view not in unheard]

    def _clock_notes(self) -> Iterator[str]:
        if unclocked := len(self._files) - len(self._clocked):
            advice = "`describe --recorded-at` gives one"
            yield f"{counted(unclocked, 'recording')} with no clock time, counted by name; {advice}"
        if len(self.zones) > 1 and not self.timezone:
            yield "the clocks' offsets differ, and each counts on its own; --timezone puts all in one zone"
        spans = [(len(hour), *span, id(each)) for each in self._clocked for hour, *span in each.stretches]
        for (form, _, end, owner), (next_form, start, _, next_owner) in pairwise(sorted(spans)):
            if form == next_form and owner != next_owner and end > start + CLOCK_SLACK_SECONDS:
                yield "some recordings run at the same time; a sound that two of them heard counts twice"
                return


def _from_listing(view: View, keeps: Callable[[str], bool], zone: str | None) -> _Counted | None:
    """A recording that lies within one hour is counted from its listing, without reading its events."""
    listing = view.entry.listing
    if not view.is_plain or len(listing.pieces) > 1:
        return None
    [piece] = listing.pieces
    began = in_zone(datetime.fromisoformat(piece.clock), zone) if piece.clock else None
    if (60 * began.minute + began.second + began.microsecond / 1e6 if began else 0) + piece.end > HOUR:
        return None
    hour, origin = _hour_of(began) if began else ("+0:00:00", 0.0)
    cells = [(hour, sys.intern(label), *totals) for label, totals in listing.totals.items() if keeps(label)]
    return _Counted(began is not None, [(hour, origin + piece.start, origin + piece.end)], cells)


def _hour_of(moment: datetime) -> tuple[str, float]:
    """The name of the hour that holds it, and its seconds since 1970."""
    text = moment.isoformat(timespec="seconds")
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return sys.intern(f"{text[:13]}:00:00{text[_OFFSET_PLACE:]}"), seconds


def _counted(timeline: Timeline, stretches: list[Stretch], selection: Selection) -> _Counted:
    clocks = clock_steps(timeline.updated(duration=(last := timeline.last_second)))
    # Each step lies within one hour: its first second, the hour's name, and that second's time.
    steps = [(second, *_hour_of(moment)) for second, moment in clocks] or [
        (hour * HOUR, f"+{hour}:00:00", hour * HOUR) for hour in range(int(last // HOUR) + 1)
    ]
    edges = [second for second, _, _ in steps] + [math.inf]

    def step_at(second: float) -> int:
        return max(bisect_right(edges, second) - 1, 0)

    def shares(start: float, end: float) -> Iterator[tuple[str, float, float]]:
        """A stretch, cut where the hour or the file changes."""
        for index in range(step_at(start), step_at(end) + 1):
            first, hour, time = steps[index]
            low, high = max(start, first), min(end, edges[index + 1])
            if high - low >= _ROUNDING_SECONDS:
                yield hour, time + low - first, time + high - first

    totals: dict[tuple[str, str], Total] = defaultdict(Total)
    for event, start in without_overlaps(selection.events(timeline.events)):
        totals[steps[step_at(event.start)][1], label := sys.intern(event.label)].add(1, 0, event.level_dbfs)
        for hour, low, high in shares(start, event.end):
            totals[hour, label].add(0, high - low, event.level_dbfs)
    cells = [(hour, label, t.events, t.seconds, t.level_dbfs) for (hour, label), t in totals.items()]
    return _Counted(bool(clocks), [share for stretch in stretches for share in shares(*stretch)], cells)


def _periods(files: Sequence[_Counted], length: int | None) -> dict[str, Period]:
    """Sums the hours whose names share their first `length` characters. Time recorded twice counts once."""
    periods: dict[str, Period] = defaultdict(lambda: Period(""))
    stretches: dict[tuple[str, int], list[Stretch]] = defaultdict(list)
    for counts in files:
        for hour, start, end in counts.stretches:
            # Times can overlap only if both have an offset, or both lack one, or they are of one recording.
            stretches[hour[:length], len(hour) if counts.has_clock else id(counts)].append((start, end))
    for (name, _), each in stretches.items():
        periods[name].recorded_seconds += sum(end - start for start, end in union(each))
    for hour, label, events, seconds, level in (cell for counts in files for cell in counts.cells):
        periods[hour[:length]].sounds[label].add(events, seconds, level)
    return periods
