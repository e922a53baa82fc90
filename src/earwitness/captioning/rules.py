"""What a captioner is, and the rule narrator, which puts an outline into plain English."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Protocol

import numpy as np
from more_itertools import map_reduce

from earwitness.captioning.mentions import Mention
from earwitness.captioning.outline import Phase
from earwitness.captioning.passages import Passage
from earwitness.detection.frames import Frames
from earwitness.ontology.phrases import listed, progressive, sentence

_BRIEF_SECONDS = 2.5  # a longer event may hold many barks, so it is not counted
_LASTING_SECONDS = 3.0
_SHARED_SUBJECT = re.compile("(a person|someone|an engine|a train|a door|water) ")
_SHARED_VERBS = ("speaks", "chirp", "plays", "runs", "rings")


@dataclass(frozen=True)
class Evidence:
    """A passage's frames and audio, for captioners that read more than its events.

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
        """One sentence about the passage. `tag` is the user's --tag, if one was given."""


class RuleNarrator:
    name = "rules"
    reads_frames = False

    def caption(self, passage: Passage, evidence: Evidence | None = None, tag: int | None = None) -> str:
        passage = passage.steered(tag)
        return _with_aspect(narrate(passage), passage)


def _with_aspect(text: str, passage: Passage) -> str:
    """Puts a scene that goes on in the progressive, as people do: "A door slams while a man is speaking"."""
    mentions, words = passage.outline.mentions, text[0].lower() + text[1:-1]
    # A sequence stays in the simple present, as do clauses that share a subject or a verb.
    is_plain = all(each.phrase.clause in words or each.phrase.gerund in words for each in mentions)
    if not is_plain or len(passage.outline.phases) > 1 or all(m.seconds < _LASTING_SECONDS for m in mentions):
        return text
    for said in (each.phrase for each in mentions if each.phrase.manner != "counted" and each.seconds >= 1):
        alone = rf"\b{re.escape(said.clause)}(?=$|,| and | while | as )"
        # The gerund of "someone knocks" is "knocking", which lacks the subject.
        lent = "".join(re.findall("^(?:someone|something|a person) ", said.clause)) + said.gerund
        ongoing = progressive(said.clause, said.gerund) or progressive(said.clause, lent) or said.clause
        words = re.sub(alone, ongoing.replace("\\", r"\\"), words)
    return sentence(words)


def narrate(passage: Passage) -> str:
    if not passage.outline.phases:
        return "Nothing is heard."
    if passage.link.still:
        nouns = [f"{_hedge([mention], passage)}{mention.phrase.noun}" for mention in passage.outline.mentions]
        return sentence(f"{listed(nouns)} can still be heard")
    rounds = {1: "", 2: "twice over"}.get(passage.outline.rounds, "several times over")
    return sentence(", ".join(filter(None, [passage.link.opening, in_words(passage), rounds])))


def in_words(passage: Passage, only_then: bool = False) -> str:
    """The outline as clauses. From the first phase that needs a noun phrase on, all are noun phrases.

    An episode is worded with `only_then`, which keeps each step of a sequence a clause.
    """
    outline, words, as_nouns = passage.outline, "", False
    for before, phase in pairwise([(), *outline.phases]):
        is_guess = bool(_hedge(phase, passage))
        subject = _subject(before[0].phrase.clause) if len(before) == len(phase) == 1 else ""
        is_same_subject = subject and subject == _subject(phase[0].phrase.clause) and not as_nouns
        is_same_subject = is_same_subject and "horn" not in before[0].label
        # "Followed by" reads well once, and before a single sound.
        is_second_of_two = before and len(outline.phases) == 2 and len(phase) == 1 and not as_nouns
        if is_second_of_two and (is_guess or phase[0].is_unidentified or not (only_then or is_same_subject)):
            words += f", {_hedge(phase, passage)}followed by {_gerund(phase[0], passage)}"
            continue
        as_nouns |= is_guess
        said = _together(phase, passage, as_nouns)
        said = _with_its_horn(said.removeprefix(subject)) if is_same_subject else said
        said = re.sub(" (is|are) heard$", "", said) if before and len(phase) == 1 else said
        words += f", then {said}" if before else said
    if outline.backdrop:
        sounds = sorted(outline.backdrop, key=lambda one: one.is_doubtful)
        behind = [
            f"{_hedge([one], passage) and 'what is possibly '}{_clause(one, passage)}" for one in sounds
        ]
        words = f"while {joined(behind)}, {'there is ' * words.startswith('possibly')}{words}"
    return words


def _together(phase: Phase, passage: Passage, as_nouns: bool) -> str:
    """The confident sounds, with the steady ones after "while", then the doubtful under one "possibly"."""
    sure = [mention for mention in phase if not _hedge([mention], passage)]
    doubtful = listed([_gerund(mention, passage) for mention in phase if mention not in sure])
    if not sure:
        return f"possibly {doubtful}"
    named = [mention for mention in sure if not mention.is_unidentified]
    if as_nouns or not named:
        words = listed([(_gerund if as_nouns else _clause)(mention, passage) for mention in sure])
    else:
        is_door_creak = {"door", "creak"} <= {mention.label for mention in named}
        front, back = _front_and_back([one for one in named if not (is_door_creak and one.label == "door")])
        words = joined([_clause(mention, passage) for mention in front])
        if back:
            joint = "while" if len(front + back) == 2 and not passage.outline.backdrop else "as"
            words += f" {joint} {joined([_clause(mention, passage) for mention in back])}"
        words = words.replace("something creaks", "a door creaks") if is_door_creak else words
        if unnamed := [_gerund(mention, passage) for mention in sure if mention not in named]:
            words += f", with {listed(unnamed)}"
    return f"{words}, possibly with {doubtful}" if doubtful else words


def _front_and_back(sounds: list[Mention]) -> tuple[list[Mention], list[Mention]]:
    """The sounds before "while", voices first, and those after it: the steady ones, or else the longest.

    Sounds that share a subject or a verb stay on one side.
    """
    ordered = sorted(sounds, key=lambda sound: (not sound.is_voice, -sound.salience))
    groups = list(map_reduce(ordered, lambda sound: _shared_words(sound.phrase.clause)).values())
    steady = [group for group in groups if any(sound.phrase.manner == "steady" for sound in group)]
    longest = sorted(groups, key=lambda group: group[0].seconds / (2 if group is groups[0] else 1))[1:][-1:]
    back = [] if steady == groups else steady or longest
    return [sound for group in groups if group not in back for sound in group], list(chain(*back))


def _shared_words(clause: str) -> str:
    """What another clause may have in common with this one: its subject, its verb, or else all of it."""
    verb = clause.split()[-1]
    return _subject(clause) or (verb if verb in _SHARED_VERBS else clause)


def _subject(clause: str) -> str:
    """The subject, with its space, if it is one that several classes share."""
    return found[0] if (found := _SHARED_SUBJECT.match(clause)) else ""


def joined(clauses: list[str]) -> str:
    """Says a shared subject or verb once: "an engine idles and revs", "a man and a woman speak"."""
    said = []
    for shared, own in map_reduce(clauses, _shared_words).items():
        if len(own) == 1 or shared == own[0]:
            said += own[:1]
        elif shared in _SHARED_VERBS:
            subjects = [each.removesuffix(f" {shared}") for each in own]
            said.append(f"{listed(subjects)} {shared.removesuffix('s')}")
        else:
            rest = sorted((each.removeprefix(shared) for each in own), key=lambda each: "horn" in each)
            said.append(shared + _with_its_horn(listed(rest)))
    return listed(said)


def _with_its_horn(verbs: str) -> str:
    return verbs.replace("horn blows", "blows its horn")


def _clause(mention: Mention, passage: Passage) -> str:
    return f"{mention.phrase.clause} {how_often(mention, passage)}".rstrip()


def _gerund(mention: Mention, passage: Passage) -> str:
    return f"{mention.phrase.gerund} {how_often(mention, passage)}".rstrip()


def _hedge(mentions: Sequence[Mention], passage: Passage) -> str:
    """The word "possibly", unless the sentence is confident of one of these sounds, here or elsewhere."""
    labels = {mention.label for mention in mentions}
    return "possibly " * all(one.is_doubtful for one in passage.outline.mentions if one.label in labels)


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
