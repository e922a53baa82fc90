"""The context prior of version 1 detectors, which judges each sound of a window with the others in it.

A window is taken to hold one of the sets of sounds that people have named together. A set's posterior is the
root of its count times the evidence for its sounds, and a sound's share of all sets shifts its logits.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, PositiveInt

from earwitness.ontology.classes import SoundClass, lineages

# A peak logit above the neutral one is evidence for the sets that hold its class.
_NEUTRAL_LOGIT, _EVIDENCE_SCALE = -1.0, 0.7
# Clamps the prior, so that it cannot suppress a confident detection.
_LEAST_SHARE = 0.01


class Context(BaseModel):
    """`sets` counts each set of labels, joined by "|". `weight` scales the shift."""

    weight: float
    sets: dict[str, PositiveInt]


class ContextPrior:
    def __init__(self, context: Context, classes: Sequence[SoundClass]) -> None:
        self._weight, self._log_prior = context.weight, np.log([*context.sets.values()], dtype=np.float32) / 2
        columns = {sound.label: column for column, sound in enumerate(classes)}
        lines = {label: [columns[name] for name in (label, *up)] for label, up in lineages(classes).items()}
        self._named, self._implied = np.zeros((2, len(context.sets), len(classes)), np.float32)
        members = ((row, label) for row, key in enumerate(context.sets) for label in key.split("|"))
        pairs = [(row, lines[label]) for row, label in members if label in lines]
        self._named[*zip(*((row, line[0]) for row, line in pairs), strict=True)] = 1
        self._implied[*zip(*((row, column) for row, line in pairs for column in line), strict=True)] = 1

    def __call__(self, peaks: np.ndarray) -> np.ndarray:
        """A window's (..., classes) peak logits to what is added to its calibrated logits."""
        posterior = self._log_prior + _EVIDENCE_SCALE * (peaks - _NEUTRAL_LOGIT) @ self._named.T
        # The floor spares the processor denormal numbers, which are very slow.
        posterior = np.exp(np.maximum(posterior - posterior.max(-1, keepdims=True), -30))
        shares = posterior @ self._implied / posterior.sum(-1, keepdims=True)
        return self._weight * np.log((shares + _LEAST_SHARE) / (1 - shares + _LEAST_SHARE))
