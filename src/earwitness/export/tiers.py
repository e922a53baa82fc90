"""Named tiers of intervals, as Praat and ELAN hold them: nothing overlaps within a tier."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from earwitness.export.fields import milliseconds, one_line
from earwitness.timeline import Timeline


class Interval(NamedTuple):
    start: float
    end: float
    text: str


Tiers = Mapping[str, Iterable[Interval]]


def timeline_tiers(timeline: Timeline) -> Tiers:
    """The levels that have something in them, the broadest first; always the events."""
    levels = {
        "chapters": [Interval(item.start, item.end, item.text) for item in timeline.chapters],
        "activities": [Interval(item.start, item.end, item.label) for item in timeline.activities],
        "steps": [Interval(item.start, item.end, item.label) for item in timeline.subactivities],
        "captions": [Interval(item.start, item.end, item.text) for item in timeline.captions],
    }
    events = [Interval(item.start, item.end, item.label) for item in timeline.events]
    return {name: intervals for name, intervals in levels.items() if intervals} | {"events": events}


def without_overlaps(tiers: Tiers) -> dict[str, list[tuple[int, int, str]]]:
    """Each tier in milliseconds; what overlaps spills into "name 2", "name 3" and so on."""
    spread: dict[str, list[tuple[int, int, str]]] = {}
    for name, intervals in tiers.items():
        lanes: list[list[tuple[int, int, str]]] = [[]]
        for start, end, text in sorted((*milliseconds(start, end), text) for start, end, text in intervals):
            lane = next((lane for lane in lanes if not lane or lane[-1][1] <= start), None)
            if lane is None:
                lanes.append(lane := [])
            lane.append((start, end, one_line(text)))
        spread |= {name if number == 1 else f"{name} {number}": lane for number, lane in enumerate(lanes, 1)}
    return spread
