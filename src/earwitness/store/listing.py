"""The ledger's summary of each timeline, which lets a search choose among many without opening any."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple, Self

from pydantic_core import from_json

from earwitness.io.clocks import clock_at
from earwitness.store.identity import digest
from earwitness.timeline import Event, Filter, Part, Timeline, by_onset, checksum_of

# The slots of a JSON path's rows. Any other slot holds an earlier review that the file no longer covers.
FILE, ANALYSIS = "", "analysis"
# A person's own review outranks one that `describe` copied from the same recording under another name.
UNREVIEWED, COPIED_REVIEW, OWN_REVIEW = 0, 1, 2
_NARRATIVE = {"captions", "subactivities", "activities", "chapters", "episodes", "summary"}


@dataclass(slots=True)
class Total:
    """The number of events of one sound, the seconds that it was heard, and its highest level."""

    events: int = 0
    seconds: float = 0.0
    level_dbfs: float | None = None

    def add(self, events: int, seconds: float, level: float | None) -> None:
        self.events += events
        self.seconds += seconds
        if level is not None and (self.level_dbfs is None or level > self.level_dbfs):
            self.level_dbfs = level


class Piece(NamedTuple):
    """One file in a timeline: its second 0 lies at `offset`, and `start` to `end` there were analysed."""

    name: str
    recording_id: str | None
    offset: float
    start: float
    end: float
    clock: str | None


class Listing(NamedTuple):
    """`totals` has the fields of each label's Total. `first` is the start and end of the earliest event."""

    pieces: list[Piece]
    filter: Filter | None
    channels: list[int]
    clock_source: str | None
    timezone: str | None
    review: int
    first: str | None
    checksum: str
    has_words: bool
    is_excerpt: bool
    totals: dict[str, tuple[int, float, float | None]]
    summary: str = ""

    @classmethod
    def of(cls, timeline: Timeline, is_copy: Callable[[], bool] = bool) -> Self:
        """`is_copy` is asked, if the timeline is a review, whether `describe` wrote it."""
        sums: dict[str, Total] = defaultdict(Total)
        for event, start in without_overlaps(timeline.events):
            sums[event.label].add(1, event.end - start, event.level_dbfs)
        first = min(((e.start, e.end) for e in (*timeline.events, *timeline.rejected)), default=None)
        checksum = checksum_of(timeline.events)
        is_edited = timeline.events_checksum not in (None, checksum)
        is_reviewed = is_edited or timeline.edited or timeline.has_verdicts
        review = (COPIED_REVIEW if is_copy() else OWN_REVIEW) if is_reviewed else UNREVIEWED
        return cls(
            list(_pieces(timeline)),
            timeline.filter,
            timeline.channels,
            timeline.clock_source,
            timeline.timezone,
            review,
            first and repr(first),
            checksum,
            timeline.is_transcribed,
            timeline.start > 0 or timeline.ends_early,
            {label: (t.events, round(t.seconds, 3), t.level_dbfs) for label, t in sums.items()},
            "" if is_edited else timeline.summary,
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        pieces, filter, *rest = from_json(text)
        return cls([Piece(*piece) for piece in pieces], filter and Filter(**filter), *rest)

    def keeping(self, kept: Iterable[object]) -> Self:
        """Empties each piece for which `kept` has a false value."""
        pairs = zip(self.pieces, kept, strict=True)
        return self._replace(pieces=[p if is_kept else p._replace(end=p.start) for p, is_kept in pairs])


def search_texts(timeline: Timeline, is_copy: Callable[[], bool] = bool) -> tuple[str, str]:
    """The timeline's values in the ledger's tables `listings` and `events`."""
    pieces, filter, *rest = Listing.of(timeline, is_copy)
    events = timeline.model_dump_json(exclude={*_NARRATIVE, "candidates", "warnings"}, exclude_defaults=True)
    return json.dumps([pieces, filter and filter.model_dump(), *rest]), events


def without_overlaps(events: Iterable[Event]) -> Iterator[tuple[Event, float]]:
    """Each event in order, with the time from which no earlier event of its label covers it.

    Events of one sound may overlap, as on two channels, and those seconds must count once.
    """
    heard_until: dict[str, float] = defaultdict(float)
    for event in by_onset(events):
        yield event, min(max(event.start, heard_until[event.label]), event.end)
        heard_until[event.label] = max(event.end, heard_until[event.label])


def base_name(source: str) -> str:
    return PurePosixPath(source).name if "/" in source else source


def with_ids(timeline: Timeline, ids: Sequence[str | None]) -> Timeline:
    """`ids` are those of its file, or of each file of a join."""
    parts = [part.updated(recording_id=each or None) for part, each in zip(timeline.parts, ids, strict=False)]
    whole = digest(*ids) if len(ids) > 1 else ids[0] or None
    return timeline.updated(recording_id=whole, parts=parts + timeline.parts[len(parts) :])


def _pieces(timeline: Timeline) -> Iterator[Piece]:
    end = timeline.last_second
    whole = Part(source=timeline.source, recording_id=timeline.recording_id, start=0, end=end)
    for part in timeline.parts or [whole]:
        clock = moment.isoformat() if (moment := clock_at(timeline, part.start)) else None
        stretch = min(max(part.start, timeline.start), part.end), min(part.end, end)
        yield Piece(part.source, part.recording_id, part.start, *stretch, clock)
