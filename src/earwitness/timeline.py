"""The data model. Times are seconds from the start of the file, as a player shows them."""

import json
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

FORMAT_VERSION = 1
UNIDENTIFIED = "unidentified sound"
UNSPACED_LANGUAGES = ("zh", "yue", "ja", "th", "lo", "my")

Stretch = tuple[float, float]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def updated(self, **fields: object) -> Self:
        """A copy with these fields replaced. They are not validated."""
        return self.model_copy(update=fields)


class Span(Record):
    """A stretch of time. Everything that has a start and an end is one."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def overlap(self, other: "Span") -> float:
        """The seconds that the two share; negative where a gap lies between them."""
        return min(self.end, other.end) - max(self.start, other.start)

    def cut_to(self, start: float, end: float) -> Self:
        return self.updated(start=max(self.start, start), end=min(self.end, end))


# These two are listed last among a class's bases, which puts their fields first in JSON.
class _Named(Record):
    label: str


class _NamedSound(_Named):
    audioset_id: str | None = None


class Event(Span, _NamedSound):
    """One stretch of one sound.

    `channels` are those that held it, the best first, if each was analysed by itself.
    `confirmed` is true once a person has confirmed it.
    `description` describes an unidentified sound by what was measured: "a loud, low, steady noise".
    """

    confidence: float = 1.0
    level_dbfs: float | None = None
    channels: list[PositiveInt] = Field(default_factory=list)
    confirmed: bool = False
    description: str = ""

    def __hash__(self) -> int:
        return hash((self.label, self.start, self.end))

    @property
    def key(self) -> tuple[str, float]:
        """What stays the same from block to block while an open event grows."""
        return self.label, self.start


class Relation(Record):
    """How two events stand in time. `first` and `second` index the timeline's events."""

    first: int
    second: int
    kind: Literal["sequential", "simultaneous"]


class Caption(Span):
    """The caption of one passage. `tag` is 2 x sequential + simultaneous; `events` are indices."""

    text: str
    tag: int = Field(ge=0, le=3)
    events: list[int] = Field(default_factory=list)
    relations: list[Relation] = Field(default_factory=list)


class Subactivity(Span, _Named):
    """A part of an activity, such as WashScrub."""

    confidence: float = 1.0


class Activity(Span, _Named):
    confidence: float = 1.0
    caption: str = ""
    summary: str = ""


class Chapter(Span):
    """A long stretch with one mix of sounds. `sounds` are its event labels, the most present first."""

    text: str
    sounds: list[str] = Field(default_factory=list)


class Episode(Span):
    """Events that belong together in time, in a sentence or two. `events` are indices."""

    text: str
    events: list[int] = Field(default_factory=list)
    importance: float = Field(0.0, ge=0, le=1)


class Word(Span):
    text: str


class Utterance(Span):
    """A stretch of speech, written down. `channel` is set where each channel was analysed by itself."""

    text: str
    language: str | None = None
    words: list[Word] = Field(default_factory=list)
    channel: PositiveInt | None = None

    @classmethod
    def of(cls, words: list[Word], language: str | None, channel: int | None = None) -> Self:
        text = ("" if language in UNSPACED_LANGUAGES else " ").join(word.text for word in words)
        start, end = words[0].start, words[-1].end
        return cls(start=start, end=end, text=text, language=language, words=words, channel=channel)


class Part(Span):
    """Where one file lies in a recording that was joined from several.

    `recorded_at` and `timecode` are those of its own first second.
    """

    source: str
    recording_id: str | None = None
    recorded_at: str | None = None
    timecode: str | None = None


class Filter(Record):
    """The --only and --ignore that a timeline was made with. `within` is the filter that its input had."""

    only: list[str] = Field(default_factory=list)
    ignore: list[str] = Field(default_factory=list)
    within: "Filter | None" = Field(None, exclude_if=lambda within: within is None)

    @classmethod
    def of(cls, only: Sequence[str], ignore: Sequence[str], within: Self | None = None) -> Self | None:
        if not (only or ignore) or (within and [list(only), list(ignore)] == [within.only, within.ignore]):
            return within
        return cls(only=list(only), ignore=list(ignore), within=within)


class Slate(Record):
    """What a film recorder wrote about a take. `tracks` names channels, counted from 1."""

    scene: str = ""
    take: str = ""
    notes: str = ""
    tracks: dict[PositiveInt, str] = Field(default_factory=dict)


class Timeline(Record):
    """All that is known of one recording. Lists are sorted by `start`.

    The analysis ran from `start` to `duration`, on the `channels` that were asked for (none: on all).
    It `ends_early` if it was stopped by --end, and not by the end of the recording.
    `recording_id` identifies the audio by its contents. A `filter` says which sounds were left out.
    `candidates` are the best guesses where nothing passed its threshold, kept only on request.
    `sample_rate` is the source's own, and null where there was no audio.
    `recorded_at` (ISO 8601) and `timecode` are those of second 0; `clock_source` is the former's origin.
    `timezone` is the IANA zone that times are shown in. `drop_frame` says how the timecode counts.
    `rejected` are the events that a person rejected or relabelled, as they were.
    `events_checksum` is that of the events when they were captioned.
    `edited` is true if a person changed the events before that.
    """

    format_version: int = FORMAT_VERSION
    source: str
    recording_id: str | None = None
    start: float = 0.0
    duration: float
    ends_early: bool = False
    sample_rate: int | None = None
    channels: list[PositiveInt] = Field(default_factory=list)
    filter: Filter | None = None
    recorded_at: str | None = None
    clock_source: str | None = None
    timezone: str | None = None
    timecode: str | None = None
    frame_rate: float | None = None
    drop_frame: bool = False
    slate: Slate | None = None
    parts: list[Part] = Field(default_factory=list)
    models: dict[str, str] = Field(default_factory=dict)
    events: list[Event] = Field(default_factory=list)
    captions: list[Caption] = Field(default_factory=list)
    subactivities: list[Subactivity] = Field(default_factory=list)
    activities: list[Activity] = Field(default_factory=list)
    chapters: list[Chapter] = Field(default_factory=list)
    episodes: list[Episode] = Field(default_factory=list)
    transcript: list[Utterance] = Field(default_factory=list)
    candidates: list[Event] = Field(default_factory=list)
    rejected: list[Event] = Field(default_factory=list)
    events_checksum: str | None = None
    edited: bool = False
    summary: str = ""
    warnings: list[str] = Field(default_factory=list)

    @property
    def analysed_seconds(self) -> float:
        return self.duration - self.start

    @property
    def last_second(self) -> float:
        """The duration, or the end of the last event if a person has moved that past it."""
        return max([self.duration, *(event.end for event in self.events)])

    @property
    def recorded_seconds(self) -> float:
        """The analysed seconds, less the gaps between the parts of a joined recording."""
        gaps = (after.start - max(before.end, self.start) for before, after in pairwise(self.parts))
        return self.analysed_seconds - sum(max(0.0, gap) for gap in gaps)

    @property
    def is_transcribed(self) -> bool:
        """Also true if nothing was said, or if a person deleted the words."""
        return "speech" in self.models or bool(self.transcript)

    @property
    def has_verdicts(self) -> bool:
        return bool(self.rejected) or any(event.confirmed for event in self.events)

    @property
    def is_edited(self) -> bool:
        """Whether the events are no longer those that the captions and the summary were written for."""
        return self.events_checksum not in (None, checksum_of(self.events))


def checksum_of(events: Iterable[Event]) -> str:
    rows = [(event.label, float(event.start), float(event.end), event.confirmed) for event in events]
    return f"{zlib.crc32(json.dumps(rows).encode()):08x}"


def by_onset(events: Iterable[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event.start, event.end, event.label))


def union(stretches: Iterable[Stretch], gap: float = 0.0) -> list[Stretch]:
    """The stretches in order, joined wherever they overlap or lie at most `gap` apart."""
    merged: list[Stretch] = []
    for start, end in sorted(stretches):
        if merged and start <= merged[-1][1] + gap:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def within(events: Iterable[Event], spans: Sequence[Stretch]) -> list[list[Event]]:
    """For each of the ordered, separate spans, the events that sound in it, cut to it."""
    ends = [end for _, end in spans]
    groups: list[list[Event]] = [[] for _ in ends]
    for event in events:
        for i in range(bisect_left(ends, event.start), len(ends)):
            start, end = spans[i]
            if start > event.end:
                break
            if start < event.start and event.end < end:
                groups[i].append(event)
            elif (start < event.end and event.start < end) or start <= event.start == event.end <= end:
                groups[i].append(event.cut_to(start, end))
    return groups
