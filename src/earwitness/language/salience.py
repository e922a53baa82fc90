"""Which sounds of a passage deserve a clause, and which most."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from earwitness.language.phrases import Phrase, broader_than, phrase
from earwitness.timeline import Event

_MOST_TRIED = 8  # sounds tried for a place in one sentence
_MOST_EVENTS = 24  # of one sound in one sentence; it bounds the pairs to compare
_FAINT = 0.4  # as a share of another sound's salience
_SAME_SOURCE_SECONDS = 2.0
_VAGUE = ("speech", "animal")  # nearly always the same voice as one that is named, heard less surely

Key = tuple[str, float]


def key(event: Event) -> Key:
    """What stays the same while an open event grows."""
    return event.label, event.start


@dataclass(frozen=True)
class Mention:
    """One clause: a sound, and the events of it that the clause stands for."""

    events: tuple[Event, ...]

    @property
    def label(self) -> str:
        return self.events[0].label

    @property
    def phrase(self) -> Phrase:
        return phrase(self.label, self.events[0].audioset_id)

    @property
    def seconds(self) -> float:
        return sum(event.end - event.start for event in self.events)

    @property
    def confidence(self) -> float:
        return max(event.confidence for event in self.events)

    @property
    def salience(self) -> float:
        """Sure and long sounds matter most, but a bang of half a second still counts for much."""
        return self.confidence**2 * (0.6 + 0.4 * min(self.seconds / 4, 1))

    def is_faint_beside(self, other: "Mention") -> bool:
        return self.salience < _FAINT * other.salience


def by_onset(events: Iterable[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event.start, event.end, event.label))


def by_sound(events: Iterable[Event]) -> tuple[Mention, ...]:
    grouped: dict[str, list[Event]] = {}
    for event in events:
        grouped.setdefault(event.label, []).append(event)
    return tuple(Mention(tuple(group)) for group in grouped.values())


def ranked(events: Iterable[Event], told: Collection[Key]) -> list[Mention]:
    """The sounds that add something, those not yet `told` first and then the most salient."""
    sounds = [Mention(sound.events[:_MOST_EVENTS]) for sound in by_sound(by_onset(events))]
    sounds.sort(key=lambda sound: (all(key(event) in told for event in sound.events), -sound.salience))
    sounds = sounds[:_MOST_TRIED]
    by_wording: dict[str, Mention] = {}
    for sound in sounds:
        if not any(_is_said_by(sound, other) for other in sounds):
            by_wording.setdefault(sound.phrase.clause, sound)
    return list(by_wording.values())


def _is_said_by(broad: Mention, exact: Mention) -> bool:
    """Whether `broad` is the same source going on, as music is between the notes of a piano."""
    if broad.label not in _implied_by(exact.label):
        return False
    if broad.label in _VAGUE:
        return True
    return not exact.is_faint_beside(broad) and any(
        max(one.start - other.end, other.start - one.end) <= _SAME_SOURCE_SECONDS
        for one in broad.events
        for other in exact.events
    )


def _implied_by(label: str) -> list[str]:
    """The broader classes, and, since a vehicle is heard by its engine, the vaguer of those two."""
    broader = broader_than(label)
    if "engine" in broader:
        return [*broader, "vehicle", "road vehicle"]
    return [*broader, "engine"] if "vehicle" in (label, *broader) else broader
