"""What a person said of the events of a recording, with the audio that each verdict is about."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.io.tables import label_key
from earwitness.ontology.classes import ancestors
from earwitness.timeline import UNIDENTIFIED, Event, Span

CONTEXT_SECONDS = 1.5
SHORTEST_SECONDS, LONGEST_SECONDS = 0.16, 6.0
# Audacity's point label marks where a sound begins.
POINT_SECONDS = 0.5
MOST_OF_A_KIND = 40


class Verdict(Span):
    """`label` is `present` in this span of `recording`, or was wrongly said to be.

    `beside` are the labels of the other events there that were not rejected.
    `offset` is where in the recording the excerpt begins.
    """

    recording: str
    channel: int | None
    label: str
    present: bool
    beside: list[str]
    offset: float

    def meets(self, other: "Verdict") -> bool:
        return self.recording == other.recording and self.overlap(other) > 0

    @property
    def heard(self) -> Span:
        """The part of the span that the excerpt holds, in the excerpt's own time."""
        start, end = _kept(self)
        return Span(start=start - self.offset, end=end - self.offset)


@dataclass(frozen=True)
class Review:
    verdict: Verdict
    samples: np.ndarray


def is_kind_of(label: str, broader: str) -> bool:
    return label_key(broader) in map(label_key, (label, *ancestors(label)))


def are_related(one: str, other: str) -> bool:
    return is_kind_of(one, other) or is_kind_of(other, one)


def absent_from(table: Sequence[Event], detected: Iterable[Event]) -> list[Event]:
    """The detected events that a wholly reviewed table rejects, by holding nothing like them there."""
    rows = _Overlaps([_widened(row) for row in table])
    return [e for e in detected if not any(are_related(e.label, row.label) for row in rows.of(e))]


def verdicts(
    recording: str, events: Sequence[Event], rejected: Sequence[Event], channel: int | None = None
) -> Iterator[Verdict]:
    """Events that nobody confirmed give none. `channel` serves for events that name no channel."""
    events = [_widened(event) for event in events if label_key(event.label) != label_key(UNIDENTIFIED)]
    standing = _Overlaps(events)
    judged = [(event, True) for event in events if event.confirmed]
    judged += [(_widened(event), False) for event in rejected if event.label != UNIDENTIFIED]
    for event, present in judged:
        there = [
            other.label
            for other in standing.of(event)
            if not (event.channels and other.channels) or event.channels[0] in other.channels
        ]
        # To move an event's edges, or to name its kind, is not to deny it.
        if present or not any(is_kind_of(label, event.label) for label in there):
            yield Verdict(
                recording=recording,
                channel=event.channels[0] if event.channels else channel,
                start=event.start,
                end=event.end,
                label=event.label,
                present=present,
                beside=sorted(set(there) - {event.label}),
                offset=max(0.0, round(_kept(event)[0] - CONTEXT_SECONDS, 3)),
            )


def excerpt(verdict: Verdict, read: Callable[[float, float], np.ndarray]) -> Review | None:
    """None where the recording, which `read` gives from start to end, ends before the event."""
    samples = read(verdict.offset, verdict.offset + verdict.heard.end + CONTEXT_SECONDS)
    return Review(verdict, samples) if len(samples) > (verdict.heard.start + 0.01) * SAMPLE_RATE else None


def current(given: Sequence[Verdict]) -> list[Verdict]:
    """Of verdicts given oldest first, those that no later one overrules, and not too many of one kind."""
    kept: defaultdict[str, list[Verdict]] = defaultdict(list)
    for verdict in reversed(given):
        later = kept[label_key(verdict.label)]
        if not any(
            other.channel == verdict.channel
            and other.meets(verdict)
            and other.overlap(verdict) > min(other.seconds, verdict.seconds) / 2
            for other in later[-MOST_OF_A_KIND * 25 :]
        ):
            later.append(verdict)
    chosen = set()
    for of_label in kept.values():
        for present in (True, False):
            kind = [verdict for verdict in of_label if verdict.present == present]
            # Evenly through time, so that neither the first day nor the last is forgotten.
            places = np.linspace(0, len(kind) - 1, min(len(kind), MOST_OF_A_KIND)).round().astype(int)
            chosen |= {id(kind[place]) for place in places}
    return [verdict for verdict in given if id(verdict) in chosen]


def _kept(span: Span) -> tuple[float, float]:
    """The beginning of a long event: its middle may be a pause."""
    return span.start, min(span.end, span.start + LONGEST_SECONDS)


def _widened(event: Event) -> Event:
    seconds = max(event.seconds, SHORTEST_SECONDS) if event.seconds else POINT_SECONDS
    return event if seconds == event.seconds else event.model_copy(update={"end": event.start + seconds})


class _Overlaps:
    def __init__(self, events: Sequence[Event]) -> None:
        self._events = events
        self._starts, self._ends = np.array([[e.start for e in events], [e.end for e in events]])

    def of(self, span: Span) -> list[Event]:
        overlapping = (self._starts < span.end) & (self._ends > span.start)
        return [self._events[place] for place in np.flatnonzero(overlapping).tolist()]
