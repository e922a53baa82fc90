"""Every sentence that is true of a passage, as a machine that says which words may come next.

A sentence is one piece for each mention of the outline: a joining word that the timestamps bear out,
then a clause about that sound alone. The neural captioner can leave these paths at no point.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import Any, Literal

from earwitness.language.passages import Passage
from earwitness.language.phrases import phrase
from earwitness.language.rules import how_often, in_telling_order
from earwitness.language.salience import Mention

WORDING_TABLE = Path(__file__).with_name("wordings.csv")
END = "<end>"
_PAUSED = ("then", "followed")  # joining words with a comma before them
_ADVERBS = ("again", "twice", "several times", "repeatedly", "continuously", "in the background")
_UNBROKEN_SECONDS = 8.0

Form = Literal["clause", "gerund"]
Joint = tuple[str, Form]
Trie = dict[str, Any]  # word -> Trie; END marks a whole piece

_FIRST: tuple[Joint, ...] = (("", "clause"),)
_AND: tuple[Joint, ...] = (("and", "clause"),)
_THEN: tuple[Joint, ...] = (("then", "clause"),)
_WHILE: tuple[Joint, ...] = (("while", "clause"), ("as", "clause"))
_FOLLOWED: tuple[Joint, ...] = (("followed by", "gerund"),)
_WITH: tuple[Joint, ...] = (("with", "gerund"),)


class Sentence:
    """A sentence in the making. `choices` are the words that keep it true, and END once it is whole."""

    def __init__(self, passage: Passage) -> None:
        self.words: list[str] = []
        self._pieces = list(_pieces(passage))
        self._backdrop_size = len(passage.outline.backdrop)
        self._place = 0
        self._node = self._pieces[0]
        self._commas: set[int] = set()

    def choices(self) -> list[str]:
        if END not in self._node or self._place + 1 == len(self._pieces):
            return list(self._node)
        return [word for word in self._node if word != END] + list(self._pieces[self._place + 1])

    def add(self, word: str) -> None:
        if word not in self._node:
            self._place += 1
            self._node = self._pieces[self._place]
            if word in _PAUSED or self._place == self._backdrop_size:
                self._commas.add(len(self.words) - 1)
        self._node = self._node[word]
        self.words.append(word)

    @property
    def text(self) -> str:
        return " ".join(
            word + "," * (at in self._commas) for at, word in enumerate(self.words) if word != END
        )


def _pieces(passage: Passage) -> Iterator[Trie]:
    outline = passage.outline
    for mention, joints in zip(outline.backdrop, (_WHILE, _AND), strict=False):
        yield _piece(mention.label, joints, _endings(mention, passage))
    for number, step in enumerate(outline.steps, 1):
        # "Followed by" twice in a sentence, or before a whole clause, reads badly.
        can_follow = number == len(outline.steps) and len(step) == 1
        opening = _FIRST if number == 1 else _THEN + _FOLLOWED if can_follow else _THEN
        mentions = in_telling_order(step)
        # "And" would make news of a sound that was there before.
        was_there = mentions[-1].events[0].start < passage.start
        last = _WHILE + _WITH if was_there or len(step) > 2 else _WHILE + _WITH + _AND
        rest = ([], [last], [_AND, last], [_AND, _WHILE, _AND])[len(step) - 1]
        for mention, joints in zip(mentions, [opening, *rest], strict=True):
            is_behind = len(step) > 1 and mention is mentions[-1]
            yield _piece(mention.label, joints, _endings(mention, passage, is_behind))


def _endings(mention: Mention, passage: Passage, is_behind: bool = False) -> tuple[str, ...]:
    """The adverbs that the events bear out. Loudness and distance are not known, so they are never said."""
    often = how_often(mention, passage)
    if often == "again":
        return (often,)
    endings = ["", *(("several times", "repeatedly") if len(mention.events) > 2 and often else [often])]
    if len(passage.outline.events) == 1 and mention.seconds >= _UNBROKEN_SECONDS:
        endings.append("continuously")
    if is_behind and mention.phrase.manner == "steady":
        endings.append("in the background")
    return tuple(endings)


@lru_cache(maxsize=4096)
def _piece(label: str, joints: Sequence[Joint], endings: Sequence[str]) -> Trie:
    root: Trie = {}
    for (joint, form), ending in product(joints, endings):
        for wording in wordings(label)[form]:
            node = root
            for word in [*f"{joint} {wording} {ending}".split(), END]:
                node = node.setdefault(word, {})
    return root


@cache
def _table() -> dict[str, tuple[list[str], list[str]]]:
    with WORDING_TABLE.open(encoding="utf-8", newline="") as table:
        return {
            row["label"]: (row["subjects"].split("|"), row["verbs"].split("|"))
            for row in csv.DictReader(table)
        }


def wordings(label: str) -> dict[Form, list[str]]:
    """The ways to name one sound: the rule narrator's, and each subject of its table with each verb."""
    clauses, gerunds = [phrase(label).clause], [phrase(label).gerund]
    for subject, predicate in product(*_table().get(label, ([], []))):
        verb, space, rest = predicate.partition(" ")
        gerunds.append(subject if verb == "occur" else f"{subject} {_participle(verb)}{space}{rest}")
        clauses.append(f"{subject} {verb if _is_plural(subject) else _third_person(verb)}{space}{rest}")
    return {"clause": clauses, "gerund": gerunds}


def every_word(labels: Iterable[str]) -> set[str]:
    """All the words of all the sentences about these sounds."""
    joints = [joint for joint, _ in _AND + _THEN + _WHILE + _FOLLOWED + _WITH]
    named = [wording for label in labels for forms in wordings(label).values() for wording in forms]
    return set(" ".join([*joints, *_ADVERBS, *named]).split())


def _is_plural(subject: str) -> bool:
    return not subject.startswith(("a ", "an ")) and bool(re.search(r"([^s]s|people|children)$", subject))


def _third_person(verb: str) -> str:
    return re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(ss|sh|ch|zz|^go)$", r"\1e", verb)) + "s"


def _participle(verb: str) -> str:
    return re.sub(r"^([^aeiou]+[aeiou])([bdgmnptv])$", r"\1\2\2", verb).removesuffix("e") + "ing"
