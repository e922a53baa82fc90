"""An activity's caption and summary. They name only steps that were found and sounds that were heard."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import cycle

import numpy as np

from earwitness.activities.taxonomy import Category, Taxonomy, plain
from earwitness.language.phrases import listed, phrase, sentence
from earwitness.timeline import Event, Subactivity

MOST_STEPS_TOLD = 12
SOUNDS_PER_STEP = 2
REPEATED_FROM = 3
JOINTS = ("then", "next", "after that")
WITH_SOUNDS = ("accompanied by the sound of {}", "with the sound of {}", "and {} can be heard")


def narrate(
    activity: str, steps: Sequence[Subactivity], events: Sequence[Event], taxonomy: Taxonomy
) -> tuple[str, str]:
    """(caption, summary). A longer activity gets more words, and its briefest steps are left out first."""
    kinds = {kind.name: kind for kind in taxonomy.subactivities}
    named = taxonomy.find("activities", activity)
    opening = f"During {named.phrase if named and named.phrase else activity},"
    minutes = (steps[-1].end - steps[0].start) / 60
    longest = sorted(steps, key=lambda step: step.start - step.end)[:MOST_STEPS_TOLD]
    sounds = {step: _sounds_in(step, events) for step in longest}
    captions = [
        _caption(opening, sorted(longest[:count], key=lambda step: step.start), sounds, kinds, steps[-1])
        for count in range(1, len(longest) + 1)
    ]
    seconds: dict[str, float] = defaultdict(float)
    for step in steps:
        seconds[step.label] += step.end - step.start
    main = sorted(seconds, key=seconds.__getitem__, reverse=True)[:MOST_STEPS_TOLD]
    summaries = [_summary(opening, steps, main[:count], kinds) for count in range(1, len(main) + 1)]
    # The lengths of MultiAct's own texts, by least squares on the logarithms.
    return _nearest(captions, words=60 * minutes**0.35), _nearest(summaries, words=22 * minutes**0.3)


def _nearest(texts: Sequence[str], words: float) -> str:
    return min(texts, key=lambda text: abs(len(text.split()) - words))


def _clause(kind: Category) -> str:
    return kind.phrase or f"{kind.name} takes place"


def _summary(
    opening: str, steps: Sequence[Subactivity], told: Sequence[str], kinds: dict[str, Category]
) -> str:
    """The `told` kinds of step, in the order in which they first come, three to a sentence."""
    times = Counter(step.label for step in steps if step.label in told)
    clauses = [
        _clause(kinds[label]) + " repeatedly" * (count >= REPEATED_FROM) for label, count in times.items()
    ]
    groups = [listed(clauses[first : first + 3]) for first in range(0, len(clauses), 3)]
    joints = cycle(JOINTS)
    return " ".join(
        [f"{opening} {groups[0]}.", *(sentence(f"{next(joints)}, {group}") for group in groups[1:])]
    )


def _caption(
    opening: str,
    told: Sequence[Subactivity],
    sounds: dict[Subactivity, list[str]],
    kinds: dict[str, Category],
    final: Subactivity,
) -> str:
    sentences: list[str] = []
    said: dict[str, set[str]] = {}
    joints, with_sounds = cycle(JOINTS), cycle(WITH_SOUNDS)
    for step in told:
        kind = kinds[step.label]
        clause = f"{_clause(kind)} again" if step.label in said else kind.sentence or _clause(kind)
        new = [sound for sound in sounds[step] if sound not in said.setdefault(step.label, set())]
        said.setdefault(step.label, set()).update(new)
        if new:
            clause += ", " + next(with_sounds).format(listed(new))
        joint = "finally" if step is final else next(joints) if sentences else ""
        sentences.append(sentence(f"{joint}, {clause}") if sentences else f"{opening} {clause}.")
    return " ".join(sentences)


def _sounds_in(step: Subactivity, events: Sequence[Event]) -> list[str]:
    """The sounds that most mark a step: often or long heard, and not only a backdrop from outside it."""
    weight: dict[str, float] = defaultdict(float)
    for event in events:
        inside = min(event.end, step.end) - max(event.start, step.start)
        if inside > 0 and plain(event.label) != "background":
            weight[event.label] += (1 + np.sqrt(inside)) * inside / (event.end - event.start)
    main = sorted(weight, key=weight.__getitem__, reverse=True)[:SOUNDS_PER_STEP]
    return list(dict.fromkeys(phrase(label).gerund.removeprefix("the sound of ") for label in main))
