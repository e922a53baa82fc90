"""A Praat TextGrid."""

from praatio.utilities.textgrid_io import getTextgridAsStr

from earwitness.export.tiers import Tiers, timeline_tiers, without_overlaps
from earwitness.timeline import Timeline


def render(timeline: Timeline) -> str:
    return render_tiers(timeline_tiers(timeline), timeline.duration)


def render_tiers(tiers: Tiers, duration: float) -> str:
    lanes = {
        name: [(start_ms / 1000, end_ms / 1000, text) for start_ms, end_ms, text in lane]
        for name, lane in without_overlaps(tiers).items()
    }
    # Praat refuses a grid of no length, and an interval past its end.
    span = {"xmin": 0, "xmax": max(duration, 0.001, *(lane[-1][1] for lane in lanes.values() if lane))}
    grid = [{"class": "IntervalTier", "name": name, "entries": lane, **span} for name, lane in lanes.items()]
    return getTextgridAsStr({"tiers": grid, **span}, "long_textgrid", includeBlankSpaces=True)
