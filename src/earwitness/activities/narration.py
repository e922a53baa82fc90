"""An activity's caption and summary. They name only steps that were found and sounds that were heard."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import cycle

from earwitness.activities.taxonomy import Category, Taxonomy, plain
from earwitness.language.phrases import listed, phrase, sentence
from earwitness.timeline import Event, Subactivity

MOST_STEPS_TOLD = 12
MOST_SOUNDS_PER_STEP = 3
REPEATED_FROM = 3
LONG_STEP_SECONDS = 150.0
JOINTS = ("then", "next", "after that")
WITH_SOUNDS = ("accompanied by the sound of", "with the sound of", "along with the sound of")
# (a, b, c): MultiAct's own texts have about a x minutes^b x (steps found)^c words.
CAPTION_WORDS = (51.0, 0.2, 0.2)
SUMMARY_WORDS = (19.0, 0.17, 0.22)

_Told = tuple[Subactivity, Category, list[str]]


def narrate(
    activity: Category, steps: Sequence[Subactivity], events: Sequence[Event], taxonomy: Taxonomy
) -> tuple[str, str]:
    """(caption, summary). A longer activity gets more words, and its briefest steps are left out first."""
    kinds = {kind.name: kind for kind in taxonomy.subactivities}
    opening = f"During {activity.phrase or activity.name},"
    longest = sorted(steps, key=lambda step: step.start - step.end)[:MOST_STEPS_TOLD]
    told = [(step, kinds[step.label], _sounds_in(step.start, step.end, events, taxonomy)) for step in longest]
    captions = (
        _caption(opening, told[:count], sounds, steps[-1])
        for count in range(len(told), 0, -1)
        for sounds in range(1, MOST_SOUNDS_PER_STEP + 1)
    )
    seconds: dict[str, float] = defaultdict(float)
    for step in steps:
        seconds[step.label] += step.end - step.start
    main = sorted(seconds, key=seconds.__getitem__, reverse=True)[:MOST_STEPS_TOLD]
    heard = _sounds_in(steps[0].start, steps[-1].end, events, taxonomy)
    summaries = (
        _summary(opening, [kinds[step.label] for step in steps if step.label in main[:count]], heard[:sounds])
        for count in range(len(main), 0, -1)
        for sounds in range(1 + MOST_SOUNDS_PER_STEP * (count == len(main)))
    )
    return _fitting(captions, steps, *CAPTION_WORDS), _fitting(summaries, steps, *SUMMARY_WORDS)


def _fitting(texts: Iterable[str], steps: Sequence[Subactivity], a: float, b: float, c: float) -> str:
    words = a * ((steps[-1].end - steps[0].start) / 60) ** b * len(steps) ** c
    return min(texts, key=lambda text: abs(len(text.split()) - words))


def _clause(kind: Category) -> str:
    return kind.phrase or f"{kind.name} takes place"


def _summary(opening: str, kinds: Sequence[Category], sounds: list[str]) -> str:
    """Each kind of step once, in the order in which they first come, three to a sentence."""
    clauses = [_clause(kind) + " repeatedly" * (n >= REPEATED_FROM) for kind, n in Counter(kinds).items()]
    groups = [clauses[first : first + 3] for first in range(0, len(clauses), 3)]
    first, *rest = (", and ".join(filter(None, [", ".join(group[:-1]), group[-1]])) for group in groups)
    later = (sentence(f"{joint}, {group}") for joint, group in zip(cycle(JOINTS), rest))
    closing = [f"The process is accompanied by the sound of {listed(sounds)}."] if sounds else []
    return " ".join([f"{opening} {first}.", *later, *closing])


def _caption(opening: str, told: Sequence[_Told], most_sounds: int, final: Subactivity) -> str:
    """A sentence for each step. One that comes again is told briefly, with only its new sounds."""
    sentences: list[str] = []
    said: dict[str, list[str]] = {}
    joints, with_sounds = cycle(JOINTS), cycle(WITH_SOUNDS)
    for step, kind, sounds in sorted(told, key=lambda one: one[0].start):
        clause = f"{_clause(kind)} again" if kind.name in said else kind.sentence or _clause(kind)
        if (seconds := step.end - step.start) >= LONG_STEP_SECONDS:
            clause = f"for about {round(seconds / 60)} minutes, {clause}"
        earlier = said.setdefault(kind.name, [])
        if new := [sound for sound in sounds[:most_sounds] if sound not in earlier]:
            clause += f", {next(with_sounds)} {listed(new)}"
            earlier += new
        if sentences:
            sentences.append(sentence(f"{'finally' if step is final else next(joints)}, {clause}"))
        else:
            sentences.append(f"{opening} {clause}.")
    return " ".join(sentences)


def _sounds_in(start: float, end: float, events: Sequence[Event], taxonomy: Taxonomy) -> list[str]:
    """The sounds that most mark a stretch: heard often or long, and not mainly outside it."""
    weight: dict[str, float] = defaultdict(float)
    for event in events:
        inside = min(event.end, end) - max(event.start, start)
        if inside > 0 and plain(event.label) != "background":
            weight[event.label] += (1 + math.sqrt(inside)) * inside / (event.end - event.start)
    main = sorted(weight, key=weight.__getitem__, reverse=True)[:MOST_SOUNDS_PER_STEP]
    return list(dict.fromkeys(_sound(label, taxonomy) for label in main))


def _sound(label: str, taxonomy: Taxonomy) -> str:
    event = taxonomy.find("events", label)
    return event.phrase if event and event.phrase else phrase(label).gerund.removeprefix("the sound of ")
