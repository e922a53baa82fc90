"""Which events a user asked for, by name."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from earwitness.io.tables import label_key
from earwitness.ontology.audioset import audioset_class
from earwitness.ontology.classes import SoundClass, known_classes, stand_ins
from earwitness.ontology.words import SoundWords
from earwitness.timeline import UNIDENTIFIED, Event, Filter


class Selection:
    """--only and --ignore, in everyday words.

    A class covers its child classes: ignoring birds ignores crows.
    """

    def __init__(self, only: Sequence[str], ignore: Sequence[str], classes: Sequence[SoundClass]) -> None:
        self._only, self._ignore, self._classes = only, ignore, classes
        self.keeps = cache(self._decide)

    def stand_in_warnings(self) -> list[str]:
        """A sentence about each sound that was asked for, but is reported only as its parent."""
        return [
            f'"{own}" cannot be told apart reliably; '
            + (f'events named only "{parent}" are shown in its place.' if parent else "see --format scores.")
            for own, parent in self._stand_ins.items()
        ]

    def unknown(self, other_labels: Iterable[str] = ()) -> list[str]:
        """A sentence about each name that finds neither a class nor one of `other_labels`."""
        if not (self._only or self._ignore):
            return []
        labels = {*(sound.label for sound in self._classes), *other_labels, UNIDENTIFIED}
        words, faults = SoundWords(self._classes, labels), []
        for name in (*self._only, *self._ignore):
            if labels.isdisjoint(words.covered(name)):
                near = " or ".join(f'"{other}"' for other in words.near(name, labels))
                hint = f"did you mean {near}?" if near else "`earwitness classes` lists them."
                faults.append(f'No sound is called "{name}"; {hint}')
        return faults

    def events(self, events: Iterable[Event]) -> list[Event]:
        return [event for event in events if self.keeps(event.label)]

    @cached_property
    def _words(self) -> SoundWords:
        return SoundWords(self._classes)

    @cached_property
    def _stand_ins(self) -> dict[str, str | None]:
        """The parent that is reported for each class that was asked for, but is not reported itself."""
        parents, reported = stand_ins(self._classes), {sound.label for sound in self._classes if sound.told}
        asked = [self._words.named(name) for name in self._only]
        named = {label for labels in asked if reported.isdisjoint(labels) for label in labels}
        return {own: broader for own, broader in parents.items() if own in named}

    def _decide(self, label: str) -> bool:
        """The nearest name wins, so that `--ignore animal --only dog` keeps dogs."""
        if not (self._only or self._ignore) or label in self._stand_ins.values():
            return True
        words = self._words if self._words.knows(label) else SoundWords(self._classes, [label])
        for broader in (label, *words.ancestors(label)):
            for names, keep in ((self._ignore, False), (self._only, True)):
                if any(broader in words.named(name) and label in words.covered(name) for name in names):
                    return keep
        return not self._only


def admits(filter: Filter | None, label: str) -> bool:
    """Whether a timeline that was made with this filter would hold the sound, had it been there."""
    if filter is None:
        return True
    return _selection(tuple(filter.only), tuple(filter.ignore)).keeps(label) and admits(filter.within, label)


@cache
def _selection(only: tuple[str, ...], ignore: tuple[str, ...]) -> Selection:
    return Selection(only, ignore, known_classes())


def as_known(events: Iterable[Event]) -> list[Event]:
    """Labels that are a built-in class, however typed, or an AudioSet id or name, get its label and id."""
    known = {label_key(sound.label): sound for sound in known_classes()}

    def renamed(event: Event) -> Event:
        sound = known.get(label_key(event.label)) or audioset_class(event.label)
        return event.updated(label=sound.label, audioset_id=sound.audioset_id) if sound else event

    return [event if event.audioset_id else renamed(event) for event in events]
