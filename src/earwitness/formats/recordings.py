"""The table of `--recordings-table`: one row for each recording, silent ones included."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from earwitness.formats.write_tables import inert
from earwitness.io.clocks import clock_at, iso
from earwitness.timeline import UNIDENTIFIED, Timeline

COLUMNS = ("source", "duration", "clock_start", "clock_end", "text", "sounds", "events")


def render_recordings(timelines: Iterable[Timeline], path: Path) -> Iterator[str]:
    """Line by line, with tabs for a name that ends in .tsv and otherwise with commas."""
    for row in chain([COLUMNS], map(_row, timelines)):
        csv.writer(text := io.StringIO(), "excel-tab" if path.suffix.lower() == ".tsv" else "excel").writerow(
            row
        )
        yield text.getvalue()


def _row(timeline: Timeline) -> tuple[object, ...]:
    seconds: dict[str, float] = defaultdict(float)
    for event in timeline.events:
        seconds[event.label] += event.seconds
    sounds = sorted(seconds, key=lambda label: (label == UNIDENTIFIED, -seconds[label]))
    clocks = (clock_at(timeline, each) for each in (timeline.start, timeline.duration))
    is_clip = len(timeline.captions) == 1 and not timeline.episodes
    return (
        inert(timeline.source),
        round(timeline.recorded_seconds, 3),
        *(iso(clock) if clock else "" for clock in clocks),
        inert(timeline.captions[0].text if is_clip else timeline.summary),
        inert("; ".join(sounds)),
        len(timeline.events),
    )
