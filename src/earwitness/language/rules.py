"""The rule narrator: an outline in plain English."""

from typing import TYPE_CHECKING

from earwitness.language.outline import Mention, Outline, Step
from earwitness.language.passages import Link, Passage
from earwitness.language.phrases import listed, sentence

if TYPE_CHECKING:
    from earwitness.language.captioners import Evidence

_BRIEF_SECONDS = 2.5  # a longer event may hold many barks, so it is not counted
OPENINGS: dict[Link, str] = {"next": "next, ", "later": "later, "}


class RuleNarrator:
    name = "rules"

    def caption(self, passage: Passage, evidence: "Evidence | None" = None, tag: int | None = None) -> str:
        passage = passage.steered(tag)
        return narrate(passage.outline, passage.link)


def narrate(outline: Outline, link: Link = "") -> str:
    if not outline.steps:
        return "Nothing is heard."
    if link == "still" and len(outline.steps) == 1:
        return sentence(f"{listed([mention.phrase.noun for mention in outline.mentions])} can still be heard")
    said = {mention.label for mention in outline.mentions} if link == "again" else set()
    steps = []
    for step in outline.steps:
        steps.append(_step(step, said))
        said.update(mention.label for mention in step)
    words = ", then ".join(steps)
    if outline.backdrop:
        words = f"while {listed([mention.phrase.clause for mention in outline.backdrop])}, {words}"
    if outline.rounds > 1:
        words += ", twice over" if outline.rounds == 2 else ", several times over"
    return sentence(OPENINGS.get(link, "") + words)


def _step(step: Step, said: set[str]) -> str:
    """The longest sound, a steady one if there is any, goes after "while"."""
    *front, back = sorted(step, key=lambda mention: (mention.phrase.manner == "steady", mention.seconds))
    if not front:
        return _clause(back, said)
    front.sort(key=lambda mention: mention.events[0].start)
    return f"{listed([_clause(mention, said) for mention in front])} while {back.phrase.clause}"


def _clause(mention: Mention, said: set[str]) -> str:
    if mention.label in said:
        return f"{mention.phrase.clause} again"
    return f"{mention.phrase.clause} {how_often(mention)}".rstrip()


def how_often(mention: Mention) -> str:
    """The count of a sound that can be counted, as far as the events show it."""
    count = len(mention.events)
    if mention.phrase.manner != "counted" or count == 1:
        return ""
    if count == 2:
        return "twice" if all(event.end - event.start <= _BRIEF_SECONDS for event in mention.events) else ""
    return "several times" if count < 6 else "repeatedly"
