"""A caption while the recording still runs, when its events have no place in a list yet."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from earwitness.timeline import Caption, Event, Relation


@dataclass(frozen=True)
class Told:
    """`relations` index its own `events`, of which some may still grow."""

    start: float
    end: float
    text: str
    tag: int
    events: list[Event]
    relations: list[Relation]


def as_captions(told: Iterable[Told], events: Sequence[Event]) -> list[Caption]:
    """Point each caption at the final selves of its events, which have the same label and start."""
    places: dict[tuple[str, float], dict[float, int]] = defaultdict(dict)
    for index, event in enumerate(events):
        places[event.label, event.start][event.end] = index

    def place(event: Event) -> int:
        by_end = places[event.label, event.start]
        return by_end.get(event.end, max(by_end.values()))

    captions = []
    for one in told:
        own = [place(event) for event in one.events]
        relations = [Relation(first=own[r.first], second=own[r.second], kind=r.kind) for r in one.relations]
        captions.append(
            Caption(
                start=one.start,
                end=one.end,
                text=one.text,
                tag=one.tag,
                events=sorted(set(own)),
                relations=relations,
            )
        )
    return captions
