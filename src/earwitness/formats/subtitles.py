"""Subtitles for deaf and hard-of-hearing viewers, after the DCMP's Captioning Key and Netflix's guide.

Repeats of a sound become one bout, and each source keeps one bout.
Each bout, the abrupt ones first, takes the least time in which it can be read, near its onset.
Then the cues grow into the time that is left. Without a dialogue file, the transcript is cut into cues too.
Times are in milliseconds.
"""

import math
import re
import textwrap
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from rich.cells import cell_len

from earwitness.captioning.mentions import DOUBTFUL, certainty, neighbours
from earwitness.errors import EarwitnessError
from earwitness.formats.dialogue import Cue, Dialogue, compose, escaped, new_cue, read_dialogue, shown
from earwitness.io.text import as_corrected, clock, counted, milliseconds, one_line
from earwitness.ontology.classes import ancestors, class_table
from earwitness.ontology.phrases import phrase
from earwitness.ontology.words import SoundWords
from earwitness.timeline import UNIDENTIFIED, UNSPACED_LANGUAGES, Event, Timeline, by_onset, union

# A false cue of one of these sounds, or of a child class, changes the story, so they need more confidence.
ALARMING = {"bang", "screaming", "glass breaking", "siren", "smoke alarm", "fire alarm"}
SURE = 0.8
MOST_LINES, LONGEST_ABRUPT = 2, 2000
# A sound that returns within this time is not cued again. The viewer takes a background to go on.
REPEAT_GAP, STEADY_REPEAT_GAP = 4000, 30_000
# How far from its sound's onset a cue may begin, and how far as a last resort.
EARLY, LATE, LATEST = 500, 1000, 3000
USUAL_STAY, LONGEST_STAY = 1500, 4000
LAST_MILLISECOND = 100 * 3600 * 1000 - 1
# Files for broadcast are timed from 01:00:00 or 10:00:00, some with a leader before that.
TIMECODE_ORIGIN = 58 * 60 * 1000

SHORTEST, LONGEST = 1000, 7000
LINE_CHARACTERS, CHARACTERS_A_SECOND = 42, 17
PAUSE = 84  # two frames between cues, so that the eye sees the change
# A cue prefers to end at a breath, and never runs on through a silence.
BREATH, SILENCE = 400, 1200
_SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMrs)(?<!\bMs)(?<!\bDr)[.!?…。\uff01\uff1f؟।]\W*$")
_CLAUSE_END = re.compile(r"[,;:—、\uff0c\uff1b،]\W*$")
_LEADING_WORDS = {"a", "an", "the", "of", "to", "my", "your", "I"}
_CONJUNCTIONS = {"and", "but", "or", "so", "because", "if", "when", "while", "that", "which", "who"}


@dataclass(eq=False)
class _Bout:
    """A sound and its repeats. `event` is the first."""

    event: Event
    label: str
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


def render_subtitles(
    timeline: Timeline, format: str, subtitles: Path | None, encoding: str | None, warnings: list[str]
) -> str:
    """The sounds' cues among the dialogue, which comes from `subtitles` or else from the transcript.

    Lines for the user are added to `warnings`, unless it has them already.
    """
    dialogue = _dialogue(timeline, format, subtitles, encoding)
    cues, end = dialogue.cues_as(format), round(1000 * timeline.duration)
    screen = _Screen(_dialogue_slots(cues, format), end)
    top = _Screen(_dialogue_slots([cue for cue in cues if cue.is_at_top], format), end)
    named = [e for e in timeline.events if e.label != UNIDENTIFIED and certainty(e) >= DOUBTFUL]
    # Any speech that --only has left was asked for.
    is_speech_cued = timeline.filter and timeline.filter.only and not timeline.transcript
    bouts = _bouts(e for e in named if is_speech_cued or not _is_speech(e))
    # Drop a parent class beside its child, and then the less sure of two names for one source.
    bouts = _without(bouts, lambda bout, other: bout.label in ancestors(other.label))
    bouts = _without(bouts, _is_second_name)
    bouts.sort(key=lambda bout: (_is_steady(bout.event), not bout.is_abrupt, -bout.confidence))
    left_out = [bout.start for bout in bouts if not screen.place(bout, top)]
    for each in (screen, top):
        each.lengthen()
        for slot in (slot for slot in each.slots if slot.sound_lines):
            lines = [escaped(line, format) for line in slot.sound_lines]
            if slot.spoken:
                slot.spoken[0].add_lines(lines, format)
            else:
                cues.append(new_cue(slot.start, slot.end, lines, format, at_top=each is top))
    if any(cue.end > LAST_MILLISECOND for cue in cues):
        raise EarwitnessError(f"{timeline.source}: subtitles cannot hold times past 100 hours")
    notes, about = list(dialogue.notes), f"{timeline.source}: the subtitles have no"
    if left_out:
        first = clock(min(left_out) / 1000)
        notes.append(f"{about} room for {counted(len(left_out), 'sound')}, the first at {first}")
    speech = sum(end - start for start, end in union((e.start, e.end) for e in named if _is_speech(e)))
    if speech >= 0.5 and not (dialogue.cues or "speech" in timeline.models):
        advice = "add --transcribe, or give the dialogue with --subtitles FILE"
        notes.append(f"{about} words for {counted(int(speech + 0.5), 'second')} of speech: {advice}")
    warnings += [note for note in notes if note not in warnings]
    return compose(sorted(cues, key=lambda cue: cue.start), format, dialogue.header)


def _dialogue(timeline: Timeline, format: str, subtitles: Path | None, encoding: str | None) -> Dialogue:
    if not subtitles:
        return Dialogue(format, _word_cues(timeline, format))
    dialogue = read_dialogue(subtitles, encoding)
    if (first := min(cue.start for cue in dialogue.cues)) >= max(TIMECODE_ORIGIN, 1000 * timeline.duration):
        raise EarwitnessError(
            f"{subtitles}: its first cue is at {clock(first / 1000)}, after the end of {timeline.source}:"
            " save it with times from 0:00, not from the programme's timecode"
        )
    return dialogue


def _is_speech(event: Event) -> bool:
    return not _speech().isdisjoint((event.label.lower(), event.audioset_id))


@cache
def _speech() -> set[str]:
    """The labels and AudioSet ids of speech and its child classes."""
    labels = SoundWords().covered("speech")
    return {*labels, *(class_table()[label]["audioset_id"] for label in labels)}


def _is_steady(event: Event) -> bool:
    return phrase(event.label, event.audioset_id).manner == "steady"


def _bouts(events: Iterable[Event]) -> list[_Bout]:
    """By onset. Sounds whose cues read the same, as those of bird and birdsong do, join one bout."""
    bouts: list[_Bout] = []
    latest: dict[str, _Bout] = {}
    for event in by_onset(events):
        start, end = milliseconds(event.start, event.end)
        words, is_steady = _wording(event, is_abrupt=False), _is_steady(event)
        bout = latest.get(words)
        if bout and start - bout.end <= (STEADY_REPEAT_GAP if is_steady else REPEAT_GAP):
            bout.end, bout.is_abrupt = max(bout.end, end), False
            bout.confidence = max(bout.confidence, certainty(event))
        else:
            is_abrupt = end - start <= LONGEST_ABRUPT and not is_steady
            latest[words] = _Bout(event, event.label, start, end, certainty(event), is_abrupt)
            bouts.append(latest[words])
    return [b for b in bouts if b.confidence >= SURE or ALARMING.isdisjoint((b.label, *ancestors(b.label)))]


def _is_second_name(bout: _Bout, other: _Bout) -> bool:
    """Whether the detector has heard the other bout's source in a neighbouring class too."""
    shared = min(bout.end, other.end) - max(bout.start, other.start)
    # What a person has confirmed or listed is no such mistake.
    is_weaker = bout.confidence < 1 and (bout.confidence, other.label) < (other.confidence, bout.label)
    coincides = 2 * shared >= min(bout.end - bout.start, other.end - other.start)
    if not (is_weaker and coincides) or other.label in ancestors(bout.label):
        return False
    return bool(neighbours(bout.label)) and neighbours(bout.label) == neighbours(other.label)


def _without(bouts: list[_Bout], yields_to: Callable[[_Bout, _Bout], bool]) -> list[_Bout]:
    """Drop each bout that yields to another which is sounding at its onset, or begins soon after."""
    dropped, sounding = set(), list[_Bout]()
    for bout in bouts:
        sounding = [other for other in sounding if other.end + LATE >= bout.start and other not in dropped]
        dropped |= {bout for other in sounding if yields_to(bout, other)}
        recent = (other for other in sounding if bout.start - other.start <= LATEST)
        dropped |= {other for other in recent if yields_to(other, bout)}
        sounding.append(bout)
    return [bout for bout in bouts if bout not in dropped]


def _wording(event: Event, is_abrupt: bool) -> str:
    """As in "dog barks" or "dog barking". A sound that the class table lacks keeps the name it was given."""
    said = phrase(event.label, event.audioset_id)
    if said.clause == f"{said.noun} is heard" and said.noun == said.gerund:
        return one_line(event.label).replace("_", " ")
    is_wordy = re.search(r"^some(thing|one) |\b(is|are) ", said.clause)
    return re.sub("^(an?|the) ", "", said.clause if is_abrupt and not is_wordy else said.gerund)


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
    """The bottom or the top of the picture, with its slots in order. The programme ends at `end`."""

    def __init__(self, slots: list[_Slot], end: int) -> None:
        self.slots, self._end = slots, end

    def place(self, bout: _Bout, top: "_Screen") -> bool:
        """Cue a bout on time and alone, or else as a second line, a little late, or at the `top`.

        Returns False if there is no room for it.
        """
        text, onset = f"[{_wording(bout.event, bout.is_abrupt)}]", bout.start
        lines = textwrap.wrap(text, LINE_CHARACTERS, max_lines=MOST_LINES, placeholder="…]")
        nearby = (self.slots[index] for index in self._between(onset - LATE, onset + LATEST))
        spoken = [line for slot in nearby for line in slot.spoken_lines]
        if any(lines[0] in line for line in spoken):
            return True  # The dialogue's file has this cue already.
        slot = (
            self._alone(lines, onset, onset + EARLY)
            or self._shared(lines, onset, with_dialogue=False)
            or self._alone(lines, onset, onset + LATE)
            or self._shared(lines, onset, with_dialogue=True)
            or self._alone(lines, onset, onset + LATEST)
            or (spoken and top._alone(lines, onset, onset + EARLY))
            or (spoken and top._shared(lines, onset, with_dialogue=False))
            or (spoken and top._alone(lines, onset, onset + LATEST))
            or self._alone(lines, onset, bout.end - SHORTEST)
        )
        if slot:
            stay = min(max(bout.end - onset, USUAL_STAY), LONGEST_STAY)
            slot.wanted_end = max(slot.wanted_end, slot.start + stay)
        return bool(slot)

    def lengthen(self) -> None:
        """Let each sound's cue grow into the free time after it."""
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
        """A new slot in the first free time that opens by `latest`."""
        length = _reading_time(len(" ".join(lines)))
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
        """The slot at the onset, if its cue can take these lines too."""
        for index in self._between(onset, onset + LATE):
            slot = self.slots[index]
            together = [*slot.spoken_lines, *slot.sound_lines, *lines]
            end = max(slot.end, slot.start + _reading_time(len(" ".join(together))))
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


class _Word(NamedTuple):
    """`text` ends in a space, in a language that has them."""

    start: int
    end: int
    text: str


def _reading_time(characters: int) -> int:
    return max(SHORTEST, math.ceil(1000 * characters / CHARACTERS_A_SECOND) + 1)


def _word_cues(timeline: Timeline, format: str) -> list[Cue]:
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
        end = max(said_by, start + _reading_time(cell_len(" ".join(lines))))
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
            hurry = max(0, _reading_time(width) - (following.start - PAUSE - words[first].start)) / 1000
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
    return 0 if all(signs) else 0.7 if any(signs) else 1.5 if following.text.strip() in _CONJUNCTIONS else 3


def _lines(words: list[_Word]) -> list[str]:
    """One line where that fits, or else two of like length that break at a good place."""

    def split(at: int) -> list[str]:
        return ["".join(word.text for word in part).strip() for part in (words[:at], words[at:]) if part]

    def cost(at: int) -> tuple[bool, float]:
        widths = [cell_len(line) for line in split(at)]
        unevenness = at and 1 + (max(widths) - min(widths)) / 10 + _cost_of_break(words[at - 1], words[at])
        return max(widths) > LINE_CHARACTERS, unevenness

    return split(min(range(len(words)), key=cost))
