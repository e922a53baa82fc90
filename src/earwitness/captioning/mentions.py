"""Which sounds are worth telling: the main one, a voice that lasts, and each source once."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from earwitness.ontology.classes import ancestors
from earwitness.ontology.phrases import Phrase, phrase
from earwitness.timeline import UNIDENTIFIED, Event, by_onset

DOUBTFUL = 0.5  # a confidence under which a sound is as likely as not to be something else
_MOST_DOUBTFUL = 2
_MOST_TRIED = 8  # sounds tried for a place in one sentence
_MOST_EVENTS = 24  # of one sound in one sentence; it bounds the pairs to compare
_SLIGHT_SECONDS = 1.5  # an unidentified sound so brief is told only if it is the loudest
_SAME_SOURCE_SECONDS = 2.0
_LASTING_VOICE_SECONDS = 2.0
_UNIDENTIFIED_WEIGHT = 0.5  # in place of a confidence
_USUAL_DB, _DOUBLING_DB = -25.0, 15.0
_VAGUE = ("speech", "animal")  # beside one of their children, these are nearly always the same source
# One source often scores in several classes of one of these groups, or of their kinds.
_NEIGHBOURS = (
    ("vehicle", "engine"),
    ("alarm", "siren", "beep"),
    ("horn",),
    ("water", "rain", "boiling", "frying"),
    ("bird",),
    ("insect",),
    ("music",),
    ("bell",),
    ("bang",),
    ("clapping",),
    ("dishes", "clink", "clang"),
    ("door", "drawer", "cupboard"),
    ("rustling",),
    ("power tool", "sawing", "vacuum cleaner", "hair dryer", "blender", "electric shaver"),
)


def name_of(event: Event) -> str:
    """What tells one sound from another: its label, or what was measured of an unidentified one."""
    return event.description if event.label == UNIDENTIFIED and event.description else event.label


def phrase_of(event: Event) -> Phrase:
    """The phrase of its label, or of its description."""
    if (name := name_of(event)) == event.label:
        return phrase(event.label, event.audioset_id)
    is_one = name.startswith(("a ", "an "))
    manner = "steady" if "steady" in name else "" if name.endswith("s") else "counted"
    return Phrase(name, f"{name} {'is' if is_one else 'are'} heard", name, manner)


def certainty(event: Event) -> float:
    return 1.0 if event.confirmed else event.confidence


def is_asserted(event: Event) -> bool:
    """Whether a person vouches for it, in a review or a table, so that it is no slip of the detector's."""
    return event.confirmed or (event.confidence == 1 and event.level_dbfs is None)


@dataclass(frozen=True)
class Mention:
    """One clause: a sound, and the events of it that the clause stands for."""

    events: tuple[Event, ...]

    @property
    def label(self) -> str:
        return name_of(self.events[0])

    @property
    def phrase(self) -> Phrase:
        return phrase_of(self.events[0])

    @cached_property
    def seconds(self) -> float:
        return sum(event.seconds for event in self.events)

    @cached_property
    def confidence(self) -> float:
        return max(map(certainty, self.events))

    @property
    def is_doubtful(self) -> bool:
        return self.confidence < DOUBTFUL

    @property
    def is_unidentified(self) -> bool:
        return self.events[0].label == UNIDENTIFIED

    @property
    def is_lasting_voice(self) -> bool:
        return self.seconds >= _LASTING_VOICE_SECONDS and "speech" in (self.label, *ancestors(self.label))

    @cached_property
    def level_db(self) -> float:
        return max(_USUAL_DB if event.level_dbfs is None else event.level_dbfs for event in self.events)

    @cached_property
    def salience(self) -> float:
        """Sure, loud and long sounds matter most, but a bang of half a second still counts for much."""
        sureness = _UNIDENTIFIED_WEIGHT if self.is_unidentified else self.confidence
        loudness = 2 ** ((self.level_db - _USUAL_DB) / _DOUBLING_DB)
        return sureness**2 * loudness * (0.6 + 0.4 * min(self.seconds / 4, 1))

    def comes_within(self, other: "Mention", seconds: float) -> bool:
        return any(one.overlap(each) >= -seconds for one in self.events for each in other.events)

    def share_within(self, other: "Mention") -> float:
        """How much of this sound's time the other is heard in."""
        shared = sum(max(0.0, one.overlap(each)) for one in self.events for each in other.events)
        return shared / self.seconds if self.seconds else 0.0


def by_sound(events: Iterable[Event]) -> tuple[Mention, ...]:
    grouped: dict[str, list[Event]] = {}
    for event in events:
        grouped.setdefault(name_of(event), []).append(event)
    return tuple(Mention(tuple(group)) for group in grouped.values())


def ranked(events: Iterable[Event], told: Collection[Event], most: int = _MOST_TRIED) -> list[Mention]:
    """The sounds that add something. Those not yet `told` lead: the main one, then any lasting voice."""

    def is_old(sound: Mention) -> bool:
        return all(event in told for event in sound.events)

    sounds = [Mention(sound.events[:_MOST_EVENTS]) for sound in by_sound(by_onset(events))]
    sounds.sort(key=lambda sound: (is_old(sound), -sound.salience))
    sounds[1:] = sorted(sounds[1:], key=lambda sound: (is_old(sound), not sound.is_lasting_voice))
    sounds = sounds[:most]
    # Of a class and a kind of it, one speaks for both, and takes the better place of the two.
    spokesmen = (_spokesman(sound, sounds) for sound in sounds)
    kept: list[Mention] = []
    for sound in dict.fromkeys(spokesmen):
        is_too_many = sound.is_doubtful and sum(other.is_doubtful for other in kept) >= _MOST_DOUBTFUL
        if not is_too_many and not any(_is_needless(sound, other) for other in kept):
            kept.append(sound)
    return kept


def _spokesman(sound: Mention, sounds: list[Mention]) -> Mention:
    """The kind that says the same as this broad class, or the sure broad class of this doubtful kind."""
    for other in sounds:
        if _is_same_source(sound, other) and not _is_unsure_kind(other, sound):
            return _spokesman(other, [each for each in sounds if each is not sound])
    sure = (other for other in sounds if _is_same_source(other, sound) and _is_unsure_kind(sound, other))
    broad = next(sure, None)
    return _spokesman(broad, [each for each in sounds if each is not sound]) if broad else sound


def _is_unsure_kind(exact: Mention, broad: Mention) -> bool:
    return exact.is_doubtful and not broad.is_doubtful


def _is_same_source(broad: Mention, exact: Mention) -> bool:
    """Whether `broad` is the same source going on, as music is between the notes of a piano."""
    return broad.label in _implied_by(exact.label) and (
        broad.label in _VAGUE or broad.comes_within(exact, _SAME_SOURCE_SECONDS)
    )


def _implied_by(label: str) -> list[str]:
    """The broader classes, and, since a vehicle is heard by its engine, the vaguer of those two."""
    broader = ancestors(label)
    if "engine" in broader:
        return [*broader, "vehicle", "road vehicle"]
    return [*broader, "engine"] if "vehicle" in (label, *broader) else broader


def _is_needless(sound: Mention, better: Mention) -> bool:
    """Whether a sentence that has the better sound should do without this one."""
    if sound.phrase.clause == better.phrase.clause:
        return True
    if sound.is_unidentified:
        is_slight = better.is_unidentified or sound.seconds < _SLIGHT_SECONDS
        return is_slight and sound.level_db < better.level_db + 3
    if all(map(is_asserted, sound.events)):
        return False
    if not (group := neighbours(sound.label)) or group != neighbours(better.label):
        return False
    return sound.share_within(better) >= 0.5 or (sound.is_doubtful and sound.comes_within(better, 1))


@lru_cache(maxsize=4096)
def neighbours(label: str) -> tuple[str, ...]:
    line = {label, *ancestors(label)}
    return next((group for group in _NEIGHBOURS if line.intersection(group)), ())
