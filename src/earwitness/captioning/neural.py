"""The neural captioner: a small decoder that words an outline, held to a grammar of true sentences.

A sentence is one piece for each mention of the outline: a joining word that the timestamps bear out,
then a clause about that sound alone. The decoder cannot leave these paths.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime

from earwitness.captioning.mentions import Mention
from earwitness.captioning.outline import MOST_MENTIONS
from earwitness.captioning.passages import Passage
from earwitness.captioning.rules import Evidence, framed, how_often, in_telling_order, narrate
from earwitness.errors import EarwitnessError
from earwitness.io.documents import check_version
from earwitness.io.machine import WEIGHTS
from earwitness.ontology.classes import ancestors, class_table
from earwitness.ontology.phrases import phrase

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
FILE_NAME = "narrator.onnx"
FORMAT_VERSION = 1
FACTS = 8
UNKNOWN = "<unknown>"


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
    for number, phase in enumerate(outline.phases, 1):
        # "Followed by" twice in a sentence, or before a whole clause, reads badly.
        can_follow = number == len(outline.phases) and len(phase) == 1
        opening = _FIRST if number == 1 else _THEN + _FOLLOWED if can_follow else _THEN
        mentions = in_telling_order(phase)
        # "And" would make news of a sound that was there before.
        was_there = mentions[-1].events[0].start < passage.start
        last = _WHILE + _WITH if was_there or len(phase) > 2 else _WHILE + _WITH + _AND
        rest = ([], [last], [_AND, last], [_AND, _WHILE, _AND])[len(phase) - 1]
        for mention, joints in zip(mentions, [opening, *rest], strict=True):
            is_behind = len(phase) > 1 and mention is mentions[-1]
            yield _piece(mention.label, joints, _endings(mention, passage, is_behind))


def _endings(mention: Mention, passage: Passage, is_behind: bool = False) -> tuple[str, ...]:
    """The adverbs that the events bear out. Loudness and distance are not known, so they are never said."""
    often = how_often(mention, passage)
    if often:
        return (often,) if often in ("again", "twice") else ("several times", "repeatedly")
    endings = [""]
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


def wordings(label: str) -> dict[Form, list[str]]:
    """The ways to name one sound: the rule narrator's, and each subject of its table with each verb."""
    clauses, gerunds = [phrase(label).clause], [phrase(label).gerund]
    row = class_table().get(label, {})
    subjects, verbs = (filter(None, row.get(column, "").split("|")) for column in ("subjects", "verbs"))
    for subject, predicate in product(subjects, (verb for verb in verbs if verb != "occur")):
        verb, space, rest = predicate.partition(" ")
        gerunds.append(f"{subject} {_participle(verb)}{space}{rest}")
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


def read_outline(passage: Passage, label_ids: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """What the network is given of each mention, in the order of telling; zeros where there is none.

    labels: (MOST_MENTIONS, 2), the ids of the sound and of its broadest class, from 1.
    facts: (MOST_MENTIONS, FACTS).
    """
    labels = np.zeros((MOST_MENTIONS, 2), np.int64)
    facts = np.zeros((MOST_MENTIONS, FACTS), np.float32)
    outline = passage.outline
    phases = [list(outline.backdrop), *map(in_telling_order, outline.phases)]
    told = [(number, mention) for number, phase in enumerate(phases) for mention in phase]
    for row, (number, mention) in enumerate(told):
        broadest = [mention.label, *ancestors(mention.label)][-1]
        labels[row] = label_ids[mention.label], label_ids.get(broadest, 0)
        facts[row] = *_measures(mention, passage), number == 0, number > 1, len(told) / MOST_MENTIONS
    return labels, facts


def _measures(mention: Mention, passage: Passage) -> list[float]:
    length = max(passage.end - passage.start, 1.0)
    onset, offset = mention.events[0].start, mention.events[-1].end
    return [
        mention.confidence,
        math.log1p(min(mention.seconds, 10)) / 2,
        math.log(min(len(mention.events), 8)),
        *(min(max((time - passage.start) / length, 0), 1) for time in (onset, offset)),
    ]


class NeuralNarrator:
    """Chooses the wording. Which sounds are named, and how they are joined in time, is the outline's."""

    def __init__(self, path: Path = WEIGHTS / FILE_NAME, name: str = "neural") -> None:
        self.name, self.reads_frames = name, False
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
            notes = json.loads(self._session.get_modelmeta().custom_metadata_map["earwitness"])
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            raise EarwitnessError(f"{path}: not a model made by `earwitness train narrator`") from error
        check_version(path, notes["format_version"], FORMAT_VERSION)
        self._label_ids = {label: number for number, label in enumerate(notes["labels"], 1)}
        self._word_ids = {word: number for number, word in enumerate(notes["words"])}
        self._width = notes["width"]

    def caption(self, passage: Passage, evidence: Evidence | None = None, tag: int | None = None) -> str:
        passage = passage.steered(tag)
        labels = {mention.label for mention in passage.outline.mentions}
        is_hedged = any(mention.is_doubtful for mention in passage.outline.mentions)
        if passage.link.still or is_hedged or not labels or not labels <= self._label_ids.keys():
            return narrate(passage)
        return framed(self._decode(passage), passage)

    def _decode(self, passage: Passage) -> str:
        """Greedy search. The network runs only where there is a choice, on all the words since the last."""
        labels, facts = read_outline(passage, self._label_ids)
        inputs = {
            "labels": labels[None],
            "facts": facts[None],
            "state": np.zeros((1, 1, self._width), np.float32),
        }
        unread = [passage.tag]  # the first four words of the vocabulary are the tags
        sentence = Sentence(passage)
        while END not in sentence.words:
            choices = sentence.choices()
            ids = [self._word_ids.get(word, self._word_ids[UNKNOWN]) for word in choices]
            best = 0
            if len(choices) > 1:
                logits, inputs["state"] = self._session.run(None, inputs | {"words": np.array([unread])})
                best, unread = int(logits[0, -1, ids].argmax()), []
            sentence.add(choices[best])
            unread.append(ids[best])
        return sentence.text
