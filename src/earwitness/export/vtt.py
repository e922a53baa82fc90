"""WebVTT subtitles: one cue an event. Players stack the cues that overlap."""

from earwitness.export.fields import milliseconds
from earwitness.export.subtitles import bracketed, compose
from earwitness.timeline import Timeline

# Without the invisible word joiner, pysubs2 would turn a backslash and an n into a line break.
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\\": "\\\u2060"})


def render(timeline: Timeline) -> str:
    cues = ((*milliseconds(e.start, e.end), bracketed(e.label).translate(_ESCAPES)) for e in timeline.events)
    return compose(cues, "vtt", timeline.source)
