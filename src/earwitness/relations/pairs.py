"""Algorithm 1 of Xie et al.: how two events stand in time, and the temporal tag of several.

Unlike the authors' code (relations/paper.py), equal onsets and an overlap of exactly half are simultaneous.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Literal

from earwitness.timeline import Event, Relation

Kind = Literal["sequential", "simultaneous"]
SIMULTANEOUS, SEQUENTIAL = 1, 2  # the two bits of a tag
_ROUNDING_SECONDS = 1e-6  # so that floating point does not decide an exact half


def kind_of_spans(first_start: float, first_end: float, second_start: float, second_end: float) -> Kind:
    """Sequential if the spans overlap by less than half of the shorter. The first starts no later."""
    shorter = min(first_end - first_start, second_end - second_start)
    return "sequential" if first_end - second_start < shorter / 2 - _ROUNDING_SECONDS else "simultaneous"


def kind_of(one: Event, other: Event) -> Kind:
    """How two events stand, given in either order."""
    first, second = (one, other) if one.start <= other.start else (other, one)
    return kind_of_spans(first.start, first.end, second.start, second.end)


def relate(events: Sequence[Event]) -> list[Relation]:
    """Every pair of different sounds, the earlier onset first. Quadratic: meant for a clip or a passage."""
    by_onset = sorted(range(len(events)), key=lambda index: events[index].start)
    return [
        Relation(first=first, second=second, kind=kind_of(events[first], events[second]))
        for first, second in combinations(by_onset, 2)
        if events[first].label != events[second].label
    ]


def tag_of(relations: Iterable[Relation]) -> int:
    """0 for one sound or none, 1 for simultaneous, 2 for sequential, 3 for both."""
    kinds = {relation.kind for relation in relations}
    return SEQUENTIAL * ("sequential" in kinds) + SIMULTANEOUS * ("simultaneous" in kinds)
