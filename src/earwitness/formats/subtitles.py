"""Subtitles for deaf and hard-of-hearing viewers, after the DCMP's Captioning Key and Netflix's guide.

Repeats of a sound become one bout. Each bout, the abrupt ones first, takes the least time in which it
can be read, near its onset; then the cues grow into the time that is left. Times are in milliseconds.
"""

import math
import re
import textwrap
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from earwitness.captioning.mentions import DOUBTFUL, certainty
from earwitness.errors import EarwitnessError
from earwitness.formats.dialogue import Cue, Dialogue, compose, escaped, read_dialogue, shown
from earwitness.io.text import clock, milliseconds, one_line
from earwitness.ontology.classes import class_table
from earwitness.ontology.phrases import phrase
from earwitness.ontology.words import SoundWords
from earwitness.timeline import UNIDENTIFIED, Event, Timeline, by_onset

SHORTEST, LONGEST = 1000, 7000
MOST_LINES, LINE_CHARACTERS, CHARACTERS_A_SECOND = 2, 42, 17
PAUSE = 84  # two frames between cues, so that the eye sees the change
LONGEST_ABRUPT = 2000
# A sound that returns within this time is not cued again. The viewer takes a background to go on.
REPEAT_GAP, STEADY_REPEAT_GAP = 4000, 30_000
# How far from its sound's onset a cue may begin, and how far as a last resort.
EARLY, LATE, LATEST = 500, 1000, 3000
USUAL_STAY, LONGEST_STAY = 1500, 4000
LAST_MILLISECOND = 100 * 3600 * 1000 - 1
# Files for broadcast are timed from 01:00:00 or 10:00:00, some with a leader before that.
TIMECODE_ORIGIN = 58 * 60 * 1000


@dataclass
class _Bout:
    """A sound and its repeats. `event` is the first."""

    event: Event
    start: int
    end: int
    confidence: float
    is_abrupt: bool


@dataclass
class _Slot:
    """Time on the screen that is taken. `spoken` are dialogue cues: several where they overlap."""

    start: int
    end: int
    spoken: list[Cue] = field(default_factory=list)
    spoken_lines: list[str] = field(default_factory=list)
    sound_lines: list[str] = field(default_factory=list)
    wanted_end: int = 0


def render(
    timeline: Timeline,
    format: str,
    subtitles: Path | None = None,
    only: Sequence[str] = (),
    encoding: str | None = None,
    warnings: list[str] | None = None,
) -> str:
    """`only` is what the timeline was narrowed to, so any speech that it left was asked for."""
    dialogue = read_dialogue(subtitles, encoding) if subtitles else Dialogue(format, [])
    first = min((cue.start for cue in dialogue.cues), default=0)
    if first >= max(TIMECODE_ORIGIN, 1000 * timeline.duration):
        raise EarwitnessError(
            f"{subtitles}: its first cue is at {clock(first / 1000)}, after the end of {timeline.source}:"
            " save it with times from 0:00, not from the programme's timecode"
        )
    cues = dialogue.cues_as(format)
    screen = _Screen(_dialogue_slots(cues, format), round(1000 * timeline.duration))
    bouts = _bouts(event for event in timeline.events if _is_cued(event, with_speech=bool(only)))
    for bout in sorted(
        bouts, key=lambda bout: (_is_steady(bout.event), not bout.is_abrupt, -bout.confidence)
    ):
        screen.place(bout)
    screen.lengthen()
    for slot in screen.slots:
        lines = [escaped(line, format) for line in slot.sound_lines]
        if slot.spoken:
            slot.spoken[0].lines += lines
        else:
            cues.append(Cue(slot.start, slot.end, lines))
    if any(cue.end > LAST_MILLISECOND for cue in cues):
        raise EarwitnessError(f"{timeline.source}: subtitles cannot hold times past 100 hours")
    return compose(sorted(cues, key=lambda cue: cue.start), format, dialogue.header)


def _is_cued(event: Event, with_speech: bool) -> bool:
    if event.label == UNIDENTIFIED or certainty(event) < DOUBTFUL:
        return False
    return with_speech or _speech().isdisjoint((event.label.lower(), event.audioset_id))


@cache
def _speech() -> set[str]:
    """The labels and AudioSet ids of speech and its kinds."""
    labels = SoundWords().covered("speech")
    return {*labels, *(class_table()[label]["audioset_id"] for label in labels)}


def _is_steady(event: Event) -> bool:
    return phrase(event.label, event.audioset_id).manner == "steady"


def _bouts(events: Iterable[Event]) -> list[_Bout]:
    """Sounds that read the same, as bird and birdsong do, are one."""
    bouts: list[_Bout] = []
    latest: dict[str, _Bout] = {}
    for event in by_onset(events):
        start, end = milliseconds(event.start, event.end)
        words, is_steady = _wording(event, is_abrupt=False), _is_steady(event)
        bout = latest.get(words)
        if bout and start - bout.end <= (STEADY_REPEAT_GAP if is_steady else REPEAT_GAP):
            bout.end, bout.is_abrupt = max(bout.end, end), False
            bout.confidence = max(bout.confidence, event.confidence)
        else:
            is_abrupt = end - start <= LONGEST_ABRUPT and not is_steady
            latest[words] = _Bout(event, start, end, event.confidence, is_abrupt)
            bouts.append(latest[words])
    return bouts


def _wording(event: Event, is_abrupt: bool) -> str:
    """As in "dog barks" or "dog barking". A sound that the class table lacks keeps the name it was given."""
    said = phrase(event.label, event.audioset_id)
    if said.clause == f"{said.noun} is heard" and said.noun == said.gerund:
        return one_line(event.label).replace("_", " ")
    is_wordy = re.search(r"^some(thing|one) |\b(is|are) ", said.clause)
    return re.sub("^(an?|the) ", "", said.clause if is_abrupt and not is_wordy else said.gerund)


def _lines(bout: _Bout) -> list[str]:
    text = f"[{_wording(bout.event, bout.is_abrupt)}]"
    return textwrap.wrap(text, LINE_CHARACTERS, max_lines=MOST_LINES, placeholder="…]")


def _reading_time(lines: list[str]) -> int:
    return max(SHORTEST, math.ceil(1000 * len(" ".join(lines)) / CHARACTERS_A_SECOND) + 1)


def _dialogue_slots(cues: list[Cue], format: str) -> list[_Slot]:
    slots: list[_Slot] = []
    for cue in sorted(cues, key=lambda cue: cue.start):
        if not slots or cue.start >= slots[-1].end:
            slots.append(_Slot(cue.start, cue.end))
        slots[-1].end = max(slots[-1].end, cue.end)
        slots[-1].spoken.append(cue)
        slots[-1].spoken_lines += filter(str.strip, (shown(line, format) for line in cue.lines))
    return slots


class _Screen:
    """The slots, in order and apart, of a programme that ends at `end`."""

    def __init__(self, slots: list[_Slot], end: int) -> None:
        self.slots, self._end = slots, end

    def place(self, bout: _Bout) -> None:
        """On time and alone, or else as a cue's second line, or else late. With no room it is left out."""
        lines = _lines(bout)
        latest = max(bout.start + LATEST, bout.end - SHORTEST)
        nearby = (self.slots[index] for index in self._between(bout.start - LATE, bout.start + LATEST))
        if any(lines[0] in line for slot in nearby for line in slot.spoken_lines):
            return  # the dialogue's file has this cue already
        stay = min(max(bout.end - bout.start, USUAL_STAY), LONGEST_STAY)
        slot = (
            self._alone(lines, bout.start, bout.start + EARLY)
            or self._shared(lines, bout.start, with_dialogue=False)
            or self._alone(lines, bout.start, bout.start + LATE)
            or self._shared(lines, bout.start, with_dialogue=True)
            or self._alone(lines, bout.start, latest)
        )
        if slot:
            slot.wanted_end = max(slot.wanted_end, slot.start + stay)

    def lengthen(self) -> None:
        for index, slot in enumerate(self.slots):
            if not slot.spoken:
                slot.end = max(slot.end, min(slot.wanted_end, self._room_until(index + 1)))

    def _between(self, start: int, end: int) -> Iterator[int]:
        index = bisect_right(self.slots, start, key=lambda slot: slot.end)
        while index < len(self.slots) and self.slots[index].start <= end:
            yield index
            index += 1

    def _room_until(self, index: int) -> int:
        """Where the free time before this slot ends."""
        return min(self.slots[index].start - PAUSE, self._end) if index < len(self.slots) else self._end

    def _alone(self, lines: list[str], onset: int, latest: int) -> _Slot | None:
        length = _reading_time(lines)
        self._end = max(self._end, length)  # a clip too short for its one cue still gets it
        earliest = max(min(onset - EARLY, self._end - length), 0)
        first = bisect_right(self.slots, earliest, key=lambda slot: slot.end)
        for index in range(first, len(self.slots) + 1):
            opens = max(self.slots[index - 1].end + PAUSE if index else 0, earliest)
            if opens > latest:
                break
            start = min(max(opens, onset), self._room_until(index) - length)
            if start >= opens:
                self.slots.insert(index, _Slot(start, start + length, sound_lines=lines))
                return self.slots[index]
        return None

    def _shared(self, lines: list[str], onset: int, with_dialogue: bool) -> _Slot | None:
        for index in self._between(onset, onset + LATE):
            slot = self.slots[index]
            together = [*slot.spoken_lines, *slot.sound_lines, *lines]
            end = max(slot.end, slot.start + _reading_time(together))
            if with_dialogue:
                fits = len(slot.spoken) == 1 and end == slot.end <= slot.start + LONGEST
                fits &= onset - slot.start <= LATEST  # any sooner would give the sound away
            else:
                fits = not slot.spoken and onset - slot.start <= LATE and end <= self._room_until(index + 1)
            if fits and len(together) <= MOST_LINES and max(map(len, together)) <= LINE_CHARACTERS:
                # A line that comes before the cue's own sound stands above it.
                above = onset < slot.start
                slot.sound_lines = [*lines, *slot.sound_lines] if above else [*slot.sound_lines, *lines]
                slot.end = end
                return slot
        return None
