"""The beam search of Xie et al., for their captioner in PyTorch and in ONNX."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

PAD, START, END, UNKNOWN = range(4)  # the first four words of every vocabulary
FIRST = -1  # stands for the previous word at the first step, where the decoder reads the tag
LONGEST_WORDS = 20

Words = tuple[int, ...]
Step = Callable[[np.ndarray, Any], tuple[Any, Any]]
"""From each beam's last word (beams,) and state, to logits (beams, vocabulary) and the next states."""


def beam_search(
    step: Step, state: Any, allowed: Callable[[Words], Sequence[int]] | None = None, beams: int = 3
) -> Words:
    """The sentence with the best mean log-probability, with its END. `state` has one row.

    As in the authors' code, the search stops when exactly `beams` sentences have ended. `allowed` gives the
    words that may follow the ones so far. Without it any may, and a sentence is cut at LONGEST_WORDS.
    """
    growing: list[tuple[float, Words, int]] = [(0.0, (), 0)]  # log-probability, words, row of the state
    ended: list[tuple[float, Words]] = []
    while growing and len(ended) != beams:
        last = np.array([words[-1] if words else FIRST for _, words, _ in growing])
        logits, state = step(last, state[[row for _, _, row in growing]])
        longer = []
        for row, (total, words, _) in enumerate(growing):
            choices = np.array(allowed(words)) if allowed else np.arange(logits.shape[1])
            totals = total + logits[row, choices] - np.logaddexp.reduce(logits[row, choices])
            longer += [(totals[at], (*words, int(choices[at])), row) for at in np.argsort(-totals)[:beams]]
        growing = []
        for total, words, row in sorted(longer, reverse=True)[:beams]:
            if words[-1] == END or (not allowed and len(words) == LONGEST_WORDS):
                ended.append((total / len(words), words))
            else:
                growing.append((total, words, row))
    return max(ended)[1]
