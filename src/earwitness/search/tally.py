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
from earwitness.io.clocks import clock_steps
from earwitness.io.text import counted
from earwitness.io.zones import CLOCK_SLACK_SECONDS, in_zone
from earwitness.ontology.classes import known_classes
from earwitness.ontology.selection import Selection
from earwitness.search.archive import Archive
from earwitness.store.overlap import View
from earwitness.timeline import Stretch, Timeline, union

PERIODS = ("hour", "day", "file")
HOUR = 3600
_OFFSET_PLACE = len("2026-06-01T23:00:00")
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
class Total:
    events: int = 0
    seconds: float = 0.0
    level_dbfs: float | None = None

    def add(self, events: int, seconds: float, level: float | None) -> None:
        self.events += events
        self.seconds += seconds
        if level is not None and (self.level_dbfs is None or level > self.level_dbfs):
            self.level_dbfs = level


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
        self.by, self.only, self.ignore = by, only, ignore
        self.timezone = archive.driver.settings.timezone
        self.origins: set[str] = set()
        self.is_filtered = bool(only or ignore)
        self.notes: list[str] = []
        self._files = self._count(archive)
        self.recordings = len(self._files)
        self._clocked = [counts for _, counts in self._files if counts.has_clock]
        self.zones = {hour[_OFFSET_PLACE:] for counts in self._clocked for hour, _, _ in counts.stretches}
        self.notes += self._notes()
        archive.notes.warnings += self.notes

    def counts(self) -> Iterator[Count]:
        for period in self.periods(self.by):
            totals: Sequence[tuple[str | None, Total]] = period.ranked()
            for label, total in totals or [(None, Total())]:
                seconds, recorded = round(total.seconds, 3), round(period.recorded_seconds, 3)
                yield Count(period.name, label, total.events, seconds, total.level_dbfs, recorded)

    def totals(self) -> Period:
        return _periods([counts for _, counts in self._files], lambda _: "")[""]

    def periods(self, by: str) -> Iterator[Period]:
        """The periods that were recorded: in order of the clock, and then those of recordings without one."""
        if by != "file":
            periods = _periods(self._clocked, str if by == "hour" else lambda hour: hour[:10])
            # Times without an offset cannot be compared with the others, so they come first.
            starts = sorted((len(name), datetime.fromisoformat(name), name) for name in periods)
            yield from (replace(periods[name], name=name, start=start) for _, start, name in starts)
        for name, counts in self._files:
            if by == "file" or not counts.has_clock:
                is_split = by == "hour" and any(end > HOUR for _, _, end in counts.stretches)
                for hour, period in _periods([counts], str if is_split else lambda _: "").items():
                    period.name = f"{name} {hour}" if is_split else name
                    yield period

    def _count(self, archive: Archive) -> list[tuple[str, _Counted]]:
        classes = archive.own_classes() or known_classes()
        selection = Selection(self.only, self.ignore, classes)
        if selection.unknown() and (unknown := selection.unknown(archive.saved_labels)):
            raise UsageError(unknown[0])
        views = archive.views
        if filtered := [view for view in views if view.entry.listing.filter]:
            labels = {*(sound.label for sound in classes), *archive.labels}
            views = self._without_unheard(views, filtered, list(filter(selection.keeps, labels)))
        zone, own_zones = self.timezone, {view.entry.listing.timezone for view in views}
        if not zone and len(own_zones) == 1:  # All were described with one --timezone, and are in it already.
            [self.timezone] = own_zones
        self.origins = {view.entry.listing.clock_source or "" for view in views}
        keeps = cache(selection.keeps)
        counts = {view: _from_listing(view, keeps, zone) for view in views}
        for view, timeline in archive.read([view for view in views if not counts[view]]):
            counts[view] = _counted(timeline, view.stretches, selection)
        return [(view.entry.name, each) for view, each in counts.items() if each]

    def _without_unheard(self, views: list[View], filtered: list[View], asked: list[str]) -> list[View]:
        """A timeline that left out all the sounds asked for is no evidence that they were absent."""
        unheard = {view for view in filtered if not any(map(view.listened_for, asked))}
        if partly := sum(not all(map(view.listened_for, asked)) for view in filtered):
            self.is_filtered = True
            note = f"{counted(partly, 'recording')} described with --only or --ignore,"
            note += " so the sounds left out are not counted"
            if unheard:
                note += f"; {len(unheard):,} with none of those asked for count as not recorded"
            self.notes.append(note)
        return [view for view in views if view not in unheard]

    def _notes(self) -> Iterator[str]:
        if self.by == "file":
            return
        if unclocked := len(self._files) - len(self._clocked):
            yield (
                f"{counted(unclocked, 'recording')} with no clock time, counted by name;"
                " `describe --recorded-at` gives one"
            )
        if len(self.zones) > 1 and not self.timezone:
            yield "the clocks' offsets differ, and each counts on its own; --timezone puts all in one zone"
        spans = sorted(
            (len(hour), start, end, id(counts))
            for counts in self._clocked
            for hour, start, end in counts.stretches
        )
        if any(
            one[0] == other[0] and one[2] > other[1] + CLOCK_SLACK_SECONDS and one[3] != other[3]
            for one, other in pairwise(spans)
        ):
            yield "some recordings run at the same time; a sound that two of them heard counts twice"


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
    last = max([timeline.duration, *(event.end for event in timeline.events)])
    clocks = clock_steps(timeline.model_copy(update={"duration": last}))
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
    heard_until: dict[str, float] = {}
    for event in sorted(selection.events(timeline.events), key=lambda event: event.start):
        label, level = event.label, event.level_dbfs
        totals[steps[step_at(event.start)][1], label].add(1, 0, level)
        # Events of one sound may overlap, as on two channels. Its seconds count once.
        if (start := max(event.start, heard_until.get(label, 0.0))) < event.end:
            heard_until[label] = event.end
            for hour, low, high in shares(start, event.end):
                totals[hour, label].add(0, high - low, level)
    return _Counted(
        bool(clocks),
        [share for stretch in stretches for share in shares(*stretch)],
        [(hour, sys.intern(label), t.events, t.seconds, t.level_dbfs) for (hour, label), t in totals.items()],
    )


def _periods(files: Sequence[_Counted], name_of: Callable[[str], str]) -> dict[str, Period]:
    """The sums over the hours to which `name_of` gives the same name. Time recorded twice counts once."""
    periods: dict[str, Period] = defaultdict(lambda: Period(""))
    stretches: dict[tuple[str, int], list[Stretch]] = defaultdict(list)
    for counts in files:
        for hour, start, end in counts.stretches:
            # Times can overlap only if both have an offset, or both lack one, or they are of one recording.
            scale = len(hour) if counts.has_clock else id(counts)
            stretches[name_of(hour), scale].append((start, end))
    for (name, _), each in stretches.items():
        periods[name].recorded_seconds += sum(end - start for start, end in union(each))
    for counts in files:
        for hour, label, events, seconds, level in counts.cells:
            periods[name_of(hour)].sounds[label].add(events, seconds, level)
    return periods
