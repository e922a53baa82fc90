"""What one sentence will say: which sounds, in what order, and which of them together.

Captions and episodes are worded from an outline, so this is what makes "while" and "then" true.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, cycle, product

from earwitness.captioning.mentions import Mention, by_sound, ranked
from earwitness.captioning.relations import SEQUENTIAL, SIMULTANEOUS, Kind, kind_of
from earwitness.timeline import Event, Span, by_onset

MOST_MENTIONS = 4
_CLIP_SECONDS = 10.0  # in a longer passage, each sound's first event says too little of it

Phase = tuple[Mention, ...]
Related = tuple[Event, Event, Kind]  # the earlier first


@dataclass(frozen=True)
class Outline:
    """Phases in time order, each of sounds heard together, and a backdrop that is heard with them all.

    Every event of a phase is sequential to every event of a later phase. `repeats` are the phases again,
    where they came round in the same order. `relations` holds one pair of events for each pair of mentions.
    """

    phases: tuple[Phase, ...] = ()
    backdrop: Phase = ()
    repeats: tuple[Phase, ...] = ()
    relations: tuple[Related, ...] = ()

    @property
    def mentions(self) -> list[Mention]:
        return [*self.backdrop, *chain(*self.phases)]

    @property
    def events(self) -> list[Event]:
        return by_onset(_events_of(chain(self.mentions, *self.repeats)))

    @property
    def rounds(self) -> int:
        return 1 + len(self.repeats) // max(1, len(self.phases))

    @property
    def tag(self) -> int:
        together = len(self.mentions) > len(self.phases)
        return SEQUENTIAL * (len(self.phases) > 1) + SIMULTANEOUS * together


def _events_of(mentions: Iterable[Mention]) -> list[Event]:
    return [event for mention in mentions for event in mention.events]


def _labels(phase: Phase) -> set[str]:
    return {mention.label for mention in phase}


@dataclass(frozen=True)
class Planner:
    """What an outline may say.

    A `tag` allows only its own kinds of relation; sounds that need another are left out.
    `growing` events are still open: nothing is said that their final length could make false.
    An outline `in_full`, as an episode has, names more sounds, and rests on all the events of each.
    """

    tag: int | None = None
    growing: Collection[Event] = ()
    in_full: bool = False

    @property
    def most(self) -> int:
        return MOST_MENTIONS + 2 * self.in_full

    def plan(self, events: Sequence[Event], captioned: Collection[Event] = ()) -> Outline:
        """The fullest true outline of the most salient sounds, those not yet `captioned` first."""
        sounds, tag = ranked(events, captioned), self.tag
        outline = self._fill(sounds)
        if tag is not None and outline.tag != tag:
            # The leading sound may be the one that stands in no such relation.
            others = (self._fill(sounds[first:]) for first in range(1, len(sounds)))
            outline = next((other for other in others if other.tag == tag), outline)
        is_clip = bool(events) and max(e.start for e in events) - min(e.start for e in events) < _CLIP_SECONDS
        if is_clip and not self.in_full and tag is None and len(outline.phases) == 1 < len(outline.mentions):
            # Sounds that go on to mingle may still have begun one after the other.
            named = [sound for sound in sounds if sound.label in _labels(outline.phases[0])]
            begun = self._fill([Mention(sound.events[:1]) for sound in named])
            sure = [sum(not mention.is_doubtful for mention in each.mentions) for each in (begun, outline)]
            if len(begun.phases) > 1 and len(begun.mentions) == len(named) and sure[0] == sure[1]:
                outline = begun
        return replace(outline, relations=tuple(self._relations(outline)))

    def _fill(self, sounds: list[Mention]) -> Outline:
        """Take each sound in turn if the sentence can hold it."""
        chosen: list[Mention] = []
        outline = Outline()
        for sound in sounds:
            if len(chosen) < self.most and (fuller := self._arrange([*chosen, sound])):
                chosen.append(sound)
                outline = fuller
        return outline

    def _arrange(self, sounds: list[Mention]) -> Outline | None:
        """The best outline that names all these sounds, if there is one."""
        # Only a sound that is heard with every other one can be a backdrop.
        behind = [one for one in sounds if all(one is each or self._together(one, each) for each in sounds)]
        longest_first = sorted(behind, key=lambda sound: -sound.seconds)
        found = []
        for backdrop in chain(*(combinations(longest_first, size) for size in range(min(len(sounds), 3)))):
            rest = _events_of(sound for sound in sounds if sound.label not in _labels(backdrop))
            phases, repeats = _shortened(self._phases(by_onset(rest)), self.most - len(backdrop))
            outline = Outline(phases, backdrop, repeats)
            if (len(phases) > 1 or not backdrop) and self._holds(outline):
                found.append(outline)
        # "While rain falls, a dog barks, then a man speaks" says more than one list of the three.
        return min(found, key=lambda each: (len(each.mentions), -len(each.phases)), default=None)

    def _relations(self, outline: Outline) -> Iterator[Related]:
        for one, other in combinations(outline.mentions, 2):
            if one.label != other.label:
                together = self._together(one, other)
                first, second = by_onset(together or (one.events[-1], other.events[0]))
                yield first, second, "simultaneous" if together else "sequential"

    def _holds(self, outline: Outline) -> bool:
        if len(outline.mentions) > self.most or (self.tag is not None and outline.tag & ~self.tag):
            return False
        pairs = (pair for phase in outline.phases for pair in combinations((*outline.backdrop, *phase), 2))
        return all(self._together(*pair) for pair in pairs)

    def _phases(self, events: list[Event]) -> list[Phase]:
        """Cuts where every earlier event is sequential to every later one, then joins neighbouring phases
        if the sounds of one include those of the other.
        """
        groups: list[list[Event]] = []
        reach = -1  # the last event that is tied to an earlier one
        for position, event in enumerate(events):
            if position > reach:
                groups.append([])
            groups[-1].append(event)
            later = range(len(events) - 1, max(position, reach), -1)
            reach = next((tied for tied in later if self._kind(event, events[tied]) != "sequential"), reach)
        phases: list[Phase] = []
        for phase in map(by_sound, groups):
            while phases and (_labels(phase) <= _labels(phases[-1]) or _labels(phases[-1]) <= _labels(phase)):
                phase = by_sound(_events_of((*phases.pop(), *phase)))
            phases.append(phase)
        return phases

    def _together(self, one: Mention, other: Mention) -> tuple[Event, Event] | None:
        pairs = product(one.events, other.events)
        return next((pair for pair in pairs if self._kind(*pair) == "simultaneous"), None)

    def _kind(self, one: Event, other: Event) -> Kind | None:
        """Algorithm 1, or None if the answer depends on how long an open event goes on."""
        first, second = (one, other) if one.start <= other.start else (other, one)
        kind = kind_of(first, second)
        # Only a longer first event can undo "then", and only a longer second one can undo "while".
        if kind == "sequential":
            return None if first in self.growing else kind
        if second in self.growing:
            at_its_longest = Span(start=second.start, end=second.start + first.seconds)
            return kind if kind_of(first, at_its_longest) == kind else None
        return kind


def _shortened(phases: list[Phase], most_mentions: int) -> tuple[tuple[Phase, ...], tuple[Phase, ...]]:
    """The phases to name, and their repeats. A B A is kept; a longer run keeps each sound's first phase."""
    if sum(map(len, phases)) <= max(min(3, most_mentions), most_mentions - 1):
        return tuple(phases), ()
    firsts: list[Phase] = []
    seen: set[str] = set()
    for phase in phases:
        if not _labels(phase) <= seen:
            firsts.append(phase)
            seen |= _labels(phase)
    periodic = all(_labels(phase) == _labels(first) for phase, first in zip(phases, cycle(firsts)))
    return tuple(firsts), tuple(phases[len(firsts) :]) if periodic and len(phases) >= 2 * len(firsts) else ()
