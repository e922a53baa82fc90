"""The cue: one template sentence about an activity. On its own it is the rule baseline."""

from collections.abc import Sequence
from itertools import cycle, groupby

from earwitness.activities.taxonomy import Level, Taxonomy

LINKS = ("then", "next", "after that", "and then")


def cue(taxonomy: Taxonomy, level: Level, activity: str, parts: Sequence[str]) -> str:
    """`parts` are the activity's sub-activities or events, in order; at the activities level, none count."""
    opening = f"During {_phrase(taxonomy, 'activities', activity)}"
    phrases = [_phrase(taxonomy, level, name) for name, _ in groupby(parts)] if level != "activities" else []
    if len(phrases) > 1:
        between = [f"{link} {phrase}" for link, phrase in zip(cycle(LINKS), phrases[1:-1])]
        phrases = [f"first {phrases[0]}", *between, f"and finally {phrases[-1]}"]
    return ", ".join([opening, *phrases]) + "."


def _phrase(taxonomy: Taxonomy, level: Level, name: str) -> str:
    category = taxonomy.find(level, name)
    return (category and category.phrase) or name
