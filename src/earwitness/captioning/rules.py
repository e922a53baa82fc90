"""What a captioner is, and the rule narrator, which puts an outline into plain English."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from earwitness.captioning.mentions import Mention
from earwitness.captioning.outline import Phase
from earwitness.captioning.passages import Passage
from earwitness.detection.frames import Frames
from earwitness.ontology.phrases import listed, sentence

_BRIEF_SECONDS = 2.5  # a longer event may hold many barks, so it is not counted


@dataclass(frozen=True)
class Evidence:
    """What there is of a passage beside its events.

    `audio` decodes the passage's samples at a given rate; it is None on a pipe and without a recording.
    `labels` name the columns of the frames' scores.
    """

    frames: Frames | None = None
    audio: Callable[[int], np.ndarray] | None = None
    labels: Sequence[str] = ()


class Captioner(Protocol):
    """One that `reads_frames` or audio runs while the audio streams past. Others need only the events."""

    name: str
    reads_frames: bool

    def caption(self, passage: Passage, evidence: Evidence, tag: int | None) -> str:
        """One sentence about the passage. `tag` is the user's wish, if there is one."""


class RuleNarrator:
    name = "rules"
    reads_frames = False

    def caption(self, passage: Passage, evidence: Evidence | None = None, tag: int | None = None) -> str:
        return narrate(passage.steered(tag))


def in_words(passage: Passage) -> str:
    text = narrate(passage)
    return text[0].lower() + text[1:-1]


def narrate(passage: Passage) -> str:
    outline = passage.outline
    if not outline.phases:
        return "Nothing is heard."
    if passage.link.still:
        nouns = [f"{_hedge([mention], passage)}{mention.phrase.noun}" for mention in outline.mentions]
        return sentence(f"{listed(nouns)} can still be heard")
    first, *later = outline.phases
    words = _together(first, passage)
    for phase in later:
        # "Followed by" reads well once, and before a single sound.
        if phase is later[-1] and len(phase) == 1 and _can_follow(phase[0], passage):
            words += f", {_hedge(phase, passage)}followed by {_gerund(phase[0], passage)}"
        else:
            words += f", then {_together(phase, passage)}"
    if outline.backdrop:
        behind = [f"{_hedge([one], passage)}{_clause(one, passage)}" for one in outline.backdrop]
        words = f"while {listed(behind)}, {words}"
    return framed(words, passage)


def _can_follow(mention: Mention, passage: Passage) -> bool:
    return mention.is_unidentified or bool(_hedge([mention], passage))


def _together(phase: Phase, passage: Passage) -> str:
    """The sure sounds as clauses, then the doubtful ones under one "possibly"."""
    sure = tuple(mention for mention in phase if not _hedge([mention], passage))
    doubtful = listed([_gerund(mention, passage) for mention in phase if mention not in sure])
    if not sure:
        return f"possibly {doubtful}"
    *front, back = in_telling_order(sure)
    words = _clause(back, passage)
    if front:
        behind = f", with {_gerund(back, passage)}" if back.is_unidentified else f" while {words}"
        words = listed([_clause(mention, passage) for mention in front]) + behind
    return f"{words}, possibly with {doubtful}" if doubtful else words


def _clause(mention: Mention, passage: Passage) -> str:
    return f"{mention.phrase.clause} {how_often(mention, passage)}".rstrip()


def _gerund(mention: Mention, passage: Passage) -> str:
    return f"{mention.phrase.gerund} {how_often(mention, passage)}".rstrip()


def _hedge(mentions: Sequence[Mention], passage: Passage) -> str:
    """A sound that the sentence is sure of once is not doubted where it comes back."""
    labels = {mention.label for mention in mentions}
    return "possibly " * all(one.is_doubtful for one in passage.outline.mentions if one.label in labels)


def in_telling_order(phase: Phase) -> list[Mention]:
    """By onset, except that the longest sound, a steady one if there is any, goes last, after "while"."""
    back = max(phase, key=lambda mention: (mention.phrase.manner == "steady", mention.seconds))
    return [*(mention for mention in phase if mention is not back), back]


def how_often(mention: Mention, passage: Passage) -> str:
    """The adverb for a sound that is back, or that can be counted, as far as the events show it."""
    first = next(other for other in passage.outline.mentions if other.label == mention.label)
    if first is not mention or mention.label == passage.link.again:
        return "again"
    count = len(mention.events)
    if mention.phrase.manner != "counted" or count == 1:
        return ""
    if count == 2:
        return "twice" if all(event.end - event.start <= _BRIEF_SECONDS for event in mention.events) else ""
    return "several times" if count < 6 else "repeatedly"


def framed(words: str, passage: Passage) -> str:
    """The clauses as a sentence, with the passage's opening word and the number of its rounds."""
    rounds = {1: "", 2: "twice over"}.get(passage.outline.rounds, "several times over")
    return sentence(", ".join(filter(None, [passage.link.opening, words, rounds])))
