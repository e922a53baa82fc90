"""What WebVTT and SRT share: sounds in square brackets, as captions for deaf viewers name them."""

import re
from collections.abc import Iterable
from functools import lru_cache

import pysubs2

from earwitness.errors import EarwitnessError
from earwitness.events.classes import known_classes
from earwitness.export.fields import one_line
from earwitness.language.phrases import phrase

LAST_MILLISECOND = 100 * 3600 * 1000 - 1


@lru_cache(maxsize=1024)
def bracketed(label: str) -> str:
    """[dog barking], where that still holds the label; otherwise the label as it is."""
    words = re.sub("^an? ", "", phrase(label).gerund)
    built_in = any(sound.label == label for sound in known_classes())
    return f"[{words if built_in and label in words else one_line(label)}]"


def compose(cues: Iterable[tuple[int, int, str]], format: str, source: str) -> str:
    """`cues` are (start, end, text) in milliseconds, the text already escaped for `format`."""
    subtitles = pysubs2.SSAFile()
    subtitles.extend(pysubs2.SSAEvent(start=start, end=end, text=text) for start, end, text in cues)
    if any(cue.end > LAST_MILLISECOND for cue in subtitles):
        raise EarwitnessError(f"{source}: subtitles cannot hold times past 100 hours")
    return subtitles.to_string(format, keep_ssa_tags=True)
