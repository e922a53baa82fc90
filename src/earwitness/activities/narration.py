"""An activity's caption and summary. They name only the sub-activities and sounds that were found."""

import math
from collections import defaultdict
from collections.abc import Sequence

from more_itertools import map_reduce

from earwitness.io.text import counted
from earwitness.ontology.phrases import DOUBTFUL, listed, phrase, sentence
from earwitness.ontology.taxonomy import Category, Taxonomy
from earwitness.timeline import UNIDENTIFIED, Activity, Event, Span, Subactivity

MOST_SENTENCES = 8
MOST_IN_SUMMARY = 3
MOST_SOUNDS = 2
LONG_SECONDS = 90.0  # from here on, a part's length is worth saying
JOINTS = ("then", "next,", "after that,")


def narrated(
    activity: Activity, parts: Sequence[Subactivity], events: Sequence[Event], taxonomy: Taxonomy
) -> Activity:
    """The caption follows the longest sub-activities in order. The summary says where the time went."""
    caption = _caption(parts, events, taxonomy)
    return activity.updated(caption=caption, summary=_summary(activity, parts, taxonomy))


def _caption(parts: Sequence[Subactivity], events: Sequence[Event], taxonomy: Taxonomy) -> str:
    """A sentence for each part. One that comes again is named briefly, with only its new sounds."""
    categories = {category.name: category for category in taxonomy.subactivities}
    longest = sorted(parts, key=lambda part: -part.seconds)[:MOST_SENTENCES]
    sentences: list[str] = []
    said: dict[str, list[str]] = {}
    for part in sorted(longest, key=lambda part: part.start):
        category = categories[part.label]
        words = f"{_clause(category)} again" if part.label in said else category.sentence or _clause(category)
        if part.seconds >= LONG_SECONDS:
            words += f" for {_length(part.seconds)}"
        earlier = said.setdefault(part.label, [])
        if new := [sound for sound in _sounds_in(part, events, taxonomy) if sound not in earlier]:
            words += f", with the sound of {listed(new)}"
            earlier += new
        if len(parts) > 1:
            middle = JOINTS[(len(sentences) - 1) % len(JOINTS)] if sentences else ""
            joint = "first," if part is parts[0] else "finally," if part is parts[-1] else middle
            words = f"{joint} {words}".strip()
        sentences.append(sentence(words))
    if left_out := len(parts) - len(longest):
        sentences.append(sentence(f"not described: {counted(left_out, 'briefer step')}"))
    return " ".join(sentences)


def _summary(activity: Activity, parts: Sequence[Subactivity], taxonomy: Taxonomy) -> str:
    categories = {category.name: category for category in taxonomy.subactivities}
    seconds = map_reduce(parts, lambda part: categories[part.label], lambda part: part.seconds, sum)
    name = next(each.phrase or each.name for each in taxonomy.activities if each.name == activity.label)
    main, *others = sorted(seconds, key=seconds.__getitem__, reverse=True)[:MOST_IN_SUMMARY]
    sentences = [f"{name} lasts {_length(activity.seconds)}"]
    if not others:
        sentences.append(f"throughout, {_clause(main)}")
    else:
        is_most = seconds[main] > activity.seconds / 2
        share = "most of the time" if is_most else f"for {_length(seconds[main])}"
        sentences += [f"{share}, {_clause(main)}", f"at other times, {', and '.join(map(_clause, others))}"]
    return " ".join(map(sentence, sentences))


def _clause(category: Category) -> str:
    return category.phrase or f"{category.name} takes place"


def _length(seconds: float) -> str:
    if seconds < LONG_SECONDS:
        return f"about {counted(max(1, round(seconds / 5) * 5), 'second')}"
    return f"about {counted(round(seconds / 60), 'minute')}"


def _sounds_in(span: Span, events: Sequence[Event], taxonomy: Taxonomy) -> list[str]:
    """The confident sounds that are typical of a stretch: heard often or long, and not mainly outside it."""
    weight: dict[str, float] = defaultdict(float)
    for event in (event for event in events if event.confirmed or event.confidence >= DOUBTFUL):
        if (inside := event.overlap(span)) > 0 and event.label not in ("background", UNIDENTIFIED):
            weight[event.label] += (1 + math.sqrt(inside)) * inside / event.seconds
    main = sorted(weight, key=weight.__getitem__, reverse=True)[:MOST_SOUNDS]
    return list(dict.fromkeys(_sound(label, taxonomy) for label in main))


def _sound(label: str, taxonomy: Taxonomy) -> str:
    event = taxonomy.find("events", label)
    return event.phrase if event and event.phrase else phrase(label).gerund.removeprefix("the sound of ")
