"""Chooses the sounds that a sentence names: the main one, a voice that lasts, and each source once."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from more_itertools import map_reduce

from earwitness.ontology.classes import ancestors
from earwitness.ontology.phrases import DOUBTFUL, Phrase, phrase
from earwitness.timeline import UNIDENTIFIED, Event, by_onset

_MOST_DOUBTFUL = 2
_MOST_TRIED = 8  # sounds tried for a place in one sentence
_MOST_EVENTS = 24  # of one sound in one sentence; it bounds the pairs to compare
_SURE = 0.7
_STANDS_OUT_DB = 10.0
_SAME_SOURCE_SECONDS = 2.0
_LASTING_VOICE_SECONDS = 2.0
_UNIDENTIFIED_WEIGHT = 0.5  # in place of a confidence
_USUAL_DB, _DOUBLING_DB = -25.0, 15.0
_VAGUE = ("speech", "animal")  # beside one of their children, these are nearly always the same source
# Each key implies its value, as a child class does its parent, though the class table does not relate them.
_NEAR_SYNONYMS = {
    "traffic": "car passing",
    "washing up": "tap running",
    "cutlery": "clink",
    "smoke alarm": "beep",
    "gas burner": "hiss",
}
_PARTS = {"typing": ("click", "tapping", "keys jangling")}  # classes that also fire during it
# One source often scores in several classes of one of these groups, or in their child classes.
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
    """What distinguishes a sound: its label, or what was measured of an unidentified one."""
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
    """Whether a person gave or confirmed it, in a table or a review, so that it is no false detection."""
    return event.confirmed or (event.confidence == 1 and event.level_dbfs is None)


@dataclass(frozen=True)
class Mention:
    """One clause: a sound, and the events of it that the clause stands for."""

    events: tuple[Event, ...]
    label: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "label", name_of(self.events[0]))

    def __hash__(self) -> int:
        return hash((self.label, len(self.events)))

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
    def is_voice(self) -> bool:
        return "speech" in (self.label, *ancestors(self.label))

    @property
    def is_lasting_voice(self) -> bool:
        return self.seconds >= _LASTING_VOICE_SECONDS and self.is_voice

    @cached_property
    def level_db(self) -> float:
        return max(_USUAL_DB if event.level_dbfs is None else event.level_dbfs for event in self.events)

    @cached_property
    def salience(self) -> float:
        """Confident, loud and long sounds matter most, but a bang of half a second still counts for much."""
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
    return tuple(Mention(tuple(own)) for own in map_reduce(events, name_of).values())


def ranked(events: Iterable[Event], captioned: Collection[Event], most: int = _MOST_TRIED) -> list[Mention]:
    """One mention for each source, best first: the main new sound, any lasting voice, then the rest.

    Sounds whose events were all `captioned` before come last. Only the `most` salient are considered.
    """

    def is_old(sound: Mention) -> bool:
        return all(event in captioned for event in sound.events)

    sounds = [Mention(sound.events[:_MOST_EVENTS]) for sound in by_sound(by_onset(events))]
    sounds.sort(key=lambda sound: (is_old(sound), sound.is_unidentified, -sound.salience))
    sounds[1:] = sorted(sounds[1:], key=lambda sound: (is_old(sound), not sound.is_lasting_voice))
    sounds = sounds[:most]
    kept: list[Mention] = []
    for sound in dict.fromkeys(_representative(sound, sounds) for sound in sounds):
        is_too_many = sound.is_doubtful and sum(other.is_doubtful for other in kept) >= _MOST_DOUBTFUL
        if not is_too_many and not any(_is_needless(sound, other) for other in kept):
            kept.append(sound)
    return kept


def _representative(sound: Mention, sounds: list[Mention]) -> Mention:
    """Of a parent and a child class for one source, the child, unless only the parent is confident."""
    others = [each for each in sounds if each is not sound]
    children = (each for each in others if _is_same_source(sound, each) and not _is_unsure_child(each, sound))
    parents = (each for each in others if _is_same_source(each, sound) and _is_unsure_child(sound, each))
    better = next(children, None) or next(parents, None)
    return _representative(better, others) if better else sound


def _is_unsure_child(child: Mention, parent: Mention) -> bool:
    return child.is_doubtful and not parent.is_doubtful


def _is_same_source(broad: Mention, exact: Mention) -> bool:
    """Whether `broad` is the same source going on, as music is between the notes of a piano.

    It is at any distance if the two have one verb, as in "water flows" and "water flows in a stream".
    Music is the exception, since every instrument "plays".
    """
    if broad.label not in _implied_by(exact.label):
        return False
    is_restated = broad.label != "music" and broad.phrase.verb == exact.phrase.verb != ""
    return is_restated or broad.label in _VAGUE or broad.comes_within(exact, _SAME_SOURCE_SECONDS)


@lru_cache(maxsize=4096)
def _implied_by(label: str) -> list[str]:
    """Its parent classes and its near-synonym. Vehicles and engines also imply each other's broad class."""
    broader = [*ancestors(label), _NEAR_SYNONYMS.get(label, "")]
    if "engine" in broader:
        return [*broader, "vehicle", "road vehicle"]
    return [*broader, "engine"] if "vehicle" in (label, *broader) else broader


def _is_needless(sound: Mention, better: Mention) -> bool:
    """Whether to leave this sound out of a sentence that already names the `better` one."""
    if sound.phrase.clause == better.phrase.clause:
        return True
    if sound.is_unidentified:  # it is named only if it is steady, or much louder
        is_slight = better.is_unidentified or sound.phrase.manner != "steady"
        return is_slight and not better.is_doubtful and sound.level_db < better.level_db + _STANDS_OUT_DB
    if all(map(is_asserted, sound.events)):
        return False
    is_weak = sound.is_doubtful and better.confidence >= _SURE and not better.is_unidentified
    if (is_weak or sound.label in _PARTS.get(better.label, ())) and sound.share_within(better) >= 0.5:
        return True
    if {sound.label, better.label} == {"engine idling", "engine revving"} and sound.confidence >= _SURE:
        return False
    if not (group := neighbours(sound.label)) or group != neighbours(better.label):
        return False
    return sound.share_within(better) >= 0.5 or (sound.is_doubtful and sound.comes_within(better, 1))


@lru_cache(maxsize=4096)
def neighbours(label: str) -> tuple[str, ...]:
    line = {label, *ancestors(label)}
    return next((group for group in _NEIGHBOURS if line.intersection(group)), ())
