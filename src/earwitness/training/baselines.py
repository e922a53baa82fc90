"""Answers that need no input, chosen from the training annotations alone."""

from collections.abc import Sequence
from itertools import product

from earwitness.metrics.captions import cider_d, tokenise
from earwitness.metrics.classes import activity_error_rate

# It has a sequential word, so its ACC_temp and F1_temp are those of always answering "sequential".
CONSTANT_CAPTION = "a man speaks followed by a woman speaking"


def constant_sequence(known: Sequence[Sequence]) -> list:
    """One sequence for every activity, grown while an inserted label lowers the error rate on `known`."""
    labels = sorted({label for sequence in known for label in sequence}, key=repr)

    def error(guess: list) -> float:
        return activity_error_rate(known, [guess] * len(known))

    best: list = []
    while True:
        longer = ([*best[:at], label, *best[at:]] for at, label in product(range(len(best) + 1), labels))
        if error(grown := min(longer, key=error)) >= error(best):
            return best
        best = grown


def typical_text(texts: Sequence[str]) -> str:
    """The text that is most like the others by CIDEr-D, among the first hundred."""
    tokens = [tokenise(text) for text in texts[:100]]
    likeness = [sum(cider_d([own] * len(tokens), [[other] for other in tokens])) for own in tokens]
    return texts[likeness.index(max(likeness))]
