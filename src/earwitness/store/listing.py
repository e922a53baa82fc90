"""The little that is needed of a timeline to choose among many, without opening any."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from pydantic_core import from_json

from earwitness.io.clocks import clock_at
from earwitness.store.identity import digest
from earwitness.store.store import Store
from earwitness.timeline import Filter, Part, Timeline, by_onset, checksum_of

# The slots of a JSON path's rows. Any other slot holds an earlier review that the file no longer covers.
FILE, ANALYSIS = "", "analysis"
# A review that `describe` only copied, from the same recording under another name, yields to the person's
# own.
UNREVIEWED, COPIED_REVIEW, OWN_REVIEW = 0, 1, 2
_TEXTS = {
    "captions",
    "subactivities",
    "activities",
    "chapters",
    "episodes",
    "candidates",
    "summary",
    "warnings",
}


class Piece(NamedTuple):
    """One file in a timeline: its second 0 lies at `offset`, and `start` to `end` there were analysed."""

    name: str
    recording_id: str | None
    offset: float
    start: float
    end: float
    clock: str | None


class Listing(NamedTuple):
    """`totals` has each label's events, seconds and highest level. `first` stands for the earliest event."""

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
        totals: dict[str, tuple[int, float, float | None]] = {}
        heard_until: dict[str, float] = {}
        for event in by_onset(timeline.events):
            count, seconds, level = totals.get(event.label, (0, 0.0, None))
            until = heard_until.get(event.label, 0.0)  # events of one sound may overlap, as on two channels
            seconds += max(event.end - max(event.start, until), 0.0)
            if level is None or (event.level_dbfs is not None and event.level_dbfs > level):
                level = event.level_dbfs
            totals[event.label] = count + 1, round(seconds, 3), level
            heard_until[event.label] = max(until, event.end)
        first = min(((e.start, e.end) for e in (*timeline.events, *timeline.rejected)), default=None)
        checksum = checksum_of(timeline.events)
        is_edited = timeline.events_checksum not in (None, checksum)
        is_reviewed = is_edited or timeline.edited or timeline.has_verdicts
        review = (COPIED_REVIEW if is_copy() else OWN_REVIEW) if is_reviewed else UNREVIEWED
        facts = timeline.filter, timeline.channels, timeline.clock_source, timeline.timezone, review
        return cls(
            _pieces(timeline),
            *facts,
            first and repr(first),
            checksum,
            timeline.is_transcribed,
            timeline.start > 0 or timeline.ends_early,
            totals,
            "" if is_edited else timeline.summary,
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        pieces, filter, *rest = from_json(text)
        return cls([Piece(*piece) for piece in pieces], filter and Filter(**filter), *rest)

    def text(self) -> str:
        return json.dumps([self.pieces, self.filter and self.filter.model_dump(), *self[2:]])


def _pieces(timeline: Timeline) -> list[Piece]:
    end = max([timeline.duration, *(event.end for event in timeline.events)])
    whole = Part(source=timeline.source, recording_id=timeline.recording_id, start=0, end=end)
    pieces = []
    for part in timeline.parts or [whole]:
        clock = clock_at(timeline, part.start)
        stretch = min(max(part.start, timeline.start), part.end), min(part.end, end)
        pieces.append(
            Piece(part.source, part.recording_id, part.start, *stretch, clock.isoformat() if clock else None)
        )
    return pieces


def base_name(source: str) -> str:
    return PurePosixPath(source).name if "/" in source else source


def with_ids(timeline: Timeline, ids: Sequence[str | None]) -> Timeline:
    """`ids` are those of its file, or of each file of a join."""
    parts = [
        part.model_copy(update={"recording_id": each or None})
        for part, each in zip(timeline.parts, ids, strict=False)
    ]
    whole = digest(*ids) if len(ids) > 1 else ids[0] or None
    return timeline.model_copy(update={"recording_id": whole, "parts": parts + timeline.parts[len(parts) :]})


def put_timeline(
    store: Store,
    path: str | Path,
    timeline: Timeline,
    slot: str = FILE,
    stamp: str = "",
    is_copy: Callable[[], bool] = bool,
) -> Listing:
    listing = Listing.of(timeline, is_copy)
    store.put("listings", path, listing.text(), slot, stamp)
    store.put("events", path, timeline.model_dump_json(exclude=_TEXTS, exclude_defaults=True), slot)
    return listing


def forget_timeline(store: Store, path: str | os.PathLike[str], slot: str) -> None:
    store.put("listings", os.fspath(path), None, slot)
    store.put("events", os.fspath(path), None, slot)
