"""What a trained hierarchy stores (a taxonomy and three linear classifiers), and Viterbi decoding."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from earwitness.activities.grid import Grid, smooth
from earwitness.io.documents import read_stored
from earwitness.ontology.taxonomy import Taxonomy

FORMAT_VERSION = 1
FILE_NAME = "hierarchy.json"
# An exponent below 1, since whether a sound occurs matters more than how much of it there is.
COMPRESSION = 0.4
# No single frame may rule a class out.
FLOOR = 0.003


def contexts(grid: Grid, reaches: Sequence[int]) -> Iterator[np.ndarray]:
    """For each reach in frames, how much of each sound is around each frame: (frames, grid's columns)."""
    return (smooth(grid.values, reach) ** COMPRESSION for reach in reaches)


class Classifier(BaseModel, allow_inf_nan=False):
    """Softmax regression on `contexts`. weights: (reaches, columns, classes); bias: (classes,)."""

    reaches: list[int] = Field(min_length=1)
    weights: list[list[list[float]]]
    bias: list[float]

    def probabilities(self, grid: Grid) -> np.ndarray:
        """(frames, classes)"""
        logits = np.array(self.bias, dtype=np.float32)
        for context, weights in zip(contexts(grid, self.reaches), self.weights, strict=True):
            logits = logits + context @ np.array(weights, dtype=np.float32)[grid.columns]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def fits(self, columns: int, classes: int) -> bool:
        shape = (len(self.reaches), columns, classes)
        return np.shape(self.weights) == shape and len(self.bias) == classes and min(self.reaches) > 0


class Model(BaseModel, allow_inf_nan=False):
    """`sounds` name the columns that `place` and `steps` read; `activities` reads what `steps` found.

    place: whether this is the taxonomy's kind of place at all (class 1) or not (class 0).
    steps: the classifier of sub-activities.
    follows: the log of how much likelier than chance the column's sub-activity is after the row's.
    """

    format_version: int = FORMAT_VERSION
    taxonomy: Taxonomy
    sounds: list[str]
    place: Classifier
    steps: Classifier
    follows: list[list[float]]
    activities: Classifier

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        sounds, steps = len(self.sounds), len(self.taxonomy.subactivities)
        reads_sounds = self.place.fits(sounds, 2) and self.steps.fits(sounds, steps)
        reads_steps = self.activities.fits(steps, len(self.taxonomy.activities))
        if not (reads_sounds and reads_steps and np.shape(self.follows) == (steps, steps)):
            raise ValueError("the weights do not fit the labels")
        return self


def read_model(path: Path) -> Model:
    return read_stored(path, Model, FORMAT_VERSION, "made by earwitness train hierarchy")


def best_runs(scores: np.ndarray, penalty: float | np.ndarray) -> list[tuple[int, int, int]]:
    """Runs of (first piece, last piece + 1, class) with the highest sum of scores less transition penalties.

    scores: (pieces, classes). penalty: one for every change, or (classes, classes) from row to column.
    """
    classes = np.arange(scores.shape[1])
    change = np.where(classes[:, None] == classes, 0.0, -penalty)
    came_from = np.zeros(scores.shape, dtype=np.int16)
    best = scores[0]
    for piece in range(1, len(scores)):
        options = best[:, None] + change
        came_from[piece] = previous = options.argmax(axis=0)
        best = options[previous, classes] + scores[piece]
    path = np.full(len(scores), best.argmax())
    for piece in range(len(scores) - 1, 0, -1):
        path[piece - 1] = came_from[piece, path[piece]]
    edges = [0, *(np.flatnonzero(np.diff(path)) + 1).tolist(), len(path)]
    return [(first, last, int(path[first])) for first, last in pairwise(edges)]
