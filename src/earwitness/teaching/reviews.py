"""A person's verdicts on the events of a recording, and the excerpts of audio that they are about."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from earwitness.io.tables import label_key
from earwitness.io.text import clock
from earwitness.ontology.classes import ancestors
from earwitness.store.identity import LEGACY_PREFIX, legacy_id
from earwitness.timeline import UNIDENTIFIED, Event, Span

CONTEXT_SECONDS = 1.5
SHORTEST_SECONDS, LONGEST_SECONDS = 0.16, 6.0
POINT_SECONDS = 0.5  # Audacity's point label marks only where a sound begins
MOST_CONFIRMED = 40  # of one label


class Verdict(Span):
    """`label` is `present` in this span of `recording`, or was wrongly said to be.

    `beside` are the labels of the other events there that were not rejected. `offset` is where in the
    recording the excerpt begins. A long rejected event has a verdict for each of several pieces, and they
    share its `onset`. `origin` stands for the file that gave the verdict, and `name` is the recording's.
    """

    recording: str
    channel: int | None
    label: str
    present: bool
    beside: list[str]
    offset: float = 0.0
    onset: float | None = None
    origin: str = ""
    name: str = ""

    def __str__(self) -> str:
        return f"{'' if self.present else 'not '}{self.label}, at {clock(self.key[-1])} in {self.name}"

    @property
    def key(self) -> tuple[str, int | None, str, bool, float]:
        """Equal for the pieces of one event."""
        onset = self.start if self.onset is None else self.onset
        return self.recording, self.channel, label_key(self.label), self.present, onset

    def meets(self, other: "Verdict") -> bool:
        return self.recording == other.recording and self.overlap(other) > 0

    @property
    def heard(self) -> Span:
        """The part of the span that the excerpt holds, in the excerpt's own time."""
        end = min(self.end, self.start + LONGEST_SECONDS)
        return Span(start=self.start - self.offset, end=end - self.offset)

    def pieces(self) -> Iterator["Verdict"]:
        """A rejection must hold for all of the event. A confirmation needs only its beginning."""
        count = 1 if self.present else int(np.ceil(self.seconds / LONGEST_SECONDS))
        for start in np.linspace(self.start, self.end, count, endpoint=False).round(3).tolist():
            times = {"start": start, "end": round(start + self.seconds / count, 3), "onset": self.start}
            yield self.model_copy(update=times | {"offset": max(0.0, round(start - CONTEXT_SECONDS, 3))})


@dataclass(frozen=True)
class Review:
    verdict: Verdict
    samples: np.ndarray


@dataclass(frozen=True)
class Reviewed:
    """One audio file, and its events in its own time. `channel` serves for events that name no channel.

    `origin` is as in a Verdict. It `was_taught` if it was described with taught sounds.
    """

    audio: Path
    origin: str
    events: list[Event]
    rejected: list[Event]
    channel: int | None = None
    was_taught: bool = False

    @cached_property
    def recording(self) -> str:
        """Models that users have stored know a recording by its size and checksum."""
        return (legacy_id(str(self.audio)) or "").removeprefix(LEGACY_PREFIX)

    def verdicts(self) -> Iterator[Verdict]:
        """Events that nobody confirmed give none."""
        events = [_at_least_shortest(event) for event in self.events if event.label != UNIDENTIFIED]
        standing, judged = _overlap_finder(events), [(event, True) for event in events if event.confirmed]
        judged += [(_at_least_shortest(e), False) for e in self.rejected if e.label != UNIDENTIFIED]
        for event, present in judged:
            channel = event.channels[0] if event.channels else self.channel
            there = [e.label for e in standing(event) if not channel or channel in (e.channels or [channel])]
            # A rejected "bird" beside a "crow" was made more exact, and is no mistake.
            if present or not any(is_kind_of(label, event.label) for label in there):
                yield Verdict(
                    recording=self.recording,
                    channel=channel,
                    start=event.start,
                    end=event.end,
                    label=event.label,
                    present=present,
                    beside=sorted(set(there) - {event.label}),
                    origin=self.origin,
                    name=self.audio.name.encode(errors="replace").decode(),
                )

    def withdraws(self, verdict: Verdict) -> bool:
        """Whether this review takes back an earlier verdict from the same file.

        A recording that was described again with taught sounds has lost its verdicts, though nobody took them
        back, so there only the verdicts that its events contradict are withdrawn. Verdicts stored by release
        0.2 have no origin.
        """
        is_ours = verdict.origin == self.origin
        if verdict.recording != self.recording or not (is_ours or not (verdict.origin or verdict.present)):
            return False
        stands = any(event.label == verdict.label and event.overlap(verdict) > 0 for event in self.events)
        return (is_ours and not self.was_taught) or stands != verdict.present


def is_kind_of(label: str, broader: str) -> bool:
    return label_key(broader) in map(label_key, (label, *ancestors(label)))


def are_related(one: str, other: str) -> bool:
    return is_kind_of(one, other) or is_kind_of(other, one)


def absent_from(listed: Sequence[Event], detected: Iterable[Event], any_label: bool = False) -> list[Event]:
    """The detected events that overlap no listed event of a related class, or of `any_label`."""
    rows = _overlap_finder([_at_least_shortest(row) for row in listed])
    return [e for e in detected if not any(any_label or are_related(e.label, row.label) for row in rows(e))]


def current(given: Sequence[Verdict]) -> list[Verdict]:
    """The verdicts, given oldest first, that no later one overrules.

    At most MOST_CONFIRMED confirmations of one label are kept.
    """
    kept: defaultdict[tuple[object, ...], list[Verdict]] = defaultdict(list)
    confirmed: defaultdict[str, list[Verdict]] = defaultdict(list)
    for verdict in reversed(given):
        later = kept[verdict.key[:3]]
        if not any(other.overlap(verdict) > min(other.seconds, verdict.seconds) / 2 for other in later):
            later.append(verdict)
            confirmed[label_key(verdict.label)] += [verdict] * verdict.present
    chosen = {id(verdict) for some in kept.values() for verdict in some if not verdict.present}
    for some in confirmed.values():
        # Evenly through time, so that neither the first day nor the last is forgotten.
        places = np.linspace(0, len(some) - 1, min(len(some), MOST_CONFIRMED)).round().astype(int)
        chosen |= {id(some[place]) for place in places}
    return [verdict for verdict in given if id(verdict) in chosen]


def _at_least_shortest(event: Event) -> Event:
    seconds = max(event.seconds, SHORTEST_SECONDS) if event.seconds else POINT_SECONDS
    return event if seconds == event.seconds else event.model_copy(update={"end": event.start + seconds})


def _overlap_finder(events: Sequence[Event]) -> Callable[[Span], list[Event]]:
    """A function from a span to the events that overlap it, quick enough for hours of events."""
    starts, ends = np.array([[e.start for e in events], [e.end for e in events]])
    return lambda span: [events[int(at)] for at in np.flatnonzero((starts < span.end) & (ends > span.start))]
