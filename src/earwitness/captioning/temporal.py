"""`--captioner temporal`: the temp-tag network of Xie et al. in ONNX, held to sentences that are true.

It reads frame scores, starts from the passage's temporal tag (Algorithm 1), and decodes by beam search among
the rewordings in paraphrases.py. The scores are drawn from the events, so a recording, its stored timeline
and a table of the same events get the same captions. papers/xie2023 has the network and its training.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import InferenceSession
from pydantic import BaseModel

from earwitness.captioning.beam_search import UNKNOWN, Words, beam_search
from earwitness.captioning.mentions import certainty
from earwitness.captioning.paraphrases import Paraphraser, follow
from earwitness.captioning.passages import Passage
from earwitness.captioning.rules import Evidence
from earwitness.detection.encoder import open_network
from earwitness.io.documents import parse_stored
from earwitness.io.machine import WEIGHTS
from earwitness.ontology.classes import ancestors

ENCODER_FILE, DECODER_FILE = "captioner-encoder.onnx", "captioner-decoder.onnx"
FORMAT_VERSION = 1
SCORE_STEPS = 16  # of the network's memory, however long the passage


class Vocabulary(BaseModel):
    """Kept in a network's metadata: the classes that it reads, the words that it writes, and its width."""

    format_version: int = FORMAT_VERSION
    labels: list[str]
    words: list[str]
    width: int


def open_captioner(path: Path) -> tuple[InferenceSession, Vocabulary]:
    network = open_network(path)
    notes = network.get_modelmeta().custom_metadata_map.get("earwitness", "")
    return network, parse_stored(path, notes, Vocabulary, FORMAT_VERSION, "a captioner")


class OnnxCaptioner:
    reads_frames = False

    def __init__(self, folder: Path = WEIGHTS, name: str = "temporal") -> None:
        self.name, self._encoder = name, open_network(folder / ENCODER_FILE)
        self._decoder, self.vocabulary = open_captioner(folder / DECODER_FILE)
        self._memory_names = [output.name for output in self._encoder.get_outputs()]
        self._paraphraser = Paraphraser({word: index for index, word in enumerate(self.vocabulary.words)})

    def caption(self, passage: Passage, evidence: Evidence, tag: int | None) -> str:
        passage = passage.steered(tag)
        scores, pieces = scores_of(passage, self.vocabulary.labels), self._paraphraser.pieces(passage)
        return follow(pieces, self.search(scores, passage.tag, lambda words: follow(pieces, words)[0]))[1]

    def search(
        self, scores: np.ndarray, tag: int, allowed: Callable[[Words], Sequence[int]] | None = None
    ) -> Words:
        """From (frames, labels). With no limit on the words `allowed`, this is the paper's own decoding."""
        encoded = self._encoder.run(None, {"frames": score_frames(scores), "tag": np.array([tag])})
        memory = dict(zip(self._memory_names, encoded, strict=True))

        def step(words: np.ndarray, state: np.ndarray) -> Any:
            return self._decoder.run(None, memory | {"words": words, "state": state})

        return beam_search(step, np.zeros((1, self.vocabulary.width), np.float32), allowed)


def spell(words: Words, vocabulary: Sequence[str]) -> str:
    """In lower case and without punctuation, as the training text is."""
    return " ".join(vocabulary[word] for word in words if word > UNKNOWN)


def columns(scores: np.ndarray, labels: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """The `wanted` columns of (frames, labels), so that a model outlives a detector. An absent one is 0."""
    places = {label: place for place, label in enumerate(labels)}
    return np.pad(scores, ((0, 0), (0, 1)))[:, [places.get(label, -1) for label in wanted]]


def in_steps(scores: np.ndarray, steps: int = SCORE_STEPS) -> np.ndarray:
    """(frames, classes) to (steps, classes) by linear softmax, sum(p^2) / sum(p), to keep brief sounds."""
    frames, edges = np.arange(len(scores)), np.arange(steps + 1)[:, None] * len(scores) / steps
    inside = ((frames + 1 > edges[:-1]) & (frames < edges[1:])).astype(np.float32)
    return inside @ scores**2 / np.maximum(inside @ scores, 1e-7)


def score_frames(scores: np.ndarray) -> np.ndarray:
    """Scores as the network's input. The right class often scores only 0.1, so low scores are spread out."""
    return 4 * np.sqrt(in_steps(scores), dtype=np.float32)


def scores_of(passage: Passage, labels: Sequence[str]) -> np.ndarray:
    """(steps, labels): each event's confidence while it sounds, in its class and in those above it."""
    edges = np.linspace(passage.start, passage.end, SCORE_STEPS + 1)[:, None]
    scores = np.zeros((SCORE_STEPS, len(labels)), np.float32)
    for event in passage.events:
        sounding = (edges[1:] >= event.start) & (edges[:-1] <= event.end)
        classes = {event.label, *ancestors(event.label)}
        scores = np.maximum(scores, certainty(event) * (sounding & [label in classes for label in labels]))
    return scores
