"""A transcript cut into subtitle cues, and the limits that every cue keeps. Times are in milliseconds."""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from rich.cells import cell_len

from earwitness.formats.dialogue import Cue, escaped
from earwitness.io.text import as_corrected, one_line
from earwitness.timeline import UNSPACED_LANGUAGES, Timeline

SHORTEST, LONGEST = 1000, 7000
LINE_CHARACTERS, CHARACTERS_A_SECOND = 42, 17
PAUSE = 84  # two frames between cues, so that the eye sees the change
# A cue prefers to end at a breath, and never runs on through a silence.
BREATH, SILENCE = 400, 1200
_SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMrs)(?<!\bMs)(?<!\bDr)[.!?…。\uff01\uff1f؟।]\W*$")
_CLAUSE_END = re.compile(r"[,;:—、\uff0c\uff1b،]\W*$")
_LEADING_WORDS = {"a", "an", "the", "of", "to", "my", "your", "I"}
_CONJUNCTIONS = {"and", "but", "or", "so", "because", "if", "when", "while", "that", "which", "who"}


class _Word(NamedTuple):
    """`text` ends in a space, in a language that has them."""

    start: int
    end: int
    text: str


def reading_time(characters: int) -> int:
    return max(SHORTEST, math.ceil(1000 * characters / CHARACTERS_A_SECOND) + 1)


def word_cues(timeline: Timeline, format: str) -> list[Cue]:
    """Each cue begins with its first word, and stays until it can be read or the next one is due."""
    channels: dict[int | None, list[_Word]] = defaultdict(list)
    for utterance in timeline.transcript:
        space = "" if utterance.language in UNSPACED_LANGUAGES else " "
        for word in as_corrected(utterance).words:
            if text := one_line(word.text):
                timed = _Word(round(1000 * word.start), round(1000 * word.end), text + space)
                channels[utterance.channel].append(timed)
    groups = sorted(group for words in channels.values() for group in _cut(words))
    cues = []
    for index, words in enumerate(groups, 1):
        start, said_by, lines = words[0].start, words[-1].end, _lines(words)
        room = groups[index][0].start - PAUSE if index < len(groups) else round(1000 * timeline.duration)
        end = max(said_by, start + reading_time(cell_len(" ".join(lines))))
        # Only speakers on different channels talk at once, and then their cues overlap.
        end = min(end, start + LONGEST, room if room > max(start, said_by - BREATH) else said_by)
        cues.append(Cue(start, max(end, start + 1), [escaped(line, format) for line in lines]))
    return cues


def _cut(words: list[_Word]) -> Iterator[list[_Word]]:
    """The words of each cue, last first. Dynamic programming finds the cuts with the least total cost."""
    edges = [0, *accumulate(cell_len(word.text) for word in words)]
    best = [(0.0, 0)]  # for each number of words, their least cost and where their last cue begins
    for stop, last in enumerate(words, 1):
        following = words[stop] if stop < len(words) else _Word(last.end + LONGEST, 0, "")
        choices, space = list[tuple[float, int]](), last.text.endswith(" ")
        for first in range(stop - 1, -1, -1):
            second_line = min(bisect_right(edges, edges[first] + LINE_CHARACTERS + space) - 1, stop)
            if choices and (
                edges[stop] - edges[second_line] > LINE_CHARACTERS + space
                or last.end - words[first].start > LONGEST
                or words[first + 1].start - words[first].end > SILENCE
            ):
                break
            width = edges[stop] - edges[first] - space
            hurry = max(0, reading_time(width) - (following.start - PAUSE - words[first].start)) / 1000
            # The square favours cues of like length.
            choices.append((best[first][0] + 3 * hurry + (width / LINE_CHARACTERS) ** 2 / 4, first))
        cost, first = min(choices)
        best.append((cost + _cost_of_break(last, following), first))
    stop = len(words)
    while stop:
        yield words[best[stop][1] : stop]
        stop = best[stop][1]


def _cost_of_break(word: _Word, following: _Word) -> float:
    """A break is welcome after a sentence, fair after a clause or at a breath, and poor within a phrase."""
    if _SENTENCE_END.search(word.text):
        return -0.5
    if word.text.strip() in _LEADING_WORDS:
        return 4
    signs = _CLAUSE_END.search(word.text), following.start - word.end >= BREATH
    return (1.5 if following.text.strip() in _CONJUNCTIONS else 3, 0.7, 0)[sum(map(bool, signs))]


def _lines(words: list[_Word]) -> list[str]:
    """One line where that fits, or else two of like length that break at a good place."""

    def split(at: int) -> list[str]:
        return ["".join(word.text for word in part).strip() for part in (words[:at], words[at:]) if part]

    def cost(at: int) -> tuple[bool, float]:
        widths = [cell_len(line) for line in split(at)]
        unevenness = at and 1 + (max(widths) - min(widths)) / 10 + _cost_of_break(words[at - 1], words[at])
        return max(widths) > LINE_CHARACTERS, unevenness

    return split(min(range(len(words)), key=cost))
