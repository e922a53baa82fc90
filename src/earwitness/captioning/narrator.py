"""`--captioner neural`, and the narrators that users trained with release 0.2.

A narrator is an attention GRU that reads a sentence's events, and chooses greedily among its rewordings.
"""

import math
from pathlib import Path

import numpy as np

from earwitness.captioning.beam_search import END, UNKNOWN, beam_search
from earwitness.captioning.paraphrases import Paraphraser, follow
from earwitness.captioning.passages import Passage
from earwitness.captioning.rules import Evidence, narrate
from earwitness.captioning.temporal import open_captioner
from earwitness.ontology.classes import ancestors

FILE_NAME = "narrator.onnx"
_MENTIONS, _FACTS = 4, 8


class Narrator:
    reads_frames = False

    def __init__(self, path: Path, name: str) -> None:
        self.name, (self._network, vocabulary) = name, open_captioner(path)
        self._label_ids = {label: number for number, label in enumerate(vocabulary.labels, 1)}
        self._width, ids = vocabulary.width, {word: index for index, word in enumerate(vocabulary.words)}
        # Its first four words are the tags, which stand where the search expects END and UNKNOWN.
        self._own_ids = np.arange(len(ids))
        self._own_ids[[END, UNKNOWN]] = ids["<end>"], ids["<unknown>"]
        self._paraphraser = Paraphraser(ids, with_progressives=False)

    def caption(self, passage: Passage, evidence: Evidence, tag: int | None) -> str:
        passage = passage.steered(tag)
        mentions = passage.outline.mentions
        if not 0 < len(mentions) <= _MENTIONS or any(one.label not in self._label_ids for one in mentions):
            return narrate(passage)
        inputs, pieces = self._read(passage), self._paraphraser.pieces(passage)

        def step(words: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            own = np.where(words < 0, passage.tag, self._own_ids[words])[None]
            logits, states = self._network.run(None, inputs | {"words": own, "state": state[None]})
            return logits[0][:, self._own_ids], states[0]

        state = np.zeros((1, self._width), np.float32)
        return follow(pieces, beam_search(step, state, lambda words: follow(pieces, words)[0], beams=1))[1]

    def _read(self, passage: Passage) -> dict[str, np.ndarray]:
        """Each mention's class and broadest class, and its measures, in the order of the sentence."""
        labels, facts = np.zeros((1, _MENTIONS, 2), np.int64), np.zeros((1, _MENTIONS, _FACTS), np.float32)
        named = [(0, mention) for mention in passage.outline.backdrop]
        for number, phase in enumerate(passage.outline.phases, 1):
            # As in training: by onset, but with the longest sound last, or the longest steady one.
            last = max(phase, key=lambda mention: (mention.phrase.manner == "steady", mention.seconds))
            named += [(number, mention) for mention in sorted(phase, key=lambda mention: mention is last)]
        for row, (number, mention) in enumerate(named):
            line = [mention.label, *ancestors(mention.label)]
            labels[0, row] = self._label_ids[line[0]], self._label_ids.get(line[-1], 0)
            times = np.array([mention.events[0].start, mention.events[-1].end]) - passage.start
            size = math.log1p(min(mention.seconds, 10)) / 2, math.log(min(len(mention.events), 8))
            shares = (times / max(passage.end - passage.start, 1)).clip(0, 1)
            facts[0, row] = mention.confidence, *size, *shares, number == 0, number > 1, len(named) / 4
        return {"labels": labels, "facts": facts}
