"""Steps and activities for a first draft, where no model knows the taxonomy yet."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from earwitness.activities.presence import presence, smooth
from earwitness.activities.taxonomy import Taxonomy, plain
from earwitness.annotation.sheet import UNLABELLED, Span
from earwitness.events.classes import ancestors
from earwitness.timeline import Event

SHORTEST_STEP_SECONDS = 5
PAUSE_BETWEEN_ACTIVITIES_SECONDS = 30.0


def propose_steps(events: Sequence[Event], duration: float, taxonomy: Taxonomy) -> list[Span]:
    """One step for each stretch in which one sound stands out; named where `heard_as` marks it."""
    labels = sorted({event.label for event in events})
    if not labels:
        return []
    spans = ((event.start, event.end, labels.index(event.label)) for event in events)
    filled = presence(spans, math.ceil(duration), len(labels))
    # A sound that is always there, such as a fan, must not hide the work.
    weights = smooth(filled, 2) * (1.2 - filled.mean(axis=0))
    leaders = np.where(weights.max(axis=1) > 0.01, weights.argmax(axis=1), -1)
    runs: list[list[int]] = []
    for leader, group in groupby(range(len(leaders)), leaders.__getitem__):
        seconds = list(group)
        if runs and (leader == runs[-1][0] or len(seconds) < SHORTEST_STEP_SECONDS):
            runs[-1][2] = seconds[-1] + 1
        else:
            runs.append([leader, seconds[0], seconds[-1] + 1])
    steps = []
    for leader, first, last in runs:
        sounding = first + np.flatnonzero(filled[first:last].any(axis=1))
        if leader >= 0 and len(sounding):
            heard = [labels[column] for column in np.flatnonzero(filled[first:last].any(axis=0))]
            label = _step_marked_by(labels[leader], heard, taxonomy)
            steps.append(Span(start=sounding[0], end=min(sounding[-1] + 1, duration), label=label))
    return steps


def _step_marked_by(leader: str, heard: Sequence[str], taxonomy: Taxonomy) -> str:
    leading = set(map(plain, [leader, *ancestors(leader)]))
    present = {plain(name) for label in heard for name in (label, *ancestors(label))}
    for category in taxonomy.subactivities:
        for mark in category.heard_as:
            needed = set(map(plain, mark.split("+")))
            if needed & leading and needed <= present:
                return category.name
    return UNLABELLED


def propose_activities(steps: Sequence[Span], taxonomy: Taxonomy) -> list[Span]:
    """Runs of steps, broken at a long pause or where no one activity may hold them all."""
    activities: list[Span] = []
    possible: list[str] = []
    for step in steps:
        category = taxonomy.find("subactivities", step.label)
        allowed = [
            name for name in taxonomy.names("activities") if not category or category.may_stand_in(name)
        ]
        possible = [name for name in possible if name in allowed]
        if not possible or step.start - activities[-1].end >= PAUSE_BETWEEN_ACTIVITIES_SECONDS:
            activities.append(Span(start=step.start, end=step.end, label=UNLABELLED))
            possible = allowed
        activities[-1].end = step.end
        activities[-1].label = possible[0] if len(possible) == 1 else UNLABELLED
    return activities
