"""Groups a recording's events into episodes, and weighs each.

A sound that lasts, or comes in a bout, is an episode of its own, and sounds that last together share one.
The other events form incidents, which end at a pause. A sound that keeps returning alone is one episode.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import Literal

import numpy as np

from earwitness.captioning.mentions import Mention, by_sound, certainty, is_asserted, neighbours, ranked
from earwitness.ontology.classes import ancestors, is_broad
from earwitness.ontology.phrases import DOUBTFUL, phrase
from earwitness.timeline import UNIDENTIFIED, Event, by_onset, union

_LASTING_SECONDS = 60.0
_FEWEST_IN_BOUT = 5
_PAUSE_SECONDS = 15.0
_LONG_INCIDENT_SECONDS = 60.0  # after this, a new sound or a third of that pause begins another incident
_FEWEST_RETURNS, _FEWEST_ALARMING_RETURNS = 5, 9
_MOST_SOUNDS = 24  # that are weighed for one incident
_STANDS_OUT_DB = 6.0
# How much each kind of sound matters to a listener, child classes included. Any other counts 0.7.
_INTEREST = dict.fromkeys(("siren", "alarm", "screaming", "crying", "glass breaking", "gunshot"), 1.0)
_INTEREST |= dict.fromkeys(("explosion", "knock", "door slam", "tyres squealing"), 1.0)
_INTEREST |= dict.fromkeys(("click", "rattle", "rustling", "thud", "clink", "whoosh", "scraping"), 0.4)
_INTEREST |= dict.fromkeys(("creak", "drawer", "cupboard", "car passing", "clock ticking", "breathing"), 0.4)
_INTEREST |= dict.fromkeys(("cough", "sneeze", "yawn", "chewing", "drinking", "hiss", "tapping"), 0.4)


@dataclass(eq=False)
class Draft:
    """An episode before it is worded.

    `sounds` are those to name, the most important first, and `weights` their importance. `events` also holds
    the other classes that the detector gave to the same sources. `companion` is the thunder of a storm.
    """

    kind: Literal["incident", "lasting", "returning"]
    sounds: list[Mention]
    events: list[Event]
    weights: list[float] = field(default_factory=list)
    companion: list[Event] = field(default_factory=list)

    @cached_property
    def start(self) -> float:
        return min(sound.events[0].start for sound in self.sounds)

    @cached_property
    def end(self) -> float:
        return max(event.end for sound in self.sounds for event in sound.events)

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @cached_property
    def level_db(self) -> float | None:
        levels = [e.level_dbfs for sound in self.sounds for e in sound.events if e.level_dbfs is not None]
        return median(levels) if levels else None

    @cached_property
    def is_background(self) -> bool:
        """Whether it lasts and fills most of its time, unlike a bout."""
        return self.kind == "lasting" and heard_seconds(self.events) >= self.seconds / 2

    @property
    def importance(self) -> float:
        """That of its main sound, raised a little by each other one."""
        first, *others = self.weights
        return round(1 - (1 - first) * math.prod(1 - weight / 3 for weight in others), 3)


def heard_seconds(events: Iterable[Event]) -> float:
    return sum(end - start for start, end in union((event.start, event.end) for event in events))


def find_episodes(events: Sequence[Event], seconds: float) -> list[Draft]:
    """The episodes of a recording that lasts `seconds`, in time order."""
    # A bout may pause for a minute in an hour's recording, and for five in a night's.
    runs = list(_runs(by_onset(events), min(max(seconds / 60, 20.0), 300.0)))
    scale = _Scale(runs)
    lasting = _lasting_together([run for run in runs if _lasts(run)])
    taken = {id(event) for draft in lasting for event in draft.events}
    brief = _unexplained(by_onset(event for event in events if id(event) not in taken), lasting)
    for draft in lasting:
        share = math.sqrt(min(heard_seconds(draft.events) / seconds, 1))
        draft.weights = [max(scale.weight(one), _sureness(one) * (0.3 + 0.4 * share)) for one in draft.sounds]
    groups = list(_incidents(brief))
    behind = _during([group[0] for group in groups], lasting)
    incidents = [_incident(group, scale, each) for group, each in zip(groups, behind, strict=True)]
    return sorted(_returning([*lasting, *incidents]), key=lambda draft: (draft.start, -draft.end))


def as_one(events: Sequence[Event]) -> Draft:
    """All the events of a short recording, as one incident."""
    return _incident(by_onset(events), _Scale([list(events)]), [])


class _Scale:
    """Weighs a sound by its confidence, its level over the background, its rarity and its kind."""

    def __init__(self, runs: list[list[Event]]) -> None:
        self._occasions = Counter(run[0].label for run in runs)
        levels = sorted(event.level_dbfs for run in runs for event in run if event.level_dbfs is not None)
        self._quiet_db = levels[len(levels) // 4] - 10 if levels else 0.0

    def weight(self, sound: Mention, backgrounds: Iterable[Draft] = ()) -> float:
        floors = [draft.level_db for draft in backgrounds if draft.is_background and draft.level_db]
        above_db = sound.level_db - max([self._quiet_db, *floors])
        loudness = 0.6 if sound.events[0].level_dbfs is None else min(max(above_db / 25, 0), 1)
        rarity = max(self._occasions[sound.events[0].label], 1) ** -0.5
        # A few seconds of wind or music are more often a false detection than something notable.
        interest = 0.4 if sound.phrase.manner == "steady" and sound.seconds < 5 else _interest(sound.label)
        return _sureness(sound) * (0.3 + 0.7 * loudness) * (0.6 + 0.4 * rarity) * interest


def _sureness(sound: Mention) -> float:
    """The confidence, lowered further for a doubtful sound. An unidentified sound gets a low fixed value."""
    confidence = min(max(sound.confidence, 0), 1)
    return 0.2 if sound.is_unidentified else confidence * (0.75 if sound.is_doubtful else 1)


def _interest(label: str) -> float:
    return next((_INTEREST[name] for name in (label, *ancestors(label)) if name in _INTEREST), 0.7)


def _runs(events: list[Event], gap_seconds: float) -> Iterator[list[Event]]:
    """The events of each label, cut at longer gaps."""
    runs: dict[str, list[Event]] = defaultdict(list)
    heard_until: dict[str, float] = {}
    for event in events:
        if event.start - heard_until.get(event.label, math.inf) > gap_seconds:
            yield runs.pop(event.label)
        runs[event.label].append(event)
        heard_until[event.label] = max(event.end, heard_until.get(event.label, 0.0))
    yield from runs.values()


def _lasts(run: list[Event]) -> bool:
    seconds = max(event.end for event in run) - run[0].start
    is_bout = len(run) >= _FEWEST_IN_BOUT and run[0].label != UNIDENTIFIED
    return seconds >= _LASTING_SECONDS and (is_bout or heard_seconds(run) >= seconds / 2)


def _lasting_together(runs: list[list[Event]]) -> list[Draft]:
    """Drops a run that is another name for a more important one, and joins steady runs that coincide."""
    alone = [Draft("lasting", [Mention(tuple(run))], list(run)) for run in runs]
    alone.sort(key=lambda draft: draft.start)
    around = _during([draft.events[len(draft.events) // 2] for draft in alone], alone)
    # A broad class, such as water beside rain, is the less likely to be the right name.
    worth = {d: _sureness(s) * s.seconds / (1 + is_broad(s.label)) for d in alone for s in d.sounds}
    kept: set[Draft] = set()
    for draft, others in sorted(zip(alone, around, strict=True), key=lambda pair: -worth[pair[0]]):
        [sound] = draft.sounds
        for host in (other for other in others if other in kept):
            shared = min(draft.end, host.end) - max(draft.start, host.start)
            inside = heard_seconds(e for e in sound.events if host.start <= e.start and e.end <= host.end)
            is_within = shared >= 0.8 * draft.seconds or inside >= 0.8 * sound.seconds
            is_guess = _explains(host, sound.label, sound.confidence, draft.level_db)
            if is_within and is_guess and not any(map(is_asserted, sound.events)):
                break
            is_steady = {each.phrase.manner for each in (sound, *host.sounds)} == {"steady"}
            if is_steady and shared >= 0.8 * max(draft.seconds, host.seconds) and len(host.sounds) < 3:
                host.sounds.append(sound)
                host.events += draft.events
                del host.start, host.end
                break
        else:
            kept.add(draft)
    return sorted((draft for draft in alone if draft in kept), key=lambda draft: draft.start)


def _explains(host: Draft, label: str, confidence: float, level_db: float | None) -> bool:
    """Whether a sound within a lasting one is likely to be that one, under another name."""
    names = [sound.label for sound in host.sounds]
    if any(phrase(label).clause == phrase(name).clause for name in names if name != label):
        return True
    if level_db is not None and host.level_db is not None and level_db > host.level_db + _STANDS_OUT_DB:
        return False
    if any(label in ancestors(name) for name in names):
        return True
    is_neighbour = bool(neighbours(label)) and neighbours(label) in map(neighbours, names)
    is_weak = confidence < DOUBTFUL or label == UNIDENTIFIED
    is_steady = host.sounds[0].phrase.manner == "steady" or host.sounds[0].seconds >= host.seconds / 2
    return is_steady and (is_weak or (is_neighbour and _interest(label) < 1))


def _during(events: Sequence[Event], lasting: list[Draft]) -> list[list[Draft]]:
    """For each event, the episodes that it overlaps or touches."""
    starts, ends = np.array([[draft.start for draft in lasting], [draft.end for draft in lasting]])
    return [[lasting[at] for at in np.flatnonzero((starts <= e.end) & (ends >= e.start))] for e in events]


def _unexplained(events: list[Event], lasting: list[Draft]) -> list[Event]:
    """Adds to the lasting episodes the brief events that belong to them, and gives the rest."""
    rest = []
    for event, around in zip(events, _during(events, lasting), strict=True):
        facts = event.label, certainty(event), event.level_dbfs
        inside = (draft for draft in around if draft.start <= event.start and event.end <= draft.end)
        storms = (draft for draft in inside if {"rain", "wind"} & {sound.label for sound in draft.sounds})
        if event.label == "thunder" and (storm := next(storms, None)):
            storm.companion.append(event)
        elif not is_asserted(event) and (host := next((d for d in around if _explains(d, *facts)), None)):
            host.events.append(event)
        else:
            rest.append(event)
    for storm in (draft for draft in lasting if draft.companion):
        # Thunder that comes at only one moment of a long rain gets its own episode, with its own time.
        if storm.companion[-1].start - storm.companion[0].start < storm.seconds / 4:
            rest += storm.companion
            storm.companion = []
        storm.events += storm.companion
    return by_onset(rest)


def _incidents(events: list[Event]) -> Iterator[list[Event]]:
    group: list[Event] = []
    busy_until = 0.0
    for event in events:
        is_long = bool(group) and event.start - group[0].start > _LONG_INCIDENT_SECONDS
        pause = (event.start - busy_until) * (3 if is_long else 1)
        if group and (pause > _PAUSE_SECONDS or (is_long and event.label != group[-1].label)):
            yield group
            group = []
        busy_until = max(busy_until, event.end) if group else event.end
        group.append(event)
    yield from filter(None, [group])


def _incident(events: list[Event], scale: _Scale, backgrounds: list[Draft]) -> Draft:
    """An episode that names each source once, without the sounds that matter far less than the main one."""
    sources = {sound.label for sound in ranked(events, (), most=_MOST_SOUNDS)}
    sounds = [sound for sound in by_sound(events) if sound.label in sources]
    weighed = [(scale.weight(sound, backgrounds), sound) for sound in sounds]
    weighed.sort(key=lambda pair: -pair[0])
    least = {False: weighed[0][0] / 4, True: weighed[0][0] * 0.75}  # an unidentified sound needs more
    weighed = [(w, s) for w, s in weighed if w >= least[s.is_unidentified] or is_asserted(s.events[0])]
    return Draft("incident", [sound for _, sound in weighed], events, [weight for weight, _ in weighed])


def _returning(drafts: list[Draft]) -> Iterator[Draft]:
    """Joins the episodes in which one sound comes alone, if there are many. Much louder ones stay apart."""
    alone: dict[str, list[Draft]] = defaultdict(list)
    for draft in drafts:
        if len(draft.sounds) == 1 and not draft.companion:
            alone[draft.sounds[0].events[0].label].append(draft)
        else:
            yield draft
    for label, own in alone.items():
        usual_db, usual_seconds = median(d.sounds[0].level_db for d in own), median(d.seconds for d in own)
        usual: list[Draft] = []
        for draft in own:
            is_longer = draft.kind == "lasting" and draft.seconds > 5 * usual_seconds
            if is_longer or draft.sounds[0].level_db > usual_db + 2 * _STANDS_OUT_DB:
                yield draft
            else:
                usual.append(draft)
        if len(usual) < (_FEWEST_ALARMING_RETURNS if _interest(label) == 1 else _FEWEST_RETURNS):
            yield from usual
            continue
        sound = Mention(tuple(by_onset(event for draft in usual for event in draft.sounds[0].events)))
        events = [event for draft in usual for event in draft.events]
        weight = max(0.25 * _sureness(sound), *(draft.importance for draft in usual))
        yield Draft("returning", [sound], events, [weight])
