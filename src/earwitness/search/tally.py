"""Events, seconds and the highest level of each sound, by the hour, the day or the file."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from earwitness.errors import UsageError
from earwitness.io.clocks import clock_at
from earwitness.io.text import counted
from earwitness.ontology.classes import known_classes
from earwitness.ontology.selection import Selection
from earwitness.search.archive import Archive
from earwitness.store.overlap import View
from earwitness.timeline import Stretch, Timeline, union

PERIODS = ("hour", "day", "file")
HOUR = 3600
EPOCH = datetime(2000, 1, 1)
CLOCK_SLACK_SECONDS = 2  # recorders name their files to the second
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
    """`start` is on the recorder's clock; a file, or an hour of a recording with no clock, has none."""

    name: str
    start: datetime | None = None
    recorded_seconds: float = 0.0
    sounds: dict[str, Total] = field(default_factory=lambda: defaultdict(Total))

    def ranked(self) -> list[tuple[str, Total]]:
        return sorted(self.sounds.items(), key=lambda item: (-item[1].seconds, item[0]))


class _Counted(NamedTuple):
    """One timeline. Its times count from EPOCH on its own clock or, with no clock, from its start."""

    has_clock: bool
    zone: str
    stretches: list[Stretch]
    cells: list[tuple[int, str, int, float, float | None]]  # hour, label, events, seconds, level


class Tally:
    """The counts of an archive. `zones` are the clocks' offsets from UTC, "" where there is none."""

    def __init__(
        self, archive: Archive, by: str, only: Sequence[str] = (), ignore: Sequence[str] = ()
    ) -> None:
        if by not in PERIODS:
            raise UsageError(f"a tally is by hour, day or file, not by {by!r}")
        self.by, self.only, self.ignore = by, only, ignore
        self.origins: set[str] = set()
        self.is_filtered = bool(only or ignore)
        self.notes: list[str] = []
        self._files = self._count(archive)
        self.recordings = len(self._files)
        self.zones = {counts.zone for _, counts in self._files if counts.has_clock}
        self.notes += self._notes()
        archive.notes.warnings += self.notes

    def counts(self) -> Iterator[Count]:
        for period in self.periods(self.by):
            totals: Sequence[tuple[str | None, Total]] = period.ranked()
            for label, total in totals or [(None, Total())]:
                seconds, recorded = round(total.seconds, 3), round(period.recorded_seconds, 3)
                yield Count(period.name, label, total.events, seconds, total.level_dbfs, recorded)

    def totals(self) -> Period:
        whole = Period("")
        for _, counts in self._files:
            for _, label, events, seconds, level in counts.cells:
                whole.sounds[label].add(events, seconds, level)
        unclocked = [each for _, counts in self._files if not counts.has_clock for each in counts.stretches]
        clocked = [each for zone in self.zones for each in union(self._stretches(zone))]
        whole.recorded_seconds = sum(end - start for start, end in unclocked + clocked)
        return whole

    def periods(self, by: str) -> Iterator[Period]:
        """Only those that were recorded: by the clock, and then of the recordings that have none."""
        if by != "file":
            yield from self._by_clock(1 if by == "hour" else 24)
        for name, counts in self._files:
            if by == "file" or not counts.has_clock:
                is_split = by == "hour" and any(end > HOUR for _, end in counts.stretches)
                periods = _binned([counts], 1 if is_split else None)
                for number, period in sorted(periods.items()):
                    period.name = f"{name} +{number}:00:00" if is_split else name
                    yield period

    def _by_clock(self, hours: int) -> list[Period]:
        periods = []
        for zone in sorted(self.zones):
            files = [counts for _, counts in self._files if counts.has_clock and counts.zone == zone]
            for number, period in _binned(files, hours).items():
                period.start = start = EPOCH + timedelta(hours=number * hours)
                period.name = start.isoformat() if hours == 1 else start.date().isoformat()
                period.name += zone if len(self.zones) > 1 else ""
                periods.append(period)
        return sorted(periods, key=lambda period: period.start or EPOCH)

    def _stretches(self, zone: str) -> list[Stretch]:
        files = (counts for _, counts in self._files if counts.has_clock and counts.zone == zone)
        return sorted(stretch for counts in files for stretch in counts.stretches)

    def _count(self, archive: Archive) -> list[tuple[str, _Counted]]:
        classes = archive.own_classes() or known_classes()
        selection = Selection(self.only, self.ignore, classes)
        if selection.unknown() and (unknown := selection.unknown(archive.saved_labels)):
            raise UsageError(unknown[0])
        views = archive.views
        if narrow := [view for view in views if view.entry.listing.filter]:
            asked = [
                label
                for label in {*(sound.label for sound in classes), *archive.labels}
                if selection.keeps(label)
            ]
            # A timeline that left the sounds out is no evidence that they were absent.
            deaf = {view for view in narrow if not any(map(view.listened_for, asked))}
            views = [view for view in views if view not in deaf]
            if partly := sum(not all(map(view.listened_for, asked)) for view in narrow):
                self.is_filtered = True
                self.notes.append(
                    f"{counted(partly, 'recording')} described with --only or --ignore,"
                    " so the sounds left out are not counted"
                    + f"; {len(deaf):,} with none of those asked for count as not recorded"
                    * bool(deaf)
                )
        self.origins = {view.entry.listing.clock_source or "" for view in views}
        counts = {view: _from_totals(view, selection) for view in views}
        for view, timeline in archive.read([view for view in views if not counts[view]]):
            counts[view] = _counted(timeline, view.stretches, selection)
        return [(view.entry.name, each) for view, each in counts.items() if each]

    def _notes(self) -> Iterator[str]:
        if self.by == "file":
            return
        if unclocked := sum(not counts.has_clock for _, counts in self._files):
            yield (
                f"{counted(unclocked, 'recording')} with no clock time, counted by name;"
                " `describe --recorded-at` gives one"
            )
        if len(self.zones) > 1:
            yield "the recorders' time zones differ; each recording is counted on its own clock"
        if any(
            one[1] > other[0] + CLOCK_SLACK_SECONDS
            for zone in self.zones
            for one, other in pairwise(self._stretches(zone))
        ):
            yield "some recordings run at the same time; a sound that two of them heard counts twice"


def _from_totals(view: View, selection: Selection) -> _Counted | None:
    """A recording that lies within one hour is counted from its listing, without reading its events."""
    listing = view.entry.listing
    if not view.is_plain or len(listing.pieces) > 1:
        return None
    [piece] = listing.pieces
    began = datetime.fromisoformat(piece.clock) if piece.clock else None
    origin = (began.replace(tzinfo=None) - EPOCH).total_seconds() if began else 0.0
    hour = int(origin // HOUR)
    if origin + piece.end > (hour + 1) * HOUR:
        return None
    cells = [
        (hour, sys.intern(label), *totals)
        for label, totals in listing.totals.items()
        if selection.keeps(label)
    ]
    zone = sys.intern(began.isoformat(timespec="seconds")[19:]) if began else ""
    return _Counted(began is not None, zone, [(origin + piece.start, origin + piece.end)], cells)


def _counted(timeline: Timeline, stretches: list[Stretch], selection: Selection) -> _Counted:
    began = clock_at(timeline, 0) if timeline.recorded_at else None
    origin = (began.replace(tzinfo=None) - EPOCH).total_seconds() if began else 0.0
    totals: dict[tuple[int, str], Total] = defaultdict(Total)
    heard_until: dict[str, float] = {}
    for event in sorted(selection.events(timeline.events), key=lambda event: event.start):
        label, level = event.label, event.level_dbfs
        totals[int((origin + event.start) // HOUR), label].add(1, 0, level)
        # Events of one sound may overlap, as on two channels; its seconds count once.
        start = max(event.start, heard_until.get(label, 0.0))
        if start < event.end:
            heard_until[label] = event.end
            for hour, seconds in _shares(origin + start, origin + event.end, HOUR):
                totals[hour, label].add(0, seconds, level)
    return _Counted(
        began is not None,
        sys.intern(began.isoformat(timespec="seconds")[19:]) if began else "",
        [(origin + start, origin + end) for start, end in stretches],
        [(hour, sys.intern(label), t.events, t.seconds, t.level_dbfs) for (hour, label), t in totals.items()],
    )


def _shares(start: float, end: float, length: float) -> Iterator[tuple[int, float]]:
    """The seconds of a stretch in each period that it touches."""
    for number in range(int(start // length), math.ceil(end / length)):
        if (seconds := min(end, (number + 1) * length) - max(start, number * length)) >= _ROUNDING_SECONDS:
            yield number, seconds


def _binned(files: list[_Counted], hours: int | None) -> dict[int, Period]:
    """Periods of so many `hours`, by their number; with None, one period for all."""
    periods: dict[int, Period] = defaultdict(lambda: Period(""))
    for start, end in union(stretch for counts in files for stretch in counts.stretches):
        for number, seconds in _shares(start, end, hours * HOUR) if hours else [(0, end - start)]:
            periods[number].recorded_seconds += seconds
    for counts in files:
        for hour, label, events, seconds, level in counts.cells:
            periods[hour // hours if hours else 0].sounds[label].add(events, seconds, level)
    return periods
