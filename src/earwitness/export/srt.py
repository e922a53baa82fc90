"""SubRip subtitles. Players differ on overlaps, so each cue lists all that sounds during it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from earwitness.export.fields import milliseconds
from earwitness.export.subtitles import bracketed, compose
from earwitness.timeline import Timeline

# SubRip has no escapes. An invisible word joiner keeps a player from reading a tag, and since
# players hide whatever stands in braces, those become their full-width twins.
_ESCAPES = str.maketrans({"<": "<\u2060", "\\": "\\\u2060", "{": "\uff5b", "}": "\uff5d"})


def render(timeline: Timeline) -> str:
    return compose(_cues(timeline), "srt", timeline.source)


def _cues(timeline: Timeline) -> Iterator[tuple[int, int, str]]:
    changes: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for event in timeline.events:
        start, end = milliseconds(event.start, event.end)
        changes[start][event.label] += 1
        changes[end][event.label] -= 1
    sounding: Counter[str] = Counter()
    for start, end in pairwise(sorted(changes)):
        sounding += changes[start]
        if sounding:
            yield start, end, "\n".join(bracketed(label).translate(_ESCAPES) for label in sounding)
