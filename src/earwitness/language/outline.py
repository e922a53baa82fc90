"""What one sentence will say: which sounds, in what order, and which of them together.

Every narrator words an outline, so all that makes "while" and "then" true is here.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, cycle, product

from earwitness.language.salience import Key, Mention, by_onset, by_sound, key, ranked
from earwitness.relations.pairs import SEQUENTIAL, SIMULTANEOUS, Kind, kind_of_spans
from earwitness.timeline import Event, Relation

MOST_MENTIONS = 4

Step = tuple[Mention, ...]


@dataclass(frozen=True)
class Outline:
    """Steps in time order, each of sounds heard together, and a backdrop that is heard with them all.

    Every event of a step is sequential to every event of a later step. `repeats` are the steps again,
    where they came round in the same order. `relations` holds one pair of `events` for each pair of mentions.
    """

    steps: tuple[Step, ...] = ()
    backdrop: Step = ()
    repeats: tuple[Step, ...] = ()
    relations: tuple[Relation, ...] = ()

    @property
    def mentions(self) -> list[Mention]:
        return [*self.backdrop, *chain(*self.steps)]

    @property
    def events(self) -> list[Event]:
        return by_onset(_events_of(chain(self.mentions, *self.repeats)))

    @property
    def rounds(self) -> int:
        return 1 + len(self.repeats) // max(1, len(self.steps))

    @property
    def tag(self) -> int:
        together = len(self.mentions) > len(self.steps)
        return SEQUENTIAL * (len(self.steps) > 1) + SIMULTANEOUS * together


def plan(
    events: Sequence[Event],
    *,
    growing: Collection[Key] = (),
    told: Collection[Key] = (),
    tag: int | None = None,
) -> Outline:
    """The fullest true outline of the most salient sounds, those not yet `told` first.

    `growing` events are still open: nothing is said that their final length could make false.
    A `tag` allows only its own kinds of relation; sounds that need another are left out.
    """
    planner = _Planner(growing, SEQUENTIAL + SIMULTANEOUS if tag is None else tag)
    sounds = ranked(events, told)
    outline = planner.fill(sounds)
    if tag is not None and outline.tag != tag:
        # The leading sound may be the one that stands in no such relation.
        others = (planner.fill(sounds[first:]) for first in range(1, len(sounds)))
        outline = next((other for other in others if other.tag == tag), outline)
    return replace(outline, relations=tuple(planner.relations(outline)))


def _events_of(mentions: Iterable[Mention]) -> list[Event]:
    return [event for mention in mentions for event in mention.events]


def _labels(step: Step) -> set[str]:
    return {mention.label for mention in step}


@dataclass(frozen=True)
class _Planner:
    growing: Collection[Key]
    allowed_tag: int

    def fill(self, sounds: list[Mention]) -> Outline:
        """Take each sound in turn if the sentence can hold it. A faint one under another is left out."""
        chosen: list[Mention] = []
        outline = Outline()
        for sound in sounds:
            is_masked = any(sound.is_faint_beside(other) and self._covers(other, sound) for other in chosen)
            if not is_masked and len(chosen) < MOST_MENTIONS and (fuller := self._arrange([*chosen, sound])):
                chosen.append(sound)
                outline = fuller
        return outline

    def _arrange(self, sounds: list[Mention]) -> Outline | None:
        """The best outline that names all these sounds, if there is one."""
        longest_first = sorted(sounds, key=lambda sound: -sound.seconds)
        found = []
        for backdrop in chain(*(combinations(longest_first, size) for size in range(min(len(sounds), 3)))):
            rest = _events_of(sound for sound in sounds if sound.label not in _labels(backdrop))
            steps, repeats = _shortened(self._steps(by_onset(rest)), MOST_MENTIONS - len(backdrop))
            outline = Outline(steps, backdrop, repeats)
            if (len(steps) > 1 or not backdrop) and self._holds(outline):
                found.append(outline)
        # "While rain falls, a dog barks, then a man speaks" says more than the three in one breath.
        return min(found, key=lambda each: (len(each.mentions), -len(each.steps)), default=None)

    def relations(self, outline: Outline) -> Iterator[Relation]:
        index = {id(event): position for position, event in enumerate(outline.events)}
        for one, other in combinations(outline.mentions, 2):
            if one.label != other.label:
                together = self._together(one, other)
                pair = together or (one.events[-1], other.events[0])
                first, second = sorted(index[id(event)] for event in pair)
                yield Relation(first=first, second=second, kind="simultaneous" if together else "sequential")

    def _holds(self, outline: Outline) -> bool:
        if len(outline.mentions) > MOST_MENTIONS or outline.tag & ~self.allowed_tag:
            return False
        pairs = (pair for step in outline.steps for pair in combinations((*outline.backdrop, *step), 2))
        return all(self._together(*pair) for pair in pairs)

    def _steps(self, events: list[Event]) -> list[Step]:
        """Cut wherever all before is sequential to all after, then join neighbours that add no sound."""
        groups: list[list[Event]] = []
        reach = -1  # the last event that is tied to an earlier one
        for position, event in enumerate(events):
            if position > reach:
                groups.append([])
            groups[-1].append(event)
            later = range(len(events) - 1, max(position, reach), -1)
            reach = next((tied for tied in later if self._kind(event, events[tied]) != "sequential"), reach)
        steps: list[Step] = []
        for step in map(by_sound, groups):
            while steps and (_labels(step) <= _labels(steps[-1]) or _labels(steps[-1]) <= _labels(step)):
                step = by_sound(_events_of((*steps.pop(), *step)))
            steps.append(step)
        return steps

    def _together(self, one: Mention, other: Mention) -> tuple[Event, Event] | None:
        pairs = product(one.events, other.events)
        return next((pair for pair in pairs if self._kind(*pair) == "simultaneous"), None)

    def _covers(self, one: Mention, other: Mention) -> bool:
        is_long_enough = one.seconds >= other.seconds / 2
        return is_long_enough and all(self._together(one, Mention((event,))) for event in other.events)

    def _kind(self, one: Event, other: Event) -> Kind | None:
        """Algorithm 1, or None if the answer depends on how long an open event goes on."""
        first, second = (one, other) if one.start <= other.start else (other, one)
        kind = kind_of_spans(first.start, first.end, second.start, second.end)
        # Only a longer first event can undo "then", and only a longer second one can undo "while".
        if kind == "sequential":
            return None if key(first) in self.growing else kind
        if key(second) in self.growing:
            return kind if kind_of_spans(first.start, first.end, second.start, math.inf) == kind else None
        return kind


def _shortened(steps: list[Step], most_mentions: int) -> tuple[tuple[Step, ...], tuple[Step, ...]]:
    """The steps to tell, and their repeats. A B A is told whole; more, by each sound's first step."""
    if sum(map(len, steps)) <= min(3, most_mentions):
        return tuple(steps), ()
    firsts: list[Step] = []
    seen: set[str] = set()
    for step in steps:
        if not _labels(step) <= seen:
            firsts.append(step)
            seen |= _labels(step)
    periodic = all(_labels(step) == _labels(first) for step, first in zip(steps, cycle(firsts)))
    return tuple(firsts), tuple(steps[len(firsts) :]) if periodic and len(steps) >= 2 * len(firsts) else ()
